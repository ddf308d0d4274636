//! The settings that every operation shares.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::policy::{DefaultPolicy, Event, Policy};
use crate::team::Team;

/// A switch that ends jobs early. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A switch that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes jobs start no new work and end soon. Safe to call from a signal handler.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether it has been set.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub(crate) type Listener<'a> = &'a (dyn Fn(&Event<'_>) + Sync);

/// How operations run: their concurrency, policy, listener and cancellation.
///
/// Each operation blocks until it is done, leaves no thread behind, and changes no setting of the
/// process. One `Job` can run any number of operations, also at the same time.
#[derive(Clone)]
#[must_use]
pub struct Job<'a> {
    pub(crate) workers: Option<NonZeroUsize>,
    pub(crate) window: Option<NonZeroUsize>,
    pub(crate) bandwidth: Option<NonZeroU64>,
    pub(crate) cancel: Cancel,
    pub(crate) policy: &'a dyn Policy,
    pub(crate) listener: Option<Listener<'a>>,
    pub(crate) ordered: bool,
    pub(crate) team: Option<&'a Team>,
}

impl Default for Job<'_> {
    fn default() -> Self {
        Self {
            workers: None,
            window: None,
            bandwidth: None,
            cancel: Cancel::new(),
            policy: &DefaultPolicy,
            listener: None,
            ordered: false,
            team: None,
        }
    }
}

impl<'a> Job<'a> {
    /// A job that adapts its concurrency, takes every entry and overwrites what exists.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes how many entries, and how many ranges of large files, are worked on at once.
    /// `None`, the default, adapts to the storage. A low limit on descriptors lowers the number.
    pub fn workers(mut self, workers: Option<NonZeroUsize>) -> Self {
        self.workers = workers;
        self
    }

    /// Fixes how many ranges of large files are in flight over all files, whatever
    /// [`Job::workers`] says. Copies that a server makes and streams each get this many, up to
    /// 1,024. `None`, the default, adapts to the storage.
    pub fn window(mut self, ranges: Option<NonZeroUsize>) -> Self {
        self.window = ranges;
        self
    }

    /// Visits entries one at a time, depth first, on the calling thread.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.ordered = ordered;
        self
    }

    /// Limits offloaded and streamed bytes per second. Skipped and shared bytes are free.
    pub fn bandwidth(mut self, bytes_per_second: Option<NonZeroU64>) -> Self {
        self.bandwidth = bytes_per_second;
        self
    }

    /// Ends operations early when `cancel` is set.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// Lets `policy` decide about single entries.
    pub fn policy(mut self, policy: &'a dyn Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Shows every [`Event`] to `listener`.
    pub fn on_event(mut self, listener: &'a (dyn Fn(&Event<'_>) + Sync)) -> Self {
        self.listener = Some(listener);
        self
    }
}
