//! The last step: reading and writing, by several threads where that hides waiting.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::flow::PIECE;
use super::holes::runs;
use super::{Buffer, Fault, Result, Transfer, fault};
use crate::error::Operation;
use crate::metadata::Kind;
use crate::run::DEVICE_FULL;
use crate::run::Step;
use crate::sys::{self, Errno};

/// Small enough to stay in the processor's cache, and for hundreds of workers to have one each.
const BUFFER: u64 = 256 << 10;
/// Network filesystems reward requests of this size when a file is large.
const LARGE_BUFFER: u64 = 1 << 20;
/// Below this, starting threads costs more than it saves.
const WIDE_FROM: u64 = 4 * PIECE;
/// How far ahead a single stream asks a server for data.
const READ_AHEAD: u64 = 8 << 20;

impl Transfer<'_> {
    /// Streams a range, in parallel if it is large. Returns where it ended.
    pub(super) fn stream_wide(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        if range.end - range.start < WIDE_FROM {
            return self.stream(range, buffer);
        }
        sys::advise_sequential(self.files.source);
        let route = self.files.route;
        // A server's data is still fetched in parallel, which gains more than ordered writes do.
        let waits_for_writes =
            !route.source.is_remote() && route.destination.writes_best_in_order();
        if route.source.reads_best_in_order() || waits_for_writes {
            return self.stream(range, buffer);
        }
        if !route.takes_scattered_writes {
            return self.stream_reading_ahead(range, buffer);
        }
        let copy = |piece, buffer: &mut Buffer| self.stream(piece, buffer);
        self.flow.streams(self.run, route).spread(range, PIECE, buffer, copy)
    }

    /// Writes in order, while the page cache fetches what comes next.
    fn stream_reading_ahead(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        let (mut at, mut asked_to) = (range.start, range.start);
        while at < range.end {
            // The kernel cuts each hint to about one read-ahead window.
            while self.files.route.source.is_remote() && asked_to < range.end.min(at + READ_AHEAD) {
                sys::read_ahead(self.files.source, asked_to, BUFFER / 2);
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
    pub(super) fn stream(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        let size = self.files.source_metadata.size;
        let large = size >= WIDE_FROM && self.files.route.destination.is_remote();
        let mut at = range.start;
        while at < range.end {
            // Looking past the known end nearly always finds nothing, so it starts small.
            let len = if large { LARGE_BUFFER } else { BUFFER };
            let len = if at == size { super::BLOCK } else { len.min(range.end - at) };
            let data = self.flow.buffers.take(buffer, self.flow.allowance(len.min(range.end - at)));
            let len = data.len() as u64;
            let read = || sys::read_at(self.files.source, data, at).map(|len| len as u64);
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
    pub(super) fn stream_to_end(&self, buffer: &mut Buffer) -> Result<()> {
        let mut at = 0;
        loop {
            // Some files of procfs give their contents only to the first read.
            let data = self.flow.buffers.take(buffer, self.flow.allowance(BUFFER));
            let len = data.len() as u64;
            // A signal may go to another thread, so a pipe is waited for a little at a time.
            while self.files.source_metadata.kind != Kind::File
                && !sys::is_ready(self.files.source, false)
            {
                self.checkpoint()?;
            }
            match self.metered(len, || sys::read(self.files.source, data).map(|len| len as u64))? {
                Ok(0) if self.files.seekable => return self.extend_to(at),
                Ok(0) => return Ok(()),
                Ok(len) => {
                    self.put(&data[..len as usize], at)?;
                    at += len;
                }
                Err(Errno::AGAIN) if self.files.source_metadata.kind == Kind::File => {
                    sys::set_blocking(self.files.source).map_err(|e| fault(Operation::Read, e))?;
                }
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(errno) => return Err(fault(Operation::Read, errno)),
            }
        }
    }

    fn put(&self, data: &[u8], mut at: u64) -> Result<()> {
        let write = |data: &[u8], at| {
            match self.files.seekable {
                true => self.write_all_at(data, at)?,
                false => self.write_all(data)?,
            }
            self.count(Step::Stream, data.len() as u64);
            Ok(())
        };
        if self.files.seekable && self.find_zeros.load(Relaxed) {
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
            match sys::write_at(self.files.destination, data, self.to(at)) {
                Ok(0) => return Err(fault(Operation::Write, Errno::NOSPC)),
                Ok(len) => (data, at) = (&data[len..], at + len as u64),
                // gvfs takes a file's bytes only in order, and without offsets.
                Err(Errno::SPIPE) if at == self.written_to.load(Relaxed) => {
                    self.write_all(data)?;
                    (data, at) = (&[], at + data.len() as u64);
                }
                Err(errno) => return Err(fault(Operation::Write, errno)),
            }
        }
        self.written_to.fetch_max(at, Relaxed);
        Ok(())
    }

    fn write_all(&self, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            match sys::write(self.files.destination, data) {
                Ok(0) | Err(Errno::NOSPC) => {
                    let full = fault(Operation::Write, Errno::NOSPC);
                    let is_file =
                        sys::stat(self.files.destination).is_ok_and(|it| it.kind == Kind::File);
                    return Err(Fault { detail: (!is_file).then_some(DEVICE_FULL), ..full });
                }
                Ok(len) if len == data.len() => break,
                // A signal cuts a write short if some of it has gone already.
                Ok(len) => {
                    data = &data[len..];
                    self.checkpoint()?;
                }
                Err(Errno::INTR) => self.checkpoint()?,
                Err(Errno::AGAIN) => {
                    self.checkpoint()?;
                    sys::is_ready(self.files.destination, true);
                }
                Err(errno) => return Err(fault(Operation::Write, errno)),
            }
        }
        Ok(())
    }
}
