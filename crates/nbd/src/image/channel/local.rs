//! A channel to a file or a block device.

use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use offcopy_core::Operation;
use offcopy_core::unstable::sys::{drop_cache, resize};

use super::{Abilities, BoxedChannel, Channel, Pace, REQUEST, Ticket};
use crate::disk::{Buffer, Disk, Extent};
use crate::fault::During;
use crate::image::run::{Result, Run};
use crate::sys;

/// Writing out starts after this many bytes, so that the last flush has little left to do.
const WRITE_BEHIND: u64 = 16 << 20;
const EXTENTS_AT_ONCE: usize = 4096;

pub struct Local<'a> {
    run: &'a Run<'a>,
    disk: &'a Disk,
    name: &'a Path,
    /// Whether it is a file that has just been emptied.
    grows: bool,
    buffer: Buffer,
    pace: Pace,
    /// Where the writes lie that have not been pushed towards the storage, and their bytes.
    unpushed: Option<(Range<u64>, u64)>,
}

impl<'a> Local<'a> {
    pub fn open(run: &'a Run<'a>, disk: &'a Disk, name: &'a Path, grows: bool) -> BoxedChannel<'a> {
        let (buffer, pace) = (Buffer::default(), Pace::START);
        Box::new(Self { run, disk, name, grows, buffer, pace, unpushed: None })
    }
}

impl<'a> Channel<'a> for Local<'a> {
    fn name(&self) -> &Path {
        self.name
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            size: (!self.grows).then_some(self.disk.size),
            block: 1,
            longest_read: REQUEST,
            reads_ahead: false,
            zeroes: true,
            zeroes_fast: true,
            round_trip: Duration::ZERO,
        }
    }

    fn another(&self) -> Option<BoxedChannel<'a>> {
        Some(Self::open(self.run, self.disk, self.name, self.grows))
    }

    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>> {
        if self.grows {
            return Ok(vec![Extent { end: range.end, hole: true, zero: true }]);
        }
        self.disk.extents(range, EXTENTS_AT_ONCE).during(Operation::Read, self.name)
    }

    fn finish_read(&mut self, Ticket { range, .. }: Ticket) -> Result<&[u8]> {
        let data = self.buffer.first((range.end - range.start) as usize);
        let data = data.during(Operation::Read, self.name)?;
        self.disk.read(data, range.start).during(Operation::Read, self.name)?;
        Ok(data)
    }

    fn write(&mut self, data: &[u8], offset: u64) -> Result<()> {
        self.disk.write(data, offset).during(Operation::Write, self.name)?;
        let (range, bytes) = self.unpushed.get_or_insert((offset..offset, 0));
        range.end = range.end.max(offset + data.len() as u64);
        *bytes += data.len() as u64;
        if let Some((range, _)) = self.unpushed.take_if(|(_, bytes)| *bytes >= WRITE_BEHIND) {
            // It is a hint. The flush reports what goes wrong.
            let _ = sys::write_out(self.disk.as_fd(), &range);
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<u64> {
        let part = range.start..range.end.min(range.start + self.pace.len);
        let started = Instant::now();
        let zeroed = self.disk.zero(&part, self.run.options.allocated, self.run.cancel);
        self.pace.observe(part.end - part.start, started.elapsed());
        zeroed.map(|()| part.end).during(Operation::Write, self.name)
    }

    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool> {
        self.disk.zero_fast(&range, self.run.options.allocated).during(Operation::Write, self.name)
    }

    fn resize(&mut self, size: u64) -> Result<()> {
        resize(self.disk.as_fd(), size).during(Operation::Resize, self.name)
    }

    fn flush(&mut self) -> Result<()> {
        self.disk.flush().during(Operation::Flush, self.name)?;
        if self.run.options.verify {
            // The comparison should see what the storage has, if the cache can be made to yield.
            let _ = drop_cache(self.disk.as_fd());
        }
        Ok(())
    }
}
