//! Making a range read as zeros: by changing metadata where that works, and else by writing.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use offcopy_core::{Cancel, Cause};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstat, major, minor};
use rustix::io::{Errno, retry_on_intr};

use super::file::Disk;
use crate::fault::Result;

const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);
const ZERO: FallocateFlags = FallocateFlags::ZERO_RANGE;
/// How much the kernel may zero by writing in one call, which nothing can interrupt.
const SLOW_PIECE: u64 = 32 << 20;

pub static ZEROS: [u8; 256 << 10] = [0; 256 << 10];

/// Whether every byte is zero. The comparison is the C library's `memcmp`, which uses the widest
/// vectors that the processor has and stops at the first difference.
pub fn is_zero(bytes: &[u8]) -> bool {
    // One page of zeros stays in the fastest cache.
    bytes.chunks(4096).all(|page| page == &ZEROS[..page.len()])
}

/// Cuts `range` into parts of at most `len` bytes.
pub fn pieces(range: Range<u64>, len: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(len as usize).map(move |start| start..end.min(start + len))
}

impl Disk {
    /// Says whether the storage supports `mode`.
    fn allocate(&self, mode: FallocateFlags, range: &Range<u64>) -> Result<bool> {
        let done = retry_on_intr(|| fallocate(self, mode, range.start, range.end - range.start));
        self.forget_data(range);
        match done {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NODEV | Errno::INVAL) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The whole sectors in `range`.
    fn sectors(&self, range: &Range<u64>) -> Range<u64> {
        let sector = self.sector.unwrap_or(1);
        let start = range.start.next_multiple_of(sector).min(range.end);
        start..(range.end / sector * sector).max(start)
    }

    /// Zeroes `range` without writing zeros, or else says `false` and changes nothing.
    pub fn zero_fast(&self, range: &Range<u64>, allocated: bool) -> Result<bool> {
        if range.is_empty() {
            return Ok(true);
        }
        if self.sector.is_none() {
            return Ok(!allocated && self.allocate(PUNCH, range)? || self.allocate(ZERO, range)?);
        }
        // On a device only punching promises not to write zeros. Linux empties the range's cached
        // pages, dirty or not, before it finds that a device cannot, so it must be asked first.
        let is_first = !self.has_punched.load(Relaxed);
        if allocated || self.sectors(range) != *range || is_first && !self.device_zeroes() {
            return Ok(false);
        }
        // A loop device claims to punch holes until a try has failed. Flush before the first try,
        // or its failure would lose the dirty pages.
        if is_first {
            self.flush()?;
        }
        let done = self.allocate(PUNCH, range)?;
        self.has_punched.store(done, Relaxed);
        if !done {
            fadvise(self, 0, None, Advice::DontNeed)?;
        }
        Ok(done)
    }

    /// Whether the device says that it zeroes without being sent zeros.
    fn device_zeroes(&self) -> bool {
        let Ok(stat) = fstat(self) else { return false };
        let device = format!("/sys/dev/block/{}:{}", major(stat.st_rdev), minor(stat.st_rdev));
        let read =
            |queue| std::fs::read_to_string(format!("{device}/{queue}/write_zeroes_max_bytes"));
        // A partition's queue is that of its disk.
        read("queue").or_else(|_| read("../queue")).is_ok_and(|most| most.trim() != "0")
    }

    /// Zeroes `range` however long it takes. With `allocated` it has storage afterwards.
    pub fn zero(&self, range: &Range<u64>, allocated: bool, cancel: &Cancel) -> Result<()> {
        let whole = self.sectors(range);
        self.write_zeros(range.start..whole.start)?;
        self.write_zeros(whole.end..range.end)?;
        if self.zero_fast(&whole, allocated)? {
            return Ok(());
        }
        for piece in pieces(whole, SLOW_PIECE) {
            if cancel.is_cancelled() {
                return Err(Cause::Stopped.into());
            }
            if self.sector.is_none() || !self.allocate(ZERO, &piece)? {
                self.write_zeros(piece)?;
            }
        }
        Ok(())
    }

    fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        pieces(range, ZEROS.len() as u64)
            .try_for_each(|part| self.write(&ZEROS[..(part.end - part.start) as usize], part.start))
    }

    /// Gives back what storage it cheaply can. The range may read as anything afterwards.
    pub fn trim(&self, range: &Range<u64>) -> Result<()> {
        match self.sector {
            None => self.allocate(PUNCH, range).map(drop),
            Some(_) => self.zero_fast(&self.sectors(range), false).map(drop),
        }
    }
}
