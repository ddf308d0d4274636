//! Adding channels while they raise the throughput.
//!
//! OpenSSH lets a channel have 2 MiB in flight, and TCP a connection not much more. So on a long
//! path it is their number that sets the speed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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

/// Whether the host lets us log in again without a question.
///
/// OpenSSH 9.8 shuts out a client after four failed logins, and fail2ban after five. So a failure
/// ends the tries, and where one is likely, a single login goes first.
struct Logins {
    first: OnceLock<bool>,
    has_failed: AtomicBool,
}

impl Logins {
    fn new(may_have_asked: bool) -> Self {
        Self {
            first: if may_have_asked { OnceLock::new() } else { true.into() },
            has_failed: false.into(),
        }
    }

    fn attempt(&self, log_in: impl Fn() -> bool) -> bool {
        let mut is_first = false;
        let works = *self.first.get_or_init(|| {
            is_first = true;
            log_in()
        });
        let is_in = works && (is_first || !self.has_failed.load(Relaxed) && log_in());
        self.has_failed.fetch_or(!is_in, Relaxed);
        is_in
    }
}

/// Runs until the link ends. `may_have_asked` says that the login may have taken a password or a
/// second factor, and `add` whether a channel was allowed.
pub fn watch(
    link: &Link,
    (round_trip, may_have_asked): (Duration, bool),
    add: &(dyn Fn(&Link, Route) -> bool + Sync),
) {
    let logins = Logins::new(may_have_asked);
    let (mut controller, mut last) = (Controller::default(), (Instant::now(), link.traffic()));
    while link.lasts((round_trip * 2).max(Duration::from_millis(100))) {
        let rate = (link.traffic() - last.1) as f64 / last.0.elapsed().as_secs_f64();
        let routes = controller.decide(rate, round_trip);
        // A host that lets nobody in without a question still has room on the first connection.
        let add =
            |&route: &Route| route == Own && logins.attempt(|| add(link, Own)) || add(link, Shared);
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
    fn a_host_that_wants_a_password_sees_one_failed_login() {
        for is_allowed in [false, true] {
            let (logins, tries) = (Logins::new(true), std::sync::atomic::AtomicU32::new(0));
            let log_in = || tries.fetch_add(1, Relaxed) < 9 && is_allowed;
            std::thread::scope(|scope| {
                (0..4).for_each(|_| {
                    _ = scope.spawn(|| assert_eq!(logins.attempt(log_in), is_allowed))
                });
            });
            (0..20).for_each(|_| _ = logins.attempt(log_in));
            assert_eq!(tries.into_inner(), if is_allowed { 10 } else { 1 });
        }
    }

    #[test]
    fn only_a_long_and_fast_path_gets_many_channels() {
        assert_eq!([channels(100e6, 1), channels(1e5, 80)], [1, 1]);
        assert_eq!([channels(50e6, 80), channels(1e9, 80)], [7, 16]);
    }
}
