//! One connection in its transmission phase, driven by one thread.
//!
//! Whenever sending would wait, replies are read, so the two directions cannot block each other.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offcopy_core::Cause;
use offcopy_core::unstable::lock;
use rustix::event::PollFlags;

use super::handshake::{self, Negotiated};
use super::remote::Remote;
use crate::fault::Result;
use crate::net::{self, Deadline, Stream};
use crate::wire::replies::{Completion, Replies};
use crate::wire::transmission::{Request, command};

/// Enough for all the short replies that can be waiting. Data is not read through it.
const READ_AHEAD: usize = 4096;
/// How long a connection that is given up waits for its replies. nbdkit 1.32 can abort if a
/// client leaves with requests in flight.
const DISCONNECT_GRACE: Duration = Duration::from_millis(500);

pub struct Connection {
    pub remote: Arc<Remote>,
    pub negotiated: Negotiated,
    /// Added to the timeout, for requests that give the server much to do.
    pub extra_timeout: Duration,
    stream: Stream,
    replies: Replies,
    completed: VecDeque<Completion>,
    read_ahead: Box<[u8; READ_AHEAD]>,
    unread: Range<usize>,
    next_cookie: u64,
    /// Whether no message has been cut short, so that the server would understand another.
    in_sync: bool,
    closing_since: Option<Instant>,
}

impl Connection {
    /// Connects and negotiates, all within `timeout`.
    pub fn open(remote: &Arc<Remote>, timeout: Option<Duration>) -> Result<Self> {
        let deadline = Deadline::new(&remote.cancel, timeout);
        Self::negotiate(remote, remote.connect(deadline)?, deadline)
    }

    pub fn negotiate(
        remote: &Arc<Remote>,
        mut stream: Stream,
        deadline: Deadline<'_>,
    ) -> Result<Self> {
        let negotiated = handshake::negotiate(&mut stream, remote, deadline)?;
        Ok(Self {
            remote: remote.clone(),
            negotiated,
            extra_timeout: Duration::ZERO,
            stream,
            replies: Replies::new(negotiated.structured, negotiated.context),
            completed: VecDeque::new(),
            read_ahead: Box::new([0; READ_AHEAD]),
            unread: 0..0,
            next_cookie: 1,
            in_sync: true,
            closing_since: None,
        })
    }

    /// The requests whose completions have not been taken.
    fn in_flight(&self) -> usize {
        self.replies.unanswered().len() + self.completed.len()
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.replies.recycle(buffer);
    }

    /// Sends a request for less than 4 GiB, and returns its cookie. The data is copied: with
    /// `sendfile`, a server on this host took twice as long to receive it.
    pub fn send(
        &mut self,
        command: u16,
        flags: u16,
        range: Range<u64>,
        data: &[u8],
    ) -> Result<u64> {
        let request = self.register(command, flags, range);
        let was_in_sync = std::mem::replace(&mut self.in_sync, false);
        self.send_bytes(&request.encode(), data)?;
        self.in_sync = was_in_sync;
        Ok(request.cookie)
    }

    fn register(&mut self, command: u16, flags: u16, range: Range<u64>) -> Request {
        let (cookie, len) = (self.next_cookie, (range.end - range.start) as u32);
        self.next_cookie += 1;
        let request = Request { flags, command, cookie, offset: range.start, len };
        self.replies.expect(request);
        request
    }

    fn send_bytes(&mut self, head: &[u8], body: &[u8]) -> Result<()> {
        let mut parts = &mut [IoSlice::new(head), IoSlice::new(body)][..];
        while !self.stream.try_write(&mut parts).or_else(|fault| self.explain_hang_up(fault))? {
            self.wait_to_send()?;
        }
        Ok(())
    }

    fn wait_to_send(&mut self) -> Result<()> {
        if self.wait(PollFlags::IN | PollFlags::OUT)?.contains(PollFlags::IN) {
            while self.receive()? {}
        }
        Ok(())
    }

    /// Fails with the error that the server sent before it hung up, or else with `fault`.
    fn explain_hang_up(&mut self, fault: crate::fault::Fault) -> Result<bool> {
        while let Ok(true) = self.receive() {}
        let said = self.completed.iter().find_map(|completion| completion.rejection.clone());
        Err(said.map_or(fault, Into::into))
    }

    /// Waits for the completion of any request that is `wanted`.
    pub fn complete(&mut self, wanted: impl Fn(&Request) -> bool) -> Result<Completion> {
        loop {
            let found = self.completed.iter().position(|done| wanted(&done.request));
            if let Some(completion) = found.and_then(|index| self.completed.remove(index)) {
                return Ok(completion);
            }
            self.receive_or_wait()?;
        }
    }

    /// Waits until a request is complete, and leaves its completion to be taken. `None` if no
    /// request is in flight.
    pub fn first_completed(&mut self) -> Result<Option<Request>> {
        while self.completed.is_empty() && self.in_flight() > 0 {
            self.receive_or_wait()?;
        }
        Ok(self.completed.front().map(|done| done.request))
    }

    fn receive_or_wait(&mut self) -> Result<()> {
        if !self.receive().inspect_err(|_| self.in_sync = false)? {
            self.wait(PollFlags::IN)?;
        }
        Ok(())
    }

    /// Sends a request without a payload and waits for it.
    pub fn call(&mut self, command: u16, flags: u16, range: Range<u64>) -> Result<Completion> {
        let cookie = self.send(command, flags, range, &[])?;
        self.complete(|request| request.cookie == cookie)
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
                self.closing_since = Some(*self.remote.cancelled_at.get_or_init(Instant::now));
            }
            if self.closing_since.is_some_and(|leaving| leaving.elapsed() > DISCONNECT_GRACE) {
                return Err(Cause::Stopped.into());
            }
            let ready = net::ready(&self.stream, events)?;
            if !ready.is_empty() {
                return Ok(ready);
            }
            let timeout = self.remote.timeout.map(|time| time.saturating_add(self.extra_timeout));
            let silent_for = since.max(*lock(&self.remote.last_heard)).elapsed();
            if let Some(timeout) = timeout.filter(|timeout| silent_for >= *timeout) {
                self.in_sync = false;
                return Err(net::timed_out(timeout));
            }
        }
    }
}

/// Disconnects in good order if it can. A failure here loses nothing: every request that matters
/// has been acknowledged before, or has already failed the copy.
impl Drop for Connection {
    fn drop(&mut self) {
        self.closing_since.get_or_insert_with(Instant::now);
        while self.in_sync && self.in_flight() > 0 && self.complete(|_| true).is_ok() {}
        if self.in_sync {
            let _ = self.send(command::DISCONNECT, 0, 0..0, &[]);
        }
        self.stream.shut_down();
    }
}
