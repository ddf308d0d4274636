//! What a job has done, while it runs and when it ends.

use std::ops::AddAssign;
use std::time::Duration;

use crate::error::{Cause, Error, Operation};

/// Bytes, by the step that each took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bytes {
    /// Holes, and ranges that the destination already had.
    pub skipped: u64,
    /// The destination points at the source's blocks.
    pub shared: u64,
    /// Handed to the kernel, which may have had a server copy them.
    pub offloaded: u64,
    /// Read and written.
    pub streamed: u64,
    /// The part of `offloaded` that a CephFS or NFS server was seen to copy.
    pub on_server: u64,
}

impl Bytes {
    /// All four steps together.
    pub fn total(&self) -> u64 {
        self.skipped + self.shared + self.offloaded + self.streamed
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        self.skipped += other.skipped;
        self.shared += other.shared;
        self.offloaded += other.offloaded;
        self.streamed += other.streamed;
        self.on_server += other.on_server;
    }
}

/// How far a job has come. The totals grow as the one walk finds work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Entries other than directories that are done.
    pub files: u64,
    /// Directories that are done.
    pub directories: u64,
    /// Bytes that are done.
    pub bytes: Bytes,
    /// Entries that have been found and not yet dealt with.
    pub entries_left: u64,
    /// Bytes still to come of the files that have been opened.
    pub bytes_left: u64,
    /// Whether every directory has been listed, so that `entries_left` is all that remains.
    pub total_known: bool,
    /// Time since the job began.
    pub elapsed: Duration,
}

/// Why a job ended before its work did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Its [`Cancel`](crate::Cancel) was set.
    Cancelled,
    /// The destination ran out of space or quota.
    Full,
    /// Its policy answered an error with [`OnError::Stop`](crate::OnError::Stop).
    Policy,
    /// A bucket could no longer be reached, or no longer accepted the credentials.
    Unreachable,
}

/// The outcome of a job.
#[derive(Clone, Debug, Default)]
#[must_use = "a job's failures are in its report"]
#[non_exhaustive]
pub struct Report {
    /// What was done, and what is left if the job stopped.
    pub progress: Progress,
    /// The failures, up to [`Report::MAX_ERRORS`]. Events carry all of them.
    pub errors: Vec<Error>,
    /// How many failures there were.
    pub error_count: u64,
    /// Why the job ended early, if it did.
    pub stopped: Option<Stop>,
    /// The most threads that worked on entries at once.
    pub workers: usize,
    /// How many [extra mounts](crate::ExtraMounts) were made.
    pub mounts: usize,
}

impl Report {
    /// The most errors that a report keeps, so that a job's memory stays bounded.
    pub const MAX_ERRORS: usize = 10_000;

    /// Whether all the work was done without a failure.
    pub fn is_success(&self) -> bool {
        self.error_count == 0 && self.stopped.is_none()
    }

    /// The report of a success, or else the first failure.
    pub fn into_result(mut self) -> Result<Self, Error> {
        match (self.errors.is_empty(), self.stopped) {
            (true, None) => Ok(self),
            (true, Some(_)) => Err(Error::new(Operation::Copy, "", Cause::Stopped)),
            (false, _) => Err(self.errors.swap_remove(0)),
        }
    }
}
