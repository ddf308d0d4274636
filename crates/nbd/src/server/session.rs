//! One connection's requests.
//!
//! Threads take turns at the socket. While the storage answers from its cache, one thread keeps its
//! turn and does everything, which spares all switching. Before a request that is likely to wait it
//! passes the turn on, so that slow storage sees many requests at once.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::Scope;
use std::time::Instant;

use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Cause, Operation};
use rustix::io::Errno;

use super::handshake::{Agreed, CONTEXT};
use super::reading::Buffers;
use super::{Log, SIZES, Server};
use crate::disk::pieces;
use crate::fault::{Fault, Result};
use crate::lock;
use crate::net::{Limit, Stream};
use crate::wire::handshake::offers;
use crate::wire::transmission::{Descriptor, Request, command, error, flag};

/// The most requests of one connection that are worked on at once.
const MOST_THREADS: usize = 16;
/// The most bytes of a request that a thread holds.
pub const PIECE: u64 = 512 << 10;
/// The most extents in one reply.
const MOST_EXTENTS: usize = 16 << 10;
/// Storage is slow once a call typically takes this much longer than copying its bytes would.
const SLOW_NANOS: u64 = 50_000;

pub struct Session<'a> {
    pub server: &'a Server,
    pub stream: &'a Stream,
    pub agreed: Agreed,
    pub limit: Limit<'a>,
    /// Held while a reply is sent. It says whether every reply so far has left whole.
    sending: Mutex<bool>,
    log: Log<'a>,
    /// Held while a request is received. It says whether more may come.
    turn: Mutex<bool>,
    threads: AtomicUsize,
    waiting_for_turn: AtomicUsize,
    /// A moving average of how long the storage makes a call wait.
    typical_wait_nanos: AtomicU64,
    failure: Mutex<Option<Fault>>,
}

/// The right to send a reply. Unless it is ended, no reply can follow: the client would take the
/// next one for the missing part of this one.
pub struct Sending<'a>(MutexGuard<'a, bool>);

impl Sending<'_> {
    pub fn end(mut self) {
        *self.0 = true;
    }
}

/// The error that a request gets, and words about it.
pub type Refusal = (u32, String);

pub fn run(
    server: &Server,
    stream: &Stream,
    agreed: Agreed,
    ending: &Cancel,
    log: Log<'_>,
) -> Result<()> {
    let session = Session {
        server,
        stream,
        agreed,
        limit: Limit::new(ending, None),
        sending: Mutex::new(true),
        log,
        turn: Mutex::new(true),
        threads: AtomicUsize::new(1),
        waiting_for_turn: AtomicUsize::new(0),
        typical_wait_nanos: AtomicU64::new(0),
        failure: Mutex::new(None),
    };
    std::thread::scope(|scope| session.work(scope));
    lock(&session.failure).take().map_or(Ok(()), Err)
}

impl Session<'_> {
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        if let Err(fault) = self.take_turns(scope) {
            // When the server ends, the other threads finish what they have begun.
            if lock(&self.failure).get_or_insert(fault).cause != Cause::Stopped {
                self.stream.shut_down();
            }
        }
    }

    fn take_turns<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        let (mut buffers, mut kept) = (Buffers::default(), None);
        loop {
            let mut turn = kept.take().unwrap_or_else(|| self.await_turn());
            // A failure below leaves the stream in the middle of a request.
            if !std::mem::take(&mut *turn) {
                return Ok(());
            }
            let request = Request::decode(&self.stream.read_array(self.limit)?)?;
            let carries_data = matches!(request.command, command::READ | command::WRITE);
            if request.command == command::DISCONNECT {
                return Ok(());
            } else if carries_data && request.len > SIZES.longest_payload {
                return Err(Fault::new(Errno::OVERFLOW, "a request is for more than 32 MiB"));
            }
            let mut outcome = self.check(&request);
            let last_piece = self.receive_payload(&request, &mut buffers, &mut outcome)?;
            *turn = true;
            if self.is_likely_to_wait(&request) {
                drop(turn);
                self.add_thread(scope);
            } else {
                kept = Some(turn);
            }
            match outcome {
                Err(refusal) => self.reply(&request, Err(refusal))?,
                Ok(()) if request.command == command::READ => self.read(&request, &mut buffers)?,
                Ok(()) if request.command == command::BLOCK_STATUS => self.status(&request)?,
                Ok(()) => {
                    self.reply(&request, self.change(&request, buffers.data.first(last_piece)?))?
                }
            }
        }
    }

    fn await_turn(&self) -> MutexGuard<'_, bool> {
        self.waiting_for_turn.fetch_add(1, Relaxed);
        let turn = lock(&self.turn);
        self.waiting_for_turn.fetch_sub(1, Relaxed);
        turn
    }

    fn add_thread<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let one_more = |threads| (threads < MOST_THREADS).then_some(threads + 1);
        if self.waiting_for_turn.load(Relaxed) == 0
            && self.threads.fetch_update(Relaxed, Relaxed, one_more).is_ok()
        {
            // Fewer threads only serve more slowly.
            let _ = sys::spawn(scope, move || self.work(scope));
        }
    }

    fn is_likely_to_wait(&self, request: &Request) -> bool {
        request.command == command::FLUSH
            || request.has(flag::FUA)
            || u64::from(request.len) > SIZES.longest_payload.into()
            || self.typical_wait_nanos.load(Relaxed) > SLOW_NANOS
    }

    /// Runs a call on the storage that moves `len` bytes, and learns from its time.
    pub fn timed<T>(&self, len: usize, call: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let outcome = call();
        // Copying costs under 2 ns a byte. The cap keeps one pre-emption from counting for much.
        let wait = (started.elapsed().as_nanos() as u64).saturating_sub(2 * len as u64);
        let typical = self.typical_wait_nanos.load(Relaxed);
        self.typical_wait_nanos.store((typical * 7 + wait.min(3 * SLOW_NANOS)) / 8, Relaxed);
        outcome
    }

    fn check(&self, request: &Request) -> std::result::Result<(), Refusal> {
        let refuse = |error, why: &str| Err((error, why.into()));
        let (own_flags, changes, past_end) = match request.command {
            command::READ | command::CACHE => (0, false, error::INVAL),
            command::WRITE => (0, true, error::NOSPC),
            command::TRIM => (0, true, error::INVAL),
            command::WRITE_ZEROES => (flag::NO_HOLE | flag::FAST_ZERO, true, error::NOSPC),
            command::FLUSH if (request.offset, request.len) == (0, 0) => (0, false, error::INVAL),
            command::BLOCK_STATUS if self.agreed.allocation && request.len > 0 => {
                (flag::ONE_EXTENT, false, error::INVAL)
            }
            _ => return refuse(error::INVAL, "the request is unknown or makes no sense"),
        };
        if changes && self.server.export.offers(offers::READ_ONLY) {
            refuse(error::PERM, "the export is read-only")
        } else if request.has(!(own_flags | flag::FUA)) {
            refuse(error::INVAL, "a flag does not go with this request")
        } else if request.range().end > self.server.export.size {
            refuse(past_end, "the request reaches past the end of the export")
        } else {
            Ok(())
        }
    }

    /// Writes all pieces of a payload but the last, which stays in the buffer. Returns its length.
    fn receive_payload(
        &self,
        request: &Request,
        buffers: &mut Buffers,
        outcome: &mut std::result::Result<(), Refusal>,
    ) -> Result<usize> {
        let total = if request.command == command::WRITE { request.len.into() } else { 0 };
        let mut len = 0;
        for piece in pieces(0..total, PIECE) {
            len = (piece.end - piece.start) as usize;
            let data = buffers.data.first(len)?;
            self.stream.read_exact(data, self.limit)?;
            if piece.end < total && outcome.is_ok() {
                *outcome = self.write(data, request.offset + piece.start);
            }
        }
        Ok(len)
    }

    fn write(&self, data: &[u8], offset: u64) -> std::result::Result<(), Refusal> {
        let written = self.timed(data.len(), || self.server.disk.write(data, offset));
        written.map_err(|fault| self.failed(Operation::Write, fault))
    }

    /// Carries out a request whose reply has no payload.
    fn change(&self, request: &Request, last_piece: &[u8]) -> std::result::Result<(), Refusal> {
        let (disk, range) = (&self.server.disk, request.range());
        let allocated = request.has(flag::NO_HOLE);
        let failed = |fault| self.failed(Operation::Write, fault);
        match request.command {
            command::WRITE => self.write(last_piece, range.end - last_piece.len() as u64)?,
            command::TRIM => disk.trim(&range).map_err(failed)?,
            command::WRITE_ZEROES if !request.has(flag::FAST_ZERO) => {
                disk.zero(&range, allocated, self.limit.cancel).map_err(failed)?;
            }
            command::WRITE_ZEROES if !disk.zero_fast(&range, allocated).map_err(failed)? => {
                return Err((error::NOTSUP, "zeroing would be no faster than writing".into()));
            }
            command::CACHE => {
                sys::read_ahead(std::os::fd::AsFd::as_fd(disk), range.start, request.len.into());
            }
            _ => {}
        }
        let durable = request.command == command::FLUSH || request.has(flag::FUA);
        if durable && !self.server.export.offers(offers::READ_ONLY) {
            disk.flush().map_err(|fault| self.failed(Operation::Flush, fault))?;
        }
        Ok(())
    }

    fn status(&self, request: &Request) -> Result<()> {
        let (range, just_one) = (request.range(), request.has(flag::ONE_EXTENT));
        let most = if just_one { 1 } else { MOST_EXTENTS };
        let extents = match self.server.disk.extents(range.clone(), most) {
            Ok(extents) => extents,
            Err(fault) => return self.reply(request, Err(self.failed(Operation::Read, fault))),
        };
        let mut at = range.start;
        let descriptors = extents.iter().map(|extent| {
            let end = extent.end.min(range.end);
            let len = (end - std::mem::replace(&mut at, end)) as u32;
            Descriptor { len, hole: extent.hole, zero: extent.zero }
        });
        self.send(&request.status_chunk(CONTEXT, &descriptors.collect::<Vec<_>>()))
    }

    /// Logs a failure of the storage, and returns what the client is told.
    pub fn failed(&self, operation: Operation, fault: Fault) -> Refusal {
        if fault.cause == Cause::Stopped {
            return (error::SHUTDOWN, "the server is shutting down".into());
        }
        let refusal = (fault.wire_error(), fault.cause.to_string());
        (self.log)(&fault.on(operation, &self.server.path));
        refusal
    }

    /// Sends a reply that has no data.
    pub fn reply(
        &self,
        request: &Request,
        outcome: std::result::Result<(), Refusal>,
    ) -> Result<()> {
        self.send(&match (outcome, self.agreed.structured) {
            (Ok(()), true) if request.command == command::READ => request.empty_chunk(),
            (Ok(()), _) => request.simple_reply(0),
            (Err((error, message)), true) => request.error_chunk(error, &message),
            (Err((error, _)), false) => request.simple_reply(error),
        })
    }

    fn send(&self, reply: &[u8]) -> Result<()> {
        let sending = self.begin_reply()?;
        self.stream.write_all(reply, &[], self.limit).map(|()| sending.end())
    }

    pub fn begin_reply(&self) -> Result<Sending<'_>> {
        let mut in_step = lock(&self.sending);
        match std::mem::take(&mut *in_step) {
            true => Ok(Sending(in_step)),
            false => Err(Errno::CONNRESET.into()),
        }
    }
}
