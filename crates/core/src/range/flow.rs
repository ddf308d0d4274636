//! Limits that all the files of a job share: ranges in flight, memory for buffers, and bytes
//! per second.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::buffer::{Buffer, BufferBudget};
use super::window::{Slot, Window};
use crate::lock::lock;
use crate::run::Controller;
use crate::run::Run;
use crate::run::Settings;
use crate::run::{BYTES_PER_UNIT, Governor};
use crate::storage::Route;
use crate::sys;

/// What a thread takes at a time. Smaller evens out the end; larger keeps read-ahead going.
pub(super) const PIECE: u64 = 2 << 20;
/// Streams to begin with when the source is a server's. More only compete for the processors.
const REMOTE_START: usize = 16;
/// Writes to one local file take turns, so further threads would only read ahead.
const LOCAL_START: usize = 2;
const MOST_STREAMS: usize = 128;
/// Requests to begin with. They cost the client nothing but a waiting thread, and most copies are
/// over before a small window could grow; but Ctrl-C has to wait for all that are in flight.
pub(super) const REQUESTS_START: usize = 64;
const FEWEST_REQUESTS: usize = 8;
const MOST_REQUESTS: usize = 512;
/// Parts of objects, each of which takes a connection and its buffers.
const PARTS_START: usize = 32;
const MOST_PARTS: usize = 64;
/// The most threads that any window gets.
const MOST_THREADS: usize = 1024;

pub(crate) struct Flow {
    pub buffers: BufferBudget,
    streams: OnceLock<Window>,
    requests: OnceLock<Window>,
    parts: OnceLock<Window>,
    sees_writes: OnceLock<bool>,
    bandwidth: Option<NonZeroU64>,
    /// When the last turn that has been booked ends.
    booked_to: Mutex<Instant>,
}

fn fixed(settings: &Settings<'_>) -> Option<Controller> {
    settings
        .window
        .or(settings.workers)
        .map(|limit| Controller::fixed(limit.get().min(MOST_THREADS)))
}

impl Flow {
    pub fn new(settings: &Settings<'_>) -> Self {
        let (buffers, streams, requests, parts, sees_writes) = Default::default();
        let booked_to = Mutex::new(Instant::now());
        Self {
            buffers,
            streams,
            requests,
            parts,
            sees_writes,
            bandwidth: settings.bandwidth,
            booked_to,
        }
    }

    /// The window for pieces that are read and written.
    pub(super) fn streams(&self, run: &Run<'_>, route: &Route) -> &Window {
        self.streams.get_or_init(|| {
            let controller =
                fixed(run.settings).unwrap_or_else(|| match route.source.is_remote() {
                    true => Controller::new(REMOTE_START, 4, MOST_STREAMS),
                    false => Controller::new(LOCAL_START, 1, MOST_STREAMS),
                });
            let governor = Governor::new(controller, run.cores(), 0);
            Window::new(governor, run.settings.window.is_some(), PIECE / BYTES_PER_UNIT)
        })
    }

    /// The window for copies that a server makes.
    pub(super) fn requests(&self, run: &Run<'_>) -> &Window {
        self.requests.get_or_init(|| {
            let controller = fixed(run.settings)
                .unwrap_or_else(|| Controller::new(REQUESTS_START, FEWEST_REQUESTS, MOST_REQUESTS));
            Window::new(Governor::new(controller, run.cores(), 0), true, 1)
        })
    }

    /// Has `transfer` take `count` parts of an object, as many at once as pays.
    pub(crate) fn each_part<E: Send>(
        &self,
        run: &Run<'_>,
        count: u64,
        transfer: impl Fn(u64) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let window = self.parts.get_or_init(|| {
            let most = MOST_PARTS.min(run.settings.most_workers);
            let controller =
                fixed(run.settings).unwrap_or_else(|| Controller::new(PARTS_START, 4, most));
            Window::new(Governor::new(controller, run.cores(), 0), false, 1)
        });
        // The last piece waits for all the others, so it is an empty one.
        let piece = |piece: Range<u64>, _: &mut Buffer| {
            (piece.start < count).then(|| transfer(piece.start)).transpose().map(|_| piece.end)
        };
        window.spread(0..count + 1, 1, &mut Buffer::default(), piece).map(drop)
    }

    /// Waits until the limit on the rate allows for `bytes`.
    pub(crate) fn pace(&self, run: &Run<'_>, bytes: u64) {
        self.settle(run, self.book(run, bytes), bytes);
    }

    /// A slot for a file's only request. The number of workers already adapts to those, so they
    /// count only against a window that the user has fixed.
    pub(super) fn lone_request(&self, run: &Run<'_>) -> Option<Slot<'_>> {
        run.settings.window.map(|_| self.requests(run).enter())
    }

    /// Whether a thread can tell that its call wrote to the page cache.
    pub(super) fn sees_writes(&self) -> bool {
        *self.sees_writes.get_or_init(sys::accounts_for_writes)
    }

    /// How much of `len` one call may move, so that a limited rate is also a smooth one.
    pub(crate) fn allowance(&self, len: u64) -> u64 {
        let slice = |rate: NonZeroU64| (rate.get() / 20).max(1).next_multiple_of(super::BLOCK);
        self.bandwidth.map_or(len, |rate| len.min(slice(rate)))
    }

    /// Waits for a turn to move `bytes`. Turns are booked before the call, or each of hundreds of
    /// workers would make its first at once.
    pub(crate) fn book(&self, run: &Run<'_>, bytes: u64) -> Booking {
        /// Time spent in the calls themselves counts towards the wait, up to this much.
        const CREDIT: Duration = Duration::from_millis(100);
        let Some(rate) = self.bandwidth else { return Booking(None) };
        let now = Instant::now();
        let mut booked_to = lock(&self.booked_to);
        let start = (*booked_to).max(now.checked_sub(CREDIT).unwrap_or(now));
        *booked_to = start + cost(bytes, rate);
        drop(booked_to);
        run.pause(start.saturating_duration_since(now));
        Booking(Some((start, bytes)))
    }

    /// Gives back what a turn has not used, and waits out the rest.
    pub(crate) fn settle(&self, run: &Run<'_>, booking: Booking, moved: u64) {
        if let (Booking(Some((start, bytes))), Some(rate)) = (booking, self.bandwidth) {
            *lock(&self.booked_to) -= cost(bytes.saturating_sub(moved), rate);
            run.pause((start + cost(moved, rate)).saturating_duration_since(Instant::now()));
        }
    }
}

/// When a turn begins and how many bytes it is for, if the rate is limited.
#[must_use]
pub(crate) struct Booking(Option<(Instant, u64)>);

fn cost(bytes: u64, rate: NonZeroU64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / rate.get() as f64)
}
