//! A destination that is open for writing.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::input::{open_error, open_patiently};
use super::{Contents, Input, first_difference};
use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::range::Buffer;
use crate::storage::OnDevice;
use crate::sys::{self, Errno, OFlags};

/// How often a pipe is tried while it has no reader.
const PIPE_RETRY: Duration = Duration::from_millis(10);

/// A file of this host that is open for writing.
pub struct Output<'a> {
    /// The name that it was opened by.
    pub entry: LocalEntry<'a>,
    fd: OwnedFd,
    device: u64,
    /// The metadata of a destination that was there before.
    pub(crate) existing: Option<Metadata>,
    /// The metadata that it was created with.
    pub(super) created: Option<Metadata>,
}

impl<'a> Output<'a> {
    /// Creates a file, with further `flags`. `device` is its directory's, if that is known.
    pub(crate) fn create(
        engine: &Engine<'_>,
        entry: LocalEntry<'a>,
        (flags, mode): (OFlags, u32),
        device: Option<u64>,
    ) -> Result<Self> {
        let create = || sys::create(entry.at().0, entry.name, OFlags::WRONLY | flags, mode);
        let fd = engine.dirs.with_room(create).map_err(|errno| match errno {
            // Linux says this of a name that ends in a slash and is not a directory.
            Errno::ISDIR if entry.name.to_bytes().ends_with(b"/") => Errno::NOTDIR,
            // A link, a pipe or a directory has the name, for which `O_EXCL` would have said this.
            Errno::LOOP | Errno::NXIO | Errno::ISDIR if flags.contains(OFlags::NOFOLLOW) => {
                Errno::EXIST
            }
            errno => errno,
        });
        let fd = fd.map_err(|errno| entry.error(Operation::Create, errno))?;
        // The device only keys what is remembered about a filesystem, so any value is safe.
        let device = device.or_else(|| Some(sys::stat(fd.as_fd()).ok()?.identity.device));
        Ok(Self { entry, fd, device: device.unwrap_or(u64::MAX), existing: None, created: None })
    }

    /// Opens a destination that exists and is of this kind, with further `flags`.
    pub(crate) fn open(
        engine: &Engine<'_>,
        entry: LocalEntry<'a>,
        kind: Kind,
        flags: OFlags,
    ) -> Result<Self> {
        // No call may block on a pipe, since the signal that stops a job may go to another thread.
        let flags =
            OFlags::WRONLY | if kind == Kind::Fifo { flags | OFlags::NONBLOCK } else { flags };
        let fd = loop {
            match open_patiently(engine, entry, flags) {
                Err(Errno::NXIO) if engine.run.is_stopped() => break Err(Errno::INTR),
                Err(Errno::NXIO) if kind == Kind::Fifo => engine.run.pause(PIPE_RETRY),
                opened => break opened,
            }
        };
        let fd = fd.map_err(|errno| open_error(entry, Operation::Create, errno))?;
        Self { entry, fd, device: u64::MAX, existing: None, created: None }.examined()
    }

    /// Takes it for a file that was there before.
    pub(super) fn examined(self) -> Result<Self> {
        let metadata = self.stat()?;
        Ok(Self { device: metadata.identity.device, existing: Some(metadata), ..self })
    }

    pub(crate) fn stat(&self) -> Result<Metadata> {
        sys::stat(self.fd()).map_err(|errno| self.entry.error(Operation::Stat, errno))
    }

    /// Its descriptor.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub(crate) fn into_fd(self) -> OwnedFd {
        self.fd
    }

    /// Whether it is a regular file, and not a pipe or a device.
    pub fn is_regular(&self) -> bool {
        self.existing.is_none_or(|existing| existing.kind == Kind::File)
    }

    /// Its descriptor and device, by which its mount is looked up.
    pub fn on_device(&self) -> OnDevice<'_> {
        (self.fd(), self.device)
    }

    /// Closes the file. If that fails its size would vouch for data that may be missing, so it
    /// is discarded.
    pub(crate) fn close(self) -> Result<()> {
        let (entry, existing) = (self.entry, self.existing);
        sys::close(self.fd).map_err(|errno| {
            discard(entry, existing);
            entry.error(Operation::Close, errno)
        })
    }

    /// Removes a file that was created, and empties one that was overwritten.
    pub(crate) fn discard(self) {
        // NFS keeps an open file that is unlinked under a hidden name.
        drop(self.fd);
        discard(self.entry, self.existing);
    }
}

/// This follows a failure that is being reported, so its own failures add nothing.
pub(super) fn discard(entry: LocalEntry<'_>, existing: Option<Metadata>) {
    let open =
        |flags| sys::open(entry.at().0, entry.name, OFlags::WRONLY | OFlags::NONBLOCK | flags);
    match existing {
        None => _ = entry.unlink(),
        Some(before) if before.kind == Kind::File => match open(OFlags::empty()) {
            Ok(fd) if sys::stat(fd.as_fd()).is_ok_and(|now| now.identity == before.identity) => {
                let _ = sys::resize(fd.as_fd(), 0);
            }
            // Object mounts open an existing file only to replace it.
            Err(Errno::PERM) => _ = open(OFlags::TRUNC | OFlags::NOFOLLOW),
            _ => {}
        },
        Some(_) => {}
    }
}

/// Reads the copy at `entry`, which has been flushed, past the page cache, and compares it with
/// its source. `written` is the metadata of the descriptor that it was written through. With
/// `prefix`, the source may go on after that many bytes.
pub(super) fn verify(
    engine: &Engine<'_>,
    (entry, written): (LocalEntry<'_>, &Metadata),
    (source, prefix): (&dyn Contents, Option<u64>),
    buffer: &mut Buffer,
) -> Result<()> {
    let failed = |errno| entry.error(Operation::Verify, errno);
    // The inode decides below, so it does not matter where a link may lead.
    let reopen = || sys::open(entry.at().0, entry.name, OFlags::RDONLY | OFlags::NONBLOCK);
    let fd = engine.dirs.with_room(reopen).map_err(failed)?;
    let metadata = sys::stat(fd.as_fd()).map_err(failed)?;
    let filesystem = engine.run.mounts.filesystem((fd.as_fd(), metadata.identity.device));
    if metadata.identity != written.identity && filesystem.has_lasting_inodes() {
        return Err(entry.error(Operation::Verify, Cause::Changed));
    }
    sys::drop_cache(fd.as_fd()).map_err(failed)?;
    // A device goes on after the copy that was written to it.
    let limit = match (written.kind, source.local()) {
        (Kind::File, _) => prefix.map_or(u64::MAX, |prefix| prefix.max(written.size)),
        (_, Some(input)) => sys::end_of(input.fd.as_fd()).map_err(failed)?,
        (_, None) => source.metadata().size,
    };
    let files = [source, &Input { entry, fd, metadata }];
    let Some(offset) =
        first_difference((&engine.run, &engine.flow), files, (limit, false), buffer)?
    else {
        return Ok(());
    };
    let changed = |error: Error| source.entry().error(Operation::Verify, error.cause().clone());
    source.check_unchanged().map_err(changed)?;
    Err(entry.error(Operation::Verify, Cause::Mismatch).with_detail(format!("at offset {offset}")))
}
