//! The copy itself, window by window: map both images, zero ahead if that pays, and run the lanes.
//!
//! Everything moves in whole grains, which suit both ends. What is left over goes last, alone.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::sys;
use offcopy_core::{Error, Operation};
use rustix::io::Errno;

use super::Zeroing;
use super::channel::{Abilities, BoxedChannel, Inflow, REQUEST, WINDOW};
use super::lane::{self, Rules, Stretch, Work};
use super::map::{Map, Ranges, outside};
use super::prezero::{Need, Prezero};
use super::run::{Result, Run};
use super::sink::{Ground, Sink};
use crate::disk::pieces;
use crate::fault::Fault;
use crate::lock;

/// The smallest run of zeros that is looked for, and the unit of holes on nearly every filesystem.
const GRAIN: u64 = 4096;
const LANES: usize = 4;
/// No server gains from more connections, and they would crowd out its other clients.
pub const MOST_LANES: usize = 16;
/// The requests in flight on a lone connection. Each of several has half as many.
const DEPTH: usize = 64;
/// The most requests in flight that a user can ask for. A read may hold a buffer.
const WIDEST_WINDOW: usize = 1024;
/// Further lanes are opened for the first window that takes this many requests.
const WIDE_FROM: u64 = 16;
/// A hole up to this size is zeroed by one request.
const SHORT_HOLE: u64 = 32 << 20;
/// How many holes a lane finds inside data before zeroing ahead is considered again.
const REVISE_AFTER: u64 = 32;

pub struct Transfer<'a> {
    run: &'a Run<'a>,
    /// One for each lane, unless the source is a pipe.
    pub sources: Vec<BoxedChannel<'a>>,
    pub sinks: Vec<Sink<'a>>,
    destination: Abilities,
    grain: u64,
    destination_map: Map,
    prezero: Prezero,
    has_widened: bool,
}

pub fn too_small(run: &Run<'_>, detail: String) -> Error {
    let fault = Fault::new(Errno::NOSPC, format!("the destination is too small: {detail}"));
    fault
        .on(Operation::Copy, run.options.source.name())
        .with_destination(run.options.destination.name())
}

impl<'a> Transfer<'a> {
    pub fn new(run: &'a Run<'a>, source: Option<BoxedChannel<'a>>, to: BoxedChannel<'a>) -> Self {
        let destination = to.abilities();
        let source_block = source.as_ref().map_or(1, |source| source.abilities().block);
        let grain = GRAIN.max(source_block).max(destination.block);
        let mut transfer = Self {
            run,
            sources: source.into_iter().collect(),
            sinks: vec![Sink::new(run, to, grain)],
            destination,
            grain,
            destination_map: Map::of_destination(grain),
            prezero: Prezero::default(),
            has_widened: false,
        };
        transfer.note_lanes();
        transfer
    }

    pub fn depth(&self) -> usize {
        match (self.run.options.window, self.sinks.len()) {
            (Some(window), lanes) => window.get().min(WIDEST_WINDOW) / lanes,
            (None, 1) => DEPTH,
            (None, _) => DEPTH / 2,
        }
    }

    fn note_lanes(&mut self) {
        let depth = self.depth();
        self.sinks.iter_mut().for_each(|sink| sink.channel.set_depth(depth));
        self.run.count(|tally| tally.lanes = self.sinks.len());
    }

    /// Opens as many further lanes as both ends allow, all at once.
    pub fn widen(&mut self) {
        if std::mem::replace(&mut self.has_widened, true) {
            return;
        }
        let wanted = self.run.options.workers.map_or(LANES, usize::from).min(MOST_LANES);
        let wanted = wanted.min(self.run.options.window.map_or(wanted, usize::from));
        let opened = Mutex::new(Vec::new());
        let (source, destination) = (self.sources.first(), &self.sinks[0].channel);
        let open = || {
            let source = source.map_or(Some(None), |source| source.another().map(Some));
            let lane = source.and_then(|source| Some((source, destination.another()?)));
            lock(&opened).extend(lane);
        };
        std::thread::scope(|scope| (1..wanted).for_each(|_| _ = sys::spawn(scope, open)));
        for (source, destination) in std::mem::take(&mut *lock(&opened)) {
            self.sources.extend(source);
            self.sinks.push(Sink::new(self.run, destination, self.grain));
        }
        self.note_lanes();
    }

    /// Copies a source of `size` bytes.
    pub fn copy(&mut self, size: u64) -> Result<()> {
        let mut body = size / self.grain * self.grain;
        if self.destination.size.is_none() {
            // A file gets its final size only with its last bytes.
            body = size.saturating_sub(1) / self.grain * self.grain;
            self.sinks[0].channel.resize(body)?;
        }
        let mut source_map = Map::of_source(self.grain);
        for window in pieces(0..body, WINDOW) {
            let holes = match self.run.options.ignore_extents {
                true => Ranges::new(),
                false => source_map.zeros(self.run, &mut *self.sources[0], window.clone())?,
            };
            self.copy_window(window, holes, size)?;
        }
        let rest =
            if body < size { self.sources[0].read(body..size)?.to_vec() } else { Vec::new() };
        self.finish(&rest, body)
    }

    /// Copies from a pipe, whose size shows only at its end.
    pub fn pour(&mut self, inflow: &mut Inflow<'_>) -> Result<()> {
        let room = self.destination.size.unwrap_or(u64::MAX);
        let (mut at, mut ground, mut ground_end) = (0, Ground::default(), 0);
        loop {
            let len = inflow.chunk.len() as u64;
            if len > room - at {
                let sizes = format!("it has {room} bytes, and the source at least {}", at + len);
                return Err(too_small(self.run, sizes));
            }
            let (body, rest) = inflow.chunk.split_at((len / self.grain * self.grain) as usize);
            if at >= ground_end && !body.is_empty() {
                self.sinks.iter_mut().try_for_each(|sink| sink.finish_zeros(&ground))?;
                ground_end = (room / self.grain * self.grain).min(at + WINDOW);
                ground = self.survey(at..ground_end)?;
            }
            if at == WIDE_FROM * REQUEST {
                self.widen();
            }
            let lane = (at / (WIDE_FROM * REQUEST)) as usize % self.sinks.len();
            self.sinks[lane].put(body, at, &ground)?;
            at += body.len() as u64;
            if inflow.is_last() {
                self.sinks.iter_mut().try_for_each(|sink| sink.finish_zeros(&ground))?;
                return self.finish(rest, at);
            }
            inflow.advance()?;
        }
    }

    /// Finds out what the destination has in `window`.
    fn survey(&mut self, window: Range<u64>) -> Result<Ground> {
        let sink = &mut self.sinks[0];
        let zeros = match self.run.options.zeroing {
            Zeroing::Auto => self.destination_map.zeros(self.run, &mut *sink.channel, window)?,
            _ => Ranges::new(),
        };
        self.prezero.longest_zero = None;
        let (writes_zeros, folds) = (sink.writes_zeros(), self.prezero.refused);
        Ok(Ground { zeros, writes_zeros, folds, ..Ground::default() })
    }

    fn copy_window(&mut self, window: Range<u64>, holes: Ranges, size: u64) -> Result<()> {
        let mut ground = self.survey(window.clone())?;
        if self.run.options.zeroing == Zeroing::Prezero && !ground.writes_zeros {
            self.sinks[0].zero(window.clone(), None, false)?;
            self.settle()?;
            ground.prezeroed = window.clone();
        } else if let Some(need) = need(&window, &holes, &ground) {
            self.zero_ahead(&need, &mut ground)?;
        }
        let mut stretches = stretches(&window, &holes, &ground);
        let is_wide = requests(&stretches, &ground) >= WIDE_FROM;
        if is_wide {
            self.widen();
        }
        let lanes = if is_wide { self.sinks.len() } else { 1 };
        self.zero_short_holes_first(&mut stretches, lanes, &ground)?;
        let work = Work::new(stretches, size / lanes as u64);
        let may_revise = self.run.options.zeroing == Zeroing::Auto
            && self.destination.zeroes_fast
            && !self.prezero.refused
            && ground.prezeroed.is_empty();
        let mut revise_after = if may_revise { REVISE_AFTER } else { u64::MAX };
        loop {
            let (run, depth) = (self.run, self.depth());
            let read_len = self.sources[0].abilities().longest_read.max(self.grain);
            let rules = Rules { run, work: &work, ground: &ground, read_len, depth, revise_after };
            let pairs = self.sources.iter_mut().zip(&mut self.sinks).take(lanes);
            lane::in_parallel(pairs, &work, |(from, to)| lane::copy(&rules, &mut **from, to))?;

            let mut work = lock(&work);
            let Some(at) = work.stretches.front().map(|next| next.range.start) else {
                return Ok(());
            };
            // The data has zeros that its map did not show. Expect the rest to have as many.
            let found: u64 = self.sinks[..lanes].iter().map(|sink| sink.holes_zeroed).sum();
            let left = window.end - at;
            let holes = found * left / (at - window.start).max(1);
            self.zero_ahead(&Need { stretch: at..window.end, holes, data: left }, &mut ground)?;
            (work.paused, revise_after) = (false, u64::MAX);
        }
    }

    /// Where zeroing is slow, a hole is a longer job than any write, and one that came last would
    /// keep the copy waiting alone. So if the holes all fit in flight, they are dealt out first.
    fn zero_short_holes_first(
        &mut self,
        stretches: &mut VecDeque<Stretch>,
        lanes: usize,
        ground: &Ground,
    ) -> Result<()> {
        let goes_first = |Stretch { range, is_hole }: &Stretch| {
            let is_short = *is_hole && range.end - range.start <= SHORT_HOLE;
            is_short && ground.dirty(range.clone()).next().is_some()
        };
        let holes = stretches.iter().filter(|stretch| goes_first(stretch));
        if ground.writes_zeros || holes.clone().count() > lanes * self.depth() {
            return Ok(());
        }
        for (hole, lane) in holes.zip((0..lanes).cycle()) {
            self.sinks[lane].put_zeros(hole.range.clone(), ground)?;
            self.sinks[lane].finish_zeros(ground)?;
        }
        stretches.retain(|stretch| !goes_first(stretch));
        Ok(())
    }

    fn zero_ahead(&mut self, need: &Need, ground: &mut Ground) -> Result<()> {
        if self.run.options.zeroing == Zeroing::Auto
            && self.prezero.is_worth_trying(need, &*self.sinks[0].channel)
        {
            // Requests in the queue would spoil the timing.
            self.settle()?;
            ground.prezeroed = self.prezero.zero(self.run, &mut *self.sinks[0].channel, need)?;
            (ground.folds, ground.longest_zero) = (self.prezero.refused, self.prezero.longest_zero);
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        self.sinks.iter_mut().try_for_each(|sink| sink.channel.settle())
    }

    /// Writes the last bytes, which are at most a grain, and flushes.
    fn finish(&mut self, rest: &[u8], offset: u64) -> Result<()> {
        self.settle()?;
        let (options, len) = (self.run.options, rest.len() as u64);
        let sink = &mut self.sinks[0];
        let zeros = if rest.iter().all(|byte| *byte == 0) { len } else { 0 };
        let leaves_holes = !sink.writes_zeros() && !options.allocated;
        if self.destination.size.is_none() && leaves_holes && zeros == len {
            self.run.count(|tally| tally.zeros.skipped += len);
        } else if len > 0 {
            // What shares a block with the source's end is read and written back.
            let block_end = (offset + len).next_multiple_of(self.destination.block);
            let end = block_end.min(self.destination.size.unwrap_or(u64::MAX));
            let mut block = rest.to_vec();
            if end > offset + len {
                block.extend_from_slice(&sink.channel.read(offset..end)?[rest.len()..]);
            }
            sink.channel.write(&block, offset)?;
            sink.channel.settle()?;
            self.run.count(|tally| {
                tally.data += len - zeros;
                tally.zeros.written += zeros;
            });
        }
        if self.destination.size.is_none() {
            sink.channel.resize(offset + len)?;
        }
        sink.channel.flush()
    }
}

/// What zeroing ahead would have to cover, if the destination lacks any of the source's holes.
fn need(window: &Range<u64>, holes: &Ranges, ground: &Ground) -> Option<Need> {
    let mut dirty = holes.iter().flat_map(|hole| ground.dirty(hole.clone()));
    let first = dirty.next()?;
    let (count, end) = dirty.fold((1, first.end), |(count, _), part| (count + 1, part.end));
    let stretch = first.start / REQUEST * REQUEST..end.next_multiple_of(REQUEST).min(window.end);
    let data = outside(stretch.clone(), holes).map(|data| data.end - data.start).sum();
    Some(Need { stretch, holes: count, data })
}

/// The whole window as data and holes. A hole that is not worth a request counts as data.
fn stretches(window: &Range<u64>, holes: &Ranges, ground: &Ground) -> VecDeque<Stretch> {
    let (mut stretches, mut data_start, mut last_hole_end) =
        (VecDeque::new(), window.start, window.start);
    for hole in holes {
        let data_before = hole.start - std::mem::replace(&mut last_hole_end, hole.end);
        if !ground.should_fold(hole, data_before) {
            stretches.push_back(Stretch { range: data_start..hole.start, is_hole: false });
            stretches.push_back(Stretch { range: hole.clone(), is_hole: true });
            data_start = hole.end;
        }
    }
    stretches.push_back(Stretch { range: data_start..window.end, is_hole: false });
    stretches.retain(|stretch| !stretch.range.is_empty());
    stretches
}

/// About how many requests the destination will get.
fn requests(stretches: &VecDeque<Stretch>, ground: &Ground) -> u64 {
    let writes = |range: Range<u64>| (range.end - range.start).div_ceil(REQUEST);
    let for_zeros = |range| if ground.writes_zeros { writes(range) } else { 1 };
    let each = stretches.iter().cloned().map(|Stretch { range, is_hole }| match is_hole {
        true => ground.dirty(range).map(for_zeros).sum(),
        false => writes(range),
    });
    each.sum()
}
