//! Who steals work from whom.
//!
//! A rank that runs short tells its neighbours, which remember that until they have work to spare.
//! So an idle rank sends nothing, and no rank is asked by all the others. Neighbours are a power of
//! two apart, which lets work reach any rank in a logarithmic number of steals.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use offcopy_core::unstable::lock;

use crate::message::{Demand, Message, WalkMessage};

/// The rank that starts with all the work, and speaks for the team.
pub const LEADER: usize = 0;

/// What this rank and its neighbours demand of each other, and the messages that change that.
pub struct Neighbours {
    rank: usize,
    state: Mutex<State>,
    arrived: Condvar,
}

struct State {
    /// The number of the current walk. A rank may begin the next before another has heard the end.
    walk: u64,
    inbox: BTreeMap<u64, VecDeque<(usize, WalkMessage)>>,
    neighbours: Vec<Neighbour>,
}

struct Neighbour {
    rank: usize,
    wants: Demand,
    /// What it believes that this rank wants.
    told: Demand,
}

fn neighbours(rank: usize, size: usize) -> BTreeSet<usize> {
    let distances = (0..usize::BITS).map(|power| 1 << power).take_while(|&far| far < size);
    distances.flat_map(|far| [(rank + far) % size, (rank + size - far) % size]).collect()
}

impl Neighbours {
    pub fn new(rank: usize, size: usize) -> Self {
        let neighbour = |rank| Neighbour { rank, wants: Demand::Nothing, told: Demand::Nothing };
        let neighbours = neighbours(rank, size).into_iter().map(neighbour).collect();
        let state = State { walk: 0, inbox: BTreeMap::new(), neighbours };
        Self { rank, state: Mutex::new(state), arrived: Condvar::new() }
    }

    /// The number of the current walk.
    pub fn walk(&self) -> u64 {
        lock(&self.state).walk
    }

    /// Every rank but the leader is known to be idle at first, without a message.
    pub fn begin_walk(&self) {
        let at_first = |rank| if rank == LEADER { Demand::Nothing } else { Demand::Anything };
        for neighbour in &mut lock(&self.state).neighbours {
            (neighbour.wants, neighbour.told) = (at_first(neighbour.rank), at_first(self.rank));
        }
    }

    pub fn end_walk(&self) {
        let state = &mut *lock(&self.state);
        state.inbox.remove(&state.walk);
        state.walk += 1;
        state.neighbours.iter_mut().for_each(|neighbour| neighbour.wants = Demand::Nothing);
    }

    /// Keeps a message for its walk, unless that is over.
    pub fn deliver(&self, walk: u64, from: usize, message: WalkMessage) {
        let mut state = lock(&self.state);
        if walk >= state.walk {
            state.inbox.entry(walk).or_default().push_back((from, message));
            self.arrived.notify_one();
        }
    }

    /// The next message of this walk and its sender, if one comes in time.
    pub fn next_message(&self, within: Duration) -> Option<(usize, WalkMessage)> {
        let is_empty =
            |state: &mut State| state.inbox.get(&state.walk).is_none_or(VecDeque::is_empty);
        let waited = self.arrived.wait_timeout_while(lock(&self.state), within, is_empty);
        let state = &mut *waited.unwrap_or_else(PoisonError::into_inner).0;
        let (from, message) = state.inbox.get_mut(&state.walk)?.pop_front()?;
        if let Some(neighbour) = state.neighbours.iter_mut().find(|known| known.rank == from) {
            match message {
                WalkMessage::Demand(demand) => neighbour.wants = demand,
                WalkMessage::Unit(..) | WalkMessage::Range(..) => neighbour.told = Demand::Nothing,
                _ => {}
            }
        }
        Some((from, message))
    }

    /// Tells each neighbour this rank's demand, unless what it was last told already lies between
    /// `least` and `most`.
    pub fn demand(&self, (least, most): (Demand, Demand), send: impl Fn(usize, Message)) {
        let State { walk, neighbours, .. } = &mut *lock(&self.state);
        for neighbour in neighbours {
            let demand = neighbour.told.clamp(least, most);
            if std::mem::replace(&mut neighbour.told, demand) != demand {
                send(neighbour.rank, Message::Walk(*walk, WalkMessage::Demand(demand)));
            }
        }
    }

    /// Sends the work that `steal` returns to each neighbour that demands `least` or more, idle
    /// ones first, until there is none. `steal` is told how many ranks are to share what is left,
    /// this one included.
    pub fn supply(
        &self,
        least: Demand,
        mut steal: impl FnMut(usize) -> Option<WalkMessage>,
        send: impl Fn(usize, Message),
    ) {
        let State { walk, neighbours, .. } = &mut *lock(&self.state);
        let mut thieves: Vec<_> = neighbours.iter_mut().filter(|it| it.wants >= least).collect();
        thieves.sort_by_key(|thief| thief.wants);
        while let Some(thief) = thieves.pop()
            && let Some(work) = steal(thieves.len() + 2)
        {
            thief.wants = Demand::Nothing;
            send(thief.rank, Message::Walk(*walk, work));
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
