//! Putting data and zeros into the destination, in the order in which they come.

use std::ops::Range;

use super::Zeroing;
use super::channel::{BoxedChannel, REQUEST};
use super::map::{Ranges, outside};
use super::run::{Result, Run};
use crate::disk::{ZEROS, pieces};

/// Where zeroing is no faster than writing, a hole up to this size is not worth a request.
const SMALL_HOLE: u64 = 32 << 10;
/// Nor is it worth a request to spare a shorter stretch that is already zero.
const WORTH_SPARING: u64 = 128 << 10;

/// What is known about the destination within one window.
#[derive(Default)]
pub struct Ground {
    /// What it has reported as zeros.
    pub zeros: Ranges,
    pub prezeroed: Range<u64>,
    /// Whether zeros must be sent as data.
    pub writes_zeros: bool,
    /// Whether small holes travel inside the writes around them.
    pub folds: bool,
    pub longest_zero: Option<u64>,
}

impl Ground {
    /// The parts of `range` that may not be zeros yet.
    pub fn dirty(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let unzeroed = outside(range, std::slice::from_ref(&self.prezeroed));
        let mut parts = unzeroed.flat_map(|part| outside(part, &self.zeros)).peekable();
        std::iter::from_fn(move || {
            let mut part = parts.next()?;
            while !self.writes_zeros
                && let Some(next) = parts.next_if(|next| next.start - part.end < WORTH_SPARING)
            {
                part.end = next.end;
            }
            Some(part)
        })
    }

    /// Whether to write `hole` with the `data` bytes before it. This at most doubles what is sent.
    pub fn should_fold(&self, hole: &Range<u64>, data: u64) -> bool {
        let is_small = self.folds && hole.end - hole.start <= SMALL_HOLE.min(data);
        (is_small || self.writes_zeros && hole.end - hole.start < REQUEST)
            && self.dirty(hole.clone()).next().as_ref() == Some(hole)
    }
}

pub struct Sink<'a> {
    run: &'a Run<'a>,
    pub channel: BoxedChannel<'a>,
    grain: u64,
    /// Zeros that wait for more to follow.
    pending: Range<u64>,
    /// How many requests for zeros have been made.
    pub holes_zeroed: u64,
}

impl<'a> Sink<'a> {
    pub fn new(run: &'a Run<'a>, channel: BoxedChannel<'a>, grain: u64) -> Self {
        Self { run, channel, grain, pending: 0..0, holes_zeroed: 0 }
    }

    /// Takes whole grains from the source, and finds the zeros in them.
    pub fn put(&mut self, data: &[u8], offset: u64, ground: &Ground) -> Result<()> {
        let is_zero = |grain: &[u8]| grain == &ZEROS[..grain.len()];
        let mut grains = data.chunks(self.grain as usize).map(is_zero).peekable();
        let (mut at, mut unwritten, mut folded, mut last_data) = (offset, offset, 0, 0);
        let write = |sink: &mut Self, range: Range<u64>, folded: u64| {
            let bytes = &data[(range.start - offset) as usize..(range.end - offset) as usize];
            sink.write(bytes, range.start, folded, ground)
        };
        while let Some(zero) = grains.next() {
            let alike = 1 + std::iter::from_fn(|| grains.next_if_eq(&zero)).count() as u64;
            let stretch = at..at + alike * self.grain;
            at = stretch.end;
            if !zero {
                last_data = alike * self.grain;
            } else if ground.should_fold(&stretch, last_data) {
                folded += alike * self.grain;
            } else {
                write(self, unwritten..stretch.start, std::mem::take(&mut folded))?;
                self.put_zeros(stretch, ground)?;
                unwritten = at;
            }
        }
        write(self, unwritten..at, folded)
    }

    /// `zeros` of the bytes are zeros that travel with the data.
    fn write(&mut self, bytes: &[u8], offset: u64, zeros: u64, ground: &Ground) -> Result<()> {
        if !bytes.is_empty() {
            self.finish_zeros(ground)?;
            self.channel.write(bytes, offset)?;
            self.run.count(|tally| {
                tally.data += bytes.len() as u64 - zeros;
                tally.zeros.written += zeros;
            });
        }
        Ok(())
    }

    pub fn put_zeros(&mut self, range: Range<u64>, ground: &Ground) -> Result<()> {
        // Held for too long, they would make progress stand still.
        if self.pending.end != range.start || self.pending.end - self.pending.start >= 64 << 20 {
            self.finish_zeros(ground)?;
            self.pending.start = range.start;
        }
        self.pending.end = range.end;
        Ok(())
    }

    /// Deals with the zeros that wait. It must come before `ground` changes.
    pub fn finish_zeros(&mut self, ground: &Ground) -> Result<()> {
        let range = std::mem::take(&mut self.pending);
        if range.is_empty() {
            return Ok(());
        }
        let mut spared = range.end - range.start;
        for part in ground.dirty(range.clone()) {
            spared -= part.end - part.start;
            match ground.writes_zeros {
                true => pieces(part, REQUEST).try_for_each(|piece| {
                    let len = piece.end - piece.start;
                    self.run.checkpoint()?;
                    self.write(&ZEROS[..len as usize], piece.start, len, ground)
                })?,
                false => self.zero(part, ground.longest_zero, true)?,
            }
        }
        let Range { start, end } = ground.prezeroed;
        let prezeroed = end.min(range.end).saturating_sub(start.max(range.start)).min(spared);
        self.run.count(|tally| {
            tally.zeros.prezeroed += prezeroed;
            tally.zeros.skipped += spared - prezeroed;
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
            self.run.checkpoint()?;
            let end = longest.map_or(range.end, |len| range.end.min(range.start + len));
            let done = self.channel.zero(range.start..end)? - range.start;
            self.run.count(|tally| tally.zeros.zeroed += if is_hole { done } else { 0 });
            range.start += done;
        }
        Ok(())
    }

    /// Whether zeros must be sent as data.
    pub fn writes_zeros(&self) -> bool {
        self.run.options.zeroing == Zeroing::Write || !self.channel.abilities().zeroes
    }
}
