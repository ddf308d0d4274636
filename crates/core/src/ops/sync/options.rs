//! What a sync is asked to do, and what it says it did.

use crate::filter::{Filter, Selection};
use crate::range::{DataOptions, Reflink, Sparse};
use crate::report::Report;

/// How to sync. By default everything is brought up to date, and nothing is deleted.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SyncOptions {
    pub(super) checksum: bool,
    pub(super) delete: bool,
    pub(super) max_delete: Option<u64>,
    pub(super) dry_run: bool,
    pub(super) verify: bool,
    pub(super) durable: bool,
    pub(super) one_file_system: bool,
    pub(super) filter: Filter,
    pub(super) selection: Option<Selection>,
    pub(super) data: DataOptions,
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
}
