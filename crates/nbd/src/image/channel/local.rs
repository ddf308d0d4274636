//! A channel to a file or a block device.

use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use offcopy_core::Operation;
use offcopy_core::unstable::sys::{drop_cache, end_of, resize};

use super::interface::{BoxedChannel, Capabilities, Channel, PendingRead, REQUEST};
use super::zero_length::ZeroLength;
use crate::disk::{Buffer, Disk, Extent};
use crate::fault::During;
use crate::image::run::{Result, Run};
use crate::sys;

/// Write-back starts after this many bytes, so that the last flush has little left to do.
const WRITE_BEHIND: u64 = 16 << 20;
const EXTENTS_AT_ONCE: usize = 4096;

pub struct Local<'a> {
    run: &'a Run<'a>,
    disk: &'a Disk,
    name: &'a Path,
    /// For a file that takes the source's size: how many of its old bytes are kept. Past those it
    /// counts as zeros.
    kept: Option<u64>,
    buffer: Buffer,
    zero_length: ZeroLength,
    /// The range and the bytes of the writes whose write-back has not been started.
    dirty: Option<(Range<u64>, u64)>,
}

impl<'a> Local<'a> {
    pub fn open(
        run: &'a Run<'a>,
        disk: &'a Disk,
        name: &'a Path,
        kept: Option<u64>,
    ) -> BoxedChannel<'a> {
        let (buffer, zero_length) = (Buffer::default(), ZeroLength::START);
        Box::new(Self { run, disk, name, kept, buffer, zero_length, dirty: None })
    }
}

impl<'a> Channel<'a> for Local<'a> {
    fn name(&self) -> &Path {
        self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            size: self.kept.is_none().then_some(self.disk.size),
            block: 1,
            longest_read: REQUEST,
            reads_ahead: false,
            takes_any_order: self.kept == Some(0) && !self.run.options.allocated,
            shares_cores: false,
            zeroes: true,
            zeroes_fast: true,
            round_trip: Duration::ZERO,
        }
    }

    fn another(&self) -> Option<BoxedChannel<'a>> {
        Some(Self::open(self.run, self.disk, self.name, self.kept))
    }

    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>> {
        let kept = self.kept.unwrap_or(u64::MAX);
        if range.start >= kept {
            return Ok(vec![Extent { end: range.end, hole: true, zero: true }]);
        }
        self.disk
            .extents(range.start..range.end.min(kept), EXTENTS_AT_ONCE)
            .during(Operation::Read, self.name)
    }

    fn finish_read(&mut self, PendingRead { range, .. }: PendingRead) -> Result<&[u8]> {
        let data = self.buffer.first((range.end - range.start) as usize);
        let data = data.during(Operation::Read, self.name)?;
        let end = match self.kept {
            Some(_) if self.run.is_copying() => {
                end_of(self.disk.as_fd()).during(Operation::Read, self.name)?
            }
            _ => range.end,
        };
        let (present, past_end) =
            data.split_at_mut((end.clamp(range.start, range.end) - range.start) as usize);
        self.disk.read(present, range.start).during(Operation::Read, self.name)?;
        past_end.fill(0);
        Ok(data)
    }

    fn write(&mut self, data: &[u8], offset: u64) -> Result<()> {
        self.run.note_write();
        self.disk.write(data, offset).during(Operation::Write, self.name)?;
        let (range, bytes) = self.dirty.get_or_insert((offset..offset, 0));
        *range = range.start.min(offset)..range.end.max(offset + data.len() as u64);
        *bytes += data.len() as u64;
        if let Some((range, _)) = self.dirty.take_if(|(_, bytes)| *bytes >= WRITE_BEHIND) {
            // It is a hint. The flush reports what goes wrong.
            let _ = sys::write_out(self.disk.as_fd(), &range);
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<u64> {
        let part = range.start..range.end.min(range.start + self.zero_length.len);
        self.run.note_write();
        let started = Instant::now();
        let zeroed = self.disk.zero(&part, self.run.options.allocated, self.run.cancel);
        self.zero_length.observe(part.end - part.start, started.elapsed());
        zeroed.map(|()| part.end).during(Operation::Write, self.name)
    }

    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool> {
        self.run.note_write();
        self.disk.zero_fast(&range, self.run.options.allocated).during(Operation::Write, self.name)
    }

    fn extend(&mut self, size: u64) -> Result<()> {
        if self.kept.is_some_and(|kept| kept < size) { self.resize(size) } else { Ok(()) }
    }

    fn resize(&mut self, size: u64) -> Result<()> {
        // Even a truncation to the same size would change the file's time.
        if end_of(self.disk.as_fd()) == Ok(size) {
            return Ok(());
        }
        self.run.note_write();
        resize(self.disk.as_fd(), size).during(Operation::Resize, self.name)
    }

    fn flush(&mut self) -> Result<()> {
        self.disk.flush().during(Operation::Flush, self.name)?;
        if self.run.options.verify {
            // The comparison should read the storage and not the cache, where that can be had.
            let _ = drop_cache(self.disk.as_fd());
        }
        Ok(())
    }
}
