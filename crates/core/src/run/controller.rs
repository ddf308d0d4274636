//! How much to do at once: a pure function from measurements to a limit.
//!
//! The controller runs trials. It doubles the limit and keeps that if throughput rose; it lowers
//! the limit and keeps that if throughput held, for then the extra workers only added latency.
//! After a trial that fails it goes back and rests, longer each time.

/// A larger limit must raise throughput by this factor, or noise alone would drive it up.
const GAIN: f64 = 1.1;
/// A smaller limit must keep this share of the throughput.
const HOLD: f64 = 0.97;
/// The longest rest, in samples. Longer wastes less on trials and notices change later.
const LONGEST_REST: u32 = 32;

/// What was measured while one limit was in force.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    /// Work per second, in any fixed unit.
    pub throughput: f64,
    /// Work was waiting for a worker, so the limit mattered.
    pub limited: bool,
    /// The workers were using processors or waiting for them, and not for storage.
    pub cpu_bound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Resting { samples: u32 },
    Trying { from: usize, throughput: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Controller {
    limit: usize,
    least: usize,
    most: usize,
    phase: Phase,
    upward: bool,
    rest: u32,
}

impl Controller {
    pub fn new(start: usize, least: usize, most: usize) -> Self {
        let least = least.min(most);
        let phase = Phase::Resting { samples: 0 };
        Self { limit: start.clamp(least, most), least, most, phase, upward: true, rest: 2 }
    }

    pub fn fixed(limit: usize) -> Self {
        Self::new(limit, limit, limit)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    #[must_use]
    pub fn observe(self, sample: Sample) -> Self {
        match self.phase {
            // Too little work says nothing about the limit.
            Phase::Trying { .. } if !sample.limited => self.resting(0),
            Phase::Resting { .. } if !sample.limited => self,
            Phase::Resting { samples: 0 } => self.trying(sample),
            Phase::Resting { samples } => self.resting(samples - 1),
            Phase::Trying { from, throughput } => {
                let wanted = if self.limit > from { GAIN } else { HOLD };
                if sample.throughput >= throughput * wanted {
                    return Self { rest: 2, ..self }.trying(sample);
                }
                let rest = (self.rest * 2).min(LONGEST_REST);
                Self { limit: from, upward: !self.upward, rest, ..self }.resting(self.rest)
            }
        }
    }

    /// Runs no trial for this many samples.
    pub fn resting(self, samples: u32) -> Self {
        Self { phase: Phase::Resting { samples }, ..self }
    }

    fn trying(self, sample: Sample) -> Self {
        let wanted = match self.upward {
            true if sample.cpu_bound => self.limit,
            true => self.limit * 2,
            false => self.limit * 2 / 3,
        };
        let limit = wanted.clamp(self.least, self.most);
        if limit == self.limit {
            return Self { upward: !self.upward, ..self }.resting(self.rest);
        }
        let phase = Phase::Trying { from: self.limit, throughput: sample.throughput };
        Self { limit, phase, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits that a controller goes through on storage with this throughput curve.
    fn limits(mut controller: Controller, mut curve: impl FnMut(f64) -> f64) -> Vec<usize> {
        let mut step = || {
            let throughput = curve(controller.limit() as f64);
            controller = controller.observe(Sample { throughput, limited: true, cpu_bound: false });
            controller.limit()
        };
        (0..400).map(|_| step()).collect()
    }

    fn settled(limits: &[usize]) -> usize {
        let mut late = limits[limits.len() - 100..].to_vec();
        late.sort_unstable();
        late[50]
    }

    #[test]
    fn doubles_at_every_sample_while_throughput_follows() {
        let limits = limits(Controller::new(2, 2, 512), |workers| workers);
        assert_eq!(limits[..8], [4, 8, 16, 32, 64, 128, 256, 512]);
        assert_eq!(settled(&limits), 512);
    }

    #[test]
    fn settles_near_the_point_where_the_server_saturates() {
        for start in [2, 128, 512] {
            let limit = settled(&limits(Controller::new(start, 2, 512), |n| n.min(40.0)));
            assert!((36..=64).contains(&limit), "from {start} to {limit}");
        }
    }

    #[test]
    fn shrinks_where_concurrency_hurts() {
        assert_eq!(settled(&limits(Controller::new(128, 2, 512), |n| 100.0 / n.sqrt())), 2);
    }

    #[test]
    fn follows_storage_that_changes() {
        let mut samples = 0;
        let curve = |workers: f64| {
            samples += 1;
            workers.min(if samples < 150 { 8.0 } else { 200.0 })
        };
        assert!(settled(&limits(Controller::new(8, 2, 512), curve)) >= 180);
    }

    #[test]
    fn keeps_most_of_the_throughput_under_noise() {
        let mut state = 1_u64;
        let curve = |workers: f64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            workers.min(100.0) * (0.9 + (state >> 56) as f64 / 1280.0)
        };
        let limits = limits(Controller::new(16, 2, 512), curve);
        let mean = limits.iter().map(|&n| n.min(100)).sum::<usize>() / limits.len();
        assert!(mean >= 85, "{mean}");
    }

    #[test]
    fn does_not_grow_without_waiting_work_or_with_busy_processors() {
        for (limited, cpu_bound) in [(false, false), (true, true)] {
            let mut controller = Controller::new(4, 4, 512);
            for sample in 0..50 {
                let throughput = f64::from(sample * sample);
                controller = controller.observe(Sample { throughput, limited, cpu_bound });
                assert_eq!(controller.limit(), 4);
            }
        }
    }

    #[test]
    fn a_fixed_limit_never_moves() {
        assert!(limits(Controller::fixed(7), |workers| workers).iter().all(|&limit| limit == 7));
    }
}
