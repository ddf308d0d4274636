//! Trying the steps in their order, for a whole file or a part of one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::{Buffer, Result, Transfer, fault};
use crate::error::{Cause, Operation};
use crate::metadata::{Kind, Metadata};
use crate::report::Bytes;
use crate::run::Step;
use crate::storage::Filesystem;
use crate::sys::Errno;

impl Transfer<'_> {
    /// Copies a whole file into an empty one, or into a pipe or device.
    pub fn whole(self, buffer: &mut Buffer) -> Result<Bytes> {
        let Metadata { kind, size, .. } = *self.files.source_metadata;
        let size = if kind == Kind::File { size } else { 0 };
        self.run.tally.bytes_found.add(size);
        let result = match self.share_whole(size) {
            Ok(true) => Ok(()),
            // A size of zero proves nothing: procfs says it of every file.
            Ok(false) if size == 0 || !self.files.seekable => self.stream_to_end(buffer),
            Ok(false) => self.whole_by_ranges(size, buffer),
            Err(fault) => Err(fault),
        };
        result.map(|()| self.bytes.get())
    }

    fn whole_by_ranges(&self, size: u64, buffer: &mut Buffer) -> Result<()> {
        let start = self.copy_with_helpers(0, buffer, drop)?;
        let mut end = match self.copy(start..size, buffer) {
            // Some files of FUSE and sysfs have a size and yet can only be read in order.
            Err(fault)
                if (fault.operation, self.bytes.get().total()) == (Operation::Read, 0)
                    && fault.cause.is(Errno::SPIPE) =>
            {
                return self.stream_to_end(buffer);
            }
            reached => reached?,
        };
        if end < size {
            self.check_not_shrunk(size)?;
        } else if !self.files.route.source.is_ordinary() {
            end = self.stream(size..u64::MAX, buffer)?;
        }
        self.extend_to(end)
    }

    /// Copies part of a file to `to` in another, and makes the destination reach the part's end.
    pub fn part(mut self, range: Range<u64>, to: u64, buffer: &mut Buffer) -> Result<Bytes> {
        self.shift = to.wrapping_sub(range.start);
        self.is_only_writer = false;
        self.written_to = range.start.into();
        self.run.tally.bytes_found.add(range.end - range.start);
        let shareable = self.shareable(&range);
        let mut at = range.start;
        if !shareable.is_empty() {
            at = self.copy(at..shareable.start, buffer)?;
        }
        if !shareable.is_empty() && at == shareable.start {
            at = self.share_range(shareable)?;
        }
        if self.copy(at..range.end, buffer)? < range.end {
            return Err(fault(Operation::Read, Cause::Changed));
        }
        if self.written_to.load(Relaxed) < range.end
            && self.destination_size()? < self.to(range.end)
        {
            self.extend_to(range.end)?;
        }
        Ok(self.bytes.get())
    }

    /// Copies a range by every step but sharing. Returns where it ended: early, if the file does.
    pub(super) fn copy(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        let mut at = range.start;
        let mut has_map = self.may_have_holes();
        while at < range.end {
            let data = match has_map {
                true => self.next_data(at..range.end, &mut has_map)?,
                false => at..range.end,
            };
            self.count(Step::Skip, data.start - at);
            let offloaded_to = match self.files.route.destination {
                Filesystem::Ceph => self.offload_objects(data.clone(), buffer)?,
                _ => self.offload(data.clone())?,
            };
            at = self.stream_wide(offloaded_to..data.end, buffer)?;
            if at < data.end {
                break;
            }
        }
        Ok(at)
    }
}
