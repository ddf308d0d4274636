//! The limit on bytes per second, which all workers share.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use offcopy_core::unstable::lock;

/// After a pause, the copy may catch up on this much time.
const BURST: Duration = Duration::from_millis(100);
/// Requests are cut so that this many fit in a second, which makes a low rate a smooth one.
const REQUESTS_PER_SECOND: u64 = 20;

pub struct Throttle {
    rate: NonZeroU64,
    /// When the bytes that have been reserved so far will have had their time.
    busy_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(rate: NonZeroU64) -> Self {
        Self { rate, busy_until: Mutex::new(Instant::now()) }
    }

    pub fn longest_request(&self) -> u64 {
        self.rate.get() / REQUESTS_PER_SECOND
    }

    pub fn is_busy(&self) -> bool {
        *lock(&self.busy_until) > Instant::now()
    }

    /// Reserves the time for `bytes`, and returns when they may start.
    pub fn reserve(&self, bytes: u64) -> Instant {
        let (now, mut busy_until) = (Instant::now(), lock(&self.busy_until));
        let start = busy_until.max(now.checked_sub(BURST).unwrap_or(now));
        *busy_until = start + Duration::from_secs_f64(bytes as f64 / self.rate.get() as f64);
        start
    }
}
