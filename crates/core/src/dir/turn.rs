//! Queueing for a directory's lock.
//!
//! The kernel creates and unlinks in one directory one name at a time, so only a few workers may
//! queue for it. A worker that has made or removed its name releases its [`Turn`], so that the next
//! can queue while it copies the data.

/// How many workers may queue for a directory that is filled from a source, or emptied.
///
/// On a network, those that wait do their lookups and opens meanwhile, and the more there are the
/// fewer times the lock passes to readers. Locally they would only spin. Waiting for a remote
/// source does not hold a local directory's lock, so that needs no limit.
pub(crate) fn queue_limit(source_is_remote: bool, is_remote: bool) -> usize {
    match (source_is_remote, is_remote) {
        (_, true) => 64,
        (true, false) => usize::MAX,
        (false, false) => 8,
    }
}

/// A worker's place in the queue for a directory.
pub struct Turn<'a> {
    queued: usize,
    unclaimed: usize,
    release: Option<&'a dyn Fn()>,
}

impl<'a> Turn<'a> {
    /// One of `queued` places, while `unclaimed` more names wait for a worker.
    pub(crate) fn new(queued: usize, unclaimed: usize, release: &'a dyn Fn()) -> Self {
        Self { queued, unclaimed, release: Some(release) }
    }

    /// The turn of a worker that has the directory to itself.
    pub fn alone() -> Self {
        Self { queued: 1, unclaimed: 0, release: None }
    }

    /// Whether enough others are queueing that work done outside the lock runs in parallel.
    pub fn is_contended(&self) -> bool {
        self.queued > 2
    }

    /// How many names are waiting for the directory, with or without a worker.
    pub fn backlog(&self) -> usize {
        self.queued + self.unclaimed
    }

    /// Says that the rest of this entry does not need the directory's lock.
    pub fn release(&mut self) {
        if let Some(release) = self.release.take() {
            release();
        }
    }
}
