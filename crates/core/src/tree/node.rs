//! Directories in progress, and the batches of their entries that wait for workers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::listing::Listing;
use crate::metadata::Kind;

/// Operands may all be in one directory or each in its own; this suits both well enough.
const OPERAND_QUEUE_LIMIT: usize = 64;

/// Where a stolen unit of work came from.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The process that it was stolen from.
    pub process: usize,
    /// That process's id for it.
    pub id: u64,
}

/// A directory that has been entered and not yet left.
pub(super) struct Node<F> {
    pub parent: Option<Arc<Node<F>>>,
    /// `None` for the root, whose entries are the operands.
    pub directory: Option<F>,
    /// Entries that are not finished, plus one while more may be listed.
    pub pending: AtomicUsize,
    pub incomplete: AtomicBool,
    /// Workers that are queueing for this directory.
    pub queued: AtomicUsize,
    pub queue_limit: usize,
    /// Workers that are on this directory's entries, and will queue for it again soon.
    pub workers: AtomicUsize,
    /// Set on the root of a unit that was stolen from another process.
    pub origin: Option<Origin>,
    /// Whether its entries may not be stolen, because a thief could not reach the directory.
    pub is_pinned: AtomicBool,
}

impl<F> Node<F> {
    pub fn new(
        parent: Option<Arc<Self>>,
        directory: Option<F>,
        queue_limit: usize,
        pending: usize,
    ) -> Self {
        let (pending, (incomplete, queued, workers, origin, is_pinned)) =
            (pending.into(), Default::default());
        Self {
            parent,
            directory,
            pending,
            incomplete,
            queued,
            queue_limit,
            workers,
            origin,
            is_pinned,
        }
    }

    pub fn directory(&self) -> Option<&F> {
        self.directory.as_ref()
    }
}

impl<F> Drop for Node<F> {
    /// Unlinks the chain of ancestors in a loop, because a tree may be deeper than the stack.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut node) = parent.and_then(Arc::into_inner) {
            parent = node.parent.take();
        }
    }
}

/// Entries of one directory that workers claim one at a time.
pub(super) struct Batch<F> {
    pub node: Arc<Node<F>>,
    pub names: Arc<Listing>,
    pub next: AtomicUsize,
    pub end: usize,
}

impl<F> Batch<F> {
    pub fn operands(count: usize) -> Self {
        let node = Arc::new(Node::new(None, None, OPERAND_QUEUE_LIMIT, count));
        Self { node, names: Arc::default(), next: 0.into(), end: count }
    }

    /// Entries stolen from another process: `names` with their directory and its queue limit, or
    /// else some of the operands.
    pub fn stolen(origin: Origin, names: Option<(F, usize, Listing)>, range: Range<usize>) -> Self {
        let (directory, queue_limit, names) = match names {
            Some((directory, queue_limit, names)) => (Some(directory), queue_limit, names),
            None => (None, OPERAND_QUEUE_LIMIT, Listing::default()),
        };
        let mut node = Node::new(None, directory, queue_limit, range.len());
        node.origin = Some(origin);
        Self { node: node.into(), names: names.into(), next: range.start.into(), end: range.end }
    }

    /// How many of these entries may turn out to be directories.
    pub fn possible_directories(&self, range: Range<usize>) -> u64 {
        range
            .filter(|&index| self.is_operands() || may_be_directory(self.names.kind(index)))
            .count() as u64
    }

    pub fn is_operands(&self) -> bool {
        self.node.directory.is_none()
    }

    pub fn claim(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&index| index < self.end)
    }

    pub fn unclaimed(&self) -> usize {
        self.end.saturating_sub(self.next.load(Relaxed))
    }
}

/// Work that is waiting.
pub(super) enum Task<F> {
    List(Arc<Node<F>>),
    Visit(Batch<F>),
}

/// Whether a name may turn out to be a directory.
pub(super) fn may_be_directory(kind: Option<Kind>) -> bool {
    kind.is_none_or(|kind| kind == Kind::Directory)
}
