//! The state of one copy between two open files, which the four steps work on.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::{DataOptions, Flow, Reflink, Result, Sparse, fault};
use crate::error::{Cause, Operation};
use crate::metadata::Metadata;
use crate::run::{ByteCounter, Run, Step};
use crate::storage::{Filesystem, OnDevice, Route};
use crate::sys::{self, Errno};

/// Copies one range whole, or fails.
pub type CopyPiece<'a> = &'a mut dyn FnMut(Range<u64>) -> Result<()>;

/// Other processes that copy some of a large file's ranges.
pub trait Helpers: Sync {
    /// The size of the ranges that they take.
    fn piece(&self) -> u64;

    /// Returns when all of `range` is copied, by them or by `copy`. The destination covers it.
    fn spread(&self, range: Range<u64>, copy: CopyPiece<'_>) -> Result<()>;
}

/// The two files of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct FilePair<'a> {
    pub source: BorrowedFd<'a>,
    pub source_metadata: &'a Metadata,
    pub destination: BorrowedFd<'a>,
    /// Whether the destination can be written at any offset, unlike a pipe or a file in append mode.
    pub seekable: bool,
    pub route: &'a Route,
}

impl<'a> FilePair<'a> {
    /// The files of a copy into a regular file. `last` keeps the route for the next one.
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
    pub(super) run: &'a Run<'a>,
    pub(super) flow: &'a Flow,
    pub(super) files: FilePair<'a>,
    pub(super) options: DataOptions,
    /// Added to a source offset, wrapping, to give the destination's.
    pub(super) shift: u64,
    /// Whether nobody else is writing other ranges of the destination.
    pub(super) is_only_writer: bool,
    /// Whether blocks of zeros become holes.
    pub(super) find_zeros: AtomicBool,
    pub(super) offload_refused: AtomicBool,
    /// The offset after the last byte that reached the destination.
    pub(super) written_to: AtomicU64,
    pub(super) bytes: ByteCounter,
    pub(super) helpers: Option<&'a dyn Helpers>,
}

impl<'a> Transfer<'a> {
    pub fn new(
        run: &'a Run<'a>,
        flow: &'a Flow,
        files: FilePair<'a>,
        options: DataOptions,
    ) -> Self {
        let streams_all = options.reflink == Reflink::Never || options.sparse != Sparse::Auto;
        Self {
            run,
            flow,
            files,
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

    /// An early end is an error if the file has shrunk. sysfs merely overstates its sizes.
    pub(super) fn check_not_shrunk(&self, size: u64) -> Result<()> {
        let now = sys::stat_uncached(self.files.source, c"", true);
        let now = now.map_err(|errno| fault(Operation::Read, errno))?;
        let overstated = now.size == size && self.files.route.source == Filesystem::Unknown
            || now.changed == self.files.source_metadata.changed && now.size >= size;
        if overstated { Ok(()) } else { Err(fault(Operation::Read, Cause::Changed)) }
    }

    pub(super) fn destination_size(&self) -> Result<u64> {
        let metadata = sys::stat(self.files.destination);
        metadata.map(|metadata| metadata.size).map_err(|errno| fault(Operation::Resize, errno))
    }

    /// Gives the destination its size when it ends in a hole.
    pub(super) fn extend_to(&self, end: u64) -> Result<()> {
        if self.written_to.load(Relaxed) >= end {
            return Ok(());
        }
        match sys::resize(self.files.destination, self.to(end)) {
            // ceph-fuse checks the mode although the file is open for writing, and some
            // filesystems cannot extend a file at all.
            Err(Errno::ACCESS | Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS) => {
                self.write_all_at(&[0], end - 1)
            }
            result => result.map_err(|errno| fault(Operation::Resize, errno)),
        }
    }

    pub(super) fn to(&self, offset: u64) -> u64 {
        offset.wrapping_add(self.shift)
    }

    pub(super) fn count(&self, step: Step, bytes: u64) {
        if bytes > 0 {
            self.bytes.add(step, bytes);
            self.run.tally.bytes.add(step, bytes);
        }
    }

    /// Makes a call that moves at most `len` bytes, once the job's rate allows.
    pub(super) fn metered(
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
    pub(super) fn checkpoint(&self) -> Result<()> {
        self.run.pulse();
        if self.run.is_stopped() { Err(fault(Operation::Copy, Cause::Stopped)) } else { Ok(()) }
    }
}
