//! Where an image reads as zeros, one region at a time. Each extent is asked for once.

use std::collections::VecDeque;
use std::ops::Range;

use super::channel::Channel;
use super::run::{Result, Run};
use crate::disk::Extent;

/// A destination is asked this often for a region, and once more for each [`WORTH_A_QUERY`] bytes
/// that turn out to be zeros. Some servers describe so little at a time that asking costs more
/// than zeroing.
const FREE_QUERIES: u64 = 4;
const WORTH_A_QUERY: u64 = 1 << 20;

/// Ranges in ascending order that do not overlap.
pub type Ranges = Vec<Range<u64>>;

pub struct Map {
    /// Zeros count only in whole multiples of this.
    block: u64,
    of_destination: bool,
    /// What has been learnt beyond the last region.
    ahead: VecDeque<Extent>,
}

impl Map {
    pub fn of_source(block: u64) -> Self {
        Self { block, of_destination: false, ahead: VecDeque::new() }
    }

    pub fn of_destination(block: u64) -> Self {
        Self { of_destination: true, ..Self::of_source(block) }
    }

    /// The zeros in `region`, which must not begin before the last one's end.
    pub fn zeros(
        &mut self,
        run: &Run<'_>,
        image: &mut dyn Channel<'_>,
        region: Range<u64>,
    ) -> Result<Ranges> {
        let holes_count = !(self.of_destination && run.options.allocated);
        let (mut at, mut zeros) = (region.start, Ranges::new());
        let (mut queries, mut found) = (0, 0);
        while at < region.end {
            let Some(extent) = self.ahead.front().copied() else {
                if self.of_destination && queries >= FREE_QUERIES + found / WORTH_A_QUERY {
                    break;
                }
                run.check_cancelled()?;
                self.ahead = image.extents(at..region.end)?.into();
                queries += 1;
                continue;
            };
            let end = extent.end.clamp(at, region.end);
            if extent.zero && (holes_count || !extent.hole) && end > at {
                found += end - at;
                match zeros.last_mut() {
                    Some(last) if last.end == at => last.end = end,
                    Some(last) if last.end - last.start < self.block => *last = at..end,
                    _ => zeros.push(at..end),
                }
            }
            at = end;
            self.ahead.pop_front_if(|extent| extent.end <= at);
        }
        zeros.retain_mut(|range| {
            *range = range.start.next_multiple_of(self.block)..range.end / self.block * self.block;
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
