//! Carrying out one connection's requests on the image, and sending their replies.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Cause, Error, Operation};
use rustix::io::Errno;

use super::handshake::{CONTEXT, Negotiated};
use super::image::{Image, SIZES};
use crate::fault::{Fault, Result};
use crate::net::{Deadline, Stream};
use crate::wire::transmission::{Descriptor, Request, command, error, flag};

/// The most bytes of a request that a thread holds.
pub const PIECE: u64 = 512 << 10;
/// The most extents in one reply.
const MOST_EXTENTS: usize = 16 << 10;
/// Storage is slow once a call typically takes this much longer than copying its bytes would.
const SLOW_NANOS: u64 = 50_000;
/// During a shutdown, a client that neither reads nor writes for this long is disconnected.
pub const LONGEST_STALL: Duration = Duration::from_secs(5);

pub type Log<'a> = &'a (dyn Fn(&Error) + Sync);
/// The error code that a request gets, and a message.
pub type Refusal = (u32, String);

/// The two stages in which a server stops.
#[derive(Default)]
pub struct Shutdown {
    /// No new work starts. Messages that are under way are finished.
    pub begun: Cancel,
    /// Those are given up too.
    pub overdue: Cancel,
}

/// What the threads of one connection share.
pub struct Handler<'a> {
    pub image: &'a Image,
    pub stream: &'a Stream,
    pub negotiated: Negotiated,
    pub stopping: &'a Cancel,
    /// For the rest of a request or a reply that is under way.
    pub deadline: Deadline<'a>,
    log: Log<'a>,
    /// Held while a reply is sent. It says whether every reply so far was sent whole.
    send_lock: Mutex<bool>,
    /// A moving average of how long the storage makes a call wait.
    typical_wait_nanos: AtomicU64,
}

/// The lock on sending. If it is dropped without [`end`](Self::end), no further reply is sent: the
/// client would take the next one for the missing part of this one.
pub struct Sending<'a>(MutexGuard<'a, bool>);

impl Sending<'_> {
    pub fn end(mut self) {
        *self.0 = true;
    }
}

fn shutting_down() -> Refusal {
    (error::SHUTDOWN, "the server is shutting down".into())
}

impl<'a> Handler<'a> {
    pub fn new(
        image: &'a Image,
        stream: &'a Stream,
        negotiated: Negotiated,
        shutdown: &'a Shutdown,
        log: Log<'a>,
    ) -> Self {
        let stopping = &shutdown.begun;
        let deadline =
            Deadline::new(&shutdown.overdue, None).unless_stalled(stopping, LONGEST_STALL);
        let (send_lock, typical_wait_nanos) = (Mutex::new(true), AtomicU64::new(0));
        Self { image, stream, negotiated, stopping, deadline, log, send_lock, typical_wait_nanos }
    }

    pub fn is_likely_to_wait(&self, request: &Request) -> bool {
        request.command == command::FLUSH
            || request.has(flag::FUA)
            || request.len > SIZES.longest_payload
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

    /// Refuses a request that must not be carried out.
    pub fn check(&self, request: &Request) -> std::result::Result<(), Refusal> {
        let refuse = |error, why: &str| Err((error, why.into()));
        let (own_flags, changes, past_end) = match request.command {
            command::READ | command::CACHE => (0, false, error::INVAL),
            command::WRITE => (0, true, error::NOSPC),
            command::TRIM => (0, true, error::INVAL),
            command::WRITE_ZEROES => (flag::NO_HOLE | flag::FAST_ZERO, true, error::NOSPC),
            command::FLUSH if (request.offset, request.len) == (0, 0) => (0, false, error::INVAL),
            command::BLOCK_STATUS if self.negotiated.allocation && request.len > 0 => {
                (flag::ONE_EXTENT, false, error::INVAL)
            }
            _ => return refuse(error::INVAL, "the request is unknown or makes no sense"),
        };
        if self.stopping.is_cancelled() {
            Err(shutting_down())
        } else if changes && self.image.is_read_only() {
            refuse(error::PERM, "the export is read-only")
        } else if request.has(!(own_flags | flag::FUA)) {
            refuse(error::INVAL, "a flag does not go with this request")
        } else if request.range().end > self.image.export.size {
            refuse(past_end, "the request reaches past the end of the export")
        } else {
            Ok(())
        }
    }

    pub fn write(&self, data: &[u8], offset: u64) -> std::result::Result<(), Refusal> {
        let written = self.timed(data.len(), || self.image.disk.write(data, offset));
        written.map_err(|fault| self.failed(Operation::Write, fault))
    }

    /// Carries out a request whose reply has no payload.
    pub fn change(&self, request: &Request, last_piece: &[u8]) -> std::result::Result<(), Refusal> {
        let (disk, range) = (&self.image.disk, request.range());
        let allocated = request.has(flag::NO_HOLE);
        let failed = |fault| self.failed(Operation::Write, fault);
        match request.command {
            command::WRITE => self.write(last_piece, range.end - last_piece.len() as u64)?,
            command::TRIM => disk.trim(&range).map_err(failed)?,
            command::WRITE_ZEROES if !request.has(flag::FAST_ZERO) => {
                disk.zero(&range, allocated, self.stopping).map_err(failed)?;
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
        if durable && !self.image.is_read_only() {
            disk.flush().map_err(|fault| self.failed(Operation::Flush, fault))?;
        }
        Ok(())
    }

    pub fn status(&self, request: &Request) -> Result<()> {
        let (range, just_one) = (request.range(), request.has(flag::ONE_EXTENT));
        let most = if just_one { 1 } else { MOST_EXTENTS };
        let extents = match self.image.disk.extents(range.clone(), most) {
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
            return shutting_down();
        }
        let refusal = (fault.wire_error(), fault.cause.to_string());
        (self.log)(&fault.on(operation, &self.image.path));
        refusal
    }

    /// Sends a reply that has no data.
    pub fn reply(
        &self,
        request: &Request,
        outcome: std::result::Result<(), Refusal>,
    ) -> Result<()> {
        self.send(&match (outcome, self.negotiated.structured) {
            (Ok(()), true) if request.command == command::READ => request.empty_chunk(),
            (Ok(()), _) => request.simple_reply(0),
            (Err((error, message)), true) => request.error_chunk(error, &message),
            (Err((error, _)), false) => request.simple_reply(error),
        })
    }

    fn send(&self, reply: &[u8]) -> Result<()> {
        let sending = self.begin_reply()?;
        self.stream.write_all(reply, &[], self.deadline).map(|()| sending.end())
    }

    pub fn begin_reply(&self) -> Result<Sending<'_>> {
        let mut in_sync = lock(&self.send_lock);
        match std::mem::take(&mut *in_sync) {
            true => Ok(Sending(in_sync)),
            false => Err(Errno::CONNRESET.into()),
        }
    }
}
