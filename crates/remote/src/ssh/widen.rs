//! Adding channels while they raise the throughput.
//!
//! OpenSSH lets a channel have 2 MiB in flight, and TCP a connection not much more. So on a long
//! path it is their number that sets the speed.

use std::iter::repeat_n;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::shell::Route::{self, Own, Shared};
use crate::link::Link;

/// The bytes that a channel may have in flight.
const WINDOW: f64 = (2 << 20) as f64;
/// A channel that keeps this much of its window in flight is held back by it.
const BUSY: f64 = 0.75;
/// With less data waiting, a job may end before a further login does.
const WORTH_LOGINS: u64 = 6 << 20;
/// A login takes some fifteen round trips, and TCP as many again to get up to speed. So the first
/// step does not wait for a measurement, but adds what a link of this many bytes a second needs.
const FAST_LINK: f64 = 250e6;
/// sshd allows ten logins at a time.
const MOST_AT_ONCE: usize = 8;
const LATER_STEP: usize = 4;
const MOST_ADDED: usize = 16;
/// How often it looks whether the first step is due.
const GLANCE: Duration = Duration::from_millis(20);

struct Controller {
    /// In seconds.
    round_trip: f64,
    /// The channels that have been tried, and those that have been added.
    tried: usize,
    added: usize,
    /// The rate that led to the last step.
    rate_before: f64,
}

impl Controller {
    fn new(round_trip: Duration) -> Self {
        Self { round_trip: round_trip.as_secs_f64(), tried: 0, added: 0, rate_before: 0.0 }
    }

    /// The channels to add now that `backlog` bytes are waiting, if none has been tried.
    fn begin(&mut self, backlog: impl FnOnce() -> u64) -> Vec<Route> {
        let needed = (FAST_LINK * self.round_trip / WINDOW) as usize;
        if self.tried > 0 || needed == 0 || backlog() < WORTH_LOGINS {
            return Vec::new();
        }
        // The shared ones need no login, and so carry the data until the others are there.
        let routes =
            Vec::from_iter(repeat_n(Shared, 2).chain(repeat_n(Own, needed.min(MOST_AT_ONCE))));
        self.tried = routes.len();
        routes
    }

    /// The channels to add at this rate, in bytes per second.
    fn go_on(&mut self, rate: f64) -> Vec<Route> {
        // Once there are others, the first channel carries no data.
        let is_held_back = rate * self.round_trip >= self.added.max(1) as f64 * WINDOW * BUSY;
        if !is_held_back || rate <= self.rate_before * 1.2 {
            return Vec::new();
        }
        let count = LATER_STEP.min(MOST_ADDED - self.tried);
        (self.tried, self.rate_before) = (self.tried + count, rate);
        vec![Own; count]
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
    let (mut controller, mut last) =
        (Controller::new(round_trip), (Instant::now(), link.traffic()));
    // The rate is taken over long enough for new connections to get up to speed.
    let period = (round_trip * 16).max(Duration::from_millis(100));
    while link.lasts(GLANCE) {
        let mut routes = controller.begin(|| link.backlog());
        if routes.is_empty() {
            let elapsed = last.0.elapsed();
            if elapsed < period {
                continue;
            }
            routes = controller.go_on((link.traffic() - last.1) as f64 / elapsed.as_secs_f64());
        }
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
    fn channels(backlog: u64, bytes_per_second: f64, milliseconds: u64) -> usize {
        let mut controller = Controller::new(Duration::from_millis(milliseconds));
        controller.added += controller.begin(|| backlog).len();
        for _ in 0..20 {
            let windows = controller.added.max(1) as f64 * WINDOW;
            controller.added +=
                controller.go_on(bytes_per_second.min(windows / controller.round_trip)).len();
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
    fn only_much_data_on_a_long_path_gets_many_channels() {
        let much = 1 << 30;
        assert_eq!([channels(much, 100e6, 1), channels(1 << 20, 10e6, 80)], [1, 1]);
        assert_eq!([channels(much, 100e6, 10), channels(much, 100e6, 80)], [4, 11]);
        assert_eq!([channels(much, 1e9, 80), channels(much, 1e9, 4)], [17, 5]);
    }
}
