//! Listings that the other host sends before they are asked for, so that a deep tree does not cost a
//! round trip for each level.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use offcopy_core::unstable::lock;
use serde_bytes::ByteBuf;

use super::budget::Share;
use crate::link::Link;
use crate::wire::{LONGEST_FRAME, Message, Name, Reply, Request, Scouted};

/// What one scout may bring: the listings of some 100,000 entries.
pub const SCOUTED_BYTES: u64 = 4 << 20;
pub const SCOUTED_DIRECTORIES: u64 = 8192;

/// The number of the directory above, and the name.
type Key = (u64, ByteBuf);
/// A directory and its number.
type Found = (u64, Box<Scouted>);

pub struct Scout {
    link: Link,
    state: Arc<Mutex<State>>,
    /// Hands out the listings, so that a worker who waits for a late one holds up no other.
    receiver: Option<JoinHandle<()>>,
}

struct State {
    arrived: HashMap<Key, Found>,
    /// The workers who wait. `None` once all has arrived.
    wanted: Option<HashMap<Key, SyncSender<Found>>>,
    share: Option<Share>,
}

impl State {
    fn release_if_used_up(&mut self) {
        if self.wanted.is_none() && self.arrived.is_empty() {
            (self.arrived, self.share) = (HashMap::new(), None);
        }
    }
}

/// After a failure, asking for each directory says why.
fn receive(link: &Link, (dir, numbers): (u64, Range<u64>), state: &Mutex<State>) {
    let request = Request::Scout { dir, numbers: numbers.clone(), bytes: SCOUTED_BYTES };
    let pending = link.request(request, SCOUTED_BYTES + LONGEST_FRAME as u64);
    for number in numbers {
        let Ok((Reply::Scouted(Name { dir, name }, scouted), true)) = pending.next() else { break };
        let (key, found, state) = ((dir, name), (number, scouted), &mut *lock(state));
        match state.wanted.as_mut().and_then(|wanted| wanted.remove(&key)) {
            Some(worker) => _ = worker.send(found),
            None => _ = state.arrived.insert(key, found),
        }
    }
    let state = &mut *lock(state);
    state.wanted = None;
    state.release_if_used_up();
}

impl Scout {
    /// `None` if there is no thread for it.
    pub fn send(link: &Link, dir: u64, numbers: Range<u64>, share: Share) -> Option<Self> {
        let (arrived, wanted, share) = (HashMap::new(), Some(HashMap::new()), Some(share));
        let state = Arc::new(Mutex::new(State { arrived, wanted, share }));
        let own = (link.clone(), Arc::clone(&state));
        let work = move || receive(&own.0, (dir, numbers), &own.1);
        let receiver = Some(std::thread::Builder::new().spawn(work).ok()?);
        Some(Self { link: link.clone(), state, receiver })
    }

    /// `None` if the scout has passed that directory over.
    pub fn take(&self, at: &Name) -> Option<Found> {
        let (key, mut state) = ((at.dir, at.name.clone()), lock(&self.state));
        if let Some(found) = state.arrived.remove(&key) {
            state.release_if_used_up();
            return Some(found);
        }
        let (sender, arrival) = sync_channel(1);
        state.wanted.as_mut()?.insert(key, sender);
        drop(state);
        arrival.recv().ok()
    }
}

impl Drop for Scout {
    /// The other host holds every directory that it has sent.
    fn drop(&mut self) {
        self.receiver.take().map(JoinHandle::join);
        let arrived = std::mem::take(&mut lock(&self.state).arrived);
        arrived.values().for_each(|(number, _)| self.link.send(&Message::Leave(*number)));
    }
}
