//! The last step: reading and writing, by several threads where that hides waiting.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::holes::runs;
use super::{Fault, Result, Transfer, fault};
use crate::error::Operation;
use crate::report::Step;
use crate::run::DEVICE_FULL;
use crate::sys::{self, Errno};

/// Small enough to stay in the processor's cache, and for hundreds of workers to have one each.
const BUFFER: u64 = 256 << 10;
/// Network filesystems reward requests of this size when a file is large.
const LARGE_BUFFER: u64 = 1 << 20;
/// What a thread takes at a time. Smaller evens out the end; larger keeps read-ahead going.
pub(super) const PIECE: u64 = 2 << 20;
/// Below this, starting threads costs more than it saves.
const WIDE_FROM: u64 = 4 * PIECE;
/// How far ahead a single stream asks a server for data.
const READ_AHEAD: u64 = 8 << 20;

fn sized(buffer: &mut Vec<u8>, len: u64) -> &mut [u8] {
    let len = len as usize;
    let page = super::BLOCK as usize;
    if buffer.len() < len + page {
        *buffer = vec![0; len.next_power_of_two() + page];
    }
    // malloc starts just past a page boundary, where some processors copy three times as slowly.
    let start = buffer.as_ptr().addr().wrapping_neg() % page;
    &mut buffer[start..][..len]
}

impl Transfer<'_> {
    /// Streams a range, in parallel if it is large. Returns where it ended.
    pub(super) fn stream_wide(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<u64> {
        if range.end - range.start < WIDE_FROM {
            return self.stream(range, buffer);
        }
        sys::advise_sequential(self.ends.source);
        if !self.ends.route.takes_scattered_writes {
            return self.stream_reading_ahead(range, buffer);
        }
        let copy = |piece, buffer: &mut Vec<u8>| self.stream(piece, buffer);
        self.flow.streams(self.run, self.ends.route).spread(range, PIECE, buffer, copy)
    }

    /// Writes in order, while the page cache fetches what comes next.
    fn stream_reading_ahead(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<u64> {
        let (mut at, mut asked_to) = (range.start, range.start);
        while at < range.end {
            // The kernel cuts each hint to about one read-ahead window.
            while self.ends.route.source.is_remote() && asked_to < range.end.min(at + READ_AHEAD) {
                sys::read_ahead(self.ends.source, asked_to, BUFFER / 2);
                asked_to += BUFFER / 2;
            }
            let end = range.end.min(at + PIECE);
            at = self.stream(at..end, buffer)?;
            if at < end {
                break;
            }
        }
        Ok(at)
    }

    /// Streams a range on this thread. Returns where it ended: early, if the file does.
    pub(super) fn stream(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<u64> {
        let size = self.ends.source_metadata.size;
        let large = size >= WIDE_FROM && self.ends.route.destination.is_remote();
        let mut at = range.start;
        while at < range.end {
            // Looking past the known end nearly always finds nothing, so it starts small.
            let len = if large { LARGE_BUFFER } else { BUFFER };
            let len = if at == size { super::BLOCK } else { len.min(range.end - at) };
            let data = sized(buffer, self.flow.allowance(len.min(range.end - at)));
            let len = data.len() as u64;
            let read = || sys::read_at(self.ends.source, data, at).map(|len| len as u64);
            match self.metered(len, read)? {
                Ok(0) => break,
                Ok(len) => {
                    self.put(&data[..len as usize], at)?;
                    at += len;
                }
                Err(errno) => return Err(fault(Operation::Read, errno)),
            }
        }
        Ok(at)
    }

    /// Streams from where the source stands to its end, for pipes, devices and procfs.
    pub(super) fn stream_to_end(&self, buffer: &mut Vec<u8>) -> Result<()> {
        let mut at = 0;
        loop {
            // Some files of procfs give their contents only to the first read.
            let data = sized(buffer, self.flow.allowance(BUFFER));
            let len = data.len() as u64;
            match self.metered(len, || sys::read(self.ends.source, data).map(|len| len as u64))? {
                Ok(0) if self.ends.seekable => return self.extend_to(at),
                Ok(0) => return Ok(()),
                Ok(len) => {
                    self.put(&data[..len as usize], at)?;
                    at += len;
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(fault(Operation::Read, errno)),
            }
        }
    }

    fn put(&self, data: &[u8], mut at: u64) -> Result<()> {
        let write = |data: &[u8], at| {
            match self.ends.seekable {
                true => self.write_all_at(data, at)?,
                false => self.write_all(data)?,
            }
            self.count(Step::Stream, data.len() as u64);
            Ok(())
        };
        if self.ends.seekable && self.find_zeros.load(Relaxed) {
            for (is_zero, run) in runs(data, self.to(at)) {
                match is_zero {
                    true => self.count(Step::Skip, run.len() as u64),
                    false => write(run, at)?,
                }
                at += run.len() as u64;
            }
        } else {
            write(data, at)?;
        }
        Ok(())
    }

    pub(super) fn write_all_at(&self, mut data: &[u8], mut at: u64) -> Result<()> {
        while !data.is_empty() {
            match sys::write_at(self.ends.destination, data, self.to(at)) {
                Ok(0) => return Err(fault(Operation::Write, Errno::NOSPC)),
                Ok(len) => (data, at) = (&data[len..], at + len as u64),
                Err(errno) => return Err(fault(Operation::Write, errno)),
            }
        }
        self.written_to.fetch_max(at, Relaxed);
        Ok(())
    }

    fn write_all(&self, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            match sys::write(self.ends.destination, data) {
                Ok(0) | Err(Errno::NOSPC) => {
                    let full = fault(Operation::Write, Errno::NOSPC);
                    return Err(Fault { detail: Some(DEVICE_FULL), ..full });
                }
                Ok(len) => data = &data[len..],
                Err(Errno::INTR) => self.checkpoint()?,
                Err(errno) => return Err(fault(Operation::Write, errno)),
            }
        }
        Ok(())
    }
}
