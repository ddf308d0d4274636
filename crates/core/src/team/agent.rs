//! The thread that acts on other ranks' messages during a [shared walk](super::lending).
//!
//! It never waits for storage: whatever might gets a thread of its own. After a stop it keeps
//! answering until the leader has heard from every rank that it has halted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::Scope;
use std::time::Duration;

use super::lending::{Fresh, Lender};
use crate::lock::lock;
use crate::report::Stop;
use crate::sys;
use crate::team::{LEADER, Trade};
use crate::tree::Portable;
use crate::tree::node::{Batch, Task, Walker};
use crate::tree::pool::Pool;

/// How soon the agent notices what no message tells it: a stop, or that its rank has gone idle.
const TICK: Duration = Duration::from_millis(10);

struct Agent<'a, V: Portable + ?Sized> {
    lender: &'a Lender<'a, V>,
    walker: &'a Walker<'a, Fresh<'a, V>>,
    pool: Pool<'a, Fresh<'a, V>>,
    errands: AtomicUsize,
}

/// How far a stop has come.
#[derive(Default)]
struct Stopping {
    announced: bool,
    has_halted: bool,
    ranks_halted: usize,
}

pub(super) fn walk<'a, V: Portable + ?Sized>(
    lender: &'a Lender<'a, V>,
    walker: &'a Walker<'a, Fresh<'a, V>>,
    operands: Option<Batch<V::Directory>>,
) {
    let dirs = &lender.engine.dirs;
    let pool = Pool::new(walker, dirs, operands.into_iter().map(Task::Visit).collect());
    let agent = &Agent { lender, walker, pool, errands: 0.into() };
    std::thread::scope(|scope| {
        let watcher = sys::spawn(scope, || agent.pool.watch(scope, dirs.most_workers()));
        watcher.expect("a rank cannot work without threads");
        let _on_return_or_panic = agent.pool.finish_later();
        agent.serve(scope);
    });
}

impl<V: Portable + ?Sized> Agent<'_, V> {
    fn serve<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let (team, run) = (self.lender.team, self.walker.run);
        let mut stopping = Stopping::default();
        loop {
            match team.next_trade(TICK) {
                Some((_, Trade::End)) if !team.leads() => return,
                Some((_, Trade::End)) => break,
                Some((_, Trade::Stop(why))) => _ = run.stop(why),
                Some((_, Trade::Halted)) => stopping.ranks_halted += 1,
                Some((from, trade)) => self.act(from, trade, scope),
                None => {}
            }
            match run.why_stopped() {
                Some(_) if stopping.ranks_halted == team.size() => break,
                Some(why) => self.halt(why, &mut stopping),
                None => {
                    self.pool.add(Vec::new(), scope);
                    team.lend_ranges(run);
                }
            }
        }
        (1..team.size()).for_each(|rank| team.trade(rank, Trade::End));
    }

    fn halt(&self, why: Stop, stopping: &mut Stopping) {
        let team = self.lender.team;
        if !std::mem::replace(&mut stopping.announced, true) {
            let ranks = if team.leads() { 1..team.size() } else { LEADER..LEADER + 1 };
            ranks.for_each(|rank| team.trade(rank, Trade::Stop(why)));
        }
        if !stopping.has_halted && self.errands.load(SeqCst) == 0 && self.pool.is_idle() {
            stopping.has_halted = true;
            team.trade(LEADER, Trade::Halted);
        }
    }

    fn act<'scope>(&'scope self, from: usize, trade: Trade, scope: &'scope Scope<'scope, '_>) {
        let Lender { team, engine, borrowing, copying, .. } = self.lender;
        match trade {
            Trade::Lend(loan, parcel) => {
                borrowing.fetch_add(1, Relaxed);
                self.errand(scope, move || {
                    match self.lender.borrow((from, loan), parcel) {
                        Ok(batch) => self.pool.add(vec![Task::Visit(batch)], scope),
                        Err(_) => team.trade(from, Trade::Refuse(loan)),
                    }
                    borrowing.fetch_sub(1, Relaxed);
                });
            }
            Trade::Repay(loan, complete, receipt) => {
                let Some((batch, range)) = self.lender.collect(loan, &receipt) else { return };
                // This may be what completes the directory, which then has to be left.
                self.errand(scope, move || {
                    let mut found = Vec::new();
                    self.walker.finish(&batch.node, range.len(), complete, &mut found);
                    self.pool.add(found, scope);
                });
            }
            Trade::Refuse(loan) => {
                self.pool
                    .add(self.lender.recall(loan).into_iter().map(Task::Visit).collect(), scope);
            }
            Trade::LendRange(ticket, file, range) => {
                copying.fetch_add(1, Relaxed);
                self.errand(scope, move || {
                    team.answer((from, ticket), &team.copy_borrowed(engine, &file, range));
                    copying.fetch_sub(1, Relaxed);
                });
            }
            Trade::Locate(ticket, address) => {
                self.errand(scope, move || team.answer_locate(engine, (from, ticket), &address));
            }
            Trade::Want(_) | Trade::Stop(_) | Trade::Halted | Trade::End => {}
        }
    }

    /// Runs `errand` on a thread of its own.
    fn errand<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        errand: impl FnOnce() + Send + 'scope,
    ) {
        self.errands.fetch_add(1, SeqCst);
        let errand = Arc::new(Mutex::new(Some(errand)));
        let attempt = || {
            let errand = Arc::clone(&errand);
            move || {
                let errand = lock(&errand).take();
                errand.into_iter().for_each(|errand| errand());
                self.errands.fetch_sub(1, SeqCst);
            }
        };
        // Without a thread, other ranks wait while this one does it.
        if sys::spawn(scope, attempt()).is_err() {
            attempt()();
        }
    }
}
