//! Directories in progress, and the steps that any thread can take on them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::queue::Queue;
use super::{Leave, Visit, Visitor};
use crate::dir::Turn;
use crate::file::Scratch;
use crate::listing::Listing;
use crate::metadata::Kind;
use crate::run::Run;

/// Operands may all be in one directory or each in its own; this suits both well enough.
const OPERAND_QUEUE_LIMIT: usize = 64;

pub(crate) struct Node<F> {
    parent: Option<Arc<Node<F>>>,
    /// `None` for the root, whose entries are the operands.
    directory: Option<F>,
    /// Entries that are not finished, plus one while more may be listed.
    pending: AtomicUsize,
    incomplete: AtomicBool,
    /// Workers that are queueing for this directory.
    pub queued: AtomicUsize,
    pub queue_limit: usize,
    /// The rank that has lent these entries, and its number for the loan.
    pub owed_to: Option<(usize, u64)>,
    /// Set when a borrower could not reach the directory.
    pub stays_here: AtomicBool,
}

impl<F> Node<F> {
    fn new(
        parent: Option<Arc<Self>>,
        directory: Option<F>,
        queue_limit: usize,
        pending: usize,
    ) -> Self {
        let (pending, (incomplete, queued, owed_to, stays_here)) =
            (pending.into(), Default::default());
        Self { parent, directory, pending, incomplete, queued, queue_limit, owed_to, stays_here }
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
pub(crate) struct Batch<F> {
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

    /// Names in another rank's directory that has so many queue_limit, or else some of the operands.
    pub fn borrowed(
        from: (usize, u64),
        names: Option<(F, usize, Listing)>,
        range: Range<usize>,
    ) -> Self {
        let (directory, queue_limit, names) = match names {
            Some((directory, queue_limit, names)) => (Some(directory), queue_limit, names),
            None => (None, OPERAND_QUEUE_LIMIT, Listing::default()),
        };
        let mut node = Node::new(None, directory, queue_limit, range.len());
        node.owed_to = Some(from);
        Self { node: node.into(), names: names.into(), next: range.start.into(), end: range.end }
    }

    /// How many of these entries may turn out to be directories.
    pub fn leads(&self, range: Range<usize>) -> u64 {
        range.filter(|&index| self.is_operands() || is_lead(self.names.kind(index))).count() as u64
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
pub(crate) enum Task<F> {
    List(Arc<Node<F>>),
    Visit(Batch<F>),
}

/// A walk's link to the other ranks of a team.
pub(crate) trait Partner<F>: Sync {
    /// Everything in a node without a parent is finished.
    fn finished(&self, top: &Node<F>, complete: bool);

    /// Lends what can be spared, or asks for more. `busy` workers have work.
    fn balance(&self, queue: &mut Queue<F>, busy: usize);
}

pub(crate) struct Walker<'a, V: Visitor> {
    pub run: &'a Run<'a>,
    pub visitor: &'a V,
    pub partner: Option<&'a dyn Partner<V::Directory>>,
}

/// Where a step puts the work that it finds.
pub(crate) type Found<'a, F> = &'a mut Vec<Task<F>>;

impl<V: Visitor> Walker<'_, V> {
    pub fn visit(
        &self,
        batch: &Batch<V::Directory>,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
        found: Found<'_, V::Directory>,
    ) {
        let node = &batch.node;
        let (visit, was_lead) = match &node.directory {
            None => (self.visitor.operand(index, turn, scratch), true),
            Some(directory) => {
                let name = batch.names.get(index);
                (self.visitor.entry(directory, name, turn, scratch), is_lead(name.1))
            }
        };
        turn.release();
        let tally = &self.run.tally;
        let interrupted = matches!(visit, Visit::Incomplete) && self.run.is_stopped();
        tally.entries_visited.add((!interrupted).into());
        match visit {
            Visit::Descend { directory, queue_limit } => {
                tally.leads_found.add(1);
                self.list(
                    Node::new(Some(Arc::clone(node)), Some(directory), queue_limit, 1).into(),
                    found,
                );
            }
            Visit::Done => self.finish(node, 1, true, found),
            Visit::Incomplete => self.finish(node, 1, false, found),
        }
        if was_lead {
            tally.leads_followed.add(1);
        }
    }

    pub fn list(&self, node: Arc<Node<V::Directory>>, found: Found<'_, V::Directory>) {
        let Some(directory) = &node.directory else { return };
        let listed = self.visitor.list(directory);
        let end = listed.names.len();
        let leads = (0..end).filter(|&index| is_lead(listed.names.kind(index))).count();
        let tally = &self.run.tally;
        tally.entries_found.add(end as u64);
        tally.leads_found.add(leads as u64 + u64::from(listed.more));
        tally.leads_followed.add(1);
        node.pending.fetch_add(end + usize::from(listed.more), AcqRel);
        if listed.more {
            found.push(Task::List(Arc::clone(&node)));
        }
        if end > 0 {
            let names = Arc::new(listed.names);
            found.push(Task::Visit(Batch { node: Arc::clone(&node), names, next: 0.into(), end }));
        }
        self.finish(&node, 1, !listed.failed, found);
    }

    /// Counts entries as finished, and leaves every directory that this completes.
    pub fn finish(
        &self,
        mut node: &Arc<Node<V::Directory>>,
        mut count: usize,
        mut complete: bool,
        found: Found<'_, V::Directory>,
    ) {
        loop {
            if !complete {
                node.incomplete.store(true, Relaxed);
            }
            if node.pending.fetch_sub(count, AcqRel) != count || self.run.is_stopped() {
                return;
            }
            complete = !node.incomplete.load(Relaxed);
            let (Some(directory), Some(parent)) = (&node.directory, &node.parent) else {
                return self.partner.iter().for_each(|partner| partner.finished(node, complete));
            };
            complete = match self.visitor.leave(directory, complete) {
                Leave::Done => true,
                Leave::Incomplete => false,
                Leave::Again => {
                    node.pending.store(1, Relaxed);
                    self.run.tally.leads_found.add(1);
                    return found.push(Task::List(Arc::clone(node)));
                }
            };
            (node, count) = (parent, 1);
        }
    }
}

/// Whether a name may turn out to be a directory.
fn is_lead(kind: Option<Kind>) -> bool {
    kind.is_none_or(|kind| kind == Kind::Directory)
}
