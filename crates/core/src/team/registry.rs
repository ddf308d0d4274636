//! What ranks must agree on while they work: which name of an inode is copied first, and counts.
//!
//! Each key belongs to one rank, chosen by its hash, so no rank holds or answers for them all.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::address::Address;
use super::{LEADER, Letter, Team, Ticket, Trade};
use crate::coordinator::Count;
use crate::dir::FileId;
use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::{Claim, FirstName, Location};
use crate::lock::lock;
use crate::metadata::Identity;
use crate::tree;
use crate::wire::{decode, encode, wire};

type Key = Vec<u8>;
/// A rank and its ticket.
type Asker = (usize, u64);

pub(super) enum Request {
    /// Answered with `None` if the asker is the first, or else with what the first has settled on.
    Claim(Key),
    /// The value for so many later claims; or `None`, which passes the right to the next one.
    Settle(Key, Option<(Vec<u8>, u64)>),
    /// Adds to a count, and is answered with what it was.
    Add(Key, u64),
}

wire!(enum Request { 0 Claim(key), 1 Settle(key, outcome), 2 Add(key, amount) });

enum Slot {
    Claimed { waiting: VecDeque<Asker> },
    Settled { value: Vec<u8>, claims_left: u64 },
}

/// The keys that belong to this rank.
#[derive(Default)]
pub(super) struct Registry {
    slots: HashMap<Key, Slot>,
    counts: HashMap<Key, u64>,
}

impl Registry {
    /// Returns the answers that are now due.
    pub fn handle(&mut self, asker: Asker, request: Request) -> Vec<(Asker, Vec<u8>)> {
        match request {
            Request::Claim(key) => self.claim(asker, key).into_iter().collect(),
            Request::Settle(key, outcome) => {
                let Some(Slot::Claimed { waiting }) = self.slots.remove(&key) else {
                    return Vec::new();
                };
                if let Some((value, claims_left)) = outcome {
                    self.slots.insert(key.clone(), Slot::Settled { value, claims_left });
                }
                waiting.into_iter().filter_map(|asker| self.claim(asker, key.clone())).collect()
            }
            Request::Add(key, amount) => {
                let count = self.counts.entry(key).or_default();
                vec![(asker, encode(&std::mem::replace(count, *count + amount)))]
            }
        }
    }

    fn claim(&mut self, asker: Asker, key: Key) -> Option<(Asker, Vec<u8>)> {
        let value = match self.slots.get_mut(&key) {
            None => {
                self.slots.insert(key, Slot::Claimed { waiting: VecDeque::new() });
                None
            }
            Some(Slot::Claimed { waiting }) => {
                waiting.push_back(asker);
                return None;
            }
            Some(Slot::Settled { value, claims_left }) => {
                let value = value.clone();
                *claims_left -= 1;
                if *claims_left == 0 {
                    self.slots.remove(&key);
                }
                Some(value)
            }
        };
        Some((asker, encode(&value)))
    }
}

impl Team {
    /// Claims the file with this id.
    pub(super) fn claim_file(
        &self,
        engine: &Engine<'_>,
        id: &FileId,
    ) -> Result<Claim<'_, Location>> {
        let key = tree::encode(id);
        let ticket = self.request(self.home(&key), Request::Claim(key.clone()));
        let stopped = || Error::new(Operation::Copy, "", Cause::Stopped);
        let Some(copy) = ticket.answer::<Option<Vec<u8>>>(&engine.run).ok_or_else(stopped)? else {
            return Ok(Claim::First(FirstName::new(move |outcome| {
                let value = |(copy, names_left): (Option<Location>, u64)| {
                    (encode(&copy.as_ref().map(Address::of_location)), names_left)
                };
                self.send(
                    self.home(&key),
                    Letter::Request(0, Request::Settle(key, outcome.map(value))),
                );
            })));
        };
        let reach = |copy: Address| match copy.reach(engine) {
            Ok(open) => Ok(Location::of(open.entry(&copy.name))),
            Err(errno) => Err(Error::new(Operation::Stat, copy.path(), errno.into_cause())
                .with_detail("it is the copy of another name of a hard link")),
        };
        decode::<Option<Address>>(&copy).map(reach).transpose().map(Claim::Later)
    }

    /// Adds to the team's count of something, and returns what it was.
    pub(super) fn add_to(&self, count: &Count, amount: u64) -> u64 {
        let key = tree::encode(count);
        let ticket = self.request(self.home(&key), Request::Add(key, amount));
        decode(&ticket.answers.recv().unwrap_or_default())
    }

    fn request(&self, home: usize, request: Request) -> Ticket<'_> {
        let ticket = self.ticket();
        self.send(home, Letter::Request(ticket.number, request));
        ticket
    }

    fn home(&self, key: &[u8]) -> usize {
        let mut hasher = DefaultHasher::new();
        hasher.write(key);
        (hasher.finish() % self.size as u64) as usize
    }

    /// What tells the inode of `entry` from all others, on every rank.
    ///
    /// Each host numbers its devices in its own way, so the leader's numbers are used: a rank has
    /// the leader look at the first entry that it meets on each device. A device that the leader
    /// cannot find is kept apart, since links that are missed are better than false ones.
    pub(crate) fn locate(
        &self,
        engine: &Engine<'_>,
        entry: LocalEntry<'_>,
        identity: Identity,
    ) -> (usize, Identity) {
        if self.leads() {
            return (LEADER, identity);
        }
        let known = Arc::clone(lock(&self.volumes).entry(identity.device).or_default());
        let mut known = lock(&known);
        if known.is_none() {
            let ticket = self.ticket();
            self.trade(LEADER, Trade::Locate(ticket.number, Address::of(entry)));
            let found = ticket.answer::<Vec<Identity>>(&engine.run).unwrap_or_default();
            *known = found.iter().find(|its| its.inode == identity.inode).map(|its| its.device);
        }
        known.map_or((self.rank, identity), |device| (LEADER, Identity { device, ..identity }))
    }

    /// The leader's side of [`Team::locate`]. The asker may have meant a link or its target.
    pub(crate) fn answer_locate(&self, engine: &Engine<'_>, asker: Asker, address: &Address) {
        let identities = address.reach(engine).map(|dir| {
            let found = [false, true].map(|follow| dir.entry(&address.name).stat(follow));
            found.into_iter().flatten().map(|metadata| metadata.identity).collect::<Vec<_>>()
        });
        self.answer(asker, &identities.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(registry: &mut Registry, rank: usize, request: Request) -> Vec<(usize, Option<u8>)> {
        let short = |((rank, _), bytes): (Asker, Vec<u8>)| {
            (rank, decode::<Option<Vec<u8>>>(&bytes).map(|value| value[0]))
        };
        registry.handle((rank, 0), request).into_iter().map(short).collect()
    }

    #[test]
    fn later_names_wait_for_the_first_and_take_over_if_it_fails() {
        let (registry, claim) = (&mut Registry::default(), || Request::Claim(vec![1]));
        assert_eq!(answers(registry, 0, claim()), [(0, None)]);
        assert_eq!(answers(registry, 1, claim()), []);
        assert_eq!(answers(registry, 2, claim()), []);
        assert_eq!(answers(registry, 0, Request::Settle(vec![1], None)), [(1, None)]);
        let copied = Request::Settle(vec![1], Some((vec![7], 2)));
        assert_eq!(answers(registry, 1, copied), [(2, Some(7))]);
        assert_eq!(answers(registry, 3, claim()), [(3, Some(7))]);
        assert!(registry.slots.is_empty(), "an inode is forgotten after its last name");
    }
}
