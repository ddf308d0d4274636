//! Comparing the bytes of two open files. Every byte is read, holes too.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use super::flow::PIECE;
use super::{Buffer, Flow};
use crate::entry::Entry;
use crate::error::{Cause, Error, Operation};
use crate::metadata::{Kind, Metadata};
use crate::run::Run;
use crate::run::Step;
use crate::sys::{self, Errno};

/// What is read from each file at a time. Both halves stay in the processor's cache.
const CHUNK: u64 = 128 << 10;

/// One of the two files.
#[derive(Clone, Copy)]
pub(crate) struct Compared<'a> {
    pub entry: Entry<'a>,
    pub fd: BorrowedFd<'a>,
    pub metadata: &'a Metadata,
}

pub(crate) struct Comparison<'a> {
    pub run: &'a Run<'a>,
    pub flow: &'a Flow,
    pub files: [Compared<'a>; 2],
    /// Whether the bytes are the job's own work, and so count as streamed.
    pub counted: bool,
}

impl Comparison<'_> {
    /// The first offset below `limit` at which the two differ, or at which only one has ended.
    pub fn first_difference(&self, limit: u64, buffer: &mut Buffer) -> Result<Option<u64>, Error> {
        let regular = self.files.iter().all(|file| file.metadata.kind == Kind::File);
        let size = self.files[0].metadata.size.min(self.files[1].metadata.size).min(limit);
        let mut from = 0;
        if regular && size >= 4 * PIECE {
            self.files.iter().for_each(|file| sys::advise_sequential(file.fd));
            from = self.scan_wide(size, buffer)?;
            if from < size {
                return Ok(Some(from));
            }
        }
        self.scan(from..limit, buffer)
    }

    /// Compares pieces in parallel. Returns how far the two are the same.
    fn scan_wide(&self, size: u64, buffer: &mut Buffer) -> Result<u64, Error> {
        let mut sides = self.files.map(|file| (file.fd, file.metadata.identity.device));
        // The window is sized by its source, and here it is the slower side that counts.
        sides.sort_by_key(|&side| !self.run.mounts.filesystem(side).is_remote());
        let (mut route, failure) = (None, OnceLock::new());
        let route = self.run.mounts.route(sides[0], sides[1], &mut route);
        let scan = |piece: Range<u64>, buffer: &mut Buffer| {
            let found = self.scan(piece.clone(), buffer).map_err(|error| _ = failure.set(error));
            Ok(found.map_or(0, |found| found.unwrap_or(piece.end)))
        };
        let reached = self.flow.streams(self.run, route).spread::<()>(0..size, PIECE, buffer, scan);
        failure.into_inner().map_or(Ok(reached.unwrap_or(0)), Err)
    }

    /// The first offset in `range` at which the two differ, or at which only one has ended.
    pub fn scan(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<Option<u64>, Error> {
        let mut at = range.start;
        while at < range.end {
            // One byte more than is expected shows the end without a further call.
            let expected = self.files[0].metadata.size.checked_sub(at).filter(|&left| left > 0);
            let len = expected.map_or(CHUNK, |left| left + 1).min(CHUNK).min(range.end - at);
            let both = self.flow.buffers.take(buffer, 2 * self.flow.allowance(len));
            let len = both.len() / 2;
            let (first, second) = both.split_at_mut(len);
            let booking = self.flow.book(self.run, len as u64);
            let first = self.read(self.files[0], first, at)?;
            let second = self.read(self.files[1], second, at)?;
            if self.counted {
                self.run.tally.bytes.add(Step::Stream, first.len() as u64);
            }
            self.flow.settle(self.run, booking, first.len() as u64);
            if first != second {
                let same = first.iter().zip(second).take_while(|(a, b)| a == b).count();
                return Ok(Some(at + same as u64));
            }
            if first.len() < len {
                break;
            }
            at += len as u64;
        }
        Ok(None)
    }

    /// Fills `buffer`, unless the file ends first.
    fn read<'b>(
        &self,
        file: Compared<'_>,
        buffer: &'b mut [u8],
        at: u64,
    ) -> Result<&'b [u8], Error> {
        let seekable = matches!(file.metadata.kind, Kind::File | Kind::BlockDevice);
        let mut len = 0;
        while len < buffer.len() {
            self.run.pulse();
            if self.run.is_stopped() {
                return Err(file.entry.error(Operation::Read, Cause::Stopped));
            }
            let read = match seekable {
                true => sys::read_at(file.fd, &mut buffer[len..], at + len as u64),
                false if !sys::is_ready(file.fd, false) => continue,
                false => sys::read(file.fd, &mut buffer[len..]),
            };
            match read {
                Ok(0) => break,
                Ok(more) => len += more,
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Err(errno) => return Err(file.entry.error(Operation::Read, errno)),
            }
            if file.metadata.kind == Kind::File && at + len as u64 == file.metadata.size {
                break;
            }
        }
        Ok(&buffer[..len])
    }
}
