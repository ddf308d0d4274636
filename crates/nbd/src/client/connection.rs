//! One connection in its transmission phase, driven by one thread.
//!
//! Whenever sending would wait, replies are read, so the two directions cannot block each other.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offcopy_core::Cause;
use rustix::event::PollFlags;

use super::{Remote, Terms};
use crate::fault::Result;
use crate::lock;
use crate::net::{self, Stream};
use crate::wire::replies::{Completion, Replies};
use crate::wire::transmission::{Request, command};

/// Enough for all the short replies that can be waiting. Data goes around this buffer.
const READ_AHEAD: usize = 4096;
/// How long a connection that is given up waits for its replies. nbdkit 1.32 can abort if a
/// client leaves with requests in flight.
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Connection {
    pub remote: Arc<Remote>,
    pub terms: Terms,
    /// Added to the timeout, for requests that give the server much to do.
    pub extra_patience: Duration,
    stream: Stream,
    replies: Replies,
    completed: VecDeque<Completion>,
    read_ahead: Box<[u8; READ_AHEAD]>,
    unread: Range<usize>,
    next_cookie: u64,
    /// Whether both directions are known to be in step, so that a farewell would be understood.
    intact: bool,
    leaving_since: Option<Instant>,
}

impl Connection {
    pub(super) fn new(remote: Arc<Remote>, stream: Stream, terms: Terms) -> Self {
        Self {
            remote,
            terms,
            extra_patience: Duration::ZERO,
            stream,
            replies: Replies::new(terms.structured, terms.context),
            completed: VecDeque::new(),
            read_ahead: Box::new([0; READ_AHEAD]),
            unread: 0..0,
            next_cookie: 1,
            intact: true,
            leaving_since: None,
        }
    }

    /// The requests whose completions have not been taken.
    pub fn in_flight(&self) -> usize {
        self.replies.unanswered().len() + self.completed.len()
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.replies.recycle(buffer);
    }

    /// Sends a request for less than 4 GiB, and returns its cookie.
    pub fn send(
        &mut self,
        command: u16,
        flags: u16,
        range: Range<u64>,
        data: &[u8],
    ) -> Result<u64> {
        let (cookie, len) = (self.next_cookie, (range.end - range.start) as u32);
        self.next_cookie += 1;
        let request = Request { flags, command, cookie, offset: range.start, len };
        self.replies.expect(request);
        let header = request.encode();
        let mut parts = &mut [IoSlice::new(&header), IoSlice::new(data)][..];
        let was_intact = std::mem::replace(&mut self.intact, false);
        while !self.stream.try_write(&mut parts).or_else(|fault| self.last_words(fault))? {
            if self.wait(PollFlags::IN | PollFlags::OUT)?.contains(PollFlags::IN) {
                while self.receive()? {}
            }
        }
        self.intact = was_intact;
        Ok(cookie)
    }

    /// A server that hangs up may have said why first.
    fn last_words(&mut self, fault: crate::fault::Fault) -> Result<bool> {
        while let Ok(true) = self.receive() {}
        let said = self.completed.iter().find_map(|completion| completion.rejection.clone());
        Err(said.map_or(fault, Into::into))
    }

    /// Waits for the completion of the request with this cookie, or with `None` of any.
    pub fn complete(&mut self, cookie: Option<u64>) -> Result<Completion> {
        let wanted = |done: &Completion| cookie.is_none_or(|cookie| done.request.cookie == cookie);
        loop {
            let found = self.completed.iter().position(wanted);
            if let Some(completion) = found.and_then(|index| self.completed.remove(index)) {
                return Ok(completion);
            }
            if !self.receive().inspect_err(|_| self.intact = false)? {
                self.wait(PollFlags::IN)?;
            }
        }
    }

    /// Sends a request without a payload and waits for it.
    pub fn call(&mut self, command: u16, flags: u16, range: Range<u64>) -> Result<Completion> {
        let cookie = self.send(command, flags, range, &[])?;
        self.complete(Some(cookie))
    }

    /// Takes some bytes from the server, and says whether there were any.
    fn receive(&mut self) -> Result<bool> {
        let space = self.replies.space();
        let len = if self.unread.is_empty() && space.len() >= READ_AHEAD {
            let Some(len) = self.stream.try_read(space)? else { return Ok(false) };
            len
        } else {
            if self.unread.is_empty() {
                let Some(len) = self.stream.try_read(&mut self.read_ahead[..])? else {
                    return Ok(false);
                };
                self.unread = 0..len;
                *lock(&self.remote.last_heard) = Instant::now();
            }
            let len = space.len().min(self.unread.len());
            space[..len].copy_from_slice(&self.read_ahead[self.unread.start..][..len]);
            self.unread.start += len;
            len
        };
        self.completed.extend(self.replies.advance(len)?);
        Ok(true)
    }

    /// Waits until the socket is ready, unless the server has been silent for too long.
    fn wait(&mut self, events: PollFlags) -> Result<PollFlags> {
        let since = Instant::now();
        loop {
            if self.remote.cancel.is_cancelled() {
                self.leaving_since = Some(*self.remote.cancelled_at.get_or_init(Instant::now));
            }
            if self.leaving_since.is_some_and(|leaving| leaving.elapsed() > FAREWELL) {
                return Err(Cause::Stopped.into());
            }
            let ready = net::ready(&self.stream, events)?;
            if !ready.is_empty() {
                return Ok(ready);
            }
            let patience = self.remote.timeout.map(|time| time.saturating_add(self.extra_patience));
            let silent_for = since.max(*lock(&self.remote.last_heard)).elapsed();
            if let Some(patience) = patience.filter(|patience| silent_for >= *patience) {
                self.intact = false;
                return Err(net::silence(patience));
            }
        }
    }
}

/// Leaving is a courtesy: whatever matters has been acknowledged before, or has failed.
impl Drop for Connection {
    fn drop(&mut self) {
        self.leaving_since.get_or_insert_with(Instant::now);
        while self.intact && self.in_flight() > 0 && self.complete(None).is_ok() {}
        if self.intact {
            let _ = self.send(command::DISCONNECT, 0, 0..0, &[]);
        }
        self.stream.shut_down();
    }
}
