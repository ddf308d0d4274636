//! Whether two operands are one thing, or one lies inside the other.
//!
//! Device and inode numbers settle that on one mount. Two mounts of one share have different
//! device numbers and the same inode numbers, but so do a share and its snapshot. Such look-alikes
//! are told apart by making a name on one side and looking for it on the other.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::{Entry, temporary_name};
use crate::metadata::Metadata;
use crate::storage::Filesystem;
use crate::sys::{self, OFlags};

/// An entry and its metadata.
type Known<'a> = (Entry<'a>, &'a Metadata);

fn pin(dir: BorrowedFd<'_>, name: &CStr) -> sys::Result<OwnedFd> {
    sys::open(dir, name, OFlags::PATH | OFlags::DIRECTORY)
}

/// The entry itself if it is a directory, or else the one that holds it.
fn directory_of((entry, metadata): Known<'_>) -> sys::Result<OwnedFd> {
    match metadata.is_dir() {
        true => pin(entry.parent.fd(), entry.name),
        false => pin(entry.parent.fd(), &entry.sibling(b".")?),
    }
}

fn look_alike(a: &Metadata, b: &Metadata) -> bool {
    a.identity.inode == b.identity.inode && a.kind == b.kind
}

fn either_is_remote(a: BorrowedFd<'_>, b: BorrowedFd<'_>) -> bool {
    Filesystem::of(a).is_remote() || Filesystem::of(b).is_remote()
}

/// Whether a name made in `destination` shows up in `source`.
fn shows_through(source: BorrowedFd<'_>, destination: BorrowedFd<'_>) -> sys::Result<bool> {
    let name = CString::new(temporary_name()).unwrap_or_default();
    drop(sys::create(destination, &name, OFlags::WRONLY | OFlags::EXCL, 0o600)?);
    let seen = sys::stat_at(source, &name, false).is_ok();
    sys::unlink(destination, &name)?;
    Ok(seen)
}

/// Whether the two are one inode.
pub(crate) fn is_same(source: Known<'_>, destination: Known<'_>) -> bool {
    let (a, b) = (source.1, destination.1);
    if a.identity == b.identity || !look_alike(a, b) {
        return a.identity == b.identity;
    }
    let unchanged_twin = (a.size, a.modified, a.changed) == (b.size, b.modified, b.changed);
    let (Ok(from), Ok(to)) = (directory_of(source), directory_of(destination)) else {
        return unchanged_twin;
    };
    if !either_is_remote(from.as_fd(), to.as_fd()) {
        return false;
    }
    // A link may lead to the same file from another directory, where no probe can show it.
    let is_plain = |(entry, metadata): Known<'_>| {
        metadata.is_dir() || metadata.links == 1 && entry.stat(false).is_ok_and(|m| !m.is_symlink())
    };
    match shows_through(from.as_fd(), to.as_fd()) {
        Ok(true) => true,
        Ok(false) if is_plain(source) && is_plain(destination) => false,
        _ => unchanged_twin,
    }
}

/// Whether `destination`, which need not exist, is the directory `source` or lies below it.
pub(crate) fn is_inside(destination: Entry<'_>, source: Known<'_>) -> bool {
    let start = pin(destination.parent.fd(), destination.name)
        .ok()
        .filter(|_| destination.stat(false).is_ok_and(|metadata| metadata.is_dir()))
        .or_else(|| pin(destination.parent.fd(), &destination.sibling(b".").ok()?).ok());
    let mut next = start;
    let mut below = None;
    while let Some(dir) = next
        && let Ok(metadata) = sys::stat(dir.as_fd())
        && below != Some(metadata.identity)
    {
        if metadata.identity == source.1.identity {
            return true;
        }
        if look_alike(&metadata, source.1)
            && let Ok(from) = directory_of(source)
            && either_is_remote(from.as_fd(), dir.as_fd())
            && shows_through(from.as_fd(), dir.as_fd())
                .unwrap_or(metadata.changed == source.1.changed)
        {
            return true;
        }
        below = Some(metadata.identity);
        next = pin(dir.as_fd(), c"..").ok();
    }
    false
}
