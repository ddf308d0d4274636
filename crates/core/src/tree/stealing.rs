//! Work stealing between processes: the scheduler's side. Who steals from whom, and by what
//! messages, is up to a [`Balancer`].
//!
//! A directory belongs to the process that entered it, which alone lists and leaves it. Names that
//! are stolen from it stay pending until the thief has finished them and all that is below. So
//! "after its contents" holds across processes just as across threads, and the walk is over when
//! its operands are.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use super::node::{Batch, Node, Origin, Task};
use super::pool::Pool;
use super::portable::{AnyDirectory, AnyVisitor};
use super::queue::Queue;
use super::serial;
use super::uncached::Uncached;
use super::walker::{Sharing, Walker};
use crate::dir::{Dir, LocalEntry, OpenDir};
use crate::engine::Engine;
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::Kind;
use crate::sys;

/// A unit of work: some entries, with all that is below them. `D` stands for a directory.
pub enum Unit<D> {
    /// The operands with these indexes.
    Operands(Range<usize>),
    /// Names in one directory of the walk.
    Names {
        /// The directories behind it, such as a source and a destination.
        dirs: Vec<D>,
        /// What else the operation needs to visit the names.
        description: Vec<u8>,
        /// The most workers that may queue for the directory.
        queue_limit: usize,
        /// The names, each with its kind if the listing gave one.
        names: Vec<(CString, Option<Kind>)>,
    },
}

/// What became of a unit of work.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    /// Whether no entry failed or was left alone.
    complete: bool,
    /// What the operation tells the directory's owner.
    flags: [bool; 2],
}

/// Moves work between this process and the others. Workers call it.
pub trait Balancer: Sync {
    /// Hands out work that others want, or asks for more. The queue is locked meanwhile.
    fn balance(&self, backlog: &Backlog<'_>);

    /// Says that a unit which was [added](SharedWalk::add) is finished.
    fn unit_finished(&self, origin: Origin, outcome: Outcome);

    /// Says that all the operands are finished, and so the walk is over for every process.
    fn walk_finished(&self);
}

/// This process's part of a walk, while it runs. All but [`Self::rebalance`] and [`Self::is_idle`]
/// may wait for storage.
pub trait SharedWalk: Sync {
    /// Queues a unit that was stolen from another process. After a failure it is untouched.
    fn add(&self, origin: Origin, unit: Unit<OpenDir>) -> sys::Result<()>;

    /// Counts a [stolen](Backlog::steal) unit as finished, and leaves what that completes.
    fn finish(&self, id: u64, outcome: Outcome);

    /// Queues a stolen unit that its thief has not touched. No more is stolen from its directory.
    fn take_back(&self, id: u64);

    /// Shows the balancer the backlog.
    fn rebalance(&self);

    /// Whether no worker has work.
    fn is_idle(&self) -> bool;
}

/// The work that is waiting in this process.
pub struct Backlog<'a> {
    queue: &'a Queue<AnyDirectory>,
    shared: &'a Shared<'a>,
    busy_workers: usize,
}

impl Backlog<'_> {
    /// How many workers have work.
    pub fn busy_workers(&self) -> usize {
        self.busy_workers
    }

    /// How many entries are waiting, counted no further than `most`.
    pub fn waiting(&self, most: usize) -> usize {
        self.queue.unclaimed(most)
    }

    /// Takes a unit out of the queue: at most one of `shares` equal parts of what is waiting.
    /// Its id must come back through [`SharedWalk::finish`] or [`SharedWalk::take_back`].
    pub fn steal(&self, shares: usize) -> Option<(u64, Unit<Arc<Dir>>)> {
        let Shared { engine, visitor, stolen, next_id, .. } = self.shared;
        let (batch, range) = self.queue.steal(shares)?;
        let unit = match batch.node.directory() {
            None => Unit::Operands(range.clone()),
            Some(directory) => {
                let names: Listing = range.clone().map(|index| batch.names.get(index)).collect();
                Unit::Names {
                    dirs: visitor.dirs(directory, c"").into_iter().map(|(dir, _)| dir).collect(),
                    description: visitor.describe(directory, &names),
                    queue_limit: batch.node.queue_limit,
                    names: names.iter().map(|(name, kind)| (name.into(), kind)).collect(),
                }
            }
        };
        engine.run.tally.entries_found.sub(range.len() as u64);
        engine.run.tally.leads_found.sub(batch.possible_directories(range.clone()));
        let id = next_id.fetch_add(1, Relaxed);
        lock(stolen).insert(id, (batch, range));
        Some((id, unit))
    }
}

/// Entries of a batch that another process is working on.
type Stolen = (Arc<Batch<AnyDirectory>>, Range<usize>);

struct Shared<'a> {
    engine: &'a Engine<'a>,
    visitor: &'a AnyVisitor<'a>,
    balancer: &'a dyn Balancer,
    stolen: Mutex<HashMap<u64, Stolen>>,
    next_id: AtomicU64,
}

impl Shared<'_> {
    /// Counts a batch towards this process's progress, and makes a task of it.
    fn accept(&self, batch: Batch<AnyDirectory>) -> Vec<Task<AnyDirectory>> {
        let (tally, range) = (&self.engine.run.tally, batch.next.load(Relaxed)..batch.end);
        tally.entries_found.add(range.len() as u64);
        tally.leads_found.add(batch.possible_directories(range));
        vec![Task::Visit(batch)]
    }
}

impl Sharing<AnyDirectory> for Shared<'_> {
    fn finished(&self, root: &Node<AnyDirectory>, complete: bool) {
        let Some(origin) = root.origin else { return self.balancer.walk_finished() };
        let detach = |directory| {
            let flags = self.visitor.detach(directory);
            // Only its owner leaves a directory, which is when its extra mounts are given up.
            for (dir, _) in self.visitor.dirs(directory, c"") {
                self.engine.dirs.extra.leave(&dir);
            }
            flags
        };
        let flags = root.directory().map(detach).unwrap_or_default();
        self.balancer.unit_finished(origin, Outcome { complete, flags });
    }

    fn balance(&self, queue: &Queue<AnyDirectory>, busy_workers: usize) {
        if !self.engine.run.is_stopped() {
            self.balancer.balance(&Backlog { queue, shared: self, busy_workers });
        }
    }
}

struct Running<'scope, 'env, 'a> {
    shared: &'a Shared<'a>,
    walker: &'a Walker<'a, Uncached<'a>>,
    pool: &'scope Pool<'a, Uncached<'a>>,
    scope: &'scope Scope<'scope, 'env>,
}

impl SharedWalk for Running<'_, '_, '_> {
    fn add(&self, origin: Origin, unit: Unit<OpenDir>) -> sys::Result<()> {
        let batch = match unit {
            Unit::Operands(range) => Batch::stolen(origin, None, range),
            Unit::Names { dirs, description, queue_limit, names } => {
                let directory = self.shared.visitor.attach(dirs, &description)?;
                let listing = names.iter().map(|(name, kind)| (name as &CStr, *kind)).collect();
                Batch::stolen(origin, Some((directory, queue_limit, listing)), 0..names.len())
            }
        };
        self.pool.add(self.shared.accept(batch), self.scope);
        Ok(())
    }

    fn finish(&self, id: u64, Outcome { complete, flags }: Outcome) {
        let Some((batch, range)) = lock(&self.shared.stolen).remove(&id) else { return };
        if let Some(directory) = batch.node.directory() {
            self.shared.visitor.merge(directory, flags);
        }
        let mut found = Vec::new();
        self.walker.finish(&batch.node, range.len(), complete, &mut found);
        self.pool.add(found, self.scope);
    }

    fn take_back(&self, id: u64) {
        let Some((batch, range)) = lock(&self.shared.stolen).remove(&id) else { return };
        batch.node.is_pinned.store(true, Relaxed);
        let (node, names) = (Arc::clone(&batch.node), Arc::clone(&batch.names));
        let batch = Batch { node, names, next: range.start.into(), end: range.end };
        self.pool.add(self.shared.accept(batch), self.scope);
    }

    fn rebalance(&self) {
        self.pool.add(Vec::new(), self.scope);
    }

    fn is_idle(&self) -> bool {
        self.pool.is_idle()
    }
}

/// Runs this process's workers for as long as `serve` runs. One process starts with the
/// `operands`, and the others with `None`. `refresh` is shown each entry before it is visited,
/// since another host may have changed it.
pub fn walk_shared(
    engine: &Engine<'_>,
    (visitor, operands): (&AnyVisitor<'_>, Option<usize>),
    refresh: fn(&Engine<'_>, LocalEntry<'_>),
    balancer: &dyn Balancer,
    serve: impl FnOnce(&dyn SharedWalk),
) {
    let (stolen, next_id) = Default::default();
    let shared = &Shared { engine, visitor, balancer, stolen, next_id };
    let visitor = &Uncached { visitor, engine, refresh };
    let walker = &Walker { run: &engine.run, visitor, sharing: Some(shared) };
    let tasks = operands.map(|count| shared.accept(Batch::operands(count)));
    let pool = &Pool::new(walker, &engine.dirs, tasks.unwrap_or_default());
    std::thread::scope(|scope| {
        let watcher = sys::spawn(scope, || pool.watch(scope, engine.dirs.most_workers()));
        watcher.expect("a walk cannot be shared without threads");
        let _on_return_or_panic = pool.finish_later();
        serve(&Running { shared, walker, pool, scope });
    });
}

/// Like [`walk_shared`], for a walk that this process does alone and in order.
pub fn walk_in_order(
    engine: &Engine<'_>,
    (visitor, operands): (&AnyVisitor<'_>, usize),
    refresh: fn(&Engine<'_>, LocalEntry<'_>),
) {
    let visitor = &Uncached { visitor, engine, refresh };
    serial::walk(&Walker { run: &engine.run, visitor, sharing: None }, operands, false);
}
