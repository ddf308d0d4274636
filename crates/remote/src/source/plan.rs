//! Fetching the ranges of one file with many requests in flight, and giving its pieces in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offcopy_core::Error;
use offcopy_core::unstable::remote::Piece;

use super::budget::{Budget, Share};
use crate::link::{Link, Pending};
use crate::wire::{Failure, MOST_ITEMS, Pinned, Reply, Request};

/// The data in one reply. All later ones wait while a slow connection carries it.
const BATCH: u64 = 256 << 10;
const MOST_BATCHES: usize = 256;

/// Why the pieces of a file end early.
pub enum Halt {
    /// No more are wanted.
    Enough,
    There(Failure),
    Here(Error),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::There(failure)
    }
}

pub enum Step {
    Fetch(Range<u64>),
    Hole(u64),
    Old(Range<u64>),
}

/// Steps whose data comes in one reply.
#[derive(Default)]
struct Batch {
    steps: Vec<Step>,
    bytes: u64,
    asked: Option<(Pending, Share)>,
}

pub struct Plan<'a> {
    pub link: &'a Link,
    pub file: &'a Pinned,
    pub budget: &'a Arc<Budget>,
    pub has_grown: &'a AtomicBool,
    pub each: &'a mut dyn FnMut(Piece<'_>) -> Result<bool, Error>,
    pub batches: Batches,
}

#[derive(Default)]
pub struct Batches {
    sent: VecDeque<Batch>,
    next: Batch,
}

impl Plan<'_> {
    pub fn add(&mut self, step: Step) -> Result<(), Halt> {
        let most = (self.budget.most / 4).min(BATCH);
        match (step, self.batches.next.steps.last_mut()) {
            (Step::Hole(0), _) => {}
            (Step::Old(range), Some(Step::Old(last)))
                if last.end == range.start && last.end - last.start < 1 << 26 =>
            {
                last.end = range.end
            }
            (Step::Fetch(mut range), _) => {
                while !range.is_empty() {
                    let next = &mut self.batches.next;
                    let end = range.end.min(range.start + most - next.bytes);
                    next.bytes += end - range.start;
                    match next.steps.last_mut() {
                        Some(Step::Fetch(last)) if last.end == range.start => last.end = end,
                        _ => next.steps.push(Step::Fetch(range.start..end)),
                    }
                    range.start = end;
                    (next.bytes == most).then(|| self.send()).transpose()?;
                }
            }
            (step, _) => self.batches.next.steps.push(step),
        }
        if self.batches.next.steps.len() >= MOST_ITEMS { self.send() } else { Ok(()) }
    }

    /// Asks for what has been added, once the budget allows.
    pub fn send(&mut self) -> Result<(), Halt> {
        let mut batch = std::mem::take(&mut self.batches.next);
        while (self.budget.left() == 0 || self.batches.sent.len() >= MOST_BATCHES)
            && self.deliver()?
        {}
        if batch.bytes > 0 {
            let is_waiting = self.batches.sent.is_empty();
            let share = if is_waiting {
                self.budget.take(batch.bytes)
            } else {
                self.budget.overdraw(batch.bytes)
            };
            let ranges = batch.steps.iter().filter_map(|step| {
                if let Step::Fetch(it) = step { Some(it.clone()) } else { None }
            });
            let request = Request::Read(self.file.clone(), ranges.collect());
            let pending = self.link.request_data(request, batch.bytes, batch.bytes + (1 << 16));
            batch.asked = Some((pending, share));
        }
        self.batches.sent.push_back(batch);
        Ok(())
    }

    /// Gives the pieces of the oldest batch, and says whether there was one.
    fn deliver(&mut self) -> Result<bool, Halt> {
        let Some(Batch { steps, bytes, asked }) = self.batches.sent.pop_front() else {
            return Ok(false);
        };
        let (pending, _share) = asked.unzip();
        let data = match pending.map(Pending::wait).transpose()? {
            None => Some(Vec::new()),
            Some(Reply::Read(data, has_grown)) => {
                self.has_grown.fetch_or(has_grown, Relaxed);
                data.checked(bytes)
            }
            Some(_) => None,
        };
        let data = data.ok_or_else(|| self.link.violated("data that fails its check"))?;
        let mut rest = &data[..];
        for step in steps {
            let piece = match step {
                Step::Fetch(range) => Piece::Data(
                    rest.split_off(..(range.end - range.start) as usize).unwrap_or_default(),
                ),
                Step::Hole(len) => Piece::Hole(len),
                Step::Old(range) => Piece::Old(range),
            };
            (self.each)(piece).map_err(Halt::Here)?.then_some(()).ok_or(Halt::Enough)?;
        }
        Ok(true)
    }

    pub fn finish(&mut self) -> Result<(), Halt> {
        self.send()?;
        while self.deliver()? {}
        Ok(())
    }
}

impl Drop for Batches {
    /// A request that is still on its way would otherwise outlive its directory, and its share.
    fn drop(&mut self) {
        self.sent
            .drain(..)
            .filter_map(|batch| batch.asked)
            .for_each(|(pending, _share)| _ = pending.wait());
    }
}
