//! Which files need a copy, going by their size, their time and what the destination has.

use crate::itemized::Skip;
use crate::metadata::{Kind, Metadata, Timestamp};

/// Rules that choose files by their size and time, and by what the destination has.
///
/// Unlike a [`Filter`](crate::Filter) they have no say in deleting: a file that they skip still
/// counts as the source's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TransferRules {
    update: bool,
    only_existing: bool,
    ignore_existing: bool,
    min_size: u64,
    max_size: Option<u64>,
    modify_window: Option<u64>,
    pub(crate) ignore_times: bool,
    pub(crate) size_only: bool,
    pub(crate) prune_empty: bool,
}

impl TransferRules {
    /// The defaults: a file is copied unless its copy has the same size and time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Skips a file whose copy is newer.
    pub fn update(self, update: bool) -> Self {
        Self { update, ..self }
    }

    /// Skips what the destination lacks, directories too.
    pub fn only_existing(self, only_existing: bool) -> Self {
        Self { only_existing, ..self }
    }

    /// Skips what the destination has. Its directories are still entered.
    pub fn ignore_existing(self, ignore_existing: bool) -> Self {
        Self { ignore_existing, ..self }
    }

    /// Skips files of fewer bytes.
    pub fn min_size(self, min_size: u64) -> Self {
        Self { min_size, ..self }
    }

    /// Skips files of more bytes.
    pub fn max_size(self, max_size: Option<u64>) -> Self {
        Self { max_size, ..self }
    }

    /// Takes two times for the same if their whole seconds differ by at most this many. Without a
    /// window they must agree as finely as the destination keeps them.
    pub fn modify_window(self, seconds: Option<u64>) -> Self {
        Self { modify_window: seconds, ..self }
    }

    /// Copies files even if size and time agree.
    pub fn ignore_times(self, ignore_times: bool) -> Self {
        Self { ignore_times, ..self }
    }

    /// Takes a copy of the right size for good, whatever its time.
    pub fn size_only(self, size_only: bool) -> Self {
        Self { size_only, ..self }
    }

    /// Treats a directory of the source as missing if the filter leaves nothing below it but
    /// directories.
    pub fn prune_empty(self, prune_empty: bool) -> Self {
        Self { prune_empty, ..self }
    }

    pub(crate) fn is_within_window(&self, a: Timestamp, b: Timestamp) -> bool {
        self.modify_window.is_some_and(|window| a.seconds.abs_diff(b.seconds) <= window)
    }

    /// Why an entry is skipped, if it is. `existing` has its name in the destination.
    pub(crate) fn skip(&self, source: &Metadata, existing: Option<&Metadata>) -> Option<Skip> {
        let is_file = source.kind == Kind::File;
        let is_newer = |copy: &Metadata| {
            copy.kind == Kind::File
                && copy.modified > source.modified
                && !self.is_within_window(copy.modified, source.modified)
        };
        match existing {
            None if self.only_existing => Some(Skip::New),
            Some(copy) if self.ignore_existing && !(source.is_dir() && copy.is_dir()) => {
                Some(Skip::Exists)
            }
            _ if is_file && source.size < self.min_size => Some(Skip::Size),
            _ if is_file && self.max_size.is_some_and(|most| source.size > most) => {
                Some(Skip::Size)
            }
            Some(copy) if is_file && self.update && is_newer(copy) => Some(Skip::Newer),
            _ => None,
        }
    }
}
