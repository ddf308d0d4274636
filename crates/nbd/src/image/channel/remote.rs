//! A channel to an NBD export: one connection, kept full of requests within the server's limits.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use offcopy_core::{Error, Operation};
use rustix::io::Errno;

use super::{Abilities, BoxedChannel, Channel, Pace, REQUEST, Ticket, WINDOW};
use crate::client::Connection;
use crate::disk::{Extent, ZEROS, pieces};
use crate::fault::{During, Fault};
use crate::image::run::{Result, Run};
use crate::wire::handshake::offers;
use crate::wire::replies::{Completion, Rejection};
use crate::wire::transmission::{command, error, flag};

/// The most bytes that a server is asked to be zeroing on one connection.
const MOST_ZEROING: u64 = 4 * WINDOW;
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
    last_read: Vec<u8>,
    pace: Pace,
    /// The longest zeroing that has not been refused; 0 once the shortest has been.
    longest_zero: u64,
    /// For each zeroing in flight: when it was sent, and how many requests were ahead of it.
    zeroing: HashMap<u64, (Instant, u32)>,
    zeroing_bytes: u64,
    /// Zeroing that was refused and has yet to be done in another way.
    owed: Vec<Range<u64>>,
    has_warned: bool,
}

impl<'a> Nbd<'a> {
    pub fn open(run: &'a Run<'a>, connection: Connection, name: &'a Path) -> BoxedChannel<'a> {
        let zeroes = connection.terms.export.offers(offers::WRITE_ZEROES);
        Box::new(Self {
            run,
            name,
            connection,
            depth: 1,
            last_read: Vec::new(),
            pace: Pace::START,
            longest_zero: if zeroes { WINDOW } else { 0 },
            zeroing: HashMap::new(),
            zeroing_bytes: 0,
            owed: Vec::new(),
            has_warned: false,
        })
    }

    fn offers(&self, flag: u16) -> bool {
        self.connection.terms.export.offers(flag)
    }

    fn block(&self) -> u64 {
        self.connection.terms.sizes.minimum.into()
    }

    fn longest_payload(&self) -> u64 {
        // A power of two keeps every part of a split request aligned.
        REQUEST.min(1 << self.connection.terms.sizes.longest_payload.ilog2())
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
        self.connection.extra_patience = Duration::from_secs(bytes / SLOWEST_ZEROING);
    }

    /// Waits for one write or zeroing.
    fn reap(&mut self) -> Result<()> {
        let Completion { request, rejection, .. } =
            self.connection.complete(None).during(Operation::Write, self.name)?;
        let (zeroing, len) = (self.zeroing.remove(&request.cookie), u64::from(request.len));
        if zeroing.is_some() {
            self.note_zeroing(self.zeroing_bytes - len);
        }
        match (rejection, zeroing) {
            (None, None) => {}
            (None, Some((sent, ahead))) => self.pace.observe(len, sent.elapsed() / (ahead + 1)),
            (
                Some(Rejection { error: error::INVAL | error::OVERFLOW | error::NOTSUP, .. }),
                Some(_),
            ) => {
                let shortest = self.longest_payload();
                let shorter = (len.next_power_of_two() / 4).max(shortest);
                self.longest_zero = self.longest_zero.min(if len > shortest { shorter } else { 0 });
                self.owed.push(request.range());
            }
            (Some(rejection), _) => {
                return Err(self.rejected(Operation::Write, request.offset, rejection));
            }
        }
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        self.run.checkpoint()?;
        while self.connection.in_flight() >= self.depth || self.zeroing_bytes >= MOST_ZEROING {
            self.reap()?;
        }
        Ok(())
    }

    /// Like [`Channel::zero`], but leaves what is owed.
    fn zero_some(&mut self, range: Range<u64>) -> Result<u64> {
        self.make_room()?;
        if self.longest_zero == 0 {
            let len = (range.end - range.start).min(ZEROS.len() as u64);
            self.write(&ZEROS[..len as usize], range.start)?;
            return Ok(range.start + len);
        }
        let len = (range.end - range.start).min(self.pace.len).min(self.longest_zero);
        let (flags, ahead) = (self.zero_flags(), self.connection.in_flight() as u32);
        let part = range.start..range.start + len;
        let sent = self.connection.send(command::WRITE_ZEROES, flags, part, &[]);
        self.zeroing.insert(sent.during(Operation::Write, self.name)?, (Instant::now(), ahead));
        self.note_zeroing(self.zeroing_bytes + len);
        Ok(range.start + len)
    }

    fn pay_owed(&mut self) -> Result<()> {
        while let Some(range) = self.owed.pop() {
            let end = self.zero_some(range.clone())?;
            self.recount_if_written(end - range.start);
            self.owed.extend(Some(end..range.end).filter(|rest| !rest.is_empty()));
        }
        Ok(())
    }

    /// Corrects the counts if bytes that were to be zeroed have just been written instead.
    fn recount_if_written(&self, len: u64) {
        if self.longest_zero == 0 {
            self.run.count(|tally| {
                let moved = len.min(tally.zeros.zeroed);
                tally.zeros.zeroed -= moved;
                tally.zeros.written += moved;
            });
        }
    }

    fn take_read(&mut self, cookie: u64) -> Result<Vec<u8>> {
        let done = self.connection.complete(Some(cookie)).during(Operation::Read, self.name)?;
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

    fn abilities(&self) -> Abilities {
        Abilities {
            size: Some(self.connection.terms.export.size),
            block: self.block(),
            longest_read: self.longest_payload(),
            reads_ahead: true,
            zeroes: self.longest_zero > 0,
            zeroes_fast: self.longest_zero > 0 && self.offers(offers::FAST_ZERO),
            round_trip: self.connection.terms.round_trip,
        }
    }

    fn another(&self) -> Option<BoxedChannel<'a>> {
        let terms = self.offers(offers::MULTI_CONN).then_some(self.connection.terms)?;
        let patience = FURTHER_HANDSHAKE + 10 * terms.round_trip;
        let further = self.connection.remote.connect(Some(patience)).ok()?;
        let alike = (further.terms.export, further.terms.sizes) == (terms.export, terms.sizes);
        alike.then(|| Self::open(self.run, further, self.name))
    }

    fn set_depth(&mut self, requests: usize) {
        self.depth = requests;
    }

    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>> {
        if self.connection.terms.context.is_none() {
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

    fn start_read(&mut self, range: Range<u64>) -> Result<Ticket> {
        let fits = range.end - range.start <= self.longest_payload();
        let cookie = fits.then(|| self.ask_to_read(range.clone())).transpose()?;
        Ok(Ticket { range, cookie })
    }

    fn finish_read(&mut self, ticket: Ticket) -> Result<&[u8]> {
        let spent = std::mem::take(&mut self.last_read);
        if spent.capacity() > 0 {
            self.connection.recycle(spent);
        }
        match ticket.cookie {
            Some(cookie) => self.last_read = self.take_read(cookie)?,
            // The other end's blocks are larger than this server's payloads.
            None => {
                for part in pieces(ticket.range, self.longest_payload()) {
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
            let (flags, end) = (self.write_flags(), offset + part.len() as u64);
            let sent = self.connection.send(command::WRITE, flags, offset..end, part);
            offset = sent.map(|_| end).during(Operation::Write, self.name)?;
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<u64> {
        self.pay_owed()?;
        let end = self.zero_some(range.clone())?;
        self.recount_if_written(end - range.start);
        Ok(end)
    }

    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool> {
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

    fn settle(&mut self) -> Result<()> {
        loop {
            self.pay_owed()?;
            if self.connection.in_flight() == 0 {
                return Ok(());
            }
            self.run.checkpoint()?;
            self.reap()?;
        }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.offers(offers::FLUSH) {
            return Ok(());
        }
        let cached = self.run.streamed().min(LARGEST_CACHE);
        self.connection.extra_patience = Duration::from_secs(cached / SLOWEST_FLUSH);
        let done = self.connection.call(command::FLUSH, 0, 0..0);
        self.connection.extra_patience = Duration::ZERO;
        match done.during(Operation::Flush, self.name)?.rejection.map(Fault::from) {
            None => Ok(()),
            // nbdkit 1.32 offers oldstyle clients a flush that it does not have.
            Some(fault) if fault.is(Errno::INVAL) && self.connection.terms.oldstyle => {
                self.run.warn(&fault.on(Operation::Flush, self.name));
                Ok(())
            }
            Some(fault) => Err(fault.on(Operation::Flush, self.name)),
        }
    }
}
