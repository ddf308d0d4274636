//! How operations run, and what they report.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use offcopy_core::{Cancel, Job, Progress, Report};

use crate::error::{Result, bail};

/// The concurrency, cancellation and progress listener of operations.
#[derive(Clone, Default)]
#[must_use]
pub struct Task<'a> {
    pub(crate) workers: Option<NonZeroUsize>,
    window: Option<NonZeroUsize>,
    cancel: Cancel,
    listener: Option<&'a (dyn Fn(&Progress) + Sync)>,
}

impl<'a> Task<'a> {
    /// A task that adapts its concurrency and runs to its end.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes how many files are worked on at once.
    pub fn workers(self, workers: Option<NonZeroUsize>) -> Self {
        Self { workers, ..self }
    }

    /// Fixes how many ranges of large files are in flight, as [`Job::window`] does.
    pub fn window(self, window: Option<NonZeroUsize>) -> Self {
        Self { window, ..self }
    }

    /// Ends operations early, and undoes them, when `cancel` is set.
    pub fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Shows the counts to `listener` while files are copied.
    pub fn on_progress(self, listener: &'a (dyn Fn(&Progress) + Sync)) -> Self {
        Self { listener: Some(listener), ..self }
    }

    pub(crate) fn job<'b>(&self) -> Job<'b> {
        Job::new().workers(self.workers).window(self.window).cancel_on(&self.cancel)
    }

    /// A task that no cancellation ends, for cleaning up.
    pub(crate) fn uncancellable(&self) -> Self {
        Self::new().workers(self.workers)
    }

    pub(crate) fn show(&self, progress: &Progress) {
        self.listener.inspect(|listener| listener(progress));
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            bail!(Cancelled, "interrupted");
        }
        Ok(())
    }

    /// Asks `poll` until it has an answer. Pauses grow, so a short wait ends promptly and a long
    /// one costs little.
    pub(crate) fn wait<T>(&self, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.check()?;
            if let Some(answer) = poll()? {
                return Ok(answer);
            }
            let pause = began.elapsed() / 20;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
    }
}

/// What an operation took, and has to tell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The files, and the way that their bytes took.
    pub report: Report,
    /// What the user should know, such as why the copy was slower than it could be.
    pub notes: Vec<String>,
    /// The steps, in order, and how long each lasted.
    pub phases: Vec<(&'static str, Duration)>,
}

impl Outcome {
    /// Runs one step and records its time.
    pub(crate) fn phase<T>(&mut self, name: &'static str, step: impl FnOnce(&mut Self) -> T) -> T {
        let began = Instant::now();
        let result = step(self);
        match self.phases.iter_mut().find(|(known, _)| *known == name) {
            Some((_, spent)) => *spent += began.elapsed(),
            None => self.phases.push((name, began.elapsed())),
        }
        result
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
