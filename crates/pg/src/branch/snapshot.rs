//! Taking a copy of a cluster that recovery can make consistent, and that is safe to recover.
//!
//! Invariants:
//! - Every link in the copy leads to a directory of the branch's own.
//! - The copy's log has been read through, and holds no record that would make another link.
//! - The copy has no configuration yet, so no server starts on it.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use offcopy_core::Reflink;

use super::backup::Backup;
use super::copy::{Selection, is_postgres_own};
use super::layout::Layout;
use super::source;
use crate::cluster::Cluster;
use crate::cluster::config::Settings;
use crate::cluster::control::{self, Condition, Control};
use crate::cluster::postmaster::LockFile;
use crate::cluster::wal::{self, Log, Lsn};
use crate::error::{At, ErrorKind, Result, bail};
use crate::task::{Outcome, Task};
use crate::{files, sharing, sys};

/// How many backups are taken of a source that keeps making tablespaces or copying databases.
const ATTEMPTS: u32 = 5;

/// A finished copy.
pub(super) struct Snapshot {
    pub end: Lsn,
    /// The `recovery_target_timeline`, if the copy is to recover as from an archive. That gives it
    /// a timeline of its own.
    pub timeline: Option<String>,
}

pub(super) struct Copier<'a> {
    pub layout: Layout<'a>,
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub task: &'a Task<'a>,
}

impl Copier<'_> {
    pub fn running(&self, backup: &mut Backup<'_, '_>, outcome: &mut Outcome) -> Result<Snapshot> {
        for attempt in 1.. {
            match self.one_backup(backup, outcome) {
                Err(error) if error.kind() == ErrorKind::Changed && attempt < ATTEMPTS => {
                    self.layout.remove_unused(self.task)?;
                }
                Err(error) if error.kind() == ErrorKind::Changed && backup.from_standby => {
                    return Err(error.and("run CHECKPOINT on the primary, and try again"));
                }
                result => return result,
            }
        }
        unreachable!("the last attempt returns")
    }

    fn one_backup(&self, backup: &mut Backup<'_, '_>, outcome: &mut Outcome) -> Result<Snapshot> {
        outcome.phase("checkpoint", |_| backup.start())?;
        let selection = self.selection(true, true);
        let copied = outcome.phase("copy", |outcome| self.copy_files(&selection, outcome));
        if let Some(error) = copied.as_ref().err().filter(|e| e.kind() != ErrorKind::Changed) {
            return Err(error.clone());
        }
        outcome.phase("wal", |outcome| {
            let (label, end) = backup.stop()?;
            copied?;
            let (start, timeline) = wal::start_in_label(&label)?;
            let mut log = Log::open(&self.cluster.path.join("pg_wal"), timeline)?;
            if backup.from_standby {
                log.follow_promotions(start)?;
            }
            let scan = self.copy_log(&selection, &mut log, (start, end), outcome);
            let scan = scan.or_else(|error| backup.check_alive().and(Err(error)))?;
            if scan.creates_tablespace {
                bail!(Changed, "the source made a tablespace while it was being copied");
            } else if scan.copies_database {
                bail!(Changed, "the source copied a database's files while it was being copied");
            }
            files::write(&self.layout.staging().join("backup_label"), &label)?;
            Ok(Snapshot { end, timeline: Some(target(&log, timeline)) })
        })
    }

    /// Copies a cluster that was shut down, has crashed, or is a backup that was never started.
    pub fn stopped(&self, outcome: &mut Outcome) -> Result<Snapshot> {
        let data = &self.cluster.path;
        let (lock, control) = (LockFile::read(data)?, Control::read(data)?);
        if files::read_text(&data.join("tablespace_map"))?.is_some_and(|map| !map.is_empty()) {
            bail!(Unsupported, "{data:?} has a tablespace_map; start it once, to make its links");
        }
        let label = files::read_text(&data.join("backup_label"))?;
        let (start, timeline) = match &label {
            Some(label) => wal::start_in_label(label)?,
            None => (control.redo, control.timeline),
        };
        let is_restoring = label.is_some() || control.condition == Condition::Recovering;
        let mut log = Log::open(&data.join("pg_wal"), timeline)?;
        if control.condition == Condition::Recovering {
            log.follow_promotions(start)?;
        }
        let found = outcome.phase("wal", |_| wal::scan(&log, start, self.task))?;
        if found.end == start {
            bail!(Unsupported, "the WAL of {data:?} lacks its last checkpoint, after {start}");
        } else if found.creates_tablespace {
            bail!(
                Unsupported,
                "{data:?} has yet to replay the making of a tablespace, which would link a branch \
                 to the source's files\nstart it, run CHECKPOINT, and try again"
            );
        } else if found.copies_database && is_restoring {
            // No other try can help: the source's own server would replay the same.
            outcome.note(
                "the source has yet to replay the copying of a database, so that copy may get \
                 later changes of its template"
                    .into(),
            );
        }
        let selection =
            self.selection(false, is_restoring || control.condition != Condition::Clean);
        let copied = outcome.phase("copy", |outcome| self.copy_files(&selection, outcome));
        let copied = copied.and_then(|()| {
            outcome.phase("wal", |outcome| {
                self.copy_log(&selection, &mut log, (start, found.end), outcome)
            })
        });
        if Control::read(data)? != control
            || LockFile::read(data)? != lock
            || source::running_server(self.cluster)?.is_some()
            || wal::scan(&log, found.end, self.task)?.end != found.end
        {
            bail!(Changed, "a server used {data:?} while it was being copied; try again");
        }
        copied?;
        if let Some(label) = label {
            files::write(&self.layout.staging().join("backup_label"), &label)?;
        }
        Ok(Snapshot { end: found.end, timeline: is_restoring.then(|| target(&log, timeline)) })
    }

    fn selection(&self, is_live: bool, recovers: bool) -> Selection<'_> {
        let root = &*self.cluster.path;
        let is_only_logs = |directory: &&String| {
            !is_postgres_own(directory) && !directory.contains(['.', '/']) && !directory.is_empty()
        };
        let logs = self.settings.get("log_directory").filter(is_only_logs).map(|it| root.join(it));
        let log = fs::canonicalize(root.join("pg_wal")).ok();
        let elsewhere = logs.into_iter().chain(log).collect();
        Selection {
            root,
            is_live,
            recovers,
            elsewhere,
            reflink: self.layout.record.options.reflink,
        }
    }

    fn copy_files(&self, selection: &Selection<'_>, outcome: &mut Outcome) -> Result<()> {
        let (data, staging) = (&self.cluster.path, self.layout.staging());
        let directory = self.cluster.tablespace_subdirectory(Control::read(data)?.catalog_version);
        let mut selection = Selection { elsewhere: selection.elsewhere.clone(), ..*selection };
        let (mut trees, mut links) = (vec![(data.clone(), staging.clone())], Vec::new());
        let generation = sys::random_hex(4)?;
        // A running source may be dropping one.
        let tablespaces = self.cluster.tablespaces().map_err(|error| match error.is_missing() {
            true => error.with_kind(ErrorKind::Changed),
            false => error,
        })?;
        for tablespace in tablespaces {
            let (link, real) = (
                Path::new("pg_tblspc").join(&tablespace.oid),
                tablespace.location.join(&directory),
            );
            if !real.is_dir() {
                bail!(Changed, "the tablespace directory {real:?} is missing");
            }
            let name =
                format!("{}{generation}-{}", self.layout.tablespace_prefix(), tablespace.oid);
            let copy = self.tablespace_parent(&real, outcome)?.join(name);
            files::make_directories(&copy)?;
            // Through the link, so that its files' paths say what they are.
            trees.push((data.join(&link).join(&directory), copy.join(&directory)));
            links.push((copy, staging.join(link)));
            selection.elsewhere.push(real);
        }
        selection.copy(&trees, self.task, outcome)?;
        fs::set_permissions(&staging, Permissions::from_mode(0o700)).at("protect", &staging)?;
        for (copy, link) in links {
            symlink(copy, &link).at("create symbolic link", &link)?;
        }
        // Last, because a standby's copy is consistent only from the position that this names.
        let path = staging.join(control::PATH);
        files::create(&path)?.write_all(&Control::read(data)?.bytes).at("write", &path)
    }

    /// The directory that is to hold a tablespace's copy.
    fn tablespace_parent(&self, tablespace: &Path, outcome: &mut Outcome) -> Result<PathBuf> {
        let options = &self.layout.record.options;
        let obstacle = match options.reflink {
            Reflink::Never => None,
            _ => sharing::obstacle(tablespace, self.layout.path)?,
        };
        if let Some(why) = obstacle {
            for directory in &options.tablespace_dirs {
                if sharing::obstacle(tablespace, directory)?.is_none() {
                    return Ok(directory.clone());
                }
            }
            let location = tablespace.parent().unwrap_or(tablespace);
            let mut why = format!(
                "the tablespace in {location:?} cannot share blocks with the branch: {why}"
            );
            if why.ends_with(sharing::OTHER_FILESYSTEM) {
                why += "; --tablespace-dir can name a directory on its filesystem";
            }
            if options.reflink == Reflink::Always {
                bail!(Unsupported, "{why}");
            }
            outcome.note(format!("copied in full, because {why}"));
        }
        Ok(self.layout.tablespaces())
    }

    /// Copies the log, and reads the copy through.
    fn copy_log(
        &self,
        selection: &Selection<'_>,
        log: &mut Log,
        (start, end): (Lsn, Lsn),
        outcome: &mut Outcome,
    ) -> Result<wal::Scan> {
        let directory = self.layout.staging().join("pg_wal");
        log.end_at(end);
        selection.copy_log(log, (start, end), &directory, self.task, &mut outcome.report)?;
        let scan = wal::scan(&log.in_directory(&directory), start, self.task)?;
        if scan.end < end {
            bail!(Changed, "the source's WAL is missing or damaged from {} to {end}", scan.end);
        }
        Ok(scan)
    }
}

/// A timeline can be named only if it has a history file, which `pg_resetwal` may have removed.
fn target(log: &Log, first: u32) -> String {
    if log.last_timeline() == first { "current".into() } else { log.last_timeline().to_string() }
}
