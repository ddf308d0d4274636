//! From a source to a cleanly shut down, durable cluster in a branch's staging directory.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use offcopy_core::Reflink;
use offcopy_core::unstable::sys::sync_filesystem;

use super::backup::Backup;
use super::catalog::Catalog;
use super::layout::Layout;
use super::record::{self, Contents, Record};
use super::snapshot::{Copier, Snapshot};
use super::{address, login, recovery, settings, source};
use crate::client::Connection;
use crate::cluster::config::{self, Settings};
use crate::cluster::{Cluster, programs};
use crate::error::{At, Result, bail};
use crate::task::{Outcome, Task};
use crate::{identity, sharing, sys};

pub(super) struct Builder<'a> {
    pub layout: Layout<'a>,
    pub cluster: &'a Cluster,
    /// What this command was told about logging in. The record has what earlier ones were told.
    pub connection: &'a Connection,
    pub task: &'a Task<'a>,
}

/// The source's files in the staging directory, and what was learnt while they were copied.
struct Copied {
    snapshot: Snapshot,
    source_settings: Settings,
    user: Option<String>,
    database: Option<String>,
}

impl Builder<'_> {
    pub fn build(&self, outcome: &mut Outcome) -> Result<Contents> {
        let Self { layout, cluster, task, .. } = *self;
        let (record, options) = (layout.record, &layout.record.options);
        let parent = Record::of_data_directory(&cluster.path);
        let bindir = outcome.phase("check", |outcome| {
            self.check_sharing(outcome)?;
            let hint = parent.as_ref().map(|parent| &*parent.contents.bindir);
            programs::find(cluster, options.bindir.as_deref(), hint)
        })?;
        let mut copy = self.copy(parent.as_ref(), outcome)?;
        // The URI outlasts a reset, whoever that logs in as.
        if !record.contents.user.is_empty() {
            copy.user = Some(record.contents.user.clone());
            copy.database = Some(record.contents.database.clone());
        }
        let taken_at = record::now();

        let data = layout.staging();
        let chosen =
            settings::choose(&copy.source_settings, &options.settings, options.preload, outcome);
        address::write(layout, &data)?;
        settings::write(&data, &chosen)?;
        let (mut maintenance, mut catalog) = outcome.phase("recover", |outcome| {
            recovery::recover(layout, &bindir, &copy.snapshot, task, outcome)
        })?;
        // A stopped source has not been asked about these names.
        catalog.login_role(self.connection.given("user"))?;
        catalog.database(self.connection.given("dbname"))?;
        let mut contents = Contents {
            taken_at,
            version: cluster.version,
            position: copy.snapshot.end.to_string(),
            bindir: bindir.clone(),
            user: catalog.login_role(copy.user.as_deref())?,
            database: catalog.database(copy.database.as_deref())?,
            made_role: false,
        };
        if let Some(script) = &options.init {
            catalog = outcome.phase("init", |_| {
                maintenance.run_script(&contents.database, script)?;
                Catalog::read(&maintenance)
            })?;
            catalog.login_role(Some(&contents.user))?;
            catalog.database(Some(&contents.database))?;
        }
        outcome.phase("recover", |_| {
            login::set_up(&maintenance, &catalog, record, parent.as_ref(), &mut contents)?;
            maintenance.finish()
        })?;
        // A private server has replaced the address with its own.
        address::write(layout, &data)?;
        if chosen.get("fsync").is_none_or(|value| value != "off") {
            outcome.phase("flush", |_| self.flush())?;
        }
        Ok(contents)
    }

    fn copy(&self, parent: Option<&Record>, outcome: &mut Outcome) -> Result<Copied> {
        let Self { layout, cluster, task, .. } = *self;
        let mut connection = self.connection.or(&layout.record.options.connection);
        // A branch's socket admits any role, so it is best asked for the one it was made with.
        if let Some(Contents { user, database, .. }) = parent.map(|parent| &parent.contents) {
            for (key, value) in [("user", user), ("dbname", database)] {
                if connection.get(key).is_none() {
                    connection = connection.set(key, value)?;
                }
            }
        }
        let Some(lock) = source::running_server(cluster)? else {
            let source_settings = self.stopped_settings(outcome)?;
            let copier = Copier { layout, cluster, settings: &source_settings, task };
            let [user, database] =
                ["user", "dbname"].map(|it| connection.get(it).map(String::from));
            return Ok(Copied {
                snapshot: copier.stopped(outcome)?,
                source_settings,
                user,
                database,
            });
        };
        let session =
            outcome.phase("check", |_| source::connect(cluster, &lock, &connection, task))?;
        let (user, database) = (Some(connection.user()), Some(session.database.clone()));
        session.run(|session| {
            let source_settings = source::live_settings(session, cluster)?;
            session.reset_timeouts_and_search_path()?;
            let mut backup = Backup::prepare(session, cluster, &sys::random_hex(8)?, task)?;
            let copier = Copier { layout, cluster, settings: &source_settings, task };
            let snapshot = copier.running(&mut backup, outcome)?;
            Ok(Copied { snapshot, source_settings, user, database })
        })
    }

    fn stopped_settings(&self, outcome: &mut Outcome) -> Result<Settings> {
        let data = &self.cluster.path;
        let settings = config::read(data)?.unwrap_or_else(|| {
            outcome.note(
                "the source's postgresql.conf was not found; the branch has PostgreSQL's defaults"
                    .into(),
            );
            Settings::new()
        });
        if let Some(other) = settings.get("data_directory")
            && !identity::is_same(Path::new(other), data)
        {
            outcome.note(format!(
                "the source's settings name the data_directory {other:?}, so the files in \
                 {data:?} may be out of date"
            ));
        }
        Ok(settings)
    }

    fn check_sharing(&self, outcome: &mut Outcome) -> Result<()> {
        let (source, reflink) = (&self.cluster.path, self.layout.record.options.reflink);
        if reflink != Reflink::Never
            && let Some(why) = sharing::obstacle(source, self.layout.path)?
        {
            let why = format!("the branch cannot share blocks with {source:?}: {why}");
            if reflink == Reflink::Always {
                bail!(Unsupported, "{why}");
            }
            outcome.note(format!("copied in full, because {why}"));
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let tablespace_dirs = self.layout.record.options.tablespace_dirs.iter();
        for path in tablespace_dirs.map(|it| it.as_path()).chain([self.layout.path]) {
            sync_filesystem(File::open(path).at("open", path)?.as_fd()).at("flush", path)?;
        }
        Ok(())
    }
}
