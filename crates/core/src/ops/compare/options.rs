//! What a comparison is asked to look at, and what it has found.

use crate::difference::Difference;
use crate::filter::{Filter, Selection};
use crate::options::{AttributeOptions, LinkOptions, TransferRules};
use crate::report::Report;

/// What a comparison looks at. By default: names, types, contents and the targets of links.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompareOptions {
    pub(super) metadata: bool,
    pub(super) first_only: bool,
    pub(super) filter: Filter,
    pub(super) selection: Option<Selection>,
    pub(super) one_file_system: bool,
    pub(super) attributes: AttributeOptions,
    pub(super) transfer: TransferRules,
    pub(crate) links: LinkOptions,
    pub(super) trust_holes: bool,
}

impl CompareOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also compares modes, owners, times of modification, extended attributes with access
    /// control lists, and which names are hard links to each other.
    pub fn metadata(self, metadata: bool) -> Self {
        Self { metadata, ..self }
    }

    /// Starts on no further entry once a difference is found.
    pub fn first_only(self, first_only: bool) -> Self {
        Self { first_only, ..self }
    }

    /// Leaves out, on both sides, what `filter` excludes.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Compares only these paths. What only the second tree has is a difference only in
    /// directories that are taken with all their contents.
    pub fn only(self, selection: Option<Selection>) -> Self {
        Self { selection, ..self }
    }

    /// Compares a directory on another filesystem than the first tree's top, but not its contents.
    pub fn one_file_system(self, one_file_system: bool) -> Self {
        Self { one_file_system, ..self }
    }

    /// Expects of the second tree what a sync with these options would keep.
    pub fn attributes(self, attributes: AttributeOptions) -> Self {
        Self { attributes, ..self }
    }

    /// Leaves out what a sync with these rules would skip. With
    /// [`size_only`](TransferRules::size_only), files are not read.
    pub fn transfer(self, transfer: TransferRules) -> Self {
        Self { transfer, ..self }
    }

    /// Follows the symbolic links that a sync with these options would.
    pub fn links(self, links: LinkOptions) -> Self {
        Self { links, ..self }
    }

    /// Does not read the ranges that both filesystems report as holes.
    pub fn trust_holes(self, trust_holes: bool) -> Self {
        Self { trust_holes, ..self }
    }
}

/// The outcome of a comparison.
#[derive(Clone, Debug, Default)]
#[must_use = "a comparison's result is in its report"]
#[non_exhaustive]
pub struct CompareReport {
    /// The entries and bytes that were compared, and what could not be.
    pub report: Report,
    /// The differences by path, up to [`CompareReport::MAX_DIFFERENCES`]. Events carry all of them.
    pub differences: Vec<Difference>,
    /// How many differences there were.
    pub difference_count: u64,
}

impl CompareReport {
    /// The most differences that a report keeps, so that a job's memory stays bounded.
    pub const MAX_DIFFERENCES: usize = 10_000;

    /// Whether everything could be compared, and nothing differed.
    pub fn is_equal(&self) -> bool {
        self.difference_count == 0 && self.report.is_success()
    }
}
