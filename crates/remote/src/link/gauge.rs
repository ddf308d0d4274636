//! Deciding whether compression pays: it has to save more time on the link than it takes.

use std::time::Duration;

/// A shorter frame holds names rather than data, which are always worth it.
const SHORT: usize = 32 << 10;
const LONGEST_PAUSE: u32 = 64;

#[derive(Default)]
pub struct Gauge {
    /// The frames to send as they are before the next try, and how many that was last time.
    pause: u32,
    last_pause: u32,
    /// Recent bytes, and the seconds that writing them took.
    written: (f64, f64),
}

impl Gauge {
    pub fn is_worth_trying(&self, len: usize) -> bool {
        self.pause == 0 || len < SHORT && self.last_pause < LONGEST_PAUSE || len < SHORT / 8
    }

    /// Takes a frame's length before and after, and how long it took to compress and to write.
    pub fn observe(
        &mut self,
        [plain, sent]: [usize; 2],
        packing: Option<Duration>,
        writing: Duration,
    ) {
        let (bytes, seconds) = self.written;
        self.written = (bytes * 0.98 + sent as f64, seconds * 0.98 + writing.as_secs_f64());
        let saved = (plain - sent) as f64 * self.written.1 / self.written.0;
        match packing {
            _ if plain < SHORT => {}
            None => self.pause = self.pause.saturating_sub(1),
            // While the pipe has room, writing takes no time, and says nothing about the link.
            Some(packing) if saved > packing.as_secs_f64() || sent < plain / 2 => {
                self.last_pause = 0
            }
            Some(_) => {
                self.last_pause = (self.last_pause * 2).clamp(1, LONGEST_PAUSE);
                self.pause = self.last_pause;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 frames that zstd shrinks to `share` at 500 MB/s, how many are compressed.
    fn compressed(share: f64, bytes_per_second: f64) -> usize {
        let (mut gauge, plain) = (Gauge::default(), 500_000);
        let send = |_: &u32| {
            let tries = gauge.is_worth_trying(plain);
            let sent = if tries { (plain as f64 * share) as usize } else { plain };
            let writing = Duration::from_secs_f64(sent as f64 / bytes_per_second);
            gauge.observe([plain, sent], tries.then_some(Duration::from_millis(1)), writing);
            tries
        };
        (0..1000).filter(send).count()
    }

    #[test]
    fn compression_goes_on_only_while_it_saves_time() {
        assert_eq!([compressed(0.8, 10e6), compressed(0.1, 1e9)], [1000, 1000]);
        assert!(compressed(1.0, 10e6) < 30 && compressed(0.8, 1e9) < 30);
    }
}
