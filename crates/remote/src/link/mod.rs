//! A session's channels, each a pair of pipes, as one link that carries messages.
//!
//! The first channel carries all that has to stay in order. Data goes on whichever of the others
//! is free. Any trouble with any channel ends the whole link.

mod channel;
mod gauge;
mod join;
mod state;
mod window;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

pub use channel::{read_exactly, read_one, write_one};
pub use join::{join, listen};
use offcopy_core::unstable::lock;
use offcopy_core::{Cancel, Cause, Operation};
pub use state::{Patience, TICK};
use state::{Shared, Waiter};

use crate::trouble::Trouble;
use crate::wire::{Failure, Message, Reply, Request};

/// The messages that may wait to be dealt with, before the peer has to.
const INBOX: usize = 64;

/// What is read from, and what is written to.
pub type Pipes = (OwnedFd, OwnedFd);

#[derive(Clone)]
pub struct Link(Arc<Shared>);

/// The messages that are no replies.
pub struct Inbox(Receiver<Message>, Link);

/// The replies to one request.
pub struct Pending(Receiver<(Result<Reply, Failure>, bool)>);

impl Link {
    pub fn new(first: Pipes, patience: Patience) -> (Self, Inbox) {
        let (sender, receiver) = sync_channel(INBOX);
        let link = Self(Arc::new(Shared::new(sender, patience)));
        link.add(first);
        (link.clone(), Inbox(receiver, link))
    }

    pub fn add(&self, pipes: Pipes) {
        channel::start(&self.0, pipes);
    }

    /// Waits while much data is waiting already. After trouble it does nothing.
    pub fn send(&self, message: &Message) {
        self.0.queue(message);
    }

    /// Sends a request whose replies may have `most` bytes in all.
    pub fn request(&self, request: Request, most: u64) -> Pending {
        self.request_data(request, 0, most)
    }

    /// The same, for replies that should bring `data` bytes of files.
    pub fn request_data(&self, request: Request, data: u64, most: u64) -> Pending {
        let (id, (replies, pending)) =
            (self.0.next_id.fetch_add(1, Relaxed), std::sync::mpsc::channel());
        lock(&self.0.waiting)
            .as_mut()
            .map(|it| it.insert(id, Waiter { replies, bytes_left: most, data }));
        self.send(&Message::Request(id, request));
        Pending(pending)
    }

    /// Ends the link, unless it has ended.
    pub fn fail(&self, trouble: Trouble) {
        self.0.fail(trouble);
    }

    /// Ends the link because the peer has sent `what`. Returns the failure of whoever was waiting.
    pub fn violated(&self, what: &'static str) -> Failure {
        self.fail(Trouble::Violation(what));
        stopped()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.0.trouble.get().cloned()
    }

    /// Is set when the link ends. A job that depends on the link stops with it.
    pub fn ended(&self) -> &Cancel {
        &self.0.ended
    }

    /// The bytes of files that have crossed it, compressed as they were, in both directions.
    pub fn traffic(&self) -> u64 {
        self.0.traffic.load(Relaxed)
    }

    /// The bytes of files that are known to be waiting to cross it.
    pub fn backlog(&self) -> u64 {
        self.0.backlog()
    }

    /// Waits for `time`, and says whether the link is still up.
    pub fn lasts(&self, time: Duration) -> bool {
        let waited = self
            .0
            .has_room
            .wait_timeout_while(lock(&self.0.outbox), time, |_| self.trouble().is_none());
        drop(waited);
        self.trouble().is_none()
    }
}

/// The link has ended, which is reported once for the whole job.
pub fn stopped() -> Failure {
    Failure::new(Operation::Read, Cause::Stopped)
}

impl Inbox {
    /// What came before any trouble is still delivered.
    pub fn next(&self) -> Result<Message, Trouble> {
        loop {
            let trouble = self.1.trouble();
            match (
                self.0.recv_timeout(if trouble.is_some() { Duration::ZERO } else { TICK }),
                trouble,
            ) {
                (Ok(message), _) => return Ok(message),
                (Err(RecvTimeoutError::Timeout), None) => {}
                (Err(_), trouble) => return Err(trouble.unwrap_or(Trouble::Lost)),
            }
        }
    }
}

impl Pending {
    /// The next reply, and whether more follow.
    pub fn next(&self) -> Result<(Reply, bool), Failure> {
        let (reply, more) = self.0.recv().map_err(|_| stopped())?;
        Ok((reply?, more))
    }

    pub fn wait(self) -> Result<Reply, Failure> {
        self.next().map(|(reply, _)| reply)
    }
}
