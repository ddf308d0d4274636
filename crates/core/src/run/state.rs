//! The state of one operation while it runs: counts, failures, and what it has learnt.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::entry::Entry;
use crate::error::{Cause, Error, Operation};
use crate::feature::{Notice, Topic};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::policy::{Event, OnError};
use crate::report::{Report, Stop};
use crate::run::Settings;
use crate::run::Tally;
use crate::storage::Mounts;
use crate::sys::Errno;

/// Often enough for a smooth display, and seldom enough to cost nothing.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);
/// Longer than a tick of the clock that stamps files.
const FINE_TICK: Duration = Duration::from_millis(20);
/// The same, on filesystems that keep whole seconds or, like FAT, even ones.
const COARSE_TICK: Duration = Duration::from_millis(2020);

pub(crate) struct Run<'a> {
    pub settings: &'a Settings<'a>,
    pub tally: Tally,
    pub mounts: Arc<Mounts>,
    pub most_workers: AtomicUsize,
    started: Instant,
    stop: OnceLock<Stop>,
    errors: Mutex<(Vec<Error>, u64)>,
    /// The kinds of notice that have been given.
    notices: Mutex<Vec<&'static str>>,
    next_progress_ms: AtomicU64,
    cores: OnceLock<usize>,
}

impl<'a> Run<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self {
            settings,
            tally: Tally::default(),
            mounts: Arc::default(),
            most_workers: AtomicUsize::new(1),
            started: Instant::now(),
            stop: OnceLock::new(),
            errors: Mutex::default(),
            notices: Mutex::default(),
            next_progress_ms: AtomicU64::new(PROGRESS_EVERY.as_millis() as u64),
            cores: OnceLock::new(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Found on first use, because it takes several system calls.
    pub fn cores(&self) -> usize {
        *self.cores.get_or_init(|| std::thread::available_parallelism().map_or(1, Into::into))
    }

    /// Whether no new work may start.
    pub fn is_stopped(&self) -> bool {
        if self.settings.cancel.is_cancelled() {
            self.stop(Stop::Cancelled);
        }
        self.stop.get().is_some()
    }

    pub fn why_stopped(&self) -> Option<Stop> {
        self.is_stopped().then(|| self.stop.get().copied()).flatten()
    }

    /// Stops the job, and says whether this was the first reason to.
    pub fn stop(&self, why: Stop) -> bool {
        self.stop.set(why).is_ok()
    }

    /// Sleeps, but not past a stop.
    pub fn pause(&self, duration: Duration) {
        let until = Instant::now() + duration;
        while !self.is_stopped()
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            std::thread::sleep(left.min(PROGRESS_EVERY));
            self.pulse();
        }
    }

    /// A write in the same tick as the last one would not show in the times, so a source that
    /// is to be removed waits for the next before it is read.
    pub fn wait_out_tick(&self, metadata: &Metadata) {
        let changed = metadata.changed;
        let tick = if changed.nanos == 0 { COARSE_TICK } else { FINE_TICK };
        let stamp = Duration::new(changed.seconds.try_into().unwrap_or(0), changed.nanos);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // A stamp far ahead comes from a server's clock, of which nothing is known.
        if metadata.kind == Kind::File && now.abs_diff(stamp) < tick {
            self.pause((stamp + tick).saturating_sub(now));
        }
    }

    pub fn emit(&self, event: Event<'_>) {
        if let Some(listener) = self.settings.listener {
            listener(&event);
        }
    }

    /// Says what the destination cannot do, unless a notice of that kind has been given.
    pub fn notice(&self, topic: impl Into<Topic>, destination: Entry<'_>) {
        let topic = topic.into();
        self.notice_once(topic.notice().0, || Notice::new(topic, destination.path()));
    }

    /// Gives a notice of this kind, unless one has been given.
    pub fn notice_once(&self, kind: &'static str, notice: impl FnOnce() -> Notice) {
        let mut given = lock(&self.notices);
        if !given.contains(&kind) {
            given.push(kind);
            drop(given);
            self.emit(Event::Notice(&notice()));
        }
    }

    /// Emits progress if it is due. Whoever is working calls this, so it needs no thread.
    pub fn pulse(&self) {
        if self.settings.listener.is_none() {
            return;
        }
        let elapsed = self.elapsed();
        let due = self.next_progress_ms.load(Relaxed);
        let next = (elapsed + PROGRESS_EVERY).as_millis() as u64;
        if elapsed.as_millis() as u64 >= due
            && self.next_progress_ms.compare_exchange(due, next, Relaxed, Relaxed).is_ok()
        {
            self.emit(Event::Progress(self.tally.snapshot(elapsed)));
        }
    }

    /// Puts a failure to the policy and records it. Returns whether it counts.
    pub fn fail(&self, error: Error) -> bool {
        if *error.cause() == Cause::Stopped {
            return true;
        }
        match self.settings.policy.error(&error) {
            OnError::Ignore => return false,
            OnError::Stop => _ = self.stop(Stop::Policy),
            // Every worker meets the full disk; only the first says so.
            OnError::Continue if means_full(&error) && !self.stop(Stop::Full) => return true,
            OnError::Continue => {}
        }
        self.emit(Event::Failed(&error));
        let mut errors = lock(&self.errors);
        errors.1 += 1;
        if errors.0.len() < Report::MAX_ERRORS {
            errors.0.push(error);
        }
        true
    }

    /// Whether the job has stopped, or a failure has counted.
    pub fn has_failed(&self) -> bool {
        self.is_stopped() || lock(&self.errors).1 > 0
    }

    pub fn report(&self) -> Report {
        let (errors, error_count) = std::mem::take(&mut *lock(&self.errors));
        Report {
            progress: self.tally.snapshot(self.elapsed()),
            errors,
            error_count,
            stopped: self.stop.get().copied(),
            workers: self.most_workers.load(Relaxed),
            mounts: 0,
        }
    }
}

/// Marks an `ENOSPC` from writing past the end of a device. No filesystem is full, so the job goes
/// on.
pub(crate) const DEVICE_FULL: &str = "the end of the device";

pub(crate) fn means_full(error: &Error) -> bool {
    let no_room = error.cause().is(Errno::NOSPC) || error.cause().is(Errno::DQUOT);
    // ext4 answers ENOSPC when one inode's attributes outgrow a block, which concerns that inode
    // alone. A removal goes on too, because it is what makes room.
    let local =
        matches!(error.operation(), Operation::SetXattr | Operation::SetMode | Operation::Remove);
    no_room && !local && error.detail() != Some(DEVICE_FULL)
}
