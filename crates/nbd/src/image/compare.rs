//! Reading both images and comparing them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::lock;
use offcopy_core::{Cause, Error, Operation};

use super::channel::{Channel, REGION};
use super::map::{Map, outside};
use super::run::{Result, Run};
use super::transfer::Transfer;
use super::worker::{Queue, Segment, in_parallel};
use crate::disk::pieces;

/// Maps are trusted in units of this, which every server's block size divides.
const MAP_UNIT: u64 = 64 << 10;

/// Fails at a difference. Holes are read too, because a map may be what was wrong.
pub fn verify(run: &Run<'_>, transfer: &mut Transfer<'_>, size: u64) -> Result<()> {
    run.count(|counters| counters.compared = Some(0));
    transfer.add_workers();
    let (depth, workers) = (transfer.depth().div_ceil(2), transfer.writers.len() as u64);
    let whole = [Segment { range: 0..size, is_hole: false }].into();
    let queue: Mutex<Queue> = Queue::new(whole, size / workers, transfer.block);
    let pairs = transfer.sources.iter_mut().zip(&mut transfer.writers);
    in_parallel(pairs, &queue, |(source, writer)| {
        let batches =
            std::iter::from_fn(|| Some(lock(&queue).take(true)).filter(|all| !all.is_empty()));
        let (ranges, copy) = (batches.flatten().map(|segment| segment.range), &mut *writer.channel);
        let count = |len| run.count(|counters| *counters.compared.get_or_insert(0) += len);
        let Some(offset) = first_difference(run, ranges, depth, &mut **source, copy, count)? else {
            return Ok(());
        };
        let mismatch = Error::new(Operation::Verify, copy.name(), Cause::Mismatch);
        Err(mismatch.with_detail(format!("at offset {offset}")))
    })
}

/// Whether two images of `size` bytes are equal. What both map as zeros is not read.
pub fn are_equal(
    run: &Run<'_>,
    a: &mut dyn Channel<'_>,
    b: &mut dyn Channel<'_>,
    size: u64,
) -> Result<bool> {
    // Most images differ at once, and then need no map.
    let head = size.min(MAP_UNIT);
    if first_difference(run, std::iter::once(0..head), 1, a, b, drop)?.is_some() {
        return Ok(false);
    }
    let (mut map_a, mut map_b) = (Map::of_source(MAP_UNIT), Map::of_source(MAP_UNIT));
    for region in pieces(head..size, REGION) {
        let mut zeros = Vec::new();
        if !run.options.ignore_extents {
            let data: Vec<_> =
                outside(region.clone(), &map_b.zeros(run, b, region.clone())?).collect();
            let holes = map_a.zeros(run, a, region.clone())?;
            zeros.extend(holes.into_iter().flat_map(|hole| outside(hole, &data)));
        }
        if first_difference(run, outside(region, &zeros), 8, a, b, drop)?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The offset of the first byte in `ranges` that differs. `count` hears of the equal bytes.
fn first_difference(
    run: &Run<'_>,
    ranges: impl Iterator<Item = Range<u64>>,
    depth: usize,
    source: &mut dyn Channel<'_>,
    copy: &mut dyn Channel<'_>,
    count: impl Fn(u64),
) -> Result<Option<u64>> {
    let (ours, theirs) = (source.capabilities(), copy.capabilities());
    let len =
        run.request_len(ours.longest_read.min(theirs.longest_read), ours.block.max(theirs.block));
    let mut ranges = ranges.flat_map(|range| pieces(range, len));
    let (mut started, mut difference) = (VecDeque::new(), None);
    loop {
        run.check_cancelled()?;
        while difference.is_none()
            && started.len() < depth
            && let Some(range) = ranges.next()
        {
            run.throttle(range.end - range.start)?;
            let end = range.end.next_multiple_of(theirs.block).min(theirs.size.unwrap_or(u64::MAX));
            started.push_back((copy.start_read(range.start..end)?, source.start_read(range)?));
        }
        // Even after a difference every read is finished, so that the channels can be used again.
        let Some((of_copy, of_source)) = started.pop_front() else { return Ok(difference) };
        let offset = of_source.range.start;
        let (wanted, found) = (source.finish_read(of_source)?, copy.finish_read(of_copy)?);
        if found.starts_with(wanted) {
            count(wanted.len() as u64);
        } else {
            let equal = wanted.iter().zip(found).take_while(|(a, b)| a == b).count() as u64;
            difference.get_or_insert(offset + equal);
        }
    }
}
