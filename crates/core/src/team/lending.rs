//! A walk that the ranks of a [team](crate::team) share.
//!
//! A directory belongs to the rank that entered it, which alone lists and leaves it. It may lend
//! names, and counts them as pending until the borrower has finished them and all that is below.
//! So "after its contents" holds across ranks just as across threads, and the walk is over when the
//! leader's operands are.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::address::{Trail, refresh};
use super::{LEADER, Parcel, Team, Trade, Want, agent};
use crate::dir::Turn;
use crate::engine::Engine;
use crate::file::Scratch;
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::Kind;
use crate::sys;
use crate::tree::node::{Batch, Node, Partner, Walker};
use crate::tree::queue::Queue;
use crate::tree::{Leave, Listed, Portable, Visit, Visitor, serial};
use crate::wire::{decode, encode};

/// A rank with this many entries waiting takes back its wish for more. Fewer would cost a round of
/// messages for every small directory.
const PLENTY: usize = 32;

/// Walks `operands` operands with the other ranks. With `ordered`, the leader does it alone.
pub(crate) fn walk_together<V: Portable + ?Sized>(
    team: &Team,
    engine: &Engine<'_>,
    visitor: &V,
    operands: usize,
    ordered: bool,
) {
    let (run, fresh) = (&engine.run, &Fresh(visitor, engine));
    if team.broadcast(Some(ordered || run.settings.ordered || operands == 0)) {
        if team.leads() {
            serial::walk(&Walker { run, visitor: fresh, partner: None }, operands, false);
        }
        team.all(true);
        return;
    }
    let (loans, next_loan, borrowing, copying) = Default::default();
    let lender = &Lender { team, engine, visitor, loans, next_loan, borrowing, copying };
    let walker = &Walker { run, visitor: fresh, partner: Some(lender) };
    let own = team.leads().then(|| Batch::operands(operands));
    own.iter().for_each(|batch| lender.count_in(batch, 0..operands));
    team.open_market();
    agent::walk(lender, walker, own);
    team.close_market();
}

/// A visitor that believes nothing that this host has cached.
pub(super) struct Fresh<'a, V: ?Sized>(&'a V, &'a Engine<'a>);

impl<V: Portable + ?Sized> Visitor for Fresh<'_, V> {
    type Directory = V::Directory;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<V::Directory> {
        for path in self.0.operand_paths(index) {
            refresh(self.1, self.1.dirs.working().entry(path));
        }
        self.0.operand(index, turn, scratch)
    }

    fn entry(
        &self,
        directory: &V::Directory,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<V::Directory> {
        for (dir, _) in
            self.0.dirs(directory, name.0).into_iter().filter(|(_, may_exist)| *may_exist)
        {
            self.1.dirs.get(&dir).iter().for_each(|open| refresh(self.1, open.entry(name.0)));
        }
        self.0.entry(directory, name, turn, scratch)
    }

    fn list(&self, directory: &V::Directory) -> Listed {
        self.0.list(directory)
    }

    fn leave(&self, directory: &V::Directory, complete: bool) -> Leave {
        self.0.leave(directory, complete)
    }
}

/// Entries that another rank has.
type Loan<F> = (Arc<Batch<F>>, Range<usize>);

pub(super) struct Lender<'a, V: Portable + ?Sized> {
    pub team: &'a Team,
    pub engine: &'a Engine<'a>,
    pub visitor: &'a V,
    /// The loans that are out, by number.
    loans: Mutex<HashMap<u64, Loan<V::Directory>>>,
    next_loan: AtomicU64,
    /// Loans of names that have arrived and are not yet in the queue.
    pub borrowing: AtomicUsize,
    /// Threads that have a borrowed range.
    pub copying: AtomicUsize,
}

impl<V: Portable + ?Sized> Lender<'_, V> {
    fn lend(&self, batch: Arc<Batch<V::Directory>>, range: Range<usize>) -> Trade {
        let parcel = match batch.node.directory() {
            None => Parcel::Operands(range.clone()),
            Some(directory) => {
                let names: Listing = range.clone().map(|index| batch.names.get(index)).collect();
                let trails: Vec<_> = self
                    .visitor
                    .dirs(directory, c"")
                    .iter()
                    .map(|(dir, _)| Trail::of(dir))
                    .collect();
                let terms = encode(&(trails, self.visitor.describe(directory, &names)));
                Parcel::Names(
                    terms,
                    batch.node.queue_limit,
                    names.iter().map(|(name, kind)| (name.into(), kind)).collect(),
                )
            }
        };
        let tally = &self.engine.run.tally;
        tally.entries_found.sub(range.len() as u64);
        tally.leads_found.sub(batch.leads(range.clone()));
        let number = self.next_loan.fetch_add(1, Relaxed);
        lock(&self.loans).insert(number, (batch, range));
        Trade::Lend(number, parcel)
    }

    /// Counts entries as this rank's, for the progress display.
    fn count_in(&self, batch: &Batch<V::Directory>, range: Range<usize>) {
        let tally = &self.engine.run.tally;
        tally.entries_found.add(range.len() as u64);
        tally.leads_found.add(batch.leads(range));
    }

    /// Makes work of a loan from another rank.
    pub fn borrow(&self, from: (usize, u64), parcel: Parcel) -> sys::Result<Batch<V::Directory>> {
        let batch = match parcel {
            Parcel::Operands(range) => Batch::borrowed(from, None, range),
            Parcel::Names(terms, queue_limit, names) => {
                let (trails, description): (Vec<Trail>, Vec<u8>) = decode(&terms);
                let dirs = trails
                    .iter()
                    .map(|trail| trail.follow(self.engine))
                    .collect::<sys::Result<_>>()?;
                let directory = self.visitor.attach(dirs, &description)?;
                let listing = names.iter().map(|(name, kind)| (&**name, *kind)).collect();
                Batch::borrowed(from, Some((directory, queue_limit, listing)), 0..names.len())
            }
        };
        self.count_in(&batch, batch.next.load(Relaxed)..batch.end);
        Ok(batch)
    }

    /// Ends a loan that is repaid.
    pub fn collect(&self, number: u64, receipt: &[u8]) -> Option<Loan<V::Directory>> {
        let loan = lock(&self.loans).remove(&number)?;
        loan.0.node.directory().inspect(|directory| {
            self.visitor.merge(directory, decode::<(bool, bool)>(receipt).into())
        });
        Some(loan)
    }

    /// Ends a loan that is refused. The entries are then this rank's to visit.
    pub fn recall(&self, number: u64) -> Option<Batch<V::Directory>> {
        let (batch, range) = lock(&self.loans).remove(&number)?;
        batch.node.stays_here.store(true, Relaxed);
        self.count_in(&batch, range.clone());
        let (node, names) = (Arc::clone(&batch.node), Arc::clone(&batch.names));
        Some(Batch { node, names, next: range.start.into(), end: range.end })
    }
}

impl<V: Portable + ?Sized> Partner<V::Directory> for Lender<'_, V> {
    fn finished(&self, top: &Node<V::Directory>, complete: bool) {
        match top.owed_to {
            None => self.team.trade(LEADER, Trade::End),
            Some((rank, loan)) => {
                let receipt = top
                    .directory()
                    .map(|directory| encode(&<(bool, bool)>::from(self.visitor.detach(directory))));
                self.team.trade(rank, Trade::Repay(loan, complete, receipt.unwrap_or_default()));
            }
        }
    }

    fn balance(&self, queue: &mut Queue<V::Directory>, busy: usize) {
        if self.engine.run.is_stopped() {
            return;
        }
        self.team.lend(Want::Names, |ranks| {
            queue.spare(ranks).map(|(batch, range)| self.lend(batch, range))
        });
        let (waiting, copying) = (self.team.threads_waiting(), self.copying.load(Relaxed));
        self.team.ask_for(match queue.unclaimed(PLENTY) {
            _ if self.borrowing.load(Relaxed) > 0 => (Want::Nothing, Want::Nothing),
            0 if busy + copying <= waiting => (Want::Anything, Want::Anything),
            // The one that is left is about to be taken.
            0 | 1 => (Want::Names, Want::Names),
            PLENTY => (Want::Nothing, Want::Nothing),
            _ => (Want::Nothing, Want::Names),
        });
    }
}
