//! Listings that the other host sends before they are asked for, so that a deep tree does not cost a
//! round trip for each level.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::unstable::lock;
use serde_bytes::ByteBuf;

use super::budget::Share;
use crate::link::{Link, Pending};
use crate::wire::{LONGEST_FRAME, Message, Name, Reply, Request, Scouted};

/// What one scout may bring: the listings of some 100,000 entries.
pub const SCOUTED_BYTES: u64 = 4 << 20;
pub const SCOUTED_DIRECTORIES: u64 = 8192;

pub struct Scout {
    link: Link,
    state: Mutex<State>,
}

struct State {
    /// `None` once all has arrived.
    pending: Option<Pending>,
    /// Those that the next directories get.
    numbers: Range<u64>,
    /// By the number of the directory above, and the name.
    arrived: HashMap<(u64, ByteBuf), (u64, Box<Scouted>)>,
    share: Option<Share>,
}

impl State {
    /// Says whether more may come. After a failure, asking for each directory says why.
    fn receive(&mut self) -> bool {
        match self.pending.as_ref().map(Pending::next).zip(self.numbers.next()) {
            Some((Ok((Reply::Scouted(Name { dir, name }, scouted), true)), number)) => {
                self.arrived.insert((dir, name), (number, scouted));
            }
            _ => self.pending = None,
        }
        self.pending.is_some()
    }
}

impl Scout {
    pub fn send(link: &Link, dir: u64, numbers: Range<u64>, share: Share) -> Self {
        let request = Request::Scout { dir, numbers: numbers.clone(), bytes: SCOUTED_BYTES };
        let pending = Some(link.request(request, SCOUTED_BYTES + LONGEST_FRAME as u64));
        let state = State { pending, numbers, arrived: HashMap::new(), share: Some(share) };
        Self { link: link.clone(), state: state.into() }
    }

    /// A directory and its number, unless the scout has passed it over.
    pub fn take(&self, at: &Name) -> Option<(u64, Box<Scouted>)> {
        let (key, state) = ((at.dir, at.name.clone()), &mut *lock(&self.state));
        while !state.arrived.contains_key(&key) && state.receive() {}
        let found = state.arrived.remove(&key);
        if state.pending.is_none() && state.arrived.is_empty() {
            (state.arrived, state.share) = (HashMap::new(), None);
        }
        found
    }
}

impl Drop for Scout {
    /// The other host holds every directory that it has sent.
    fn drop(&mut self) {
        let state = &mut *lock(&self.state);
        while state.receive() {}
        state.arrived.values().for_each(|(number, _)| self.link.send(&Message::Leave(*number)));
    }
}
