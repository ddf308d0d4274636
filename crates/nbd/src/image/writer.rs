//! Putting data and zeros into the destination, in the order in which they come.

use std::ops::Range;

use super::channel::{BoxedChannel, PendingRead, REQUEST};
use super::map::{Ranges, outside};
use super::options::Zeroing;
use super::run::{Result, Run};
use crate::disk::{ZEROS, is_zero, pieces};

/// Where zeroing is no faster than writing, a hole up to this size is not worth a request.
const SMALL_HOLE: u64 = 32 << 10;
/// Nor is it worth a request to skip a shorter range that is already zero.
const WORTH_SKIPPING: u64 = 128 << 10;

/// What is known about the destination within one region.
#[derive(Default)]
pub struct RegionState {
    /// What it has reported as zeros.
    pub zeros: Ranges,
    pub prezeroed: Range<u64>,
    /// Whether zeros must be sent as data.
    pub writes_zeros: bool,
    /// Whether small holes are written along with the data around them.
    pub merges_small_holes: bool,
    pub longest_zero: Option<u64>,
    /// Whether the destination is read, so that only what differs is written.
    pub compares: bool,
}

impl RegionState {
    /// The parts of `range` that may not be zeros yet.
    pub fn dirty(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let unzeroed = outside(range, std::slice::from_ref(&self.prezeroed));
        let mut parts = unzeroed.flat_map(|part| outside(part, &self.zeros)).peekable();
        std::iter::from_fn(move || {
            let mut part = parts.next()?;
            while !self.writes_zeros
                && let Some(next) = parts.next_if(|next| next.start - part.end < WORTH_SKIPPING)
            {
                part.end = next.end;
            }
            Some(part)
        })
    }

    /// Whether `range` must be read to learn what it holds.
    pub fn must_read(&self, range: &Range<u64>) -> bool {
        self.compares && self.dirty(range.clone()).next().is_some()
    }

    /// Whether to write `hole` with the `data` bytes before it. This at most doubles what is sent.
    pub fn should_merge(&self, hole: &Range<u64>, data: u64) -> bool {
        let is_small = self.merges_small_holes && hole.end - hole.start <= SMALL_HOLE.min(data);
        !self.compares
            && (is_small || self.writes_zeros && hole.end - hole.start < REQUEST)
            && self.dirty(hole.clone()).next().as_ref() == Some(hole)
    }
}

pub struct Writer<'a> {
    run: &'a Run<'a>,
    pub channel: BoxedChannel<'a>,
    block: u64,
    /// Zeros that are held back, so that those that follow can join their request.
    pending: Range<u64>,
    /// How many requests for zeros have been made.
    pub holes_zeroed: u64,
}

impl<'a> Writer<'a> {
    pub fn new(run: &'a Run<'a>, channel: BoxedChannel<'a>, block: u64) -> Self {
        Self { run, channel, block, pending: 0..0, holes_zeroed: 0 }
    }

    /// Like [`put`](Self::put), but skips the blocks that `old`, a read of the destination, finds
    /// equal. Without `data` the source has a hole there.
    pub fn put_changed(
        &mut self,
        data: Option<&[u8]>,
        old: PendingRead,
        state: &RegionState,
    ) -> Result<()> {
        let (offset, block) = (old.range.start, self.block as usize);
        let (mut changed, mut unchanged, mut zeros) = (Vec::<Range<usize>>::new(), 0, 0);
        let old = self.channel.finish_read(old)?;
        for (at, old) in (0..).step_by(block).zip(old.chunks(block)) {
            let is_equal = data.is_none_or(|data| data[at..at + block] == *old);
            match (is_equal, is_equal && is_zero(old), changed.last_mut()) {
                // Zeros that are to have storage may still be a hole.
                (_, true, _) if !self.run.options.allocated => zeros += self.block,
                (true, false, _) if data.is_some() => unchanged += self.block,
                (.., Some(last)) if last.end == at => last.end += block,
                _ => changed.push(at..at + block),
            }
        }
        self.run.count(|counters| {
            counters.unchanged += unchanged;
            counters.zeros.skipped += zeros;
        });
        changed.into_iter().try_for_each(|part| {
            let range = offset + part.start as u64..offset + part.end as u64;
            match data {
                Some(data) => self.put(&data[part], range.start, state),
                None => self.put_zeros(range, state),
            }
        })
    }

    /// Takes whole blocks from the source, and finds the zeros in them.
    pub fn put(&mut self, data: &[u8], offset: u64, state: &RegionState) -> Result<()> {
        let mut blocks = data.chunks(self.block as usize).map(is_zero).peekable();
        let (mut at, mut unwritten, mut merged, mut last_data) = (offset, offset, 0, 0);
        let write = |writer: &mut Self, range: Range<u64>, merged: u64| {
            let bytes = &data[(range.start - offset) as usize..(range.end - offset) as usize];
            writer.write(bytes, range.start, merged, state)
        };
        while let Some(zero) = blocks.next() {
            let alike = 1 + std::iter::from_fn(|| blocks.next_if_eq(&zero)).count() as u64;
            let run = at..at + alike * self.block;
            at = run.end;
            if !zero {
                last_data = alike * self.block;
            } else if state.should_merge(&run, last_data) {
                merged += alike * self.block;
            } else {
                write(self, unwritten..run.start, std::mem::take(&mut merged))?;
                self.put_zeros(run, state)?;
                unwritten = at;
            }
        }
        write(self, unwritten..at, merged)
    }

    /// `zeros` of the bytes are small holes that were merged with the data.
    fn write(&mut self, bytes: &[u8], offset: u64, zeros: u64, state: &RegionState) -> Result<()> {
        if !bytes.is_empty() {
            self.finish_zeros(state)?;
            self.channel.write(bytes, offset)?;
            self.run.count(|counters| {
                counters.data += bytes.len() as u64 - zeros;
                counters.zeros.written += zeros;
            });
        }
        Ok(())
    }

    pub fn put_zeros(&mut self, range: Range<u64>, state: &RegionState) -> Result<()> {
        // Held for too long, they would make progress stand still.
        if self.pending.end != range.start || self.pending.end - self.pending.start >= 64 << 20 {
            self.finish_zeros(state)?;
            self.pending.start = range.start;
        }
        self.pending.end = range.end;
        Ok(())
    }

    /// Deals with the zeros that were held back. It must come before `state` changes.
    pub fn finish_zeros(&mut self, state: &RegionState) -> Result<()> {
        let range = std::mem::take(&mut self.pending);
        if range.is_empty() {
            return Ok(());
        }
        let mut skipped = range.end - range.start;
        for part in state.dirty(range.clone()) {
            skipped -= part.end - part.start;
            match state.writes_zeros {
                true => pieces(part, self.run.request_len(REQUEST, self.block)).try_for_each(
                    |piece| {
                        let len = piece.end - piece.start;
                        self.run.check_cancelled()?;
                        self.run.throttle(len)?;
                        self.write(&ZEROS[..len as usize], piece.start, len, state)
                    },
                )?,
                false => self.zero(part, state.longest_zero, true)?,
            }
        }
        let Range { start, end } = state.prezeroed;
        let prezeroed = end.min(range.end).saturating_sub(start.max(range.start)).min(skipped);
        self.run.count(|counters| {
            counters.zeros.prezeroed += prezeroed;
            counters.zeros.skipped += skipped - prezeroed;
        });
        Ok(())
    }

    /// Zeroes by requests. They count as progress only if they are for a hole.
    pub fn zero(
        &mut self,
        mut range: Range<u64>,
        longest: Option<u64>,
        is_hole: bool,
    ) -> Result<()> {
        self.holes_zeroed += 1;
        while !range.is_empty() {
            self.run.check_cancelled()?;
            let end = longest.map_or(range.end, |len| range.end.min(range.start + len));
            let done = self.channel.zero(range.start..end)? - range.start;
            self.run.count(|counters| counters.zeros.zeroed += if is_hole { done } else { 0 });
            range.start += done;
        }
        Ok(())
    }

    /// Whether zeros must be sent as data.
    pub fn writes_zeros(&self) -> bool {
        self.run.options.zeroing == Zeroing::Write || !self.channel.capabilities().zeroes
    }
}
