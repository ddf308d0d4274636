//! Adding channels while they raise the throughput.
//!
//! OpenSSH lets a channel have 2 MiB in flight, and TCP a connection not much more. So on a long
//! path it is their number that sets the speed.

use std::time::{Duration, Instant};

use super::shell::Route::{self, Own, Shared};
use crate::link::Link;

/// A first channel that has this much in flight may be held back by TCP's window, which can stay
/// as small as it began. Later ones are added only while each has far more.
const BUSY_CHANNEL: [f64; 2] = [(24 << 10) as f64, (1200 << 10) as f64];
/// On a shorter path, no window is the limit.
const LONG_PATH: Duration = Duration::from_millis(8);
/// The channels that each step adds. sshd allows ten on a connection, and ten logins at a time.
const STEPS: [&[Route]; 3] =
    [&[Shared, Shared, Own, Own, Own, Own], &[Own, Own, Own, Own], &[Own, Own, Own, Own, Own]];

#[derive(Default)]
struct Controller {
    step: usize,
    /// The channels that have been added.
    added: usize,
    /// The rate that led to the last step.
    rate_before: f64,
}

impl Controller {
    /// The channels to add at this rate, in bytes per second.
    fn decide(&mut self, rate: f64, round_trip: Duration) -> &'static [Route] {
        // Once there are others, the first channel carries no data.
        let per_channel = rate * round_trip.as_secs_f64() / self.added.max(1) as f64;
        let is_held_back =
            per_channel >= BUSY_CHANNEL[usize::from(self.step > 0 || round_trip < LONG_PATH)];
        let Some(routes) =
            STEPS.get(self.step).filter(|_| is_held_back && rate > self.rate_before * 1.2)
        else {
            return &[];
        };
        (self.step, self.rate_before) = (self.step + 1, rate);
        routes
    }
}

/// Runs until the link ends. `add` says whether a channel was allowed.
pub fn watch(link: &Link, round_trip: Duration, add: &(dyn Fn(&Link, Route) -> bool + Sync)) {
    let (mut controller, mut last) = (Controller::default(), (Instant::now(), link.traffic()));
    while link.lasts((round_trip * 2).max(Duration::from_millis(100))) {
        let rate = (link.traffic() - last.1) as f64 / last.0.elapsed().as_secs_f64();
        let routes = controller.decide(rate, round_trip);
        // A host that lets nobody in without a question still has room on the first connection.
        let add = |&route: &Route| add(link, route) || route == Own && add(link, Shared);
        controller.added += std::thread::scope(|scope| {
            let started = routes.iter().filter_map(|it| {
                std::thread::Builder::new().spawn_scoped(scope, move || add(it)).ok()
            });
            Vec::from_iter(started)
                .into_iter()
                .filter_map(|it| it.join().ok())
                .filter(|&it| it)
                .count()
        });
        last = (Instant::now(), link.traffic());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many channels a link of this speed and length ends with.
    fn channels(bytes_per_second: f64, milliseconds: u64) -> usize {
        let (mut controller, round_trip) =
            (Controller::default(), Duration::from_millis(milliseconds));
        for _ in 0..20 {
            let windows = controller.added.max(1) as f64 * f64::from(2 << 20);
            let rate = bytes_per_second.min(windows / round_trip.as_secs_f64());
            controller.added += controller.decide(rate, round_trip).len();
        }
        controller.added + 1
    }

    #[test]
    fn only_a_long_and_fast_path_gets_many_channels() {
        assert_eq!([channels(100e6, 1), channels(1e5, 80)], [1, 1]);
        assert_eq!([channels(50e6, 80), channels(1e9, 80)], [7, 16]);
    }
}
