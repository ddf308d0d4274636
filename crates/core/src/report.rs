//! What a job has done, while it runs and when it ends.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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

/// A count that many threads raise.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn sub(&self, count: u64) {
        self.0.fetch_sub(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A [`Counter`] that every worker raises for every entry. Each has a cache line of its own, or
/// passing one line between processors would cost as much as a system call.
#[derive(Default)]
pub(crate) struct SpreadCounter([CacheLine; 16]);

#[derive(Default)]
#[repr(align(64))]
struct CacheLine(Counter);

impl SpreadCounter {
    pub fn add(&self, count: u64) {
        // Threads differ in where their stacks are. Any choice of line gives the right sum.
        let thread = (&raw const count).addr() / crate::sys::STACK;
        self.0[thread % self.0.len()].0.add(count);
    }

    pub fn get(&self) -> u64 {
        self.0.iter().map(|line| line.0.get()).sum()
    }
}

/// The ways in which a byte reaches its destination, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Skip,
    Share,
    /// An offload that a server was seen to carry out.
    Server,
    Offload,
    Stream,
}

/// [`Bytes`] that many threads raise.
#[derive(Default)]
pub(crate) struct ByteCounter([Counter; 5]);

impl ByteCounter {
    pub fn add(&self, step: Step, count: u64) {
        self.0[step as usize].add(count);
    }

    pub fn get(&self) -> Bytes {
        let [skipped, shared, on_server, in_kernel, streamed] = self.0.each_ref().map(Counter::get);
        Bytes { skipped, shared, offloaded: on_server + in_kernel, streamed, on_server }
    }
}

/// The running counts of a job.
#[derive(Default)]
pub(crate) struct Tally {
    pub files: SpreadCounter,
    pub directories: SpreadCounter,
    pub bytes: ByteCounter,
    pub bytes_found: SpreadCounter,
    /// The part of `bytes_found` that other ranks have taken over.
    pub bytes_lent: Counter,
    pub entries_found: Counter,
    pub entries_visited: SpreadCounter,
    /// Operands, directories and continued listings, any of which may lead to more entries.
    pub leads_found: Counter,
    pub leads_followed: Counter,
}

impl Tally {
    pub fn snapshot(&self, elapsed: Duration) -> Progress {
        let (followed, visited) = (self.leads_followed.get(), self.entries_visited.get());
        let bytes = self.bytes.get();
        Progress {
            files: self.files.get(),
            directories: self.directories.get(),
            bytes,
            entries_left: self.entries_found.get().saturating_sub(visited),
            bytes_left: self
                .bytes_found
                .get()
                .saturating_sub(bytes.total() + self.bytes_lent.get()),
            total_known: followed >= self.leads_found.get(),
            elapsed,
        }
    }
}
