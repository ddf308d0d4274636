//! One operation shared by several processes, or ranks, that see the same storage.
//!
//! Every rank runs the ordinary engine. Rank 0 leads: it starts with all the work, and the others
//! borrow [names](crate::tree) and [ranges](ranges) from whoever has some to spare. What is borrowed
//! is repaid when it is finished, so the job is over when the leader's own work is.
//!
//! Invariants:
//! - Only the thread that calls [`Team::run`] touches the [`Transport`].
//! - No message holds a descriptor, or a device number that another rank would rely on.
//! - Starting the ranks, and ending them all when one dies, is the launcher's business.

mod address;
mod agent;
mod courier;
mod lending;
mod market;
mod peers;
mod ranges;
mod registry;
mod totals;
mod view;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use courier::{Errand, Letter};
pub(crate) use market::{Parcel, Trade, Want};
pub(crate) use ranges::SharedFile;
pub use ranges::Split;

use crate::job::Job;
use crate::lock::lock;
use crate::report::Progress;
use crate::run::Run;
use crate::wire::{Wire, decode, encode};

pub(crate) const LEADER: usize = 0;
/// How soon a thread that waits for another rank sees that the job has stopped.
const PATIENCE: Duration = Duration::from_millis(50);

/// Messages between ranks. Those from one rank to another arrive in order, and none is lost.
pub trait Transport {
    /// The number of this rank, from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn size(&self) -> usize;

    /// Starts to send a message to another rank, without waiting for it to be received.
    fn send(&mut self, to: usize, message: Vec<u8>);

    /// A message that has arrived, and its sender. Does not wait.
    fn receive(&mut self) -> Option<(usize, Vec<u8>)>;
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
    settings: Settings,
    courier: Sender<Errand>,
    /// What each rank has sent to the steps that all ranks take together.
    common: Mutex<Vec<VecDeque<Vec<u8>>>>,
    common_arrived: Condvar,
    /// Where the answer to each open question goes.
    askers: Mutex<HashMap<u64, Sender<Vec<u8>>>>,
    next_ticket: AtomicU64,
    market: market::Market,
    splits: Mutex<Vec<Arc<ranges::Remainder>>>,
    /// Threads that only wait for ranges that they have lent.
    waiting: AtomicUsize,
    /// For each device of this host, the leader's number of it.
    volumes: Mutex<HashMap<u64, Arc<Mutex<Option<u64>>>>>,
    progress: Mutex<Vec<Option<Progress>>>,
    notes: Mutex<Vec<Vec<u8>>>,
    messages_sent: AtomicU64,
}

/// A question whose answers have yet to be read.
struct Ticket<'a> {
    team: &'a Team,
    number: u64,
    answers: Receiver<Vec<u8>>,
}

impl Ticket<'_> {
    /// The next answer, or `None` if the job stops first.
    fn answer<T: Wire>(&self, run: &Run<'_>) -> Option<T> {
        loop {
            match self.answers.recv_timeout(PATIENCE) {
                Ok(bytes) => return Some(decode(&bytes)),
                Err(RecvTimeoutError::Timeout) if !run.is_stopped() => {}
                Err(_) => return None,
            }
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(&self.team.askers).remove(&self.number);
    }
}

impl Team {
    /// Runs `body` on a new thread, while this one carries its messages. Every rank calls this,
    /// and it returns when every rank's `body` has.
    pub fn run<T: Send>(
        transport: &mut dyn Transport,
        settings: Settings,
        body: impl FnOnce(&Arc<Team>) -> T + Send,
    ) -> std::io::Result<T> {
        let (rank, size) = (transport.rank(), transport.size());
        let (courier, errands) = mpsc::channel();
        let team = &Arc::new(Self {
            rank,
            size,
            settings,
            courier,
            common: Mutex::new(vec![VecDeque::new(); size]),
            common_arrived: Condvar::new(),
            askers: Mutex::default(),
            next_ticket: AtomicU64::new(0),
            market: market::Market::new(rank, size),
            splits: Mutex::default(),
            waiting: AtomicUsize::new(0),
            volumes: Mutex::default(),
            progress: Mutex::new(vec![None; size]),
            notes: Mutex::default(),
            messages_sent: AtomicU64::new(0),
        });
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().spawn_scoped(scope, move || {
                let _on_return_or_panic = courier::Dismissal(team);
                let result = body(team);
                // A rank answers questions about hard links for as long as any other may ask.
                team.all(true);
                result
            })?;
            courier::carry(team, transport, &errands);
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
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
    pub fn leads(&self) -> bool {
        self.rank == LEADER
    }

    /// Makes `job`'s copy, removal or sync this rank's part of the team's. Its report is then of
    /// that part alone.
    pub fn enlist<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        let share = |rate: NonZeroU64| NonZeroU64::new((rate.get() / self.size as u64).max(1));
        let bandwidth = job.settings.bandwidth.and_then(share);
        Job { peers: Some(self), ..job.bandwidth(bandwidth) }
    }

    /// Gives every rank the leader's `value`. The others pass `None`.
    pub fn broadcast<T: Wire>(&self, value: Option<T>) -> T {
        let Some(value) = value.filter(|_| self.leads()) else { return self.next_from(LEADER) };
        let bytes = encode(&value);
        (1..self.size).for_each(|to| self.send(to, Letter::Common(bytes.clone())));
        value
    }

    /// Gives the leader every rank's `value`, in the order of the ranks.
    pub fn gather<T: Wire>(&self, value: T) -> Option<Vec<T>> {
        if !self.leads() {
            self.send(LEADER, Letter::Common(encode(&value)));
            return None;
        }
        Some([value].into_iter().chain((1..self.size).map(|from| self.next_from(from))).collect())
    }

    /// Waits for every rank, and says whether `holds` was true on all of them.
    pub fn all(&self, holds: bool) -> bool {
        self.broadcast(self.gather(holds).map(|all| !all.contains(&false)))
    }

    fn next_from<T: Wire>(&self, from: usize) -> T {
        let waited = self.common_arrived.wait_while(lock(&self.common), |all| all[from].is_empty());
        let bytes = waited.unwrap_or_else(PoisonError::into_inner)[from].pop_front();
        decode(&bytes.unwrap_or_default())
    }

    fn send(&self, to: usize, letter: Letter) {
        self.messages_sent.fetch_add((to != self.rank).into(), Relaxed);
        // The courier outlives every thread that sends.
        let _ = self.courier.send(Errand::Send(to, letter.into()));
    }

    fn ticket(&self) -> Ticket<'_> {
        let (number, (asker, answers)) = (self.next_ticket.fetch_add(1, Relaxed), mpsc::channel());
        lock(&self.askers).insert(number, asker);
        Ticket { team: self, number, answers }
    }

    /// Answers the question that `to` asked with this ticket.
    pub(crate) fn answer(&self, (to, ticket): (usize, u64), answer: &impl Wire) {
        self.send(to, Letter::Answer(ticket, encode(answer)));
    }
}
