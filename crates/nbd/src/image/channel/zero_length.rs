//! Adapting the length of zero requests to how long they take.

use std::time::Duration;

use super::interface::{REGION, REQUEST};

/// How much to zero in one request. Large requests cost nothing where zeroing takes constant time;
/// elsewhere they would keep progress, Ctrl-C and the server's other threads waiting.
#[derive(Clone, Copy, Debug)]
pub struct ZeroLength {
    pub len: u64,
}

impl ZeroLength {
    pub const START: Self = Self { len: 32 << 20 };
    const QUICK: Duration = Duration::from_millis(100);
    const SLOW: Duration = Duration::from_secs(1);

    pub fn observe(&mut self, len: u64, took: Duration) {
        if took > Self::SLOW {
            self.len = (self.len / 4).max(REQUEST);
        } else if took < Self::QUICK && len >= self.len {
            self.len = (self.len * 4).min(REGION);
        }
    }
}
