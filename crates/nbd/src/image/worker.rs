//! Workers: threads that each have a channel to both images, and share a region's work.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;

use super::channel::{Channel, PendingRead, REQUEST};
use super::run::{Result, Run};
use super::writer::{RegionState, Writer};

/// The most bytes that a worker takes at a time. More keeps read-ahead going and joins more zeros;
/// less lets the workers finish together.
const LARGEST_BATCH: u64 = 16 << 20;

/// A range of the source that is all data or all hole.
#[derive(Clone, Debug)]
pub struct Segment {
    pub range: Range<u64>,
    pub is_hole: bool,
}

impl Segment {
    /// Takes up to `len` bytes from the front of `segments`, or a hole whole if `whole_holes`.
    fn take(segments: &mut VecDeque<Self>, len: u64, whole_holes: bool) -> Option<Self> {
        let front = segments.front_mut()?;
        if front.range.end - front.range.start <= len || front.is_hole && whole_holes {
            return segments.pop_front();
        }
        front.range.start += len;
        Some(Self { range: front.range.start - len..front.range.start, is_hole: front.is_hole })
    }
}

/// What is left to do in a region.
pub struct Queue {
    pub segments: VecDeque<Segment>,
    /// The bytes that a worker takes at a time.
    batch: u64,
    /// While set, workers take nothing.
    pub paused: bool,
}

impl Queue {
    /// `share` is about how many bytes each worker will move in the whole copy.
    pub fn new(segments: VecDeque<Segment>, share: u64, block: u64) -> Mutex<Self> {
        let batch = ((share / 64).clamp(REQUEST, LARGEST_BATCH) / REQUEST * REQUEST)
            .next_multiple_of(block);
        Mutex::new(Self { segments, batch, paused: false })
    }

    /// Stretches that follow each other. A hole counts as one request, or with `moves_zeros` by its length.
    pub fn take(&mut self, moves_zeros: bool) -> VecDeque<Segment> {
        let (mut taken, mut weight) = (VecDeque::new(), 0);
        while !self.paused
            && weight < self.batch
            && let Some(next) = Segment::take(&mut self.segments, self.batch, !moves_zeros)
        {
            let len =
                if next.is_hole && !moves_zeros { 0 } else { next.range.end - next.range.start };
            weight += len.max(REQUEST);
            taken.push_back(next);
        }
        taken
    }
}

/// Runs `body` for each worker, on a thread of its own if there is one to be had. The first failure
/// pauses `queue`, and is the result.
pub fn in_parallel<L: Send>(
    workers: impl IntoIterator<Item = L>,
    queue: &Mutex<Queue>,
    body: impl Fn(L) -> Result<()> + Sync,
) -> Result<()> {
    let failure = Mutex::new(None);
    let run = |worker| {
        if let Err(error) = body(worker) {
            lock(queue).paused = true;
            lock(&failure).get_or_insert(error);
        }
    };
    std::thread::scope(|scope| {
        let (mut workers, run) = (workers.into_iter(), &run);
        let own = workers.next();
        // The other workers do the work of one that gets no thread.
        workers.for_each(|worker| _ = sys::spawn(scope, move || run(worker)));
        own.map(run);
    });
    lock(&failure).take().map_or(Ok(()), Err)
}

/// What the workers of one region share.
pub struct Context<'r> {
    pub run: &'r Run<'r>,
    pub queue: &'r Mutex<Queue>,
    pub state: &'r RegionState,
    /// The bytes in a read.
    pub read_len: u64,
    /// The reads that one worker has in flight.
    pub depth: usize,
    /// A worker that has zeroed this many holes pauses the queue, so that the region is planned again.
    pub replan_after: u64,
}

/// A segment whose reads are in flight.
struct Started {
    range: Range<u64>,
    /// `None` for a hole.
    new: Option<PendingRead>,
    /// What the destination holds there, if that is compared.
    old: Option<PendingRead>,
}

/// Copies until the queue is empty, or the copy is faster than `leaves_at` bytes per second. Writes
/// may still be in flight afterwards.
pub fn copy(
    context: &Context<'_>,
    source: &mut dyn Channel<'_>,
    writer: &mut Writer<'_>,
    leaves_at: Option<u64>,
) -> Result<()> {
    let Context { run, state, read_len, .. } = *context;
    let destination = writer.channel.capabilities();
    let reads_ahead =
        source.capabilities().reads_ahead || state.compares && destination.reads_ahead;
    let depth = if reads_ahead { context.depth } else { 1 };
    let (mut batch, mut started) = (VecDeque::new(), VecDeque::<Started>::new());
    writer.holes_zeroed = 0;
    loop {
        run.check_cancelled()?;
        while started.is_empty() || started.len() < depth && !run.is_throttled() {
            if batch.is_empty() && !leaves_at.is_some_and(|rate| run.is_faster_than(rate)) {
                let mut queue = lock(context.queue);
                queue.paused |= writer.holes_zeroed >= context.replan_after;
                batch = queue.take(state.writes_zeros || state.compares && !run.options.allocated);
            }
            // With `allocated` a hole is zeroed whatever it reads as, so reading it gains nothing.
            let must_read = |next: &Segment| {
                !(next.is_hole && run.options.allocated) && state.must_read(&next.range)
            };
            let whole_holes = !batch.front().is_some_and(must_read);
            let Some(next) = Segment::take(&mut batch, read_len, whole_holes) else { break };
            let (reads_old, Segment { range, is_hole }) = (must_read(&next), next);
            if reads_old || !is_hole {
                run.throttle(range.end - range.start)?;
            }
            let new = (!is_hole).then(|| source.start_read(range.clone())).transpose()?;
            let old = reads_old.then(|| writer.channel.start_read(range.clone())).transpose()?;
            started.push_back(Started { range, new, old });
        }
        // A server answers out of order. Taking its replies as they come keeps one buffer in use,
        // and that one in the processor's cache.
        let is_read = started.front().is_some_and(|first| first.new.is_some());
        let ready =
            if is_read && destination.takes_any_order { source.wait_for_any_read()? } else { None };
        let next = ready.and_then(|at| started.iter().position(|one| one.range.start == at));
        let Some(Started { range, new, old }) = started.remove(next.unwrap_or(0)) else {
            return writer.finish_zeros(state);
        };
        match (new.map(|read| source.finish_read(read)).transpose()?, old) {
            (data, Some(old)) => writer.put_changed(data, old, state)?,
            (Some(data), None) => writer.put(data, range.start, state)?,
            (None, None) => writer.put_zeros(range, state)?,
        }
    }
}
