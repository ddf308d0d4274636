//! Zeroing a range with many holes in a few requests, for as long as that pays.
//!
//! It saves a request for each hole, and costs whatever it takes to zero the places of the data.
//! FAST_ZERO promises only that this beats writing, and some servers break even that promise. So
//! two short requests measure both costs first, and each longer one measures them again.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::channel::{Channel, REGION, REQUEST};
use super::run::{Result, Run};

/// With fewer holes than this, measuring costs as much as could be saved.
const FEWEST_HOLES: u64 = 16;
/// The largest cluster of any format. A server may refuse to zero a part of one quickly.
const CLUSTER: u64 = 2 << 20;
/// How much longer each request is than the last, and so how far a wrong estimate can mislead.
const GROWTH: u64 = 16;
/// No request is made so long that it should take more seconds than this.
const LONGEST_SECONDS: f64 = 1.0;
/// Where zeroing is slow, its requests are cut to take about this many seconds, so that the
/// server's threads finish together.
const SLOW_SECONDS: f64 = 0.1;
/// What any request costs at least.
const CHEAPEST_REQUEST: Duration = Duration::from_micros(20);

/// A range of the destination that might be zeroed ahead of its data.
pub struct Candidate {
    pub range: Range<u64>,
    /// The requests that zeroing hole by hole would take.
    pub holes: u64,
    /// The bytes of data, whose places would be zeroed for nothing.
    pub data: u64,
}

/// The cost of zeroing, from the times of requests of growing length.
#[derive(Clone, Copy, Debug, Default)]
struct Costs {
    /// The length of the first request, and the shortest time of any.
    base: Option<(u64, Duration)>,
    seconds_per_byte: Option<f64>,
}

impl Costs {
    fn observe(&mut self, len: u64, took: Duration) {
        let (base_len, base_time) = self.base.get_or_insert((len, took));
        *base_time = took.min(*base_time);
        if len > *base_len {
            let growth = (took - *base_time).as_secs_f64();
            self.seconds_per_byte = Some(growth / (len - *base_len) as f64);
        }
    }

    /// The length of the request after one of `len` bytes, or `None` if no further one pays.
    fn next_len(&self, len: u64, candidate: &Candidate, round_trip: Duration) -> Option<u64> {
        let (Some((_, base_time)), Some(per_byte)) = (self.base, self.seconds_per_byte) else {
            return Some(2 * len);
        };
        let per_request = base_time.saturating_sub(round_trip).max(CHEAPEST_REQUEST).as_secs_f64();
        // A server overlaps the requests for holes with others, so half their cost counts.
        let pays = per_byte * (candidate.data as f64) < per_request * candidate.holes as f64 / 2.0;
        pays.then(|| (len * GROWTH).min(self.bytes_in(LONGEST_SECONDS)))
    }

    fn bytes_in(&self, seconds: f64) -> u64 {
        let bytes = (seconds / self.seconds_per_byte.unwrap_or(0.0)) as u64;
        1 << bytes.clamp(REQUEST, REGION).ilog2()
    }
}

#[derive(Default)]
pub struct Prezero {
    /// Whether the destination has said that it zeroes no faster than it writes.
    pub refused: bool,
    /// The longest request for zeros that suits the destination, if it has turned out slow.
    pub longest_zero: Option<u64>,
}

impl Prezero {
    pub fn is_worth_trying(&self, candidate: &Candidate, image: &dyn Channel<'_>) -> bool {
        image.capabilities().zeroes_fast && !self.refused && candidate.holes >= FEWEST_HOLES
    }

    /// Zeroes as much of the range as pays, and returns that. Nothing else may be in flight.
    pub fn zero(
        &mut self,
        run: &Run<'_>,
        image: &mut dyn Channel<'_>,
        candidate: &Candidate,
    ) -> Result<Range<u64>> {
        let Range { start, end } = candidate.range;
        let (mut done, mut len, mut costs) = (start..start, REQUEST, Costs::default());
        while done.end < end {
            run.check_cancelled()?;
            let (part, started) = (done.end..end.min(done.end + len), Instant::now());
            if !image.zero_fast(part.clone())? {
                if !done.is_empty() {
                    break;
                }
                let cluster = start.next_multiple_of(CLUSTER);
                self.refused = len == CLUSTER || cluster + CLUSTER > end;
                if self.refused {
                    break;
                }
                (done, len) = (cluster..cluster, CLUSTER);
                continue;
            }
            costs.observe(part.end - part.start, started.elapsed());
            done.end = part.end;
            let Some(next) = costs.next_len(len, candidate, image.capabilities().round_trip) else {
                self.longest_zero = Some(costs.bytes_in(SLOW_SECONDS));
                break;
            };
            len = next;
        }
        Ok(done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next length after two requests that took so many milliseconds.
    fn after(millis: [u64; 2], holes: u64, round_trip: u64) -> Option<u64> {
        let mut costs = Costs::default();
        costs.observe(REQUEST, Duration::from_millis(millis[0]));
        costs.observe(2 * REQUEST, Duration::from_millis(millis[1]));
        let candidate = Candidate { range: 0..100 << 20, holes, data: 50 << 20 };
        costs.next_len(2 * REQUEST, &candidate, Duration::from_millis(round_trip))
    }

    #[test]
    fn a_flat_time_lets_requests_grow() {
        assert_eq!(after([5, 5], 50, 0), Some(8 << 20));
        assert_eq!(after([9, 5], 50, 0), Some(8 << 20));
    }

    #[test]
    fn a_time_that_grows_with_length_pays_only_for_very_many_holes() {
        assert_eq!(after([20, 40], 50, 0), None);
        assert_eq!(after([20, 40], 3200, 0), Some(8 << 20));
    }

    #[test]
    fn distance_is_not_mistaken_for_a_cost_per_request() {
        assert!(after([101, 102], 50, 0).is_some());
        assert_eq!(after([101, 102], 50, 100), None);
    }
}
