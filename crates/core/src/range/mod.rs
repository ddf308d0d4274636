//! Bytes from one open file to another, by the cheapest step that works: skip, share, offload,
//! stream.
//!
//! Invariants:
//! - A refused step falls back from the offset that it reached.
//! - Only `read` may declare the end of a file early, and every pass advances or stops.
//! - The last bytes are written last, so a file that has its final size has all its data.

mod compare;
mod flow;
mod helpers;
mod holes;
mod objects;
mod offload;
mod resume;
mod share;
mod stream;
mod window;

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(crate) use compare::{Compared, Comparison};
pub(crate) use flow::Flow;
pub(crate) use helpers::{CopyPiece, Helpers};

use crate::error::{Cause, IntoCause, Operation};
use crate::metadata::{Kind, Metadata};
use crate::report::{ByteCounter, Bytes, Step};
use crate::run::Run;
use crate::storage::{Filesystem, OnDevice, Route};
use crate::sys::{self, Errno};

/// The unit of holes and of shared ranges on nearly every filesystem.
pub(crate) const BLOCK: u64 = 4096;

/// Whether a copy shares its source's blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reflink {
    /// Share where the storage can.
    #[default]
    Auto,
    /// Share, or fail with the cause.
    Always,
    /// Never share. This also turns offload off, because the kernel may share when it copies.
    Never,
}

/// Where a copy gets holes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sparse {
    /// Where the source has them.
    #[default]
    Auto,
    /// Also wherever a block is all zeros.
    Always,
    /// Nowhere: every byte is read and written.
    Never,
    /// Wherever a block is all zeros, found by reading every byte. This is for filesystems whose
    /// map of holes cannot be trusted.
    Scan,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DataOptions {
    pub reflink: Reflink,
    pub sparse: Sparse,
    /// The most bytes in one call, for sources whose writers wait while a call lasts.
    pub longest_call: Option<u64>,
}

/// A failed step, before the caller adds the paths.
#[derive(Debug)]
pub(crate) struct Fault {
    pub operation: Operation,
    pub cause: Cause,
    pub detail: Option<&'static str>,
}

pub(crate) type Result<T> = std::result::Result<T, Fault>;

pub(crate) fn fault(operation: Operation, cause: impl IntoCause) -> Fault {
    Fault { operation, cause: cause.into_cause(), detail: None }
}

/// The two ends of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct Ends<'a> {
    pub source: BorrowedFd<'a>,
    pub source_metadata: &'a Metadata,
    pub destination: BorrowedFd<'a>,
    /// Whether the destination is a regular file that is not in append mode.
    pub seekable: bool,
    pub route: &'a Route,
}

impl<'a> Ends<'a> {
    /// The ends of a copy into a regular file. `last` keeps the route for the next one.
    pub fn new(
        run: &Run<'_>,
        (source, source_metadata): (BorrowedFd<'a>, &'a Metadata),
        destination: OnDevice<'a>,
        last: &'a mut Option<Arc<Route>>,
    ) -> Self {
        let route = run.mounts.route((source, source_metadata.identity.device), destination, last);
        Self { source, source_metadata, destination: destination.0, seekable: true, route }
    }
}

/// One copy between two open files. Offsets are the source's.
///
/// The destination must read as zeros wherever it is written, because holes are skipped.
pub(crate) struct Transfer<'a> {
    run: &'a Run<'a>,
    flow: &'a Flow,
    ends: Ends<'a>,
    options: DataOptions,
    /// Added to a source offset, wrapping, to give the destination's.
    shift: u64,
    /// Whether nobody else is writing other ranges of the destination.
    is_only_writer: bool,
    /// Whether blocks of zeros become holes.
    find_zeros: AtomicBool,
    offload_refused: AtomicBool,
    /// The offset after the last byte that reached the destination.
    written_to: AtomicU64,
    bytes: ByteCounter,
    helpers: Option<&'a dyn Helpers>,
}

impl<'a> Transfer<'a> {
    pub fn new(run: &'a Run<'a>, flow: &'a Flow, ends: Ends<'a>, options: DataOptions) -> Self {
        let streams_all = options.reflink == Reflink::Never || options.sparse != Sparse::Auto;
        Self {
            run,
            flow,
            ends,
            options,
            shift: 0,
            is_only_writer: true,
            find_zeros: matches!(options.sparse, Sparse::Always | Sparse::Scan).into(),
            offload_refused: streams_all.into(),
            written_to: AtomicU64::new(0),
            bytes: ByteCounter::default(),
            helpers: None,
        }
    }

    /// Copies a whole file into an empty one, or into a pipe or device.
    pub fn whole(self, buffer: &mut Vec<u8>) -> Result<Bytes> {
        let Metadata { kind, size, .. } = *self.ends.source_metadata;
        let size = if kind == Kind::File { size } else { 0 };
        self.run.tally.bytes_found.add(size);
        let result = match self.share_whole(size) {
            Ok(true) => Ok(()),
            // A size of zero proves nothing: procfs says it of every file.
            Ok(false) if size == 0 || !self.ends.seekable => self.stream_to_end(buffer),
            Ok(false) => self.whole_by_ranges(size, buffer),
            Err(fault) => Err(fault),
        };
        result.map(|()| self.bytes.get())
    }

    fn whole_by_ranges(&self, size: u64, buffer: &mut Vec<u8>) -> Result<()> {
        let start = self.copy_with_helpers(0, buffer, drop)?;
        let mut end = match self.copy(start..size, buffer) {
            Err(fault) if fault.cause.is(Errno::SPIPE) && self.bytes.get().total() == 0 => {
                return self.stream_to_end(buffer);
            }
            reached => reached?,
        };
        if end < size {
            self.check_not_shrunk(size)?;
        } else if !self.ends.route.source.is_ordinary() {
            end = self.stream(size..u64::MAX, buffer)?;
        }
        self.extend_to(end)
    }

    /// Copies part of a file to `to` in another, and makes the destination reach the part's end.
    pub fn part(mut self, range: Range<u64>, to: u64, buffer: &mut Vec<u8>) -> Result<Bytes> {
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
    fn copy(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<u64> {
        let mut at = range.start;
        let mut has_map = self.may_have_holes();
        while at < range.end {
            let data = match has_map {
                true => self.next_data(at..range.end, &mut has_map)?,
                false => at..range.end,
            };
            self.count(Step::Skip, data.start - at);
            let offloaded_to = match self.ends.route.destination {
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

    /// An early end is an error if the file has shrunk. sysfs merely overstates its sizes.
    fn check_not_shrunk(&self, size: u64) -> Result<()> {
        let now = sys::stat_uncached(self.ends.source, c"", true);
        let now = now.map_err(|errno| fault(Operation::Read, errno))?;
        let overstated = now.size == size && self.ends.route.source == Filesystem::Unknown
            || now.changed == self.ends.source_metadata.changed && now.size >= size;
        if overstated { Ok(()) } else { Err(fault(Operation::Read, Cause::Changed)) }
    }

    fn destination_size(&self) -> Result<u64> {
        let metadata = sys::stat(self.ends.destination);
        metadata.map(|metadata| metadata.size).map_err(|errno| fault(Operation::Resize, errno))
    }

    /// Gives the destination its size when it ends in a hole.
    fn extend_to(&self, end: u64) -> Result<()> {
        if self.written_to.load(Relaxed) >= end {
            return Ok(());
        }
        match sys::resize(self.ends.destination, self.to(end)) {
            // ceph-fuse checks the mode although the file is open for writing, and some
            // filesystems cannot extend a file at all.
            Err(Errno::ACCESS | Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS) => {
                self.write_all_at(&[0], end - 1)
            }
            result => result.map_err(|errno| fault(Operation::Resize, errno)),
        }
    }

    fn to(&self, offset: u64) -> u64 {
        offset.wrapping_add(self.shift)
    }

    fn count(&self, step: Step, bytes: u64) {
        if bytes > 0 {
            self.bytes.add(step, bytes);
            self.run.tally.bytes.add(step, bytes);
        }
    }

    /// Makes a call that moves at most `len` bytes, once the job's rate allows.
    fn metered(
        &self,
        len: u64,
        call: impl FnOnce() -> sys::Result<u64>,
    ) -> Result<sys::Result<u64>> {
        let booking = self.flow.book(self.run, len);
        self.checkpoint()?;
        let moved = call();
        self.flow.settle(self.run, booking, moved.unwrap_or(0));
        Ok(moved)
    }

    /// Comes before each call that may take long.
    fn checkpoint(&self) -> Result<()> {
        self.run.pulse();
        if self.run.is_stopped() { Err(fault(Operation::Copy, Cause::Stopped)) } else { Ok(()) }
    }
}
