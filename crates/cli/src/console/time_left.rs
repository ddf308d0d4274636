//! Rates, and an estimate of the time left that holds steady while work finishes in bursts.

use std::collections::VecDeque;
use std::time::Duration;

use offcopy_core::Progress;

use super::units::moved;

/// Rates are averaged over this long. Longer is steadier and slower to follow a change.
const RATE_SPAN: Duration = Duration::from_secs(20);
/// An estimate from less work than this would be a guess.
const WARM_UP: Duration = Duration::from_secs(2);
/// The most seconds that the countdown takes to follow a changed estimate.
const LONGEST_LAG: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub files_per_second: f64,
    /// Without skipped bytes.
    pub bytes_per_second: f64,
    pub left: Option<Duration>,
}

#[derive(Default)]
pub struct Estimator {
    /// The samples of the last `RATE_SPAN`. Before any work is done, only the latest.
    recent: VecDeque<Progress>,
    /// The seconds that were left at the latest sample.
    left: Option<f64>,
}

/// Whether the job has one file to go, whose size is then all that remains.
pub fn is_at_last_file(now: &Progress) -> bool {
    now.entries_left <= 1 && now.bytes_left > 0
}

impl Estimator {
    pub fn observe(&mut self, now: &Progress) -> Pace {
        let previous = self.recent.back().copied().unwrap_or_default();
        // The time before the first result went into listing, and says nothing about the rate.
        if previous.files == 0 && moved(&previous.bytes) == 0 {
            self.recent = VecDeque::from([previous]);
        }
        while self.recent.get(1).is_some_and(|next| next.elapsed + RATE_SPAN < now.elapsed) {
            self.recent.pop_front();
        }
        let before = self.recent[0];
        self.recent.push_back(*now);
        let span = now.elapsed.saturating_sub(before.elapsed);
        let rate = |of: fn(&Progress) -> u64| {
            of(now).saturating_sub(of(&before)) as f64 / span.as_secs_f64().max(0.001)
        };
        let (files_per_second, bytes_per_second) =
            (rate(|at| at.files), rate(|at| moved(&at.bytes)));
        let estimate =
            estimate(now, files_per_second, bytes_per_second).filter(|_| span >= WARM_UP);
        let passed = now.elapsed.saturating_sub(previous.elapsed).as_secs_f64();
        self.left = estimate.map(|new| self.left.map_or(new, |old| approach(old, new, passed)));
        let left = self.left.and_then(|left| Duration::try_from_secs_f64(left.ceil()).ok());
        Pace { files_per_second, bytes_per_second, left }
    }
}

/// The seconds left at these rates, if the remaining work is known.
fn estimate(now: &Progress, files_per_second: f64, bytes_per_second: f64) -> Option<f64> {
    let seconds = |left: u64, rate: f64| (rate > 0.0).then(|| left as f64 / rate);
    let by_bytes = seconds(now.bytes_left, bytes_per_second);
    if is_at_last_file(now) {
        return by_bytes;
    }
    // Large files may take longer each than the rates look back.
    let overall = now.files as f64 / now.elapsed.as_secs_f64();
    let by_files =
        seconds(now.entries_left, files_per_second).or(seconds(now.entries_left, overall));
    by_files.filter(|_| now.total_known).map(|by_files| by_files.max(by_bytes.unwrap_or(0.0)))
}

/// Counts `old` down by the seconds that have `passed`, and moves it part of the way to `new`. The
/// nearer the end, the faster it follows.
fn approach(old: f64, new: f64, passed: f64) -> f64 {
    let counted_down = (old - passed).max(0.0);
    let lag = (counted_down.min(new) / 3.0).clamp(0.5, LONGEST_LAG);
    new + (counted_down - new) * (-passed / lag).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds left that are shown at each tenth of a second, while `done` gives the files.
    fn countdown(total: u64, done: impl Fn(u64) -> u64) -> Vec<Option<u64>> {
        let mut estimator = Estimator::default();
        let shown = (1..).take_while(|&tenths| done(tenths) < total).map(|tenths| {
            let mut now = Progress::default();
            (now.files, now.entries_left) = (done(tenths), total - done(tenths));
            (now.total_known, now.elapsed) = (true, Duration::from_millis(tenths * 100));
            estimator.observe(&now).left.map(|left| left.as_secs())
        });
        shown.collect()
    }

    #[test]
    fn the_countdown_is_steady_and_right_while_files_finish_in_bursts() {
        // Three seconds of listing, and then 128 workers that all finish every two seconds.
        let shown = countdown(128 * 30, |tenths| tenths.saturating_sub(30) / 20 * 128);
        assert_eq!(shown[..68], [None; 68]);
        let shown: Vec<u64> = shown[70..].iter().map(|left| left.unwrap()).collect();
        assert!(shown.windows(2).all(|pair| pair[0].abs_diff(pair[1]) <= 1), "{shown:?}");
        for (tenths_to_go, left) in shown.iter().rev().enumerate().take(400) {
            assert!(left.abs_diff(tenths_to_go as u64 / 10) <= 8, "{tenths_to_go}: {shown:?}");
        }
    }

    #[test]
    fn the_countdown_follows_a_lasting_change_of_speed() {
        // A hundred files a second for half a minute, and then ten.
        let shown = countdown(6000, |tenths| tenths + 9 * tenths.min(300));
        assert!(shown[299].unwrap().abs_diff(30) <= 1);
        assert!(shown[999].unwrap().abs_diff(230) <= 5, "{:?}", shown[999]);
    }

    #[test]
    fn skipped_bytes_count_for_neither_the_rate_nor_the_time_left() {
        let mut now = Progress::default();
        (now.bytes.skipped, now.bytes.streamed, now.bytes_left) = (1 << 30, 200, 1000);
        (now.entries_left, now.elapsed) = (1, Duration::from_secs(2));
        let pace = Estimator::default().observe(&now);
        assert_eq!((pace.bytes_per_second, pace.left), (100.0, Some(Duration::from_secs(10))));
    }
}
