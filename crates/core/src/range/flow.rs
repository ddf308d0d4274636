//! Limits that all the files of a job share: ranges in flight, and bytes per second.

use std::num::NonZeroU64;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::control::Controller;
use crate::governor::{BYTES_PER_UNIT, Governor};
use crate::job::Job;
use crate::run::{Run, lock};
use crate::storage::Route;

/// Ranges in flight to begin with when a server is involved.
const REMOTE_START: usize = 32;
/// Writes to one local file take turns, so further threads would only read ahead.
const LOCAL_START: usize = 2;
const WIDEST: usize = 128;

pub(crate) struct Flow {
    window: OnceLock<Window>,
    bandwidth: Option<NonZeroU64>,
    /// When the bytes moved so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Flow {
    pub fn new(job: &Job<'_>) -> Self {
        let paid_at = Mutex::new(Instant::now());
        Self { window: OnceLock::new(), bandwidth: job.bandwidth, paid_at }
    }

    pub(super) fn window(&self, run: &Run<'_>, route: &Route) -> &Window {
        self.window.get_or_init(|| {
            let controller = match run.job.workers {
                Some(workers) => Controller::fixed(workers.get()),
                None if route.source.is_remote() => Controller::new(REMOTE_START, 4, WIDEST),
                None => Controller::new(LOCAL_START, 1, WIDEST),
            };
            let governor = Governor::new(controller, run.cores(), 0);
            Window(Mutex::new(WindowState { governor, in_use: 0, bytes: 0 }))
        })
    }

    /// How much of `len` one call may move, so that a limited rate is also a smooth one.
    pub(super) fn allowance(&self, len: u64) -> u64 {
        let slice = |rate: NonZeroU64| (rate.get() / 20).max(1).next_multiple_of(super::BLOCK);
        self.bandwidth.map_or(len, |rate| len.min(slice(rate)))
    }

    /// Waits until the rate allows for `bytes` that have just moved.
    pub(super) fn pay(&self, run: &Run<'_>, bytes: u64) {
        /// Time spent in the calls themselves counts towards the wait, up to this much.
        const CREDIT: Duration = Duration::from_millis(100);
        let Some(rate) = self.bandwidth else { return };
        let now = Instant::now();
        let mut paid_at = lock(&self.paid_at);
        let cost = Duration::from_secs_f64(bytes as f64 / rate.get() as f64);
        *paid_at = (*paid_at).max(now.checked_sub(CREDIT).unwrap_or(now)) + cost;
        let wait = paid_at.saturating_duration_since(now);
        drop(paid_at);
        run.pause(wait);
    }
}

/// The number of threads that copy ranges of large files.
pub(super) struct Window(Mutex<WindowState>);

struct WindowState {
    governor: Governor,
    in_use: usize,
    bytes: u64,
}

/// One thread's place in a [`Window`].
pub(super) struct Place<'a>(&'a Window);

impl Window {
    /// A place for the thread that owns a file, which never waits for one.
    pub fn enter(&self) -> Place<'_> {
        lock(&self.0).in_use += 1;
        Place(self)
    }

    /// A place for a helper, if there is room.
    pub fn try_enter(&self) -> Option<Place<'_>> {
        let mut state = lock(&self.0);
        if state.in_use >= state.governor.limit() {
            state.governor.note_limited();
            return None;
        }
        state.in_use += 1;
        Some(Place(self))
    }

    pub fn in_use(&self) -> usize {
        lock(&self.0).in_use
    }

    /// Counts bytes that have been copied, and says whether the window has room for all in it.
    pub fn count(&self, bytes: u64) -> bool {
        let mut state = lock(&self.0);
        state.bytes += bytes;
        let work = state.bytes / BYTES_PER_UNIT;
        state.governor.update(work);
        state.in_use <= state.governor.limit()
    }
}

impl Place<'_> {
    /// Counts a helper's bytes, and says whether it may go on.
    pub fn may_stay(&self, bytes: u64) -> bool {
        self.0.count(bytes)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).in_use -= 1;
    }
}
