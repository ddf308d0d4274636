//! Which work a free worker takes next.
//!
//! Workers spread across directories first: each joins the one with the fewest. Subdirectories and
//! listings go before files, so that a network's round trips overlap early and the total is soon
//! known, but only while what is waiting stays within a budget of memory and descriptors.
//! Among equals the newest goes first, which keeps the walk close to depth first. Only the files of a
//! source that fetches them ahead are taken oldest first, as they arrive.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::node::{Batch, Node, Task};
use crate::run::Settings;

/// The memory for names that are waiting. More makes the total known sooner in a huge tree.
const NAMES_AHEAD: usize = 20 << 20;
/// The same where each name stands for an entry with all its attributes.
const ENTRIES_AHEAD: usize = 2 << 20;
/// How many workers on a directory's subdirectories weigh as much as one on its files. Most of
/// entering a directory happens outside its parent's lock, and all later work waits for it.
const DIRECTORY_WEIGHT: usize = 16;

/// The most names in one stolen unit, which bounds a message at a few mebibytes.
const LARGEST_UNIT: usize = 16 << 10;

pub(super) enum Work<F> {
    List(Arc<Node<F>>),
    Visit(Arc<Batch<F>>),
}

impl<F> Work<F> {
    pub fn node(&self) -> &Arc<Node<F>> {
        match self {
            Work::List(node) => node,
            Work::Visit(batch) => &batch.node,
        }
    }

    fn unclaimed(&self) -> usize {
        match self {
            Work::List(_) => 1,
            Work::Visit(batch) => batch.unclaimed(),
        }
    }
}

struct Waiting<F> {
    work: Work<F>,
    memory: usize,
}

pub(super) struct Queue<F> {
    /// Operands, subdirectories and listings.
    directories: Vec<Waiting<F>>,
    files: Vec<Waiting<F>>,
    memory: usize,
    most_memory: usize,
    most_waiting: usize,
    source_reads_ahead: bool,
}

/// A task that has been sorted for the queue, which is better done outside its lock.
pub(super) struct Sorted<F>([Option<Waiting<F>>; 2]);

impl<F> From<Task<F>> for Sorted<F> {
    fn from(task: Task<F>) -> Self {
        let mut batch = match task {
            Task::List(node) => {
                return Self([Some(Waiting { work: Work::List(node), memory: 0 }), None]);
            }
            Task::Visit(batch) => batch,
        };
        let start = batch.next.load(Relaxed);
        let split = match batch.is_operands() {
            true => batch.end,
            false => Arc::get_mut(&mut batch.names).map_or(start, |n| n.directories_first(start)),
        };
        let part = |start: usize, end: usize| {
            (start < end).then(|| {
                let (node, names) = (Arc::clone(&batch.node), Arc::clone(&batch.names));
                let memory = names.memory() / batch.end * (end - start);
                let work = Work::Visit(Arc::new(Batch { node, names, next: start.into(), end }));
                Waiting { work, memory }
            })
        };
        Self([part(start, split), part(split, batch.end)])
    }
}

impl<F> Queue<F> {
    pub fn new(most_waiting: usize, settings: &Settings<'_>) -> Self {
        Self {
            directories: Vec::new(),
            files: Vec::new(),
            memory: 0,
            most_memory: if settings.end_holds_entries { ENTRIES_AHEAD } else { NAMES_AHEAD },
            most_waiting,
            source_reads_ahead: settings.source_reads_ahead,
        }
    }

    pub fn push(&mut self, Sorted([directories, files]): Sorted<F>) {
        self.memory +=
            directories.iter().chain(&files).map(|waiting| waiting.memory).sum::<usize>();
        self.directories.extend(directories);
        if let Some(files) = files {
            self.files.insert(if self.source_reads_ahead { 0 } else { self.files.len() }, files);
        }
    }

    /// Whether a worker that asked now would get work.
    pub fn has_work(&mut self) -> bool {
        shortest_queue(&mut self.files, &mut self.memory, usize::MAX).is_some()
            || shortest_queue(&mut self.directories, &mut self.memory, usize::MAX).is_some()
    }

    /// How many entries are waiting, counted no further than `most`.
    pub fn unclaimed(&self, most: usize) -> usize {
        let mut each =
            self.files.iter().rev().chain(&self.directories).map(|it| it.work.unclaimed());
        let count = each.try_fold(0, |sum, more| Some(sum + more).filter(|&sum| sum < most));
        count.unwrap_or(most)
    }

    /// Claims entries of one directory for another process: at most one of `shares` equal parts of
    /// what is waiting. The oldest subdirectories go first, being likeliest to hold much.
    pub fn steal(&self, shares: usize) -> Option<(Arc<Batch<F>>, Range<usize>)> {
        if self.unclaimed(2) < 2 {
            return None;
        }
        let stealable = |waiting: &Waiting<F>| match &waiting.work {
            Work::Visit(it) if it.unclaimed() > 0 && !it.node.is_pinned.load(Relaxed) => {
                Some(Arc::clone(it))
            }
            _ => None,
        };
        let fullest = || self.files.iter().filter_map(stealable).max_by_key(|it| it.unclaimed());
        let (batch, alike) = match self.directories.iter().find_map(stealable) {
            Some(batch) => (batch, &self.directories),
            None => (fullest()?, &self.files),
        };
        let waiting: usize = alike.iter().map(|waiting| waiting.work.unclaimed()).sum();
        let count = (waiting / shares).clamp(1, LARGEST_UNIT);
        let start = batch.next.fetch_add(count, Relaxed);
        let range = start..batch.end.min(start + count);
        (!range.is_empty()).then_some((batch, range))
    }

    /// Gives a worker its next work, and counts the worker as queueing for that directory.
    pub fn take(&mut self) -> Option<Work<F>> {
        let directory = shortest_queue(&mut self.directories, &mut self.memory, 0);
        let file = shortest_queue(&mut self.files, &mut self.memory, 0);
        let may_run_ahead = self.memory < self.most_memory && self.files.len() < self.most_waiting;
        let (stack, index) = match (directory, file) {
            (Some((index, directories)), Some((_, files)))
                if may_run_ahead && directories / DIRECTORY_WEIGHT <= files =>
            {
                (&mut self.directories, index)
            }
            (_, Some((index, _))) => (&mut self.files, index),
            (Some((index, _)), None) => (&mut self.directories, index),
            (None, None) => return None,
        };
        let work = match &stack[index].work {
            Work::Visit(batch) => Work::Visit(Arc::clone(batch)),
            Work::List(_) => stack.remove(index).work,
        };
        work.node().queued.fetch_add(1, Relaxed);
        Some(work)
    }
}

/// Finds the newest work whose directory has the fewest workers, or at most `good_enough`.
/// Returns its index and that number, and drops the batches that are used up. The search is short:
/// it passes only directories that have a worker.
fn shortest_queue<F>(
    stack: &mut Vec<Waiting<F>>,
    memory: &mut usize,
    good_enough: usize,
) -> Option<(usize, usize)> {
    let mut best: Option<(usize, usize)> = None;
    for index in (0..stack.len()).rev() {
        let work = &stack[index].work;
        if matches!(work, Work::Visit(batch) if batch.unclaimed() == 0) {
            *memory -= stack.remove(index).memory;
            best = best.map(|(later, queued)| (later - 1, queued));
            continue;
        }
        let queued = work.node().queued.load(Relaxed);
        let workers = queued.max(work.node().workers.load(Relaxed));
        if queued < work.node().queue_limit && best.is_none_or(|(_, least)| workers < least) {
            best = Some((index, workers));
            if workers <= good_enough {
                break;
            }
        }
    }
    best
}
