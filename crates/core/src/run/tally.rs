//! The running counts of a job, which all its threads raise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::report::{Bytes, Progress};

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
pub enum Step {
    /// A hole, or what the destination has.
    Skip,
    /// The destination points at the same blocks.
    Share,
    /// An offload that a server was seen to carry out.
    Server,
    /// The kernel copies.
    Offload,
    /// Read and written.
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
    pub bytes_handed_over: Counter,
    pub entries_found: Counter,
    pub entries_visited: SpreadCounter,
    /// Entries that are waiting to be visited but are no part of the total, such as those that a
    /// sync is to delete.
    pub entries_aside: Counter,
    /// Pieces of work that may yet reveal more entries: operands, directories and continued
    /// listings.
    pub leads_found: Counter,
    /// How many of those are done. When that is all of them, the total is known.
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
            entries_left: self
                .entries_found
                .get()
                .saturating_sub(visited.wrapping_add(self.entries_aside.get())),
            bytes_left: self
                .bytes_found
                .get()
                .saturating_sub(bytes.total() + self.bytes_handed_over.get()),
            total_known: followed >= self.leads_found.get(),
            elapsed,
        }
    }
}
