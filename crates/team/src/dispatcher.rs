//! A walk that all ranks share, and the thread that acts on their messages during it.
//!
//! That thread never waits for storage: whatever might gets a thread of its own. After a stop it
//! keeps replying until the leader has heard from every rank that it has halted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::Scope;
use std::time::Duration;

use offcopy_core::Stop;
use offcopy_core::unstable::lock;
use offcopy_core::unstable::peers::{
    AnyVisitor, Backlog, Balancer, Engine, Origin, Outcome, SharedWalk, walk_in_order, walk_shared,
};
use offcopy_core::unstable::sys;

use crate::cache::refresh;
use crate::message::{Demand, SentUnit, WalkMessage};
use crate::mirrors::SentStop;
use crate::neighbours::LEADER;
use crate::team::Team;
use crate::{links, ranges};

/// How soon a rank notices what no message tells it: a stop, or that it has gone idle.
const TICK: Duration = Duration::from_millis(10);
/// A rank with this many entries waiting withdraws its demand for more. Fewer would cost a round of
/// messages for every small directory.
const PLENTY: usize = 32;

/// Walks `operands` operands with the other ranks. With `ordered`, the leader does it alone.
pub fn walk(
    team: &Team,
    engine: &Engine<'_>,
    visitor: &AnyVisitor<'_>,
    operands: usize,
    ordered: bool,
) {
    if team.broadcast(Some(ordered || engine.is_ordered() || operands == 0)) {
        if team.is_leader() {
            walk_in_order(engine, (visitor, operands), refresh);
        }
        team.all(true);
        return;
    }
    let (opening_units, copying_ranges, tasks) = Default::default();
    let dispatcher = &Dispatcher { team, engine, opening_units, copying_ranges, tasks };
    let own = team.is_leader().then_some(operands);
    team.neighbours.begin_walk();
    walk_shared(engine, (visitor, own), refresh, dispatcher, |walk| {
        std::thread::scope(|scope| dispatcher.serve(walk, scope));
    });
    team.neighbours.end_walk();
}

struct Dispatcher<'a> {
    team: &'a Team,
    engine: &'a Engine<'a>,
    /// Stolen units that have arrived and are not yet in the queue.
    opening_units: AtomicUsize,
    /// Threads that have a stolen range.
    copying_ranges: AtomicUsize,
    /// Tasks that were spawned and have not ended.
    tasks: AtomicUsize,
}

/// How far a stop has come.
#[derive(Default)]
struct Stopping {
    announced: bool,
    has_halted: bool,
    ranks_halted: usize,
}

impl Balancer for Dispatcher<'_> {
    fn balance(&self, backlog: &Backlog<'_>) {
        self.team.supply(Demand::Names, |ranks| {
            backlog.steal(ranks).map(|(id, unit)| WalkMessage::Unit(id, SentUnit::of(unit)))
        });
        let working = backlog.busy_workers() + self.copying_ranges.load(Relaxed);
        self.team.demand(match backlog.waiting(PLENTY) {
            _ if self.opening_units.load(Relaxed) > 0 => (Demand::Nothing, Demand::Nothing),
            0 if working <= self.team.waiting_for_thieves.load(Relaxed) => {
                (Demand::Anything, Demand::Anything)
            }
            // A single waiting entry is about to be taken by a worker.
            0 | 1 => (Demand::Names, Demand::Names),
            PLENTY => (Demand::Nothing, Demand::Nothing),
            _ => (Demand::Nothing, Demand::Names),
        });
    }

    fn unit_finished(&self, origin: Origin, outcome: Outcome) {
        self.team.tell(origin.process, WalkMessage::Finished(origin.id, outcome));
    }

    fn walk_finished(&self) {
        self.team.tell(LEADER, WalkMessage::End);
    }
}

impl Dispatcher<'_> {
    fn serve<'scope>(&'scope self, walk: &'scope dyn SharedWalk, scope: &'scope Scope<'scope, '_>) {
        let Self { team, engine, .. } = self;
        let mut stopping = Stopping::default();
        loop {
            match team.neighbours.next_message(TICK) {
                Some((_, WalkMessage::End)) if !team.is_leader() => return,
                Some((_, WalkMessage::End)) => break,
                Some((_, WalkMessage::Stop(why))) => engine.stop(why.0),
                Some((_, WalkMessage::Halted)) => stopping.ranks_halted += 1,
                Some((from, message)) => self.act(from, message, walk, scope),
                None => {}
            }
            match engine.why_stopped() {
                Some(_) if stopping.ranks_halted == team.size() => break,
                Some(why) => self.halt(why, &mut stopping, walk),
                None => {
                    walk.rebalance();
                    ranges::supply(team, engine);
                }
            }
        }
        (1..team.size()).for_each(|rank| team.tell(rank, WalkMessage::End));
    }

    fn halt(&self, why: Stop, stopping: &mut Stopping, walk: &dyn SharedWalk) {
        let team = self.team;
        if !std::mem::replace(&mut stopping.announced, true) {
            let ranks = if team.is_leader() { 1..team.size() } else { LEADER..LEADER + 1 };
            ranks.for_each(|rank| team.tell(rank, WalkMessage::Stop(SentStop(why))));
        }
        if !stopping.has_halted && self.tasks.load(SeqCst) == 0 && walk.is_idle() {
            stopping.has_halted = true;
            team.tell(LEADER, WalkMessage::Halted);
        }
    }

    fn act<'scope>(
        &'scope self,
        from: usize,
        message: WalkMessage,
        walk: &'scope dyn SharedWalk,
        scope: &'scope Scope<'scope, '_>,
    ) {
        let Self { team, engine, opening_units, copying_ranges, .. } = self;
        match message {
            WalkMessage::Unit(id, unit) => {
                opening_units.fetch_add(1, Relaxed);
                self.spawn(scope, move || {
                    let origin = Origin { process: from, id };
                    if unit.open(engine).and_then(|unit| walk.add(origin, unit)).is_err() {
                        team.tell(from, WalkMessage::Refused(id));
                    }
                    opening_units.fetch_sub(1, Relaxed);
                });
            }
            WalkMessage::Finished(id, outcome) => {
                self.spawn(scope, move || walk.finish(id, outcome));
            }
            WalkMessage::Refused(id) => walk.take_back(id),
            WalkMessage::Range(id, file, range) => {
                copying_ranges.fetch_add(1, Relaxed);
                self.spawn(scope, move || {
                    team.reply((from, id), &ranges::copy_stolen(team, engine, &file, range));
                    copying_ranges.fetch_sub(1, Relaxed);
                });
            }
            WalkMessage::Identify(id, address, follow) => self.spawn(scope, move || {
                team.reply((from, id), &links::identify(engine, &address, follow));
            }),
            WalkMessage::Demand(_)
            | WalkMessage::Stop(_)
            | WalkMessage::Halted
            | WalkMessage::End => {}
        }
    }

    /// Runs `task` on a thread of its own.
    fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        task: impl FnOnce() + Send + 'scope,
    ) {
        self.tasks.fetch_add(1, SeqCst);
        let task = Arc::new(Mutex::new(Some(task)));
        let attempt = || {
            let task = Arc::clone(&task);
            move || {
                let task = lock(&task).take();
                task.into_iter().for_each(|task| task());
                self.tasks.fetch_sub(1, SeqCst);
            }
        };
        // Without a thread, other ranks wait while this one does it.
        if sys::spawn(scope, attempt()).is_err() {
            attempt()();
        }
    }
}
