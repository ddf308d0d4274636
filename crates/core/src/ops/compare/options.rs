//! What a comparison is asked to look at, and what it has found.

use crate::difference::Difference;
use crate::filter::Filter;
use crate::report::Report;

/// What a comparison looks at. By default: names, types, contents and the targets of links.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompareOptions {
    pub(super) metadata: bool,
    pub(super) first_only: bool,
    pub(super) filter: Filter,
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
