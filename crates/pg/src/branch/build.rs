//! From a source to a cleanly shut down, durable cluster in a branch's staging directory.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use offcopy_core::Reflink;
use offcopy_core::unstable::sys::sync_filesystem;

use super::backup::Backup;
use super::copy::is_postgres_own;
use super::record::{Contents, random_id};
use super::recovery::{Login, Recovery};
use super::snapshot::Copier;
use super::{Branch, settings, source};
use crate::client::Connection;
use crate::cluster::control::Control;
use crate::cluster::{Cluster, config, programs};
use crate::error::{At, Result, bail};
use crate::task::{Outcome, Task};
use crate::{files, sharing};

/// Refuses a place that is inside the source, or that would go when another branch is dropped.
pub(super) fn check_place(place: &Path, cluster: &Cluster) -> Result<()> {
    let folder = cluster.tablespace_folder(Control::read(&cluster.path)?.catalog_version);
    // Any of PostgreSQL's own directories may be a link to another disk.
    let mut owned = files::list(&cluster.path)?;
    owned.retain(|path| is_postgres_own(files::name(path)));
    owned.push(cluster.path.clone());
    owned.extend(
        files::list(&cluster.path.join("pg_tblspc"))?.iter().map(|link| link.join(&folder)),
    );
    for above in place.ancestors() {
        if owned.iter().any(|owned| files::is_same(owned, above)) {
            bail!(Invalid, "{place:?} is inside the source");
        } else if above.join("PG_VERSION").exists() && above.join("global").exists() {
            bail!(Invalid, "{place:?} is inside the data directory {above:?}");
        } else if above != place && Branch::is_recorded_in(above) {
            bail!(Invalid, "{place:?} is inside the branch {above:?}");
        }
    }
    Ok(())
}

impl Branch {
    pub(super) fn build(
        &self,
        cluster: &Cluster,
        connection: &Connection,
        task: &Task<'_>,
        outcome: &mut Outcome,
    ) -> Result<Contents> {
        let options = &self.record.options;
        let parent = cluster.path.parent().and_then(|folder| Branch::open(folder).ok());
        let parent = parent.map(|parent| parent.record.contents).unwrap_or_default();
        let bindir = outcome.phase("check", |outcome| {
            self.check_sharing(cluster, outcome)?;
            programs::find(cluster, options.bindir.as_deref(), Some(&parent.bindir))
        })?;
        // A branch's socket admits any role, so it is best asked for the one it was made with.
        let mut connection = connection.clone();
        for (key, value) in [("user", &parent.user), ("dbname", &parent.database)] {
            if connection.get(key).is_none() {
                connection = connection.set(key, value)?;
            }
        }
        let given = |key| connection.get(key).unwrap_or_default().to_owned();
        let mut wanted = Login { user: given("user"), database: given("dbname") };

        let (inherited, snapshot) = match source::running_server(cluster)? {
            Some(lock) => {
                let session = outcome
                    .phase("check", |_| source::connect(cluster, &lock, &connection, task))?;
                wanted = Login { user: connection.user(), database: session.database.clone() };
                session.run(|session| {
                    let settings = source::live_settings(session, cluster)?;
                    session.settle()?;
                    let mut backup = Backup::prepare(session, cluster, &random_id()?, task)?;
                    let copier = Copier { branch: self, cluster, settings: &settings, task };
                    copier.running(&mut backup, outcome).map(|snapshot| (settings, snapshot))
                })?
            }
            None => {
                let settings = config::read(&cluster.path)?.unwrap_or_else(|| {
                    outcome.note("the source's postgresql.conf was not found; the branch has PostgreSQL's defaults".into());
                    config::Settings::new()
                });
                if let Some(other) = settings.get("data_directory")
                    && !files::is_same(Path::new(other), &cluster.path)
                {
                    outcome.note(format!(
                        "the source's settings name the data_directory {other:?}, so the files \
                         in {:?} may be out of date",
                        cluster.path
                    ));
                }
                let copier = Copier { branch: self, cluster, settings: &settings, task };
                copier.stopped(outcome).map(|snapshot| (settings, snapshot))?
            }
        };
        // The URI outlasts a reset, whoever that logs in as.
        let Contents { user, database, .. } = self.record.contents.clone();
        if !user.is_empty() {
            wanted = Login { user, database };
        }
        let taken_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());

        let (data, chosen) = (self.staging(), settings::choose(&inherited, options, outcome));
        settings::write_address(&data, &self.socket_directory(), options.port)?;
        settings::write(&data, &chosen)?;
        let recovery = Recovery { bindir: &bindir, data: &data, log: &self.log_file(), task };
        let Login { user, database } =
            outcome.phase("recover", |outcome| recovery.run(&snapshot, &wanted, outcome))?;
        if chosen.get("fsync").is_none_or(|value| value != "off") {
            outcome.phase("flush", |_| self.flush())?;
        }
        let (version, position) = (cluster.version, snapshot.end.to_string());
        Ok(Contents { taken_at, version, position, bindir, user, database })
    }

    fn check_sharing(&self, cluster: &Cluster, outcome: &mut Outcome) -> Result<()> {
        let reflink = self.record.options.reflink;
        if reflink != Reflink::Never
            && let Some(why) = sharing::obstacle(&cluster.path, &self.path)?
        {
            let why = format!("the branch cannot share blocks with {:?}: {why}", cluster.path);
            if reflink == Reflink::Always {
                bail!(Unsupported, "{why}");
            }
            outcome.note(format!("copied in full, because {why}"));
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        for place in self.record.options.tablespace_dirs.iter().chain([&self.path]) {
            let folder = File::open(place).at("open", place)?;
            sync_filesystem(folder.as_fd()).at("flush", place)?;
        }
        Ok(())
    }
}
