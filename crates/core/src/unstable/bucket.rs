//! The seam through which a sync or a comparison reaches a bucket, which is an
//! [end](super::end) like any other.

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use crate::file::{Object, Sink};
pub use crate::metadata::Unknown;
pub use crate::run::Step;

use crate::coordinator::Coordinator;
use crate::dir::c_path;
use crate::end::{Destination, LocalEnd, Source};
use crate::error::{Error, Operation, Result};
use crate::feature::Topic;
use crate::file::{Contents, Scratch, first_difference};
use crate::ops::{self, CompareOptions, CompareReport, SyncOptions, SyncReport};
use crate::report::{Report, Stop};
use crate::{Event, Job, LinkOptions, Notice};

/// Each worker has a connection and its buffers.
const MOST_WORKERS: u64 = 256;
/// Under a limit on the rate, a connection gets at least this much a second. One that is starved
/// would be closed by its server.
const LEAST_RATE: u64 = 32 << 10;

/// What a sync's options ask of a bucket, beyond what the rules see to.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    /// Each upload is read back.
    pub verify: bool,
    /// Nothing is taken on the word of a listing or a stored checksum.
    pub looks_at_everything: bool,
    /// Nothing is changed.
    pub dry_run: bool,
}

impl From<&SyncOptions> for Demands {
    fn from(options: &SyncOptions) -> Self {
        let looks_at_everything = options.checksum || options.remove_sources;
        Self { verify: options.verify, looks_at_everything, dry_run: options.dry_run }
    }
}

/// Runs `operate` as one operation of `job`.
pub fn run<T>(job: &Job<'_>, operate: impl FnOnce(Running<'_>) -> T) -> (T, Report) {
    let (mut job, mut outcome) = (job.alone(), None);
    let starved = job.settings.bandwidth.map_or(u64::MAX, |rate| rate.get() / LEAST_RATE);
    job.settings.most_workers = starved.clamp(2, MOST_WORKERS) as usize;
    job.settings.end_holds_entries = true;
    let report = job.run(|coordinator| {
        coordinator.engine.run.mounts.note_remote();
        outcome = Some(operate(Running(coordinator)));
    });
    (outcome.expect("a job runs its operation"), report)
}

/// An operation that is under way.
#[derive(Clone, Copy)]
pub struct Running<'a>(&'a Coordinator<'a>);

impl<'a> Running<'a> {
    /// Syncs a tree of this host to a bucket.
    pub fn upload(
        self,
        source: &Path,
        to: &impl Destination,
        options: &SyncOptions,
    ) -> Result<SyncReport> {
        Ok(self.sync(&self.local(source, options.links)?, to, options))
    }

    /// Syncs a bucket to a tree of this host.
    pub fn download(
        self,
        from: &impl Source,
        destination: &Path,
        options: &SyncOptions,
    ) -> SyncReport {
        ops::receive(self.0, (from, None), destination, options)
    }

    /// Syncs two ends that do not overlap.
    pub fn sync(
        self,
        from: &impl Source,
        to: &impl Destination,
        options: &SyncOptions,
    ) -> SyncReport {
        ops::send(self.0, (from, to), options)
    }

    /// Compares two ends.
    pub fn compare(
        self,
        first: &impl Source,
        second: &impl Source,
        options: &CompareOptions,
    ) -> CompareReport {
        ops::compare_ends(self.0.engine, (first, second), options)
    }

    /// Compares an end, which may be the first, with a tree of this host.
    pub fn compare_with(
        self,
        (end, is_first): (&impl Source, bool),
        local: &Path,
        options: &CompareOptions,
    ) -> Result<CompareReport> {
        Ok(match is_first {
            true => self.compare(end, &self.local(local, LinkOptions::default())?, options),
            false => self.compare(&self.local(local, options.links)?, end, options),
        })
    }

    fn local(self, path: &Path, links: LinkOptions) -> Result<LocalEnd<'a>> {
        Ok(LocalEnd::new(self.0, c_path(path, Operation::Stat)?).following(links))
    }

    /// Whether no new work may start. It also emits progress, if that is due.
    pub fn is_stopped(self) -> bool {
        self.0.engine.run.pulse();
        self.0.engine.run.is_stopped()
    }

    /// Whether the job has stopped, or a failure has counted.
    pub fn has_failed(self) -> bool {
        self.0.engine.run.has_failed()
    }

    /// Sleeps, but not past a stop.
    pub fn pause(self, duration: Duration) {
        self.0.engine.run.pause(duration);
    }

    /// Waits until the limit on the rate allows for `bytes`.
    pub fn pace(self, bytes: u64) {
        self.0.engine.flow.pace(&self.0.engine.run, bytes);
    }

    /// Adds to the bytes that are to be moved.
    pub fn expect(self, bytes: u64) {
        self.0.engine.run.tally.bytes_found.add(bytes);
    }

    /// Adds to the bytes that have been moved.
    pub fn count(self, step: Step, bytes: u64) {
        self.0.engine.run.tally.bytes.add(step, bytes);
    }

    /// Has `transfer` take `count` parts of an object, as many at once as pays.
    pub fn each_part<E: Send>(
        self,
        count: u64,
        transfer: impl Fn(u64) -> std::result::Result<(), E> + Sync,
    ) -> std::result::Result<(), E> {
        self.0.engine.flow.each_part(&self.0.engine.run, count, transfer)
    }

    /// The first offset below `limit` at which two files differ, or at which only one has ended.
    pub fn first_difference(
        self,
        files: [&dyn Contents; 2],
        limit: u64,
        scratch: &mut Scratch,
    ) -> Result<Option<u64>> {
        let engine = (&self.0.engine.run, &self.0.engine.flow);
        first_difference(engine, files, (limit, false), &mut scratch.buffer)
    }

    /// Reports a failure.
    pub fn fail(self, error: Error) {
        self.0.engine.run.fail(error);
    }

    /// Reports a failure that every other request would meet too, and stops the job.
    pub fn give_up(self, error: Error) {
        if self.0.engine.run.stop(Stop::Unreachable) {
            self.fail(error);
        }
    }

    /// Gives a notice of this kind, unless one has been given.
    pub fn notice(self, kind: &'static str, words: &str, path: impl FnOnce() -> PathBuf) {
        self.0.engine.run.notice_once(kind, || Notice::told(kind, words.into(), path()));
    }

    /// Says that only the start of a file was copied, since it has been appended to.
    pub fn notice_growth(self, file: &dyn Contents) {
        self.0.engine.run.emit(Event::Notice(&Notice::new(Topic::Grew, file.entry().path())));
    }
}
