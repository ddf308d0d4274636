//! The state of one image copy that all its threads share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use offcopy_core::unstable::lock;
use offcopy_core::{Bytes, Cancel, Cause, Error, Event, Operation, Progress, Report, Stop};

use super::options::ImageCopy;
use super::outcome::{Outcome, Plan, Zeros};
use super::throttle::Throttle;
use crate::net::POLL_INTERVAL;

pub type Result<T> = std::result::Result<T, Error>;

/// The bytes of data after which their rate means something.
const RATE_KNOWN_FROM: u64 = 64 << 20;
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Counters {
    /// The source's size, if it is known.
    pub total: u64,
    /// The bytes of data that have been written.
    pub data: u64,
    /// The bytes of data that the destination already held.
    pub unchanged: u64,
    pub padding: u64,
    /// Whether the writes go to a destination that existed before.
    pub in_place: bool,
    pub zeros: Zeros,
    /// What the engine has done, if the copy is its work.
    pub engine: Option<Bytes>,
    /// The bytes that have been compared, once that has begun.
    pub compared: Option<u64>,
    pub workers: usize,
    progress_due: Duration,
}

impl Counters {
    fn bytes(&self) -> Bytes {
        let mut bytes = self.engine.unwrap_or_default();
        bytes.skipped +=
            self.zeros.skipped + self.zeros.prezeroed + self.zeros.zeroed + self.unchanged;
        bytes.streamed += self.zeros.written + self.data;
        bytes
    }

    fn progress(&self, bytes: Bytes, elapsed: Duration) -> Progress {
        let mut progress = Progress::default();
        (progress.bytes, progress.elapsed, progress.total_known) = (bytes, elapsed, true);
        progress.bytes_left = self.total.saturating_sub(bytes.total());
        progress.entries_left = 1;
        progress
    }

    fn plan(&self) -> Plan {
        let Zeros { skipped, prezeroed, zeroed, written } = self.zeros;
        let ways = [
            (skipped, Plan::Skip),
            (prezeroed, Plan::Prezero),
            (zeroed, Plan::Holes),
            (written, Plan::Write),
        ];
        let most = ways.into_iter().filter(|way| way.0 > 0).max_by_key(|way| way.0);
        self.engine.map_or(most.map_or(Plan::Dense, |way| way.1), |_| Plan::Engine)
    }
}

pub struct Run<'a> {
    pub options: &'a ImageCopy,
    pub cancel: &'a Cancel,
    listener: &'a (dyn Fn(&Event<'_>) + Sync),
    started: Instant,
    counters: Mutex<Counters>,
    throttle: Option<Throttle>,
    has_written: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(
        options: &'a ImageCopy,
        cancel: &'a Cancel,
        listener: &'a (dyn Fn(&Event<'_>) + Sync),
    ) -> Self {
        Self {
            options,
            cancel,
            listener,
            started: Instant::now(),
            counters: Mutex::default(),
            throttle: options.bandwidth.map(Throttle::new),
            has_written: AtomicBool::new(false),
        }
    }

    /// Changes the counts, and shows them if that is due.
    pub fn count(&self, change: impl FnOnce(&mut Counters)) {
        let (mut counters, elapsed) = (lock(&self.counters), self.started.elapsed());
        change(&mut counters);
        if elapsed >= counters.progress_due {
            counters.progress_due = elapsed + PROGRESS_EVERY;
            let mut bytes = counters.bytes();
            if let Some(compared) = counters.compared {
                bytes = Bytes::default();
                bytes.streamed = compared;
            }
            let progress = counters.progress(bytes, elapsed);
            drop(counters);
            (self.listener)(&Event::Progress(progress));
        }
    }

    /// The bytes that have been sent to the destination.
    pub fn streamed(&self) -> u64 {
        lock(&self.counters).bytes().streamed
    }

    /// Whether data has been written faster than `bytes_per_second`, for long enough to tell.
    pub fn is_faster_than(&self, bytes_per_second: u64) -> bool {
        let data = lock(&self.counters).data;
        data >= RATE_KNOWN_FROM
            && data as f64 > bytes_per_second as f64 * self.started.elapsed().as_secs_f64()
    }

    /// Whether verifying has not begun.
    pub fn is_copying(&self) -> bool {
        lock(&self.counters).compared.is_none()
    }

    /// Notes that the destination is about to be changed.
    pub fn note_write(&self) {
        self.has_written.store(true, Relaxed);
    }

    /// Waits until the bandwidth limit lets `bytes` move.
    pub fn throttle(&self, bytes: u64) -> Result<()> {
        let Some(start) = self.throttle.as_ref().map(|limit| limit.reserve(bytes)) else {
            return Ok(());
        };
        while let Some(left) = start.checked_duration_since(Instant::now()) {
            self.check_cancelled()?;
            std::thread::sleep(left.min(POLL_INTERVAL));
        }
        Ok(())
    }

    /// Whether [`throttle`](Self::throttle) would wait.
    pub fn is_throttled(&self) -> bool {
        self.throttle.as_ref().is_some_and(Throttle::is_busy)
    }

    /// The length of a request: at most `longest`, shorter under a low bandwidth limit, and in any
    /// case whole blocks.
    pub fn request_len(&self, longest: u64, block: u64) -> u64 {
        let allowed = self.throttle.as_ref().map_or(longest, Throttle::longest_request);
        (1 << longest.min(allowed).max(1).ilog2()).max(block)
    }

    /// An error that concerns both images.
    pub fn refuse(&self, cause: Cause) -> Error {
        Error::new(Operation::Copy, self.options.source.name(), cause)
            .with_destination(self.options.destination.name())
    }

    pub fn warn(&self, warning: &Error) {
        (self.listener)(&Event::Warning(warning));
    }

    /// Fails once the copy has been cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        match self.cancel.is_cancelled() {
            true => Err(Error::new(Operation::Copy, self.options.source.name(), Cause::Stopped)),
            false => Ok(()),
        }
    }

    pub fn outcome(&self, result: Result<()>) -> Outcome {
        let (counters, mut report) = (lock(&self.counters), Report::default());
        report.progress = counters.progress(counters.bytes(), self.started.elapsed());
        report.workers = counters.workers;
        match result {
            Ok(()) => (report.progress.files, report.progress.entries_left) = (1, 0),
            Err(error) if *error.cause() == Cause::Stopped => {
                report.stopped = Some(Stop::Cancelled)
            }
            Err(error) => {
                (self.listener)(&Event::Failed(&error));
                (report.errors, report.error_count) = (vec![error], 1);
            }
        }
        let succeeded = report.is_success();
        let plan = (succeeded || counters.bytes().total() > 0).then(|| counters.plan());
        Outcome {
            report,
            plan,
            zeros: counters.zeros,
            verified: succeeded && self.options.verify,
            unchanged: counters.unchanged,
            padding: if succeeded { counters.padding } else { 0 },
            partly_overwritten: !succeeded && counters.in_place && self.has_written.load(Relaxed),
        }
    }
}
