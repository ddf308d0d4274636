//! The settings that every operation shares.

use std::num::{NonZeroU64, NonZeroUsize};

use crate::cancel::Cancel;
use crate::coordinator::{Coordinator, Peers};
use crate::dir::ExtraMounts;
use crate::engine::Engine;
use crate::policy::{Event, Policy};
use crate::report::Report;
use crate::run::Settings;

/// How operations run: their concurrency, policy, listener and cancellation.
///
/// Each operation blocks until it is done, leaves no thread behind, and changes no setting of the
/// process. One `Job` can run any number of operations, also at the same time.
#[derive(Clone)]
#[must_use]
pub struct Job<'a> {
    pub(crate) settings: Settings<'a>,
    pub(crate) peers: Option<&'a dyn Peers>,
}

impl Default for Job<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Job<'a> {
    /// A job that adapts its concurrency, takes every entry and overwrites what exists.
    pub fn new() -> Self {
        Self { settings: Settings::default(), peers: None }
    }

    /// Fixes how many entries, and how many ranges of large files, are worked on at once.
    /// `None`, the default, adapts to the storage. A low limit on descriptors lowers the number.
    pub fn workers(mut self, workers: Option<NonZeroUsize>) -> Self {
        self.settings.workers = workers;
        self
    }

    /// Fixes how many ranges of large files are in flight over all files, whatever
    /// [`Job::workers`] says. Copies that a server makes and streams each get this many, up to
    /// 1,024. `None`, the default, adapts to the storage.
    pub fn window(mut self, ranges: Option<NonZeroUsize>) -> Self {
        self.settings.window = ranges;
        self
    }

    /// Visits entries one at a time, depth first, on the calling thread.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.settings.ordered = ordered;
        self
    }

    /// Limits offloaded and streamed bytes per second. Skipped and shared bytes are free.
    pub fn bandwidth(mut self, bytes_per_second: Option<NonZeroU64>) -> Self {
        self.settings.bandwidth = bytes_per_second;
        self
    }

    /// Ends operations early when `cancel` is set.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.settings.cancel = cancel.clone();
        self
    }

    /// Chooses whether copies, moves, syncs and removals make extra mounts of an NFS share.
    pub fn mounts(mut self, mounts: ExtraMounts) -> Self {
        self.settings.mounts = mounts;
        self
    }

    /// Lets `policy` decide about single entries.
    pub fn policy(mut self, policy: &'a dyn Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Shows every [`Event`] to `listener`.
    pub fn on_event(mut self, listener: &'a (dyn Fn(&Event<'_>) + Sync)) -> Self {
        self.settings.listener = Some(listener);
        self
    }

    /// The same job, for an operation that other processes take no part in.
    pub(crate) fn alone(&self) -> Self {
        Self { peers: None, ..self.clone() }
    }

    pub(crate) fn run(&self, operation: impl FnOnce(&Coordinator<'_>)) -> Report {
        let engine = Engine::new(&self.settings);
        operation(&Coordinator::new(&engine, self.peers));
        engine.finish()
    }
}
