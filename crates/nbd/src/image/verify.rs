//! Reading both images back and comparing them. Holes are read too: a map may be what was wrong.

use std::collections::VecDeque;
use std::sync::Mutex;

use offcopy_core::{Cause, Error, Operation};

use super::channel::{Channel, REQUEST};
use super::lane::{Stretch, Work, in_parallel};
use super::run::{Result, Run};
use super::transfer::Transfer;
use crate::disk::pieces;
use crate::lock;

pub fn compare(run: &Run<'_>, transfer: &mut Transfer<'_>, size: u64) -> Result<()> {
    run.count(|tally| tally.compared = Some(0));
    transfer.widen();
    let (depth, lanes) = (transfer.depth().div_ceil(2), transfer.sinks.len() as u64);
    let work = Work::new([Stretch { range: 0..size, is_hole: false }].into(), size / lanes);
    let pairs = transfer.sources.iter_mut().zip(&mut transfer.sinks);
    in_parallel(pairs, &work, |(from, to)| lane(run, &work, depth, &mut **from, &mut *to.channel))
}

fn lane(
    run: &Run<'_>,
    work: &Mutex<Work>,
    depth: usize,
    source: &mut dyn Channel<'_>,
    copy: &mut dyn Channel<'_>,
) -> Result<()> {
    let (block, room) = (copy.abilities().block, copy.abilities().size);
    let longest = source.abilities().longest_read.min(copy.abilities().longest_read);
    let len = longest.max(block).max(source.abilities().block).min(REQUEST);
    let batches = std::iter::from_fn(|| Some(lock(work).take(true)).filter(|all| !all.is_empty()));
    let mut ranges = batches.flatten().flat_map(|stretch| pieces(stretch.range, len));
    let mut started = VecDeque::new();
    loop {
        run.checkpoint()?;
        for range in ranges.by_ref().take(depth - started.len()) {
            let end = range.end.next_multiple_of(block).min(room.unwrap_or(u64::MAX));
            started.push_back((copy.start_read(range.start..end)?, source.start_read(range)?));
        }
        let Some((of_copy, of_source)) = started.pop_front() else { return Ok(()) };
        let offset = of_source.range.start;
        let (wanted, found) = (source.finish_read(of_source)?, copy.finish_read(of_copy)?);
        if !found.starts_with(wanted) {
            let equal = wanted.iter().zip(found).take_while(|(a, b)| a == b).count() as u64;
            let mismatch = Error::new(Operation::Verify, copy.name(), Cause::Mismatch);
            return Err(mismatch.with_detail(format!("at offset {}", offset + equal)));
        }
        run.count(|tally| *tally.compared.get_or_insert(0) += wanted.len() as u64);
    }
}
