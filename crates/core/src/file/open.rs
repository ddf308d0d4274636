//! Open files: a source being read, and a destination being written.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::Engine;
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::place::Entry;
use crate::range::{DataOptions, Ends, Fault, Transfer};
use crate::report::Bytes;
use crate::storage::{Filesystem, OnDevice, Route};
use crate::sys::{self, Errno, OFlags};

/// What a worker keeps from one file to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub buffer: Vec<u8>,
    pub route: Option<Arc<Route>>,
}

/// Opens something that may be a pipe, whose other end may never come.
fn open_patiently(engine: &Engine<'_>, entry: Entry<'_>, flags: OFlags) -> sys::Result<OwnedFd> {
    loop {
        match engine.dirs.with_room(|| sys::open_interruptibly(entry.at().0, entry.name, flags)) {
            Err(Errno::INTR) if !engine.run.is_stopped() => {}
            result => return result,
        }
    }
}

fn open_error(entry: Entry<'_>, operation: Operation, errno: Errno) -> Error {
    match errno {
        Errno::INTR => entry.error(operation, Cause::Stopped),
        _ => entry.error(operation, errno),
    }
}

pub(crate) struct Input<'a> {
    pub entry: Entry<'a>,
    pub fd: OwnedFd,
    pub metadata: Metadata,
}

impl<'a> Input<'a> {
    /// Opens a source that was seen to be of this kind, and still is.
    pub fn open(engine: &Engine<'_>, entry: Entry<'a>, kind: Kind, follow: bool) -> Result<Self> {
        let flags = if follow { OFlags::RDONLY } else { OFlags::NOFOLLOW };
        // Without O_NONBLOCK, a file that was swapped for a pipe would hang the job.
        let guard = if kind == Kind::File { OFlags::NONBLOCK } else { OFlags::empty() };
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

    pub fn open_file(&self) -> (BorrowedFd<'_>, &Metadata) {
        (self.fd.as_fd(), &self.metadata)
    }
}

pub(crate) struct Output<'a> {
    pub entry: Entry<'a>,
    fd: OwnedFd,
    device: u64,
    /// The metadata of a destination that was there before.
    pub existing: Option<Metadata>,
    /// The owner and mode that it was created with.
    pub(super) noted: Option<Metadata>,
}

impl<'a> Output<'a> {
    /// Creates a file that must not exist. `device` is its directory's, if that is known.
    pub fn create(
        engine: &Engine<'_>,
        entry: Entry<'a>,
        mode: u32,
        device: Option<u64>,
    ) -> Result<Self> {
        let create = || sys::create(entry.at().0, entry.name, OFlags::WRONLY | OFlags::EXCL, mode);
        Self::created(entry, engine.dirs.with_room(create), device)
    }

    /// Creates a file whose name has just been found free and that nobody else can take. With
    /// `O_EXCL`, FUSE would look the name up again while it holds the directory's lock.
    pub fn create_known_free(
        engine: &Engine<'_>,
        entry: Entry<'a>,
        mode: u32,
        device: Option<u64>,
    ) -> Result<Self> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW;
        let create = || sys::create(entry.at().0, entry.name, flags, mode);
        Self::created(entry, engine.dirs.with_room(create), device)
    }

    /// Creates the file that a dangling link points at.
    pub fn create_through_link(engine: &Engine<'_>, entry: Entry<'a>, mode: u32) -> Result<Self> {
        let create = || sys::create(entry.at().0, entry.name, OFlags::WRONLY, mode);
        Self::created(entry, engine.dirs.with_room(create), None)?.examined()
    }

    fn created(entry: Entry<'a>, fd: sys::Result<OwnedFd>, device: Option<u64>) -> Result<Self> {
        let fd = fd.map_err(|errno| match errno {
            // Linux says this of a name that ends in a slash and is not a directory.
            Errno::ISDIR if entry.name.to_bytes().ends_with(b"/") => Errno::NOTDIR,
            errno => errno,
        });
        let fd = fd.map_err(|errno| entry.error(Operation::Create, errno))?;
        // The device only keys what is remembered about a filesystem, so any value is safe.
        let device = device.or_else(|| Some(sys::stat(fd.as_fd()).ok()?.identity.device));
        Ok(Self { entry, fd, device: device.unwrap_or(u64::MAX), existing: None, noted: None })
    }

    /// Opens a destination that exists, without changing it yet.
    pub fn open(engine: &Engine<'_>, entry: Entry<'a>, follow: bool) -> Result<Self> {
        let flags = if follow { OFlags::WRONLY } else { OFlags::WRONLY | OFlags::NOFOLLOW };
        let fd = open_patiently(engine, entry, flags);
        let fd = fd.map_err(|errno| open_error(entry, Operation::Create, errno))?;
        Self { entry, fd, device: u64::MAX, existing: None, noted: None }.examined()
    }

    /// Looks at a new file now, while a network client still has the answer from creating it.
    /// After a write, it would flush the file and ask its server. A failure is met again later.
    pub fn noting_attributes(self) -> Self {
        Self { noted: sys::stat(self.fd()).ok(), ..self }
    }

    fn examined(self) -> Result<Self> {
        let metadata = sys::stat(self.fd()).map_err(|e| self.entry.error(Operation::Stat, e))?;
        Ok(Self { device: metadata.identity.device, existing: Some(metadata), ..self })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn into_fd(self) -> OwnedFd {
        self.fd
    }

    pub fn is_regular(&self) -> bool {
        self.existing.is_none_or(|existing| existing.kind == Kind::File)
    }

    pub fn on_device(&self) -> OnDevice<'_> {
        (self.fd(), self.device)
    }

    pub fn filesystem(&self, engine: &Engine<'_>) -> Filesystem {
        engine.run.mounts.filesystem(self.on_device())
    }

    /// Empties a file that was there before.
    pub fn truncate(&self) -> Result<()> {
        match self.existing.is_some() && self.is_regular() {
            true => sys::resize(self.fd(), 0).map_err(|e| self.entry.error(Operation::Create, e)),
            false => Ok(()),
        }
    }

    /// Copies all of `input` into this file, which must be empty.
    pub fn fill(
        &self,
        engine: &Engine<'_>,
        input: &Input<'_>,
        options: DataOptions,
        scratch: &mut Scratch,
    ) -> Result<Bytes> {
        let ends = Ends::new(&engine.run, input.open_file(), self.on_device(), &mut scratch.route);
        let ends = Ends { seekable: self.is_regular(), ..ends };
        let crew = engine.run.job.team.and_then(|team| team.crew(engine, input, self, options));
        let transfer = Transfer::new(&engine.run, &engine.flow, ends, options);
        let result = transfer.with_helpers(crew.as_ref()).whole(&mut scratch.buffer);
        result.map_err(|fault| fault.at(|| input.entry.path(), || self.entry.path()))
    }

    /// Closes the file. If that fails its size would vouch for data that may be missing, so it
    /// is discarded.
    pub fn close(self) -> Result<()> {
        let (entry, existing) = (self.entry, self.existing);
        sys::close(self.fd).map_err(|errno| {
            discard(entry, existing);
            entry.error(Operation::Close, errno)
        })
    }

    /// Removes a file that was created, and empties one that was overwritten.
    pub fn discard(self) {
        // NFS keeps an open file that is unlinked under a hidden name.
        drop(self.fd);
        discard(self.entry, self.existing);
    }
}

/// This follows a failure that is being reported, so its own failures add nothing.
fn discard(entry: Entry<'_>, existing: Option<Metadata>) {
    let (dir, name) = entry.at();
    match existing {
        None => _ = sys::unlink(dir, name),
        Some(before) if before.kind == Kind::File => {
            if let Ok(fd) = sys::open(dir, name, OFlags::WRONLY | OFlags::NONBLOCK)
                && sys::stat(fd.as_fd()).is_ok_and(|now| now.identity == before.identity)
            {
                let _ = sys::resize(fd.as_fd(), 0);
            }
        }
        Some(_) => {}
    }
}

impl Fault {
    /// Names the side, or the two sides, that the step failed on.
    pub(crate) fn at(
        self,
        source: impl FnOnce() -> std::path::PathBuf,
        destination: impl FnOnce() -> std::path::PathBuf,
    ) -> Error {
        let Fault { operation, cause, detail } = self;
        let error = match operation {
            Operation::Read => Error::new(operation, source(), cause),
            Operation::Write | Operation::Resize => Error::new(operation, destination(), cause),
            _ => Error::new(operation, source(), cause).with_destination(destination()),
        };
        match detail {
            Some(detail) => error.with_detail(detail),
            None => error,
        }
    }
}
