//! The steps of a walk, which any thread can take: visit an entry, list a directory, finish.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::node::{Batch, Node, Task, may_be_directory};
use super::queue::Queue;
use super::{Leave, Visit, Visitor};
use crate::dir::Turn;
use crate::file::Scratch;
use crate::run::Run;

/// What the scheduler tells of a walk that other processes share.
pub(super) trait Sharing<F>: Sync {
    /// Everything in a node without a parent is finished.
    fn finished(&self, root: &Node<F>, complete: bool);

    /// Lets others steal work, or asks them for some. `busy` workers have work.
    fn balance(&self, queue: &Queue<F>, busy: usize);
}

pub(super) struct Walker<'a, V: Visitor> {
    pub run: &'a Run<'a>,
    pub visitor: &'a V,
    pub sharing: Option<&'a dyn Sharing<V::Directory>>,
}

/// Where a step puts the work that it finds.
pub(super) type Found<'a, F> = &'a mut Vec<Task<F>>;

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
        let (visit, counted_as_directory) = match &node.directory {
            None => (self.visitor.operand(index, turn, scratch), true),
            Some(directory) => {
                let name = batch.names.get(index);
                (self.visitor.entry(directory, name, turn, scratch), may_be_directory(name.1))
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
        if counted_as_directory {
            tally.leads_followed.add(1);
        }
    }

    pub fn list(&self, node: Arc<Node<V::Directory>>, found: Found<'_, V::Directory>) {
        let Some(directory) = &node.directory else { return };
        let listed = self.visitor.list(directory);
        let end = listed.names.len();
        let directories =
            (0..end).filter(|&index| may_be_directory(listed.names.kind(index))).count();
        let tally = &self.run.tally;
        tally.entries_found.add(end as u64);
        tally.leads_found.add(directories as u64 + u64::from(listed.more));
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
                return self.sharing.iter().for_each(|sharing| sharing.finished(node, complete));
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
