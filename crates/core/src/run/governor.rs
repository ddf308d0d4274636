//! Takes the measurements that a [`Controller`] decides on.

use std::time::{Duration, Instant};

use super::controller::{Controller, Sample};
use crate::sys;

/// A shorter sample reacts sooner and is noisier.
pub(crate) const SHORTEST_SAMPLE: Duration = Duration::from_millis(40);
/// On very slow storage a sample ends here even if few workers have finished anything.
const LONGEST_SAMPLE: Duration = Duration::from_secs(2);
/// Up to this many workers per processor, the time that they wait for a processor is measured. With
/// more they mostly wait for a server, and reading each thread's statistics would cost too much.
const WATCHED_PER_CORE: usize = 8;
/// Bytes that count as much work as one entry.
pub(crate) const BYTES_PER_UNIT: u64 = 256 << 10;

pub(crate) struct Governor {
    controller: Controller,
    cores: usize,
    began: Instant,
    cpu_time: Duration,
    runnable_time: Option<Duration>,
    work: u64,
    limited: bool,
}

impl Governor {
    /// `work` is the running total that [`Self::update`] will be given.
    pub fn new(controller: Controller, cores: usize, work: u64) -> Self {
        let (began, cpu_time) = (Instant::now(), sys::cpu_time());
        let is_watched = controller.limit() <= WATCHED_PER_CORE * cores;
        let runnable_time = is_watched.then(sys::runnable_time);
        Self { controller, cores, began, cpu_time, runnable_time, work, limited: false }
    }

    pub fn limit(&self) -> usize {
        self.controller.limit()
    }

    /// Notes that work had to wait for the limit.
    pub fn note_limited(&mut self) {
        self.limited = true;
    }

    /// Ends the sample if it is long enough for every worker to have finished a few units.
    pub fn update(&mut self, work: u64) {
        let (elapsed, done) = (self.began.elapsed(), work - self.work);
        let enough = done >= 4 * self.limit() as u64 || elapsed >= LONGEST_SAMPLE;
        if elapsed < SHORTEST_SAMPLE || !enough {
            return;
        }
        let busy = sys::cpu_time().saturating_sub(self.cpu_time).div_duration_f64(elapsed);
        // While other programs keep the processors busy, each further worker raises throughput, but
        // only by taking their share. The workers are then seldom asleep.
        let waits_for_processors = self.runnable_time.is_some_and(|before| {
            let awake = sys::runnable_time().saturating_sub(before).div_duration_f64(elapsed);
            awake > 0.6 * self.limit().max(self.cores) as f64
        });
        let sample = Sample {
            throughput: done as f64 / elapsed.as_secs_f64(),
            limited: self.limited && done > 0,
            cpu_bound: busy > 0.8 * self.cores as f64 || waits_for_processors,
        };
        *self = Self::new(self.controller.observe(sample), self.cores, work);
    }
}
