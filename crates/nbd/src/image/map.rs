//! Where an image reads as zeros, one window at a time. Each extent is asked for once.

use std::collections::VecDeque;
use std::ops::Range;

use super::channel::Channel;
use super::run::{Result, Run};
use crate::disk::Extent;

/// A destination is asked this often for a window, and once more for each [`WORTH_A_QUERY`] bytes
/// that turn out to be zeros. Some servers describe so little at a time that asking costs more
/// than zeroing.
const FREE_QUERIES: u64 = 4;
const WORTH_A_QUERY: u64 = 1 << 20;

/// Ranges in ascending order that do not overlap.
pub type Ranges = Vec<Range<u64>>;

pub struct Map {
    /// Zeros count only in whole multiples of this.
    grain: u64,
    of_destination: bool,
    /// What has been learnt beyond the last window.
    ahead: VecDeque<Extent>,
}

impl Map {
    pub fn of_source(grain: u64) -> Self {
        Self { grain, of_destination: false, ahead: VecDeque::new() }
    }

    pub fn of_destination(grain: u64) -> Self {
        Self { of_destination: true, ..Self::of_source(grain) }
    }

    /// The zeros in `window`, which must not begin before the last one's end.
    pub fn zeros(
        &mut self,
        run: &Run<'_>,
        image: &mut dyn Channel<'_>,
        window: Range<u64>,
    ) -> Result<Ranges> {
        let holes_count = !(self.of_destination && run.options.allocated);
        let (mut at, mut zeros) = (window.start, Ranges::new());
        let (mut queries, mut found) = (0, 0);
        while at < window.end {
            let Some(extent) = self.ahead.front().copied() else {
                if self.of_destination && queries >= FREE_QUERIES + found / WORTH_A_QUERY {
                    break;
                }
                run.checkpoint()?;
                self.ahead = image.extents(at..window.end)?.into();
                queries += 1;
                continue;
            };
            let end = extent.end.clamp(at, window.end);
            if extent.zero && (holes_count || !extent.hole) && end > at {
                found += end - at;
                match zeros.last_mut() {
                    Some(last) if last.end == at => last.end = end,
                    Some(last) if last.end - last.start < self.grain => *last = at..end,
                    _ => zeros.push(at..end),
                }
            }
            at = end;
            self.ahead.pop_front_if(|extent| extent.end <= at);
        }
        zeros.retain_mut(|range| {
            *range = range.start.next_multiple_of(self.grain)..range.end / self.grain * self.grain;
            range.start < range.end
        });
        Ok(zeros)
    }
}

/// The parts of `range` that lie outside `ranges`.
pub fn outside(range: Range<u64>, ranges: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    let Range { start: mut at, end } = range;
    let first = ranges.partition_point(|other| other.end <= at);
    let within = ranges[first..].iter().take_while(move |other| other.start < end).cloned();
    within.chain(std::iter::once(end..end)).filter_map(move |other| {
        let gap = std::mem::replace(&mut at, other.end)..other.start;
        (gap.start < gap.end).then_some(gap)
    })
}
