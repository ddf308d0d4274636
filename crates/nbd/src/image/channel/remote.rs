//! A channel to an NBD export: one connection, kept full of requests within the server's limits.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use offcopy_core::{Error, Operation};
use rustix::io::Errno;

use super::interface::{BoxedChannel, Capabilities, Channel, PendingRead, REGION, REQUEST};
use super::zero_length::ZeroLength;
use crate::client::Connection;
use crate::disk::{Extent, ZEROS, pieces};
use crate::fault::{During, Fault};
use crate::image::run::{Result, Run};
use crate::wire::handshake::offers;
use crate::wire::replies::{Completion, Rejection};
use crate::wire::transmission::{command, error, flag};

/// The most bytes that a server is asked to be zeroing on one connection.
const MOST_ZEROING: u64 = 4 * REGION;
/// A server's silence is excused for as long as its work would take at these bytes per second.
const SLOWEST_ZEROING: u64 = 64 << 20;
const SLOWEST_FLUSH: u64 = 8 << 20;
/// No cache holds more unwritten bytes than this many.
const LARGEST_CACHE: u64 = 8 << 30;
/// A server at its limit of clients may leave a further one waiting for ever.
const FURTHER_HANDSHAKE: Duration = Duration::from_millis(500);

pub struct Nbd<'a> {
    run: &'a Run<'a>,
    name: &'a Path,
    connection: Connection,
    depth: usize,
    /// Whether each write must be done before the next one is sent.
    sequential: bool,
    /// How many of the requests in flight are writes or zeroing.
    changes: usize,
    last_read: Vec<u8>,
    zero_length: ZeroLength,
    /// The longest zeroing that has not been refused; 0 once the shortest has been.
    longest_zero: u64,
    /// For each zeroing in flight: when it was sent, and how many requests were ahead of it.
    zeroing: HashMap<u64, (Instant, u32)>,
    zeroing_bytes: u64,
    /// Zeroing that was refused and has yet to be done in another way.
    refused_zeroing: Vec<Range<u64>>,
    has_warned: bool,
}

impl<'a> Nbd<'a> {
    pub fn open(run: &'a Run<'a>, connection: Connection, name: &'a Path) -> BoxedChannel<'a> {
        Self::with_order(run, connection, name, false)
    }

    pub fn with_order(
        run: &'a Run<'a>,
        connection: Connection,
        name: &'a Path,
        sequential: bool,
    ) -> BoxedChannel<'a> {
        let zeroes = connection.negotiated.export.offers(offers::WRITE_ZEROES);
        Box::new(Self {
            run,
            name,
            connection,
            depth: 1,
            sequential,
            changes: 0,
            last_read: Vec::new(),
            zero_length: ZeroLength::START,
            longest_zero: if zeroes { REGION } else { 0 },
            zeroing: HashMap::new(),
            zeroing_bytes: 0,
            refused_zeroing: Vec::new(),
            has_warned: false,
        })
    }

    fn offers(&self, flag: u16) -> bool {
        self.connection.negotiated.export.offers(flag)
    }

    fn block(&self) -> u64 {
        self.connection.negotiated.sizes.minimum.into()
    }

    fn longest_payload(&self) -> u64 {
        // A power of two keeps every part of a split request aligned.
        REQUEST.min(1 << self.connection.negotiated.sizes.longest_payload.ilog2()).max(self.block())
    }

    /// Without a flush, FUA is the only way to make a write durable.
    fn write_flags(&self) -> u16 {
        if self.offers(offers::FUA) && !self.offers(offers::FLUSH) { flag::FUA } else { 0 }
    }

    fn zero_flags(&self) -> u16 {
        self.write_flags() | if self.run.options.allocated { flag::NO_HOLE } else { 0 }
    }

    fn rejected(&self, operation: Operation, offset: u64, rejection: Rejection) -> Error {
        let fault = Fault::from(rejection);
        let detail = fault.detail.map(|detail| format!("at offset {offset}; {detail}"));
        Fault { detail, ..fault }.on(operation, self.name)
    }

    fn note_zeroing(&mut self, bytes: u64) {
        self.zeroing_bytes = bytes;
        self.connection.extra_timeout = Duration::from_secs(bytes / SLOWEST_ZEROING);
    }

    /// Waits for one write or zeroing.
    fn reap(&mut self) -> Result<()> {
        let Completion { request, rejection, .. } = self
            .connection
            .complete(|request| request.command != command::READ)
            .during(Operation::Write, self.name)?;
        self.changes -= 1;
        let (zeroing, len) = (self.zeroing.remove(&request.cookie), u64::from(request.len));
        if zeroing.is_some() {
            self.note_zeroing(self.zeroing_bytes - len);
        }
        match (rejection, zeroing) {
            (None, None) => {}
            (None, Some((sent, ahead))) => {
                self.zero_length.observe(len, sent.elapsed() / (ahead + 1))
            }
            (
                Some(Rejection { error: error::INVAL | error::OVERFLOW | error::NOTSUP, .. }),
                Some(_),
            ) => {
                let shortest = self.longest_payload();
                let shorter = (len.next_power_of_two() / 4).max(shortest);
                self.longest_zero = self.longest_zero.min(if len > shortest { shorter } else { 0 });
                self.refused_zeroing.push(request.range());
            }
            (Some(rejection), _) => {
                return Err(self.rejected(Operation::Write, request.offset, rejection));
            }
        }
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        self.run.check_cancelled()?;
        while self.changes >= self.depth || self.zeroing_bytes >= MOST_ZEROING {
            self.reap()?;
        }
        self.run.note_write();
        Ok(())
    }

    /// Like [`Channel::zero`], but does not retry what was refused.
    fn zero_some(&mut self, range: Range<u64>) -> Result<u64> {
        self.make_room()?;
        if self.longest_zero == 0 {
            let len = (range.end - range.start).min(ZEROS.len() as u64);
            self.run.throttle(len)?;
            self.write(&ZEROS[..len as usize], range.start)?;
            return Ok(range.start + len);
        }
        let len = (range.end - range.start).min(self.zero_length.len).min(self.longest_zero);
        let (flags, ahead) = (self.zero_flags(), self.changes as u32);
        let part = range.start..range.start + len;
        let sent = self.connection.send(command::WRITE_ZEROES, flags, part, &[]);
        self.zeroing.insert(sent.during(Operation::Write, self.name)?, (Instant::now(), ahead));
        self.changes += 1;
        self.note_zeroing(self.zeroing_bytes + len);
        Ok(range.start + len)
    }

    fn retry_refused_zeroing(&mut self) -> Result<()> {
        while let Some(range) = self.refused_zeroing.pop() {
            let end = self.zero_some(range.clone())?;
            self.recount_if_written(end - range.start);
            self.refused_zeroing.extend(Some(end..range.end).filter(|rest| !rest.is_empty()));
        }
        Ok(())
    }

    /// Corrects the counts if bytes that were to be zeroed have just been written instead.
    fn recount_if_written(&self, len: u64) {
        if self.longest_zero == 0 {
            self.run.count(|counters| {
                let moved = len.min(counters.zeros.zeroed);
                counters.zeros.zeroed -= moved;
                counters.zeros.written += moved;
            });
        }
    }

    fn take_read(&mut self, cookie: u64) -> Result<Vec<u8>> {
        let done = self
            .connection
            .complete(|request| request.cookie == cookie)
            .during(Operation::Read, self.name)?;
        match done.rejection {
            None => Ok(done.data),
            Some(rejection) => Err(self.rejected(Operation::Read, done.request.offset, rejection)),
        }
    }

    fn ask_to_read(&mut self, range: Range<u64>) -> Result<u64> {
        self.connection.send(command::READ, 0, range, &[]).during(Operation::Read, self.name)
    }
}

impl<'a> Channel<'a> for Nbd<'a> {
    fn name(&self) -> &Path {
        self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            size: Some(self.connection.negotiated.export.size),
            block: self.block(),
            longest_read: self.longest_payload(),
            reads_ahead: true,
            takes_any_order: false,
            shares_cores: self.connection.remote.is_on_this_host(),
            zeroes: self.longest_zero > 0,
            zeroes_fast: self.longest_zero > 0 && self.offers(offers::FAST_ZERO),
            round_trip: self.connection.negotiated.round_trip,
        }
    }

    fn another(&self) -> Option<BoxedChannel<'a>> {
        let negotiated = (self.offers(offers::MULTI_CONN) && !self.sequential)
            .then_some(self.connection.negotiated)?;
        let timeout = FURTHER_HANDSHAKE + 10 * negotiated.round_trip;
        let further = Connection::open(&self.connection.remote, Some(timeout)).ok()?;
        let alike = (further.negotiated.export, further.negotiated.sizes)
            == (negotiated.export, negotiated.sizes);
        alike.then(|| Self::open(self.run, further, self.name))
    }

    fn set_depth(&mut self, requests: usize) {
        self.depth = if self.sequential { 1 } else { requests };
    }

    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>> {
        if self.connection.negotiated.context.is_none() {
            return Ok(vec![Extent::data(u64::MAX)]);
        }
        let mut at = range.start / self.block() * self.block();
        let done = self.connection.call(command::BLOCK_STATUS, 0, at..range.end);
        let done = done.during(Operation::Map, self.name)?;
        if let Some(rejection) = done.rejection {
            let ends_all = rejection.error == error::SHUTDOWN;
            let failure = self.rejected(Operation::Map, at, rejection);
            if ends_all {
                return Err(failure);
            } else if !std::mem::replace(&mut self.has_warned, true) {
                self.run.warn(&failure);
            }
            return Ok(vec![Extent::data(range.end)]);
        }
        let extents = done.descriptors.iter().map(|descriptor| {
            at = at.saturating_add(descriptor.len.into());
            Extent { end: at, hole: descriptor.hole, zero: descriptor.zero }
        });
        let mut extents: Vec<_> = extents.filter(|extent| extent.end > range.start).collect();
        if extents.is_empty() {
            // The server speaks of parts of blocks, and would only repeat itself.
            extents.push(Extent::data((range.start + 1).next_multiple_of(self.block())));
        }
        Ok(extents)
    }

    fn start_read(&mut self, range: Range<u64>) -> Result<PendingRead> {
        let fits = range.end - range.start <= self.longest_payload();
        let cookie = fits.then(|| self.ask_to_read(range.clone())).transpose()?;
        Ok(PendingRead { range, cookie })
    }

    fn wait_for_any_read(&mut self) -> Result<Option<u64>> {
        let first = self.connection.first_completed().during(Operation::Read, self.name)?;
        Ok(first.map(|request| request.offset))
    }

    fn finish_read(&mut self, read: PendingRead) -> Result<&[u8]> {
        let spent = std::mem::take(&mut self.last_read);
        if spent.capacity() > 0 {
            self.connection.recycle(spent);
        }
        match read.cookie {
            Some(cookie) => self.last_read = self.take_read(cookie)?,
            // The other end's blocks are larger than this server's payloads.
            None => {
                for part in pieces(read.range, self.longest_payload()) {
                    let cookie = self.ask_to_read(part)?;
                    let data = self.take_read(cookie)?;
                    self.last_read.extend(data);
                }
            }
        }
        Ok(&self.last_read)
    }

    fn write(&mut self, data: &[u8], mut offset: u64) -> Result<()> {
        for part in data.chunks(self.longest_payload() as usize) {
            self.make_room()?;
            let (flags, range) = (self.write_flags(), offset..offset + part.len() as u64);
            offset = range.end;
            let sent = self.connection.send(command::WRITE, flags, range, part);
            sent.during(Operation::Write, self.name)?;
            self.changes += 1;
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<u64> {
        self.retry_refused_zeroing()?;
        let end = self.zero_some(range.clone())?;
        self.recount_if_written(end - range.start);
        Ok(end)
    }

    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool> {
        self.run.note_write();
        let (flags, offset) = (self.zero_flags() | flag::FAST_ZERO, range.start);
        let done = self.connection.call(command::WRITE_ZEROES, flags, range);
        match done.during(Operation::Write, self.name)?.rejection {
            None => Ok(true),
            // Zeroing the places of data can run out of space that the copy itself would not need.
            Some(rejection) => match rejection.error {
                error::NOTSUP | error::INVAL | error::OVERFLOW | error::NOSPC => Ok(false),
                _ => Err(self.rejected(Operation::Write, offset, rejection)),
            },
        }
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            self.retry_refused_zeroing()?;
            if self.changes == 0 {
                return Ok(());
            }
            self.run.check_cancelled()?;
            self.reap()?;
        }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.offers(offers::FLUSH) {
            return Ok(());
        }
        let cached = self.run.streamed().min(LARGEST_CACHE);
        self.connection.extra_timeout = Duration::from_secs(cached / SLOWEST_FLUSH);
        let done = self.connection.call(command::FLUSH, 0, 0..0);
        self.connection.extra_timeout = Duration::ZERO;
        match done.during(Operation::Flush, self.name)?.rejection.map(Fault::from) {
            None => Ok(()),
            // nbdkit 1.32 offers oldstyle clients a flush that it does not have.
            Some(fault) if fault.is(Errno::INVAL) && self.connection.negotiated.oldstyle => {
                self.run.warn(&fault.on(Operation::Flush, self.name));
                Ok(())
            }
            Some(fault) => Err(fault.on(Operation::Flush, self.name)),
        }
    }
}
