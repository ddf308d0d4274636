//! Copying a cluster's files, which may be changing, and a stretch of its log.

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use offcopy_core::{
    Cause, CopyOptions, Entry, Error, Event, Follow, Kind, OnError, OpenFile, Operation, Policy,
    Reflink, Report, Verdict,
};

use crate::cluster::control;
use crate::cluster::wal::{Log, Lsn};
use crate::error::{At, Result, bail};
use crate::files;
use crate::task::{Outcome, Task};

/// The source's writers wait while a range is shared. Shorter ranges stall them less, and cost
/// more calls.
const LONGEST_CALL: Option<NonZeroU64> = NonZeroU64::new(16 << 20);
/// How often a file is copied again because it shrank or was replaced meanwhile.
const RECOPIES: u32 = 8;

/// Directories that are created in a branch, without their contents.
const EMPTIED: &[&str] = &[
    "pg_dynshmem",
    "pg_notify",
    "pg_replslot",
    "pg_serial",
    "pg_snapshots",
    "pg_stat_tmp",
    "pg_subtrans",
    "pg_wal",
];

/// What belongs to the source's own server, and not to its data.
const OMITTED: &[&str] = &[
    "backup_label",
    "backup_label.old",
    "backup_manifest",
    "current_logfiles",
    "current_logfiles.tmp",
    "fallback_promote",
    "log",
    "logrotate",
    "lost+found",
    "offcopy.conf",
    "pg_hba.conf",
    "pg_ident.conf",
    "pg_log",
    "postgresql.auto.conf",
    "postgresql.auto.conf.tmp",
    "postgresql.conf",
    "postmaster.opts",
    "postmaster.pid",
    "promote",
    "recovery.conf",
    "recovery.signal",
    "standby.signal",
    "tablespace_map",
    "tablespace_map.old",
];

/// Which files are copied, and which failures to copy one are harmless.
pub(super) struct Selection<'a> {
    pub root: &'a Path,
    /// A server is changing the files, and replay will repair whatever it changes.
    pub is_live: bool,
    /// Recovery will empty unlogged tables.
    pub recovers: bool,
    /// Tablespaces and logs inside the data directory, which are copied apart or not at all.
    pub elsewhere: Vec<PathBuf>,
    pub reflink: Reflink,
}

struct CopyPolicy<'a> {
    selection: &'a Selection<'a>,
    changed: Mutex<Vec<PathBuf>>,
    foreign_links: Mutex<Vec<PathBuf>>,
}

/// Whether a top-level name is one that PostgreSQL keeps data under.
pub(super) fn is_postgres_own(top: &str) -> bool {
    matches!(top, "base" | "global" | "PG_VERSION") || top.starts_with("pg_")
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Selection<'_> {
    /// The first component below the root, and how many there are.
    fn top<'p>(&self, path: &'p Path) -> (&'p str, usize) {
        let below = path.strip_prefix(self.root).unwrap_or(path);
        (below.iter().next().and_then(|top| top.to_str()).unwrap_or_default(), below.iter().count())
    }

    fn omits(&self, path: &Path) -> bool {
        let (name, (top, depth)) = (files::name(path), self.top(path));
        let is_temporary_relation = || {
            let parts = name.strip_prefix('t').and_then(|name| name.split_once('_'));
            parts.is_some_and(|(backend, rest)| is_number(backend) && is_number(relation(rest)))
        };
        let is_unlogged = || {
            is_number(relation(name))
                && !name.ends_with("_init")
                && path.with_file_name(format!("{}_init", relation(name))).exists()
        };
        let holds_relations = matches!((top, depth), ("base", 3) | ("pg_tblspc", 5));
        let is_listed = EMPTIED.contains(&name) || OMITTED.contains(&name);
        depth == 1 && (is_listed || name.starts_with(".s.PGSQL."))
            || name.starts_with("pgsql_tmp")
            || name.starts_with("pg_internal.init")
            || depth == 2 && path.ends_with(control::PATH)
            || depth == 2
                && top == "pg_tblspc"
                && !path.symlink_metadata().is_ok_and(|it| it.is_dir())
            || holds_relations && (is_temporary_relation() || self.recovers && is_unlogged())
            || self.elsewhere.iter().any(|other| other == path)
    }

    /// A link that someone has added may lead anywhere. Those in PostgreSQL's own directories
    /// lead to its data, and are followed.
    fn is_foreign_link(&self, path: &Path) -> bool {
        !is_postgres_own(self.top(path).0) && path.is_symlink()
    }

    fn options(&self) -> CopyOptions {
        let options = CopyOptions::new().recursive(true).follow(Follow::Always);
        options.reflink(self.reflink).longest_call(LONGEST_CALL.filter(|_| self.is_live))
    }

    /// Copies trees below the root. The first is the root itself.
    pub fn copy(
        &self,
        trees: &[(PathBuf, PathBuf)],
        task: &Task<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let policy = CopyPolicy {
            selection: self,
            changed: Mutex::default(),
            foreign_links: Mutex::default(),
        };
        let show = |event: &Event<'_>| {
            if let Event::Progress(progress) = event {
                task.show(progress);
            }
        };
        let job = task.job().policy(&policy).on_event(&show);
        outcome.report = job.copy_all(trees.iter().cloned(), &self.options()).into_result()?;
        for round in 0.. {
            let mut pairs = Vec::new();
            for path in drain(&policy.changed) {
                if round == RECOPIES {
                    bail!(Changed, "{path:?} changed each time that it was copied");
                }
                let destination =
                    |(from, to): &(PathBuf, PathBuf)| Some(to.join(path.strip_prefix(from).ok()?));
                let Some(destination) = trees.iter().rev().find_map(destination) else { continue };
                files::remove(&destination, task)?;
                pairs.push((path, destination));
            }
            if pairs.is_empty() {
                break;
            }
            let again =
                task.job().policy(&policy).copy_all(pairs, &self.options()).into_result()?;
            outcome.report.progress.files += again.progress.files;
            outcome.report.progress.bytes += again.progress.bytes;
        }
        for link in drain(&policy.foreign_links) {
            outcome.note(format!("the link {link:?} is not PostgreSQL's, and was left out"));
        }
        let data = &trees[0].1;
        EMPTIED.iter().try_for_each(|name| files::make_directories(&data.join(name)))?;
        files::make_directories(&data.join("pg_wal/archive_status"))
    }

    /// Copies the log between two positions. Nothing after `end` arrives, so none of it can be
    /// replayed.
    pub fn copy_log(
        &self,
        log: &Log,
        (start, end): (Lsn, Lsn),
        to: &Path,
        task: &Task<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let size = log.segment_size;
        let segments = (start.0 / size..end.0.div_ceil(size))
            .map(|number| (log.segment(number), Some(size.min(end.0 - number * size))));
        // Only whole blocks can be shared, and the log may lie on a filesystem of its own.
        let reflink = if self.reflink == Reflink::Never { Reflink::Never } else { Reflink::Auto };
        let options = self.options().reflink(reflink);
        for (from, length) in log.histories()?.into_iter().map(|path| (path, None)).chain(segments)
        {
            let to = to.join(files::name(&from));
            let (input, output) = (File::open(&from).at("open", &from)?, files::create(&to)?);
            let whole = input.metadata().at("stat", &from)?.len();
            let (source, destination) = (OpenFile::new(&input, &from), OpenFile::new(&output, &to));
            let range = 0..length.unwrap_or(whole);
            report.progress.bytes +=
                task.job().copy_range(source, range, destination, 0, &options)?;
            report.progress.files += 1;
            output.set_len(length.map_or(whole, |_| size)).at("resize", &to)?;
            offcopy_core::unstable::sys::close(output.into()).at("close", &to)?;
        }
        Ok(())
    }
}

/// A relation's number, without its fork and segment.
fn relation(name: &str) -> &str {
    name.split(['_', '.']).next().unwrap_or_default()
}

fn drain(paths: &Mutex<Vec<PathBuf>>) -> Vec<PathBuf> {
    std::mem::take(&mut paths.lock().unwrap_or_else(PoisonError::into_inner))
}

fn push(paths: &Mutex<Vec<PathBuf>>, path: &Path) {
    paths.lock().unwrap_or_else(PoisonError::into_inner).push(path.into());
}

impl Policy for CopyPolicy<'_> {
    fn filter(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        let path = entry.path();
        if self.selection.omits(&path) || !matches!(kind, Kind::File | Kind::Directory) {
            Verdict::Skip
        } else if self.selection.is_foreign_link(&path) {
            push(&self.foreign_links, &path);
            Verdict::Skip
        } else {
            Verdict::Proceed
        }
    }

    fn error(&self, error: &Error) -> OnError {
        let (selection, path) = (self.selection, error.path());
        if path == selection.root || !path.starts_with(selection.root) {
            return OnError::Stop;
        }
        let is_dangling = || fs::metadata(path).is_err() && path.is_symlink();
        match (error.operation(), error.cause()) {
            // A link is followed before the filter sees it.
            (Operation::Stat, _) if selection.omits(path) || selection.is_foreign_link(path) => {
                OnError::Ignore
            }
            _ if !selection.is_live => OnError::Stop,
            (Operation::Stat | Operation::Open | Operation::List, Cause::Os(libc::ENOENT))
                if !is_dangling() =>
            {
                OnError::Ignore
            }
            // Sharing a range that is no longer there fails with EINVAL.
            (_, Cause::Changed) | (Operation::Share, Cause::Os(libc::EINVAL)) => {
                push(&self.changed, path);
                OnError::Ignore
            }
            _ => OnError::Stop,
        }
    }
}

#[cfg(test)]
mod tests;
