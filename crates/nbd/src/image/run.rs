//! The state of one image copy that all its threads share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use offcopy_core::{Bytes, Cancel, Cause, Error, Event, Operation, Progress, Report, Stop};

use super::{ImageCopy, Outcome, Plan, Zeros};
use crate::lock;

pub type Result<T> = std::result::Result<T, Error>;

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Tally {
    /// The source's size, if it is known.
    pub total: u64,
    pub data: u64,
    pub zeros: Zeros,
    /// What the engine has done, if the copy is its work.
    pub engine: Option<Bytes>,
    /// The bytes that have been compared, once that has begun.
    pub compared: Option<u64>,
    pub lanes: usize,
    progress_due: Duration,
}

impl Tally {
    fn bytes(&self) -> Bytes {
        let mut bytes = self.engine.unwrap_or_default();
        bytes.skipped += self.zeros.skipped + self.zeros.prezeroed + self.zeros.zeroed;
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
    tally: Mutex<Tally>,
}

impl<'a> Run<'a> {
    pub fn new(
        options: &'a ImageCopy,
        cancel: &'a Cancel,
        listener: &'a (dyn Fn(&Event<'_>) + Sync),
    ) -> Self {
        Self { options, cancel, listener, started: Instant::now(), tally: Mutex::default() }
    }

    /// Changes the counts, and shows them if that is due.
    pub fn count(&self, change: impl FnOnce(&mut Tally)) {
        let (mut tally, elapsed) = (lock(&self.tally), self.started.elapsed());
        change(&mut tally);
        if elapsed >= tally.progress_due {
            tally.progress_due = elapsed + PROGRESS_EVERY;
            let mut bytes = tally.bytes();
            if let Some(compared) = tally.compared {
                bytes = Bytes::default();
                bytes.streamed = compared;
            }
            let progress = tally.progress(bytes, elapsed);
            drop(tally);
            (self.listener)(&Event::Progress(progress));
        }
    }

    /// The bytes that have been sent to the destination.
    pub fn streamed(&self) -> u64 {
        lock(&self.tally).bytes().streamed
    }

    pub fn warn(&self, warning: &Error) {
        (self.listener)(&Event::Warning(warning));
    }

    /// Fails once the copy has been cancelled.
    pub fn checkpoint(&self) -> Result<()> {
        match self.cancel.is_cancelled() {
            true => Err(Error::new(Operation::Copy, self.options.source.name(), Cause::Stopped)),
            false => Ok(()),
        }
    }

    pub fn outcome(&self, result: Result<()>) -> Outcome {
        let (tally, mut report) = (lock(&self.tally), Report::default());
        report.progress = tally.progress(tally.bytes(), self.started.elapsed());
        report.workers = tally.lanes;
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
        let plan = (succeeded || tally.bytes().total() > 0).then(|| tally.plan());
        Outcome { report, plan, zeros: tally.zeros, verified: succeeded && self.options.verify }
    }
}
