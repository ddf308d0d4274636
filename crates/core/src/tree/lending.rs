//! A walk that the ranks of a [team](crate::team) share.
//!
//! A directory belongs to the rank that entered it, which alone lists and leaves it. It may lend
//! names, and counts them as pending until the borrower has finished them and all that is below.
//! So "after its contents" holds across ranks just as across threads, and the walk is over when the
//! leader's operands are.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::node::{Batch, Node, Partner, Walker};
use super::queue::Queue;
use super::{Leave, Listed, Turn, Visit, Visitor, agent, serial};
use crate::file::Engine;
use crate::metadata::Kind;
use crate::run::lock;
use crate::sys;
use crate::team::{LEADER, Parcel, Team, Trade, Want};
use crate::wire::{Wire, decode, encode};

/// A rank with this many entries waiting takes back its wish for more. Fewer would cost a round of
/// messages for every small directory.
const PLENTY: usize = 32;

/// An operation whose entries can be visited by another rank.
pub(crate) trait Lendable: Visitor {
    /// What a borrower needs to know about a directory.
    type Terms: Wire;
    /// What the directory's owner needs to know about what the borrower did.
    type Receipt: Wire;

    fn terms(&self, folder: &Self::Folder, names: &[(CString, Option<Kind>)]) -> Self::Terms;

    /// Opens another rank's directory. It is neither listed nor left here.
    fn borrow(&self, terms: Self::Terms) -> sys::Result<Self::Folder>;

    /// Called when the borrowed entries are finished.
    fn give_back(&self, folder: &Self::Folder) -> Self::Receipt;

    fn take_back(&self, _: &Self::Folder, _: Self::Receipt) {}

    /// [Refreshes](crate::place::refresh) what a visit of this operand will look at.
    fn refresh_operand(&self, index: usize);

    /// The same for an entry.
    fn refresh(&self, folder: &Self::Folder, name: &CStr);
}

/// Walks `operands` operands with the other ranks. With `ordered`, the leader does it alone.
pub(crate) fn walk_together<V: Lendable>(
    team: &Team,
    engine: &Engine<'_>,
    visitor: &V,
    operands: usize,
    ordered: bool,
) {
    let (run, fresh) = (&engine.run, &Fresh(visitor));
    if team.broadcast(Some(ordered || run.job.ordered || operands == 0)) {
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
pub(super) struct Fresh<'a, V>(&'a V);

impl<V: Lendable> Visitor for Fresh<'_, V> {
    type Folder = V::Folder;
    type Scratch = V::Scratch;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut V::Scratch,
    ) -> Visit<V::Folder> {
        self.0.refresh_operand(index);
        self.0.operand(index, turn, scratch)
    }

    fn entry(
        &self,
        folder: &V::Folder,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut V::Scratch,
    ) -> Visit<V::Folder> {
        self.0.refresh(folder, name.0);
        self.0.entry(folder, name, turn, scratch)
    }

    fn list(&self, folder: &V::Folder) -> Listed {
        self.0.list(folder)
    }

    fn leave(&self, folder: &V::Folder, complete: bool) -> Leave {
        self.0.leave(folder, complete)
    }
}

/// Entries that another rank has.
type Loan<F> = (Arc<Batch<F>>, Range<usize>);

pub(super) struct Lender<'a, V: Lendable> {
    pub team: &'a Team,
    pub engine: &'a Engine<'a>,
    pub visitor: &'a V,
    /// The loans that are out, by number.
    loans: Mutex<HashMap<u64, Loan<V::Folder>>>,
    next_loan: AtomicU64,
    /// Loans of names that have arrived and are not yet in the queue.
    pub borrowing: AtomicUsize,
    /// Threads that have a borrowed range.
    pub copying: AtomicUsize,
}

impl<V: Lendable> Lender<'_, V> {
    fn lend(&self, batch: Arc<Batch<V::Folder>>, range: Range<usize>) -> Trade {
        let parcel = match batch.node.folder() {
            None => Parcel::Operands(range.clone()),
            Some(folder) => {
                let names = range.clone().map(|index| batch.names.get(index));
                let names: Vec<_> = names.map(|(name, kind)| (name.into(), kind)).collect();
                Parcel::Names(encode(&self.visitor.terms(folder, &names)), batch.node.lanes, names)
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
    fn count_in(&self, batch: &Batch<V::Folder>, range: Range<usize>) {
        let tally = &self.engine.run.tally;
        tally.entries_found.add(range.len() as u64);
        tally.leads_found.add(batch.leads(range));
    }

    /// Makes work of a loan from another rank.
    pub fn borrow(&self, from: (usize, u64), parcel: Parcel) -> sys::Result<Batch<V::Folder>> {
        let batch = match parcel {
            Parcel::Operands(range) => Batch::borrowed(from, None, range),
            Parcel::Names(terms, lanes, names) => {
                let folder = self.visitor.borrow(decode(&terms))?;
                let listing = names.iter().map(|(name, kind)| (&**name, *kind)).collect();
                Batch::borrowed(from, Some((folder, lanes, listing)), 0..names.len())
            }
        };
        self.count_in(&batch, batch.next.load(Relaxed)..batch.end);
        Ok(batch)
    }

    /// Ends a loan that is repaid.
    pub fn collect(&self, number: u64, receipt: &[u8]) -> Option<Loan<V::Folder>> {
        let loan = lock(&self.loans).remove(&number)?;
        loan.0.node.folder().inspect(|folder| self.visitor.take_back(folder, decode(receipt)));
        Some(loan)
    }

    /// Ends a loan that is refused. The entries are then this rank's to visit.
    pub fn recall(&self, number: u64) -> Option<Batch<V::Folder>> {
        let (batch, range) = lock(&self.loans).remove(&number)?;
        batch.node.stays_here.store(true, Relaxed);
        self.count_in(&batch, range.clone());
        let (node, names) = (Arc::clone(&batch.node), Arc::clone(&batch.names));
        Some(Batch { node, names, next: range.start.into(), end: range.end })
    }
}

impl<V: Lendable> Partner<V::Folder> for Lender<'_, V> {
    fn finished(&self, top: &Node<V::Folder>, complete: bool) {
        match top.owed_to {
            None => self.team.trade(LEADER, Trade::End),
            Some((rank, loan)) => {
                let receipt = top.folder().map(|folder| encode(&self.visitor.give_back(folder)));
                self.team.trade(rank, Trade::Repay(loan, complete, receipt.unwrap_or_default()));
            }
        }
    }

    fn balance(&self, queue: &mut Queue<V::Folder>, busy: usize) {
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
