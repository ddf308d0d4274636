//! Lanes: threads that each have a channel to both images, and share a window's work.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::sys;

use super::channel::{Channel, REQUEST, Ticket};
use super::run::{Result, Run};
use super::sink::{Ground, Sink};
use crate::lock;

/// The most bytes that a lane takes at a time. More keeps read-ahead going and joins more zeros;
/// less lets the lanes finish together.
const LARGEST_BATCH: u64 = 16 << 20;

/// A stretch of the source.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub range: Range<u64>,
    pub is_hole: bool,
}

impl Stretch {
    /// Takes up to `len` bytes from the front of `stretches`, or a hole whole if `whole_holes`.
    fn take(stretches: &mut VecDeque<Self>, len: u64, whole_holes: bool) -> Option<Self> {
        let front = stretches.front_mut()?;
        if front.range.end - front.range.start <= len || front.is_hole && whole_holes {
            return stretches.pop_front();
        }
        front.range.start += len;
        Some(Self { range: front.range.start - len..front.range.start, is_hole: front.is_hole })
    }
}

/// What is left to do in a window.
pub struct Work {
    pub stretches: VecDeque<Stretch>,
    /// The bytes that a lane takes at a time.
    batch: u64,
    /// While set, lanes take nothing.
    pub paused: bool,
}

impl Work {
    /// `share` is about how many bytes each lane will move in the whole copy.
    pub fn new(stretches: VecDeque<Stretch>, share: u64) -> Mutex<Self> {
        let batch = (share / 64).clamp(REQUEST, LARGEST_BATCH) / REQUEST * REQUEST;
        Mutex::new(Self { stretches, batch, paused: false })
    }

    /// Stretches that follow each other. Holes weigh a request each, unless they must be written.
    pub fn take(&mut self, writes_zeros: bool) -> VecDeque<Stretch> {
        let (mut taken, mut weight) = (VecDeque::new(), 0);
        while !self.paused
            && weight < self.batch
            && let Some(next) = Stretch::take(&mut self.stretches, self.batch, !writes_zeros)
        {
            let len =
                if next.is_hole && !writes_zeros { 0 } else { next.range.end - next.range.start };
            weight += len.max(REQUEST);
            taken.push_back(next);
        }
        taken
    }
}

/// Runs `body` for each lane, on a thread of its own if there is one to be had. The first failure
/// pauses `work`, and is the result.
pub fn in_parallel<L: Send>(
    lanes: impl IntoIterator<Item = L>,
    work: &Mutex<Work>,
    body: impl Fn(L) -> Result<()> + Sync,
) -> Result<()> {
    let failure = Mutex::new(None);
    let run = |lane| {
        if let Err(error) = body(lane) {
            lock(work).paused = true;
            lock(&failure).get_or_insert(error);
        }
    };
    std::thread::scope(|scope| {
        let (mut lanes, run) = (lanes.into_iter(), &run);
        let own = lanes.next();
        // The other lanes do the work of one that gets no thread.
        lanes.for_each(|lane| _ = sys::spawn(scope, move || run(lane)));
        own.map(run);
    });
    lock(&failure).take().map_or(Ok(()), Err)
}

/// What every lane of a copy goes by.
pub struct Rules<'r> {
    pub run: &'r Run<'r>,
    pub work: &'r Mutex<Work>,
    pub ground: &'r Ground,
    /// The bytes in a read.
    pub read_len: u64,
    /// The reads that one lane has in flight.
    pub depth: usize,
    /// A lane that has zeroed this many holes pauses the work, so that the plan can be revised.
    pub revise_after: u64,
}

enum Started {
    Read(Ticket),
    Hole(Range<u64>),
}

/// Copies until no work is left. Writes may still be in flight afterwards.
pub fn copy(rules: &Rules<'_>, source: &mut dyn Channel<'_>, sink: &mut Sink<'_>) -> Result<()> {
    let depth = if source.abilities().reads_ahead { rules.depth } else { 1 };
    let (mut batch, mut started) = (VecDeque::new(), VecDeque::new());
    sink.holes_zeroed = 0;
    loop {
        rules.run.checkpoint()?;
        while started.len() < depth {
            if batch.is_empty() {
                let mut work = lock(rules.work);
                work.paused |= sink.holes_zeroed >= rules.revise_after;
                batch = work.take(rules.ground.writes_zeros);
            }
            started.push_back(match Stretch::take(&mut batch, rules.read_len, true) {
                Some(Stretch { range, is_hole: true }) => Started::Hole(range),
                Some(Stretch { range, .. }) => Started::Read(source.start_read(range)?),
                None => break,
            });
        }
        match started.pop_front() {
            Some(Started::Hole(range)) => sink.put_zeros(range, rules.ground)?,
            Some(Started::Read(ticket)) => {
                let offset = ticket.range.start;
                sink.put(source.finish_read(ticket)?, offset, rules.ground)?;
            }
            None => return sink.finish_zeros(rules.ground),
        }
    }
}
