//! The copy itself, region by region: map both images, zero ahead if that pays, and run the workers.
//!
//! Everything moves in whole blocks, whose size suits both ends. A last, partial block goes alone.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use offcopy_core::{Error, Operation};
use rustix::io::Errno;

use super::channel::{BoxedChannel, Capabilities, MOST_CONNECTIONS, PipeReader, REGION, REQUEST};
use super::map::{Map, Ranges, outside};
use super::options::Zeroing;
use super::prezero::{Candidate, Prezero};
use super::run::{Result, Run};
use super::worker::{self, Context, Queue, Segment};
use super::writer::{RegionState, Writer};
use crate::disk::{is_zero, pieces};
use crate::fault::Fault;

/// The smallest run of zeros that is looked for, and the unit of holes on nearly every filesystem.
const BLOCK: u64 = 4096;
const WORKERS: usize = 4;
/// The requests in flight on a lone connection. Each of several has half as many.
const DEPTH: usize = 64;
/// The most requests in flight that a user can ask for. A read may hold a buffer.
const WIDEST_WINDOW: usize = 1024;
/// Further workers are added for the first region that takes this many requests.
const PARALLEL_FROM: u64 = 16;
/// From this many bytes per second and core, moving them through a socket keeps the cores busy.
const CPU_BOUND_RATE: u64 = 200 << 20;
/// A hole up to this size is zeroed by one request.
const SHORT_HOLE: u64 = 32 << 20;
/// How many holes a worker finds inside data before zeroing ahead is considered again.
const REPLAN_AFTER: u64 = 32;

/// What is known about the destination's contents before the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// Only what its map says.
    Unknown,
    /// It has just been created and reads as zeros, whatever its map says.
    Zeros,
    /// They are read, and only the blocks that differ are written.
    Compared,
}

pub struct Transfer<'a> {
    run: &'a Run<'a>,
    /// One for each worker, unless the source is a pipe.
    pub sources: Vec<BoxedChannel<'a>>,
    pub writers: Vec<Writer<'a>>,
    destination: Capabilities,
    contents: Contents,
    pub block: u64,
    destination_map: Map,
    prezero: Prezero,
    has_added_workers: bool,
}

pub fn too_small(run: &Run<'_>, detail: String) -> Error {
    let fault = Fault::new(Errno::NOSPC, format!("the destination is too small: {detail}"));
    fault
        .on(Operation::Copy, run.options.source.name())
        .with_destination(run.options.destination.name())
}

impl<'a> Transfer<'a> {
    pub fn new(
        run: &'a Run<'a>,
        source: Option<BoxedChannel<'a>>,
        to: BoxedChannel<'a>,
        contents: Contents,
    ) -> Self {
        let destination = to.capabilities();
        let source_block = source.as_ref().map_or(1, |source| source.capabilities().block);
        let block = BLOCK.max(source_block).max(destination.block);
        let mut transfer = Self {
            run,
            sources: source.into_iter().collect(),
            writers: vec![Writer::new(run, to, block)],
            destination,
            contents,
            block,
            destination_map: Map::of_destination(block),
            prezero: Prezero::default(),
            has_added_workers: false,
        };
        transfer.set_depths();
        transfer
    }

    pub fn depth(&self) -> usize {
        let requests = match (self.run.options.window, self.writers.len()) {
            (Some(window), workers) => window.get().min(WIDEST_WINDOW) / workers,
            (None, 1) => DEPTH,
            (None, _) => DEPTH / 2,
        };
        // Blocks that are larger than a request must not multiply the memory in use.
        requests.div_ceil(self.block.div_ceil(REQUEST) as usize)
    }

    fn set_depths(&mut self) {
        let depth = self.depth();
        self.writers.iter_mut().for_each(|writer| writer.channel.set_depth(depth));
        self.run.count(|counters| counters.workers = self.writers.len());
    }

    /// Opens channels for as many further workers as both ends allow, all at once.
    pub fn add_workers(&mut self) {
        if std::mem::replace(&mut self.has_added_workers, true) {
            return;
        }
        let wanted = self.run.options.workers.map_or(WORKERS, usize::from).min(MOST_CONNECTIONS);
        let wanted = wanted.min(self.run.options.window.map_or(wanted, usize::from));
        let opened = Mutex::new(Vec::new());
        let (source, destination) = (self.sources.first(), &self.writers[0].channel);
        let open = || {
            let source = source.map_or(Some(None), |source| source.another().map(Some));
            let worker = source.and_then(|source| Some((source, destination.another()?)));
            lock(&opened).extend(worker);
        };
        std::thread::scope(|scope| (1..wanted).for_each(|_| _ = sys::spawn(scope, open)));
        for (source, destination) in std::mem::take(&mut *lock(&opened)) {
            self.sources.extend(source);
            self.writers.push(Writer::new(self.run, destination, self.block));
        }
        self.set_depths();
    }

    /// Copies a source of `size` bytes.
    pub fn copy(&mut self, size: u64) -> Result<()> {
        let mut body = size / self.block * self.block;
        if self.destination.size.is_none() {
            // A file gets its final size only with its last bytes.
            body = size.saturating_sub(1) / self.block * self.block;
            self.writers[0].channel.extend(body)?;
        }
        let mut source_map = Map::of_source(self.block);
        for region in pieces(0..body, REGION) {
            let holes = match self.run.options.ignore_extents {
                true => Ranges::new(),
                false => source_map.zeros(self.run, &mut *self.sources[0], region.clone())?,
            };
            self.copy_region(region, holes, size)?;
        }
        let rest =
            if body < size { self.sources[0].read(body..size)?.to_vec() } else { Vec::new() };
        self.finish(&rest, body)
    }

    /// Copies from a pipe, whose size shows only at its end.
    pub fn copy_pipe(&mut self, pipe: &mut PipeReader<'_>) -> Result<()> {
        let room = self.destination.size.unwrap_or(u64::MAX);
        let (mut at, mut state, mut ground_end) = (0, RegionState::default(), 0);
        loop {
            let len = pipe.chunk.len() as u64;
            if len > room - at {
                let sizes = format!("it has {room} bytes, and the source at least {}", at + len);
                return Err(too_small(self.run, sizes));
            }
            let (body, rest) = pipe.chunk.split_at((len / self.block * self.block) as usize);
            if at >= ground_end && !body.is_empty() {
                self.writers.iter_mut().try_for_each(|writer| writer.finish_zeros(&state))?;
                ground_end = (room / self.block * self.block).min(at + REGION);
                state = self.map_destination(at..ground_end)?;
            }
            if at == PARALLEL_FROM * REQUEST {
                self.add_workers();
            }
            let worker = (at / (PARALLEL_FROM * REQUEST)) as usize % self.writers.len();
            let writer = &mut self.writers[worker];
            for part in body.chunks(self.run.request_len(REQUEST, self.block) as usize) {
                let range = at..at + part.len() as u64;
                self.run.throttle(part.len() as u64)?;
                match state.must_read(&range).then(|| writer.channel.start_read(range.clone())) {
                    Some(old) => writer.put_changed(Some(part), old?, &state)?,
                    None => writer.put(part, at, &state)?,
                }
                at = range.end;
            }
            if pipe.is_last() {
                self.writers.iter_mut().try_for_each(|writer| writer.finish_zeros(&state))?;
                return self.finish(rest, at);
            }
            pipe.advance()?;
        }
    }

    /// Finds out what the destination has in `region`.
    fn map_destination(&mut self, region: Range<u64>) -> Result<RegionState> {
        let writer = &mut self.writers[0];
        let zeros = match self.run.options.zeroing {
            Zeroing::Auto if self.contents == Contents::Zeros => vec![region],
            Zeroing::Auto => self.destination_map.zeros(self.run, &mut *writer.channel, region)?,
            _ => Ranges::new(),
        };
        self.prezero.longest_zero = None;
        let (writes_zeros, merges_small_holes) = (writer.writes_zeros(), self.prezero.refused);
        let compares = self.contents == Contents::Compared;
        Ok(RegionState {
            compares,
            zeros,
            writes_zeros,
            merges_small_holes,
            ..RegionState::default()
        })
    }

    fn copy_region(&mut self, region: Range<u64>, holes: Ranges, size: u64) -> Result<()> {
        let mut state = self.map_destination(region.clone())?;
        if self.run.options.zeroing == Zeroing::Prezero && !state.writes_zeros && !state.compares {
            self.writers[0].zero(region.clone(), None, false)?;
            self.drain()?;
            state.prezeroed = region.clone();
        } else if let Some(candidate) = candidate(&region, &holes, &state) {
            self.prezero(&candidate, &mut state)?;
        }
        let mut segments = segments(&region, &holes, &state);
        let is_parallel = requests(&segments, &state) >= PARALLEL_FROM;
        if is_parallel {
            self.add_workers();
        }
        let workers = if is_parallel { self.writers.len() } else { 1 };
        self.zero_short_holes_first(&mut segments, workers, &state)?;
        let queue = Queue::new(segments, size / workers as u64, self.block);
        let may_replan = self.run.options.zeroing == Zeroing::Auto
            && self.destination.zeroes_fast
            && !state.compares
            && !self.prezero.refused
            && state.prezeroed.is_empty();
        let mut replan_after = if may_replan { REPLAN_AFTER } else { u64::MAX };
        loop {
            let (run, depth) = (self.run, self.depth());
            let read_len = run.request_len(self.sources[0].capabilities().longest_read, self.block);
            let context =
                Context { run, queue: &queue, state: &state, read_len, depth, replan_after };
            let (kept, rate) = self.cpu_bound_limit();
            let pairs = self.sources.iter_mut().zip(&mut self.writers).take(workers).enumerate();
            worker::in_parallel(pairs, &queue, |(index, (from, to))| {
                worker::copy(&context, &mut **from, to, (index >= kept).then_some(rate))
            })?;

            let mut queue = lock(&queue);
            let Some(at) = queue.segments.front().map(|next| next.range.start) else {
                return Ok(());
            };
            // The data has zeros that its map did not show. Expect the rest to have as many.
            let found: u64 = self.writers[..workers].iter().map(|writer| writer.holes_zeroed).sum();
            let left = region.end - at;
            let holes = found * left / (at - region.start).max(1);
            self.prezero(&Candidate { range: at..region.end, holes, data: left }, &mut state)?;
            (queue.paused, replan_after) = (false, u64::MAX);
        }
    }

    /// How many workers go on once the copy has reached a rate, and that rate. Connections hide a
    /// server's waiting. But where it is on this host and the cores are busy, each one only adds
    /// threads, which evict each other's buffers and queue for the lock on the server's file.
    fn cpu_bound_limit(&self) -> (usize, u64) {
        if !self.destination.shares_cores || self.run.options.workers.is_some() {
            return (usize::MAX, u64::MAX);
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // With a single connection, a core idles whenever the server waits for that lock.
        (cores.div_ceil(2).max(2), cores as u64 * CPU_BOUND_RATE)
    }

    /// Where zeroing is slow, a hole is a longer job than any write, and one that came last would
    /// keep the copy waiting alone. So if the holes all fit in flight, they are sent first.
    fn zero_short_holes_first(
        &mut self,
        segments: &mut VecDeque<Segment>,
        workers: usize,
        state: &RegionState,
    ) -> Result<()> {
        let goes_first = |Segment { range, is_hole }: &Segment| {
            let is_short = *is_hole && range.end - range.start <= SHORT_HOLE;
            is_short && state.dirty(range.clone()).next().is_some()
        };
        let holes = segments.iter().filter(|segment| goes_first(segment));
        if state.writes_zeros || state.compares || holes.clone().count() > workers * self.depth() {
            return Ok(());
        }
        for (hole, worker) in holes.zip((0..workers).cycle()) {
            self.writers[worker].put_zeros(hole.range.clone(), state)?;
            self.writers[worker].finish_zeros(state)?;
        }
        segments.retain(|segment| !goes_first(segment));
        Ok(())
    }

    fn prezero(&mut self, candidate: &Candidate, state: &mut RegionState) -> Result<()> {
        if self.run.options.zeroing == Zeroing::Auto
            && !state.compares
            && self.prezero.is_worth_trying(candidate, &*self.writers[0].channel)
        {
            // Requests in flight would spoil the timing.
            self.drain()?;
            state.prezeroed =
                self.prezero.zero(self.run, &mut *self.writers[0].channel, candidate)?;
            (state.merges_small_holes, state.longest_zero) =
                (self.prezero.refused, self.prezero.longest_zero);
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        self.writers.iter_mut().try_for_each(|writer| writer.channel.drain())
    }

    /// Writes the last bytes, which are at most a block, and flushes.
    fn finish(&mut self, rest: &[u8], offset: u64) -> Result<()> {
        self.drain()?;
        let (options, len) = (self.run.options, rest.len() as u64);
        let writer = &mut self.writers[0];
        let zeros = if is_zero(rest) { len } else { 0 };
        let leaves_holes = !writer.writes_zeros() && !options.allocated;
        let reads_as_zeros = match self.contents {
            Contents::Zeros => true,
            Contents::Unknown => self.destination.size.is_none(),
            Contents::Compared => false,
        };
        let mut is_equal = len == 0 || reads_as_zeros && zeros == len;
        // What shares a block with the source's end is read and written back.
        let block_end = (offset + len).next_multiple_of(self.destination.block);
        let (end, mut block) =
            (block_end.min(self.destination.size.unwrap_or(u64::MAX)), rest.to_vec());
        let compares = self.contents == Contents::Compared;
        if len > 0 && (compares || end > offset + len) {
            let (old, beyond) = writer.channel.read(offset..end)?.split_at(rest.len());
            is_equal |= compares && old == rest;
            block.extend_from_slice(beyond);
        }
        if is_equal && (leaves_holes || zeros == 0 || compares && !options.allocated) {
            self.run.count(|counters| {
                counters.unchanged += len - zeros;
                counters.zeros.skipped += zeros;
            });
        } else {
            writer.channel.write(&block, offset)?;
            writer.channel.drain()?;
            self.run.count(|counters| {
                counters.data += len - zeros;
                counters.zeros.written += zeros;
            });
        }
        if self.destination.size.is_none() {
            writer.channel.resize(offset + len)?;
        }
        writer.channel.flush()
    }
}

/// What zeroing ahead would have to cover, if the destination lacks any of the source's holes.
fn candidate(region: &Range<u64>, holes: &Ranges, state: &RegionState) -> Option<Candidate> {
    let mut dirty = holes.iter().flat_map(|hole| state.dirty(hole.clone()));
    let first = dirty.next()?;
    let (count, end) = dirty.fold((1, first.end), |(count, _), part| (count + 1, part.end));
    let range = first.start / REQUEST * REQUEST..end.next_multiple_of(REQUEST).min(region.end);
    let data = outside(range.clone(), holes).map(|data| data.end - data.start).sum();
    Some(Candidate { range, holes: count, data })
}

/// The whole region as data and holes. A hole that is not worth a request counts as data.
fn segments(region: &Range<u64>, holes: &Ranges, state: &RegionState) -> VecDeque<Segment> {
    let (mut segments, mut data_start, mut last_hole_end) =
        (VecDeque::new(), region.start, region.start);
    for hole in holes {
        let data_before = hole.start - std::mem::replace(&mut last_hole_end, hole.end);
        if !state.should_merge(hole, data_before) {
            segments.push_back(Segment { range: data_start..hole.start, is_hole: false });
            segments.push_back(Segment { range: hole.clone(), is_hole: true });
            data_start = hole.end;
        }
    }
    segments.push_back(Segment { range: data_start..region.end, is_hole: false });
    segments.retain(|segment| !segment.range.is_empty());
    segments
}

/// About how many requests the destination will get.
fn requests(segments: &VecDeque<Segment>, state: &RegionState) -> u64 {
    let writes = |range: Range<u64>| (range.end - range.start).div_ceil(REQUEST);
    let for_zeros = |range| if state.writes_zeros || state.compares { writes(range) } else { 1 };
    let each = segments.iter().cloned().map(|Segment { range, is_hole }| match is_hole {
        true => state.dirty(range).map(for_zeros).sum(),
        false => writes(range),
    });
    each.sum()
}
