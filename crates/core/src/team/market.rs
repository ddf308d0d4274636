//! Who wants work, and the messages by which it changes hands.
//!
//! A rank that runs short tells its neighbours, which remember that until they have something to
//! lend. So an idle rank sends nothing, and no rank is asked by all the others. Neighbours are a
//! power of two apart, which lets work reach any rank in a logarithmic number of loans.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::CString;
use std::ops::Range;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::address::Address;
use super::{LEADER, Letter, SharedFile, Team};
use crate::lock::lock;
use crate::metadata::Kind;
use crate::report::Stop;
use crate::wire::wire;

/// What a rank would like to borrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Want {
    Nothing,
    /// Its workers are about to run out of entries.
    Names,
    /// It is idle, so that its link is free for ranges too.
    Anything,
}

wire!(enum Want { 0 Nothing, 1 Names, 2 Anything });

/// Entries that are lent.
pub(crate) enum Parcel {
    Operands(Range<usize>),
    /// The visitor's description of a directory, its queue_limit, and names in it.
    Names(Vec<u8>, usize, Vec<(CString, Option<Kind>)>),
}

wire!(enum Parcel { 0 Operands(range), 1 Names(directory, queue_limit, names) });

pub(crate) enum Trade {
    Want(Want),
    /// A loan of entries, by its number.
    Lend(u64, Parcel),
    /// The entries are finished: whether completely, and what the visitor has to add.
    Repay(u64, bool, Vec<u8>),
    /// The borrower cannot reach the entries, and has not touched them.
    Refuse(u64),
    /// A loan of bytes. The answer to the ticket is the ranges that were not copied.
    LendRange(u64, SharedFile, Range<u64>),
    /// Asks the leader for its device number of an entry.
    Locate(u64, Address),
    Stop(Stop),
    /// After a stop, tells the leader that this rank changes nothing more.
    Halted,
    /// From the leader: the walk is over.
    End,
}

wire!(enum Trade {
    0 Want(want),
    1 Lend(loan, parcel),
    2 Repay(loan, complete, receipt),
    3 Refuse(loan),
    4 LendRange(ticket, file, range),
    5 Locate(ticket, address),
    6 Stop(why),
    7 Halted,
    8 End,
});

pub(super) struct Market {
    state: Mutex<State>,
    arrived: Condvar,
}

struct State {
    /// The number of the current walk. A rank may begin the next before another has heard the end.
    walk: u64,
    inbox: BTreeMap<u64, VecDeque<(usize, Trade)>>,
    neighbours: Vec<Neighbour>,
}

struct Neighbour {
    rank: usize,
    wants: Want,
    /// What it believes that this rank wants.
    told: Want,
}

fn neighbours(rank: usize, size: usize) -> BTreeSet<usize> {
    let distances = (0..usize::BITS).map(|power| 1 << power).take_while(|&far| far < size);
    distances.flat_map(|far| [(rank + far) % size, (rank + size - far) % size]).collect()
}

impl Market {
    pub fn new(rank: usize, size: usize) -> Self {
        let neighbour = |rank| Neighbour { rank, wants: Want::Nothing, told: Want::Nothing };
        let neighbours = neighbours(rank, size).into_iter().map(neighbour).collect();
        let state = State { walk: 0, inbox: BTreeMap::new(), neighbours };
        Self { state: Mutex::new(state), arrived: Condvar::new() }
    }

    pub fn deliver(&self, walk: u64, from: usize, trade: Trade) {
        let mut state = lock(&self.state);
        if walk >= state.walk {
            state.inbox.entry(walk).or_default().push_back((from, trade));
            self.arrived.notify_one();
        }
    }
}

impl Team {
    /// Begins a walk. Every rank but the leader is known to be idle, without a message.
    pub(crate) fn open_market(&self) {
        let at_first = |rank| if rank == LEADER { Want::Nothing } else { Want::Anything };
        for neighbour in &mut lock(&self.market.state).neighbours {
            (neighbour.wants, neighbour.told) = (at_first(neighbour.rank), at_first(self.rank));
        }
    }

    pub(crate) fn close_market(&self) {
        let state = &mut *lock(&self.market.state);
        state.inbox.remove(&state.walk);
        state.walk += 1;
        state.neighbours.iter_mut().for_each(|neighbour| neighbour.wants = Want::Nothing);
    }

    pub(crate) fn trade(&self, to: usize, trade: Trade) {
        let walk = lock(&self.market.state).walk;
        self.send(to, Letter::Trade(walk, trade));
    }

    /// The next message of this walk and its sender, if one comes in time.
    pub(crate) fn next_trade(&self, within: Duration) -> Option<(usize, Trade)> {
        let is_empty =
            |state: &mut State| state.inbox.get(&state.walk).is_none_or(VecDeque::is_empty);
        let waited =
            self.market.arrived.wait_timeout_while(lock(&self.market.state), within, is_empty);
        let state = &mut *waited.unwrap_or_else(PoisonError::into_inner).0;
        let (from, trade) = state.inbox.get_mut(&state.walk)?.pop_front()?;
        if let Some(neighbour) = state.neighbours.iter_mut().find(|known| known.rank == from) {
            match trade {
                Trade::Want(want) => neighbour.wants = want,
                Trade::Lend(..) | Trade::LendRange(..) => neighbour.told = Want::Nothing,
                _ => {}
            }
        }
        Some((from, trade))
    }

    /// Tells each neighbour the want within `wanted` that is nearest to what it believes.
    pub(crate) fn ask_for(&self, (least, most): (Want, Want)) {
        let State { walk, neighbours, .. } = &mut *lock(&self.market.state);
        for neighbour in neighbours {
            let want = neighbour.told.clamp(least, most);
            if std::mem::replace(&mut neighbour.told, want) != want {
                self.send(neighbour.rank, Letter::Trade(*walk, Trade::Want(want)));
            }
        }
    }

    /// Sends each neighbour that wants at least `want` what `spare` returns, idle ones first,
    /// until that is `None`. It is told how many ranks are to share what is left, this one included.
    pub(crate) fn lend(&self, want: Want, mut spare: impl FnMut(usize) -> Option<Trade>) {
        let State { walk, neighbours, .. } = &mut *lock(&self.market.state);
        let mut askers: Vec<_> =
            neighbours.iter_mut().filter(|asker| asker.wants >= want).collect();
        askers.sort_by_key(|asker| asker.wants);
        while let Some(asker) = askers.pop()
            && let Some(loan) = spare(askers.len() + 2)
        {
            asker.wants = Want::Nothing;
            self.send(asker.rank, Letter::Trade(*walk, loan));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_mutual_few_and_reach_every_rank_in_a_few_steps() {
        for size in (1..40).chain([511, 512, 1000usize]) {
            let steps = size.next_power_of_two().ilog2() as usize;
            for rank in 0..size {
                let own = neighbours(rank, size);
                assert!(!own.contains(&rank) && own.len() <= 2 * steps);
                assert!(own.iter().all(|&other| neighbours(other, size).contains(&rank)));
            }
            let mut reached = BTreeSet::from([LEADER]);
            for _ in 0..steps {
                reached.extend(reached.clone().into_iter().flat_map(|rank| neighbours(rank, size)));
            }
            assert_eq!(reached.len(), size);
        }
    }
}
