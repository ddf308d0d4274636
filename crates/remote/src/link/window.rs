//! How much data a further channel may have in flight.
//!
//! ssh and TCP take megabytes at once, however slowly they then deliver them. A file is written in
//! order, so all channels would wait for what one slow connection has taken.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// More than OpenSSH's window only waits in its buffers.
const MOST_FRAMES: usize = 16;
const MOST_BYTES: usize = 3 << 20;
/// Busy processors delay a frame by this much on any channel.
const SLACK: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Window {
    /// When each frame in flight was sent, and its length.
    in_flight: VecDeque<(Instant, usize)>,
    /// How many it may have beside the first.
    extra: usize,
    /// How long its last frame took.
    delay: Option<Duration>,
    /// The slow frames in a row.
    strikes: u32,
    rests_until: Option<Instant>,
}

impl Window {
    pub fn is_open(&self, now: Instant) -> bool {
        let bytes: usize = self.in_flight.iter().map(|(_, len)| len).sum();
        self.in_flight.len() <= self.extra
            && bytes < MOST_BYTES
            && self.rests_until.is_none_or(|until| now >= until)
    }

    pub fn sent(&mut self, now: Instant, len: usize) {
        self.in_flight.push_back((now, len));
    }
}

/// Notes that the oldest frame of one channel has arrived. `None` if there is no such frame.
pub fn arrived(windows: &mut [Window], channel: usize, now: Instant) -> Option<()> {
    let delay = now - windows.get_mut(channel)?.in_flight.pop_front()?.0;
    windows[channel].delay = Some(delay);
    // The channel that was quickest never rests, so there is always one at work.
    let quickest = windows.iter().filter_map(|it| it.delay).min()?;
    let own = &mut windows[channel];
    if delay <= quickest * 5 / 2 + SLACK {
        (own.extra, own.strikes) = ((own.extra + 1).min(MOST_FRAMES), 0);
    } else {
        (own.extra, own.strikes) = (own.extra / 2, own.strikes + u32::from(own.extra == 0));
        // A new connection is slow at first.
        own.rests_until =
            (own.strikes > 1).then(|| now + (delay * 2 * own.strikes).min(Duration::from_secs(10)));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_channel_gets_one_frame_at_a_time_and_then_rests() {
        let (mut windows, mut now) = ([Window::default(), Window::default()], Instant::now());
        for is_open_again in [true, false] {
            windows.iter_mut().for_each(|window| window.sent(now, 1));
            assert_eq!(arrived(&mut windows, 0, now + Duration::from_millis(80)), Some(()));
            assert!(!windows[1].is_open(now));
            now += Duration::from_millis(700);
            assert_eq!(arrived(&mut windows, 1, now), Some(()));
            assert_eq!((windows[1].is_open(now), windows[1].extra), (is_open_again, 0));
        }
        assert!(windows[0].extra == 2 && windows[1].is_open(now + Duration::from_secs(10)));
        assert_eq!([0, 2].map(|channel| arrived(&mut windows, channel, now)), [None; 2]);
    }
}
