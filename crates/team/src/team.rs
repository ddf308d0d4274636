//! One rank's state, and the ways in which its threads talk to other ranks.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use offcopy_core::Progress;
use offcopy_core::unstable::lock;
use offcopy_core::unstable::peers::Engine;

use crate::codec::{Payload, decode, encode};
use crate::devices::Device;
use crate::message::{Demand, Message, WalkMessage};
use crate::neighbours::{LEADER, Neighbours};
use crate::registry::{Request, Requester};
use crate::shared_file::Remainder;

/// How soon a thread that waits for another rank sees that the job has stopped.
const STOP_CHECK: Duration = Duration::from_millis(50);

/// Where several ranks may write one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// On filesystems that are known to merge the writes of several clients.
    #[default]
    Auto,
    /// Everywhere. An object store behind FUSE would keep only one client's ranges.
    Always,
    /// Nowhere.
    Never,
}

/// How a team shares large files. It must be the same on every rank.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Where several ranks may write one file.
    pub split: Split,
    /// The size of the ranges that they share: a multiple of the block size.
    pub range: NonZeroU64,
}

/// One rank's view of the team. It serves for one operation, which every rank must run with the
/// same arguments.
pub struct Team {
    rank: usize,
    size: usize,
    pub(crate) settings: Settings,
    pub(crate) outbox: Sender<Outgoing>,
    /// What each rank has sent to broadcasts and gathers, and this one has yet to read.
    pub(crate) collectives: Mutex<Vec<VecDeque<Vec<u8>>>>,
    pub(crate) collective_arrived: Condvar,
    /// Where the replies to each request go, by its id.
    pub(crate) open_requests: Mutex<HashMap<u64, Sender<Vec<u8>>>>,
    next_request: AtomicU64,
    pub(crate) neighbours: Neighbours,
    /// The files from which ranges can be stolen.
    pub(crate) remainders: Mutex<Vec<Arc<Remainder>>>,
    /// Threads that only wait for ranges that were stolen from them.
    pub(crate) waiting_for_thieves: AtomicUsize,
    /// By this host's number for each.
    pub(crate) devices: Mutex<HashMap<u64, Arc<Mutex<Device>>>>,
    /// The latest of each rank.
    pub(crate) progress: Mutex<Vec<Option<Progress>>>,
    /// What the leader has yet to show.
    pub(crate) output: Mutex<Vec<Vec<u8>>>,
    messages_sent: AtomicU64,
}

/// What a rank's threads hand to its router.
pub enum Outgoing {
    Message(usize, Box<Message>),
    Shutdown,
}

/// The replies to one request.
pub struct Replies<'a> {
    team: &'a Team,
    pub id: u64,
    pub receiver: Receiver<Vec<u8>>,
}

impl Replies<'_> {
    /// The next reply, or `None` if the job stops first.
    pub fn next<T: Payload>(&self, engine: &Engine<'_>) -> Option<T> {
        loop {
            match self.receiver.recv_timeout(STOP_CHECK) {
                Ok(bytes) => return Some(decode(&bytes)),
                Err(RecvTimeoutError::Timeout) if engine.why_stopped().is_none() => {}
                Err(_) => return None,
            }
        }
    }
}

impl Drop for Replies<'_> {
    fn drop(&mut self) {
        lock(&self.team.open_requests).remove(&self.id);
    }
}

impl Team {
    pub(crate) fn new(
        rank: usize,
        size: usize,
        settings: Settings,
        outbox: Sender<Outgoing>,
    ) -> Self {
        Self {
            rank,
            size,
            settings,
            outbox,
            collectives: Mutex::new(vec![VecDeque::new(); size]),
            collective_arrived: Condvar::new(),
            open_requests: Mutex::default(),
            next_request: AtomicU64::new(0),
            neighbours: Neighbours::new(rank, size),
            remainders: Mutex::default(),
            waiting_for_thieves: AtomicUsize::new(0),
            devices: Mutex::default(),
            progress: Mutex::new(vec![None; size]),
            output: Mutex::default(),
            messages_sent: AtomicU64::new(0),
        }
    }

    /// The number of this rank, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether this is rank 0.
    pub fn is_leader(&self) -> bool {
        self.rank == LEADER
    }

    /// Gives every rank the leader's `value`. The others pass `None`.
    pub fn broadcast<T: Payload>(&self, value: Option<T>) -> T {
        let Some(value) = value.filter(|_| self.is_leader()) else { return self.next_from(LEADER) };
        let bytes = encode(&value);
        (1..self.size).for_each(|to| self.send(to, Message::Collective(bytes.clone())));
        value
    }

    /// Gives the leader every rank's `value`, in the order of the ranks.
    pub fn gather<T: Payload>(&self, value: T) -> Option<Vec<T>> {
        if !self.is_leader() {
            self.send(LEADER, Message::Collective(encode(&value)));
            return None;
        }
        Some([value].into_iter().chain((1..self.size).map(|from| self.next_from(from))).collect())
    }

    /// Waits for every rank, and says whether `holds` was true on all of them.
    pub fn all(&self, holds: bool) -> bool {
        self.broadcast(self.gather(holds).map(|all| !all.contains(&false)))
    }

    fn next_from<T: Payload>(&self, from: usize) -> T {
        let waited =
            self.collective_arrived.wait_while(lock(&self.collectives), |all| all[from].is_empty());
        let bytes = waited.unwrap_or_else(PoisonError::into_inner)[from].pop_front();
        decode(&bytes.unwrap_or_default())
    }

    /// How many messages this rank has sent to others.
    pub fn messages_sent(&self) -> u64 {
        self.messages_sent.load(Relaxed)
    }

    pub(crate) fn send(&self, to: usize, message: Message) {
        self.messages_sent.fetch_add((to != self.rank).into(), Relaxed);
        // The router outlives every thread that sends.
        let _ = self.outbox.send(Outgoing::Message(to, message.into()));
    }

    /// Makes an id for a request, and collects the replies to it.
    pub(crate) fn expect_replies(&self) -> Replies<'_> {
        let (id, (sender, receiver)) = (self.next_request.fetch_add(1, Relaxed), mpsc::channel());
        lock(&self.open_requests).insert(id, sender);
        Replies { team: self, id, receiver }
    }

    /// Sends a request to the registry of a rank.
    pub(crate) fn request(&self, to: usize, request: Request) -> Replies<'_> {
        let replies = self.expect_replies();
        self.send(to, Message::Request(replies.id, request));
        replies
    }

    pub(crate) fn reply(&self, (to, id): Requester, reply: &impl Payload) {
        self.send(to, Message::Reply(id, encode(reply)));
    }

    /// Sends a message about the current walk.
    pub(crate) fn tell(&self, to: usize, message: WalkMessage) {
        self.send(to, Message::Walk(self.neighbours.walk(), message));
    }

    /// See [`Neighbours::demand`].
    pub(crate) fn demand(&self, bounds: (Demand, Demand)) {
        self.neighbours.demand(bounds, |to, message| self.send(to, message));
    }

    /// See [`Neighbours::supply`].
    pub(crate) fn supply(&self, least: Demand, steal: impl FnMut(usize) -> Option<WalkMessage>) {
        self.neighbours.supply(least, steal, |to, message| self.send(to, message));
    }
}
