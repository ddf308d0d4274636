//! A source that is open for reading.

use std::any::Any;
use std::ffi::CString;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::read_xattrs;
use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::range::Buffer;
use crate::storage::Route;
use crate::sys::{self, Errno, Inode, OFlags};
use crate::xattrs::Xattrs;

/// What a worker keeps from one file to the next.
#[derive(Default)]
pub struct Scratch {
    /// The memory that data is streamed through.
    pub buffer: Buffer,
    pub(crate) route: Option<Arc<Route>>,
}

/// An open file, on this host or elsewhere.
pub trait Contents: Sync {
    /// What errors call it.
    fn entry(&self) -> Entry<'_>;

    /// Its metadata when it was opened.
    fn metadata(&self) -> &Metadata;

    /// Its extended attributes that a copy can carry.
    fn xattrs(&self) -> Result<Xattrs>;

    /// Reads a range, or the start of it. Only the end of the file gives 0.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize>;

    /// Fails if the file has been written to since it was opened.
    fn check_unchanged(&self) -> Result<()>;

    /// The file as this host's kernel has it open, if it does. That allows all four steps.
    fn local(&self) -> Option<&Input<'_>> {
        None
    }

    /// The file as another host offers it, if one does.
    fn far(&self) -> Option<&dyn FarFile> {
        None
    }

    /// The file as an object in a bucket, if it is one.
    fn object(&self) -> Option<&dyn Object> {
        None
    }
}

/// One version of an object in a bucket.
pub trait Object: Sync {
    /// What tells a bucket which object to copy.
    fn address(&self) -> &dyn Any;

    /// Writes it to `file` in any order, and checks it. The first `present` bytes are there already.
    fn download(&self, file: &dyn Sink, present: u64) -> Result<()>;
}

/// A file that an [`Object`] is written to.
pub trait Sink: Sync {
    /// Writes a range, which reads as zeros so far.
    fn write_at(&self, data: &[u8], offset: u64) -> Result<()>;

    /// Fills `buffer` with what has been written.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()>;

    /// Says that all below `offset` has been written.
    fn reach(&self, offset: u64);

    /// Makes it all zeros again.
    fn clear(&self) -> Result<()>;
}

/// The next part of a file.
pub enum Piece<'a> {
    /// These bytes.
    Data(&'a [u8]),
    /// So many zeros, which take no space in the source.
    Hole(u64),
    /// The bytes that the [old version](Wanted::old) has in this range.
    Old(Range<u64>),
}

impl Piece<'_> {
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Data(data) => data.len() as u64,
            Self::Hole(len) => *len,
            Self::Old(range) => range.end - range.start,
        }
    }
}

/// What is asked of a [`FarFile`].
pub struct Wanted<'a> {
    /// The pieces cover exactly this range, in order.
    pub range: Range<u64>,
    /// A file of this host that may have much of the same data.
    pub old: Option<&'a dyn Contents>,
    /// Whether its data is of use only at the same offset.
    pub is_aligned: bool,
}

/// An open file on another host.
pub trait FarFile: Sync {
    /// Shows `each` the pieces, until it returns `false`.
    fn pieces(
        &self,
        wanted: Wanted<'_>,
        each: &mut dyn FnMut(Piece<'_>) -> Result<bool>,
    ) -> Result<()>;

    /// Whether it has been found longer than it was when it was opened.
    fn has_grown(&self) -> bool;
}

/// A file of this host that is open for reading.
pub struct Input<'a> {
    /// The name that it was opened by.
    pub entry: LocalEntry<'a>,
    pub(crate) fd: OwnedFd,
    /// Its metadata when it was opened.
    pub metadata: Metadata,
}

/// Opens something that may be a device, which may never answer.
pub(super) fn open_patiently(
    engine: &Engine<'_>,
    entry: LocalEntry<'_>,
    flags: OFlags,
) -> sys::Result<OwnedFd> {
    loop {
        match engine.dirs.with_room(|| sys::open_interruptibly(entry.at().0, entry.name, flags)) {
            Err(Errno::INTR) if !engine.run.is_stopped() => {}
            result => return result,
        }
    }
}

pub(super) fn open_error(entry: LocalEntry<'_>, operation: Operation, errno: Errno) -> Error {
    match errno {
        Errno::INTR => entry.error(operation, Cause::Stopped),
        _ => entry.error(operation, errno),
    }
}

pub(crate) fn link_target(entry: LocalEntry<'_>) -> Result<CString> {
    sys::read_link(entry.at().0, entry.name).map_err(|e| entry.error(Operation::ReadLink, e))
}

impl<'a> Input<'a> {
    /// Opens a source that was seen to be of this kind, and still is.
    pub(crate) fn open(
        engine: &Engine<'_>,
        entry: LocalEntry<'a>,
        kind: Kind,
        follow: bool,
    ) -> Result<Self> {
        let flags = if follow { OFlags::RDONLY } else { OFlags::NOFOLLOW };
        // Without O_NONBLOCK a pipe would hang the job here, also one that has replaced a file.
        let may_be_pipe = matches!(kind, Kind::File | Kind::Fifo);
        let guard = if may_be_pipe { OFlags::NONBLOCK } else { OFlags::empty() };
        let fd = match open_patiently(engine, entry, flags | guard) {
            // A lease has to be waited for, and a stale NFS handle earns one more lookup.
            Err(Errno::AGAIN) => open_patiently(engine, entry, flags),
            Err(Errno::STALE) => open_patiently(engine, entry, flags | guard),
            result => result,
        };
        let fd = fd.map_err(|errno| open_error(entry, Operation::Open, errno))?;
        let metadata =
            sys::stat(fd.as_fd()).map_err(|errno| entry.error(Operation::Stat, errno))?;
        if metadata.kind != kind {
            return Err(entry.error(Operation::Open, Cause::Changed));
        }
        Ok(Self { entry, fd, metadata })
    }

    pub(crate) fn open_file(&self) -> (BorrowedFd<'_>, &Metadata) {
        (self.fd.as_fd(), &self.metadata)
    }

    pub(crate) fn inode(&self) -> Inode<'_> {
        Inode::Open(self.fd.as_fd())
    }

    /// Whether a file that has changed is getting longer. An append sets the time first and the
    /// size last, and may be held up in between.
    pub fn grows_beyond(&self, size: u64) -> bool {
        let size_after = |milliseconds| {
            std::thread::sleep(std::time::Duration::from_millis(milliseconds));
            self.inode().stat().map_or(0, |now| now.size)
        };
        [0, 2, 20, 200].into_iter().map(size_after).find(|&now| now != size) > Some(size)
    }
}

impl Contents for Input<'_> {
    fn entry(&self) -> Entry<'_> {
        self.entry.public()
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn xattrs(&self) -> Result<Xattrs> {
        read_xattrs(self.inode()).map_err(|errno| self.entry.error(Operation::ReadXattr, errno))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        sys::read_at(self.fd.as_fd(), buffer, offset)
            .map_err(|e| self.entry.error(Operation::Read, e))
    }

    fn check_unchanged(&self) -> Result<()> {
        let now = sys::stat(self.fd.as_fd()).map_err(|e| self.entry.error(Operation::Stat, e))?;
        match (now.size, now.modified) == (self.metadata.size, self.metadata.modified) {
            true => Ok(()),
            false => Err(self.entry.error(Operation::Read, Cause::Changed)),
        }
    }

    fn local(&self) -> Option<&Input<'_>> {
        Some(self)
    }
}

/// Where a file next has data, as far as its map of holes says.
pub(crate) fn next_data(file: &dyn Contents, at: u64) -> u64 {
    let sparse = file.local().filter(|it| it.metadata.allocated < it.metadata.size);
    match sparse.map(|input| sys::next_data(input.fd.as_fd(), at)) {
        _ if at >= file.metadata().size => u64::MAX,
        Some(Ok(data)) => data.max(at),
        Some(Err(Errno::NXIO)) => u64::MAX,
        _ => at,
    }
}

/// Fills `buffer` from `at` on, and returns how much of it the file had.
pub fn read_fully(file: &dyn Contents, buffer: &mut [u8], at: u64) -> Result<usize> {
    let mut len = 0;
    while len < buffer.len()
        && let more @ 1.. = file.read_at(&mut buffer[len..], at + len as u64)?
    {
        len += more;
    }
    Ok(len)
}
