//! What ranks must agree on while they work: which name of an inode is copied first, and counts.
//!
//! Each key belongs to one rank, chosen by its hash, so no rank holds or answers for them all.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};

use serde::{Deserialize, Serialize};

use crate::codec::encode;

type Key = Vec<u8>;
/// A rank and its id for a request.
pub type Requester = (usize, u64);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The reply is `None` for the first claim, and for later ones the value that it settled on.
    Claim(Key),
    /// Ends a first claim with a value and the number of later claims that will read it. With
    /// `None` the copy has failed, and the next claim counts as the first.
    Settle(Key, Option<(Vec<u8>, u64)>),
    /// Adds to a count. The reply is what it was before.
    Add(Key, u64),
}

enum Slot {
    Claimed { waiting: VecDeque<Requester> },
    Settled { value: Vec<u8>, claims_left: u64 },
}

/// The keys that belong to this rank.
#[derive(Default)]
pub struct Registry {
    slots: HashMap<Key, Slot>,
    counts: HashMap<Key, u64>,
}

impl Registry {
    /// Returns the replies that are now due.
    pub fn handle(&mut self, requester: Requester, request: Request) -> Vec<(Requester, Vec<u8>)> {
        match request {
            Request::Claim(key) => self.claim(requester, key).into_iter().collect(),
            Request::Settle(key, outcome) => {
                let Some(Slot::Claimed { waiting }) = self.slots.remove(&key) else {
                    return Vec::new();
                };
                if let Some((value, claims_left)) = outcome {
                    self.slots.insert(key.clone(), Slot::Settled { value, claims_left });
                }
                waiting
                    .into_iter()
                    .filter_map(|requester| self.claim(requester, key.clone()))
                    .collect()
            }
            Request::Add(key, amount) => {
                let count = self.counts.entry(key).or_default();
                vec![(requester, encode(&std::mem::replace(count, *count + amount)))]
            }
        }
    }

    fn claim(&mut self, requester: Requester, key: Key) -> Option<(Requester, Vec<u8>)> {
        let value = match self.slots.get_mut(&key) {
            None => {
                self.slots.insert(key, Slot::Claimed { waiting: VecDeque::new() });
                None
            }
            Some(Slot::Claimed { waiting }) => {
                waiting.push_back(requester);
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
        Some((requester, encode(&value)))
    }
}

/// The rank, of `size`, that a key belongs to.
pub fn home_of(key: &[u8], size: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    (hasher.finish() % size as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::decode;

    fn replies(registry: &mut Registry, rank: usize, request: Request) -> Vec<(usize, Option<u8>)> {
        let short = |((rank, _), bytes): (Requester, Vec<u8>)| {
            (rank, decode::<Option<Vec<u8>>>(&bytes).map(|value| value[0]))
        };
        registry.handle((rank, 0), request).into_iter().map(short).collect()
    }

    #[test]
    fn later_names_wait_for_the_first_and_take_over_if_it_fails() {
        let (registry, claim) = (&mut Registry::default(), || Request::Claim(vec![1]));
        assert_eq!(replies(registry, 0, claim()), [(0, None)]);
        assert_eq!(replies(registry, 1, claim()), []);
        assert_eq!(replies(registry, 2, claim()), []);
        assert_eq!(replies(registry, 0, Request::Settle(vec![1], None)), [(1, None)]);
        let copied = Request::Settle(vec![1], Some((vec![7], 2)));
        assert_eq!(replies(registry, 1, copied), [(2, Some(7))]);
        assert_eq!(replies(registry, 3, claim()), [(3, Some(7))]);
        assert!(registry.slots.is_empty(), "an inode is forgotten after its last name");
    }
}
