//! What a sync is asked to do, and what it says it did.

use std::cell::LazyCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::dir::c_path;
use crate::error::Operation;
use crate::filter::{Candidate, DirRules, Filter, Selection, Side, from_root};
use crate::options::{AttributeOptions, LinkOptions, TransferRules};
use crate::range::{DataOptions, Reflink, Sparse};
use crate::report::Report;
use crate::sys;

/// What a sync does about another that is at work on its destination, on this host. Runs with
/// different [lists of paths](SyncOptions::only) do not count as at work on the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lock {
    /// It goes ahead, and leaves the other's staged files alone.
    #[default]
    Share,
    /// It waits until the other has ended.
    Wait,
    /// It fails, and changes nothing.
    Leave,
}

/// What is done with an unchanged file of an earlier copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reuse {
    Link,
    Clone,
}

/// How to sync. By default everything is brought up to date, and nothing is deleted.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SyncOptions {
    pub(crate) checksum: bool,
    pub(super) delete: bool,
    pub(super) max_delete: Option<u64>,
    pub(crate) dry_run: bool,
    pub(crate) verify: bool,
    pub(super) durable: bool,
    pub(super) one_file_system: bool,
    pub(super) filter: Filter,
    pub(super) selection: Option<Selection>,
    pub(super) data: DataOptions,
    pub(super) attributes: AttributeOptions,
    pub(super) transfer: TransferRules,
    pub(crate) links: LinkOptions,
    pub(super) delete_excluded: bool,
    pub(super) delete_after: bool,
    pub(super) force: bool,
    pub(crate) remove_sources: bool,
    backup: bool,
    suffix: Option<OsString>,
    pub(super) backup_dir: Option<PathBuf>,
    pub(super) earlier: Vec<(PathBuf, Reuse)>,
    pub(super) in_place: bool,
    pub(super) create_path: bool,
    pub(super) ignore_vanished: bool,
    pub(super) lock: Lock,
    pub(super) itemize: bool,
    pub(super) sha256: bool,
    pub(super) skips_directories: bool,
}

impl SyncOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares the contents of files that have the same size, instead of their times.
    pub fn checksum(self, checksum: bool) -> Self {
        Self { checksum, ..self }
    }

    /// Deletes what the source lacks, unless the filter excludes it.
    pub fn delete(self, delete: bool) -> Self {
        Self { delete, ..self }
    }

    /// Deletes at most this many entries. If there are more, they stay and the job fails.
    pub fn max_delete(self, max_delete: Option<u64>) -> Self {
        Self { max_delete, ..self }
    }

    /// Changes nothing. Events and counts say what would change.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Reads each copy back from storage, and gives it its name only if it equals its source.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Makes each copy durable before it gets its name, and the names before the job ends.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Syncs a directory on another filesystem than the source's top, but not its contents.
    pub fn one_file_system(self, one_file_system: bool) -> Self {
        Self { one_file_system, ..self }
    }

    /// Neither copies nor deletes what `filter` excludes.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Syncs only these paths. Entries are deleted only in directories that are taken with all
    /// their contents.
    pub fn only(self, selection: Option<Selection>) -> Self {
        Self { selection, ..self }
    }

    /// Chooses whether blocks are shared.
    pub fn reflink(mut self, reflink: Reflink) -> Self {
        self.data.reflink = reflink;
        self
    }

    /// Chooses where copies have holes.
    pub fn sparse(mut self, sparse: Sparse) -> Self {
        self.data.sparse = sparse;
        self
    }

    /// Chooses which attributes and types of entry are kept.
    pub fn attributes(self, attributes: AttributeOptions) -> Self {
        Self { attributes, ..self }
    }

    /// Chooses files by their size and time, and by what the destination has.
    pub fn transfer(self, transfer: TransferRules) -> Self {
        Self { transfer, ..self }
    }

    /// Chooses which symbolic links are followed.
    pub fn links(self, links: LinkOptions) -> Self {
        Self { links, ..self }
    }

    /// With [`Self::delete`], also deletes what the filter excludes, unless a rule protects it.
    pub fn delete_excluded(self, delete_excluded: bool) -> Self {
        Self { delete_excluded, ..self }
    }

    /// With [`Self::delete`], deletes only after all copying, and not at all if some of the source
    /// could not be listed.
    pub fn delete_after(self, delete_after: bool) -> Self {
        Self { delete_after, ..self }
    }

    /// Deletes a directory with all that is in it if a file is to have its name, even where nothing
    /// else is deleted.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Removes every source but the directories once its copy is complete and durable, unless it
    /// has changed since. A copy that is there already is compared with it, byte by byte.
    pub fn remove_sources(self, remove_sources: bool) -> Self {
        Self { remove_sources, ..self }
    }

    /// Keeps what is replaced or deleted, under its name with a suffix. Such names are never deleted.
    pub fn backup(self, backup: bool) -> Self {
        Self { backup, ..self }
    }

    /// The suffix of backups. By default it is `~`, or none in a [directory](Self::backup_dir).
    pub fn suffix(self, suffix: Option<OsString>) -> Self {
        Self { suffix, ..self }
    }

    /// Keeps what is replaced or deleted in this tree, at the path that it had. A relative path
    /// starts from the destination.
    pub fn backup_dir(self, backup_dir: Option<PathBuf>) -> Self {
        Self { backup_dir, ..self }
    }

    /// Adds an earlier copy of the source. An entry that is right there, attributes and all, gets
    /// a hard link instead of a copy. A relative path starts from the destination.
    pub fn link_dest(mut self, earlier: impl Into<PathBuf>) -> Self {
        self.earlier.push((earlier.into(), Reuse::Link));
        self
    }

    /// Like [`Self::link_dest`], but the new file is one of its own that shares the earlier one's
    /// blocks. A large file that has changed shares the blocks that have not.
    pub fn clone_dest(mut self, earlier: impl Into<PathBuf>) -> Self {
        self.earlier.push((earlier.into(), Reuse::Clone));
        self
    }

    /// Writes the blocks that differ into a file that exists, instead of replacing it. An
    /// interruption then leaves a mixture, and the file changes under all its names.
    pub fn in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    /// Makes the directories above the destination that are missing.
    pub fn create_path(self, create_path: bool) -> Self {
        Self { create_path, ..self }
    }

    /// Makes an entry that [vanishes](crate::Cause::Vanished) from the source a warning, instead of
    /// a failure.
    pub fn ignore_vanished(self, ignore_vanished: bool) -> Self {
        Self { ignore_vanished, ..self }
    }

    /// Chooses what to do if another sync is at work on the destination.
    pub fn lock(self, lock: Lock) -> Self {
        Self { lock, ..self }
    }

    /// Emits an [`Event::Itemized`](crate::Event::Itemized) for every entry of the source.
    pub fn itemize(self, itemize: bool) -> Self {
        Self { itemize, ..self }
    }

    /// With [`Self::itemize`], reads every file that is in sync once more, for its hash.
    pub fn sha256(self, sha256: bool) -> Self {
        Self { sha256, ..self }
    }

    /// Skips the directories among the listed paths. Only their host knows which those are.
    #[doc(hidden)]
    pub fn skips_directories(self, skips_directories: bool) -> Self {
        Self { skips_directories, ..self }
    }

    /// Makes no device, set-id bit, or `security.*` or `trusted.*` attribute, whatever the options
    /// so far say.
    #[doc(hidden)]
    pub fn unprivileged(mut self) -> Self {
        self.attributes = self.attributes.devices(false);
        self.attributes.is_unprivileged = true;
        self
    }

    pub(super) fn deletes_any(&self) -> bool {
        self.delete || self.force
    }

    /// `None` if no backups are kept.
    pub(super) fn backup_suffix(&self) -> Option<&OsStr> {
        let default = if self.backup_dir.is_some() { "" } else { "~" };
        let suffix = self.suffix.as_deref().unwrap_or(default.as_ref());
        (self.backup || self.backup_dir.is_some()).then_some(suffix)
    }

    /// Whether a walk of the directory `source`, which is at `path` in the tree, stays out of what
    /// lies at `way` below it. Rules that directories hold may say so, which only the walk finds out.
    pub(super) fn leaves_out(&self, (source, path): (&Path, &Path), way: &Path) -> bool {
        let device = |path: &Path| {
            let stat =
                |path| sys::stat_at(sys::CWD, &c_path(path, Operation::Stat).ok()?, true).ok();
            path.ancestors().find_map(stat).map(|found| found.identity.device)
        };
        let is_left_out = |way: &Path| {
            let (path, absolute) = (path.join(way), || from_root(&source.join(way)));
            let path = path.components().as_path().as_os_str().as_bytes();
            let absolute = LazyCell::new(&absolute as _);
            let candidate = Candidate { path, absolute, is_directory: true, side: Side::Sending };
            !path.is_empty() && !self.filter.passes(&candidate, &DirRules::default())
                || self.one_file_system && device(&source.join(way)) != device(source)
        };
        self.filter.reads_directories() || way.ancestors().any(is_left_out)
    }
}

/// The outcome of a sync. In a dry run its counts are of what would happen.
#[derive(Clone, Debug, Default)]
#[must_use = "a job's failures are in its report"]
#[non_exhaustive]
pub struct SyncReport {
    /// The source's entries that were dealt with, their bytes, and the failures. The bytes of
    /// files that kept their data count as skipped.
    pub report: Report,
    /// Entries that were [created](crate::Change::Create).
    pub created: u64,
    /// Entries that were [replaced](crate::Change::Replace).
    pub replaced: u64,
    /// Entries that were [mended](crate::Change::Mend).
    pub mended: u64,
    /// Entries that were [deleted](crate::Change::Delete).
    pub deleted: u64,
    /// Entries that were not deleted because of [`SyncOptions::max_delete`].
    pub undeleted: u64,
    /// Entries of the source that [vanished](crate::Cause::Vanished).
    pub vanished: u64,
    /// Sources that were [removed](SyncOptions::remove_sources).
    pub removed: u64,
    /// Regular files that were copied from the source.
    pub copied_files: u64,
    /// The sizes of those.
    pub copied_bytes: u64,
    /// In a dry run, the sizes of the files that would be deleted.
    pub deleted_bytes: u64,
    /// In a dry run, about how much storage the new entries would take if no blocks were shared.
    pub space_needed: u64,
    /// In a dry run, about how much storage the entries take that would be replaced or deleted.
    pub space_freed: u64,
}
