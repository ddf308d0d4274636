//! Whether two operands are one thing, or one lies inside the other.
//!
//! Device and inode numbers settle that on one mount. Two mounts of one share have different
//! device numbers and the same inode numbers, but so do a share and its snapshot. Such look-alikes
//! are told apart by making a name on one side and looking for it on the other.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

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

/// The directory that `entry` is, or else the one that would hold it and its name there.
fn nearest_directory<'e>(entry: &'e Entry<'_>) -> Option<(OwnedFd, &'e OsStr)> {
    let itself = pin(entry.parent.fd(), entry.name).ok();
    match itself.filter(|_| entry.stat(false).is_ok_and(|metadata| metadata.is_dir())) {
        Some(dir) => Some((dir, "".as_ref())),
        None => Some((pin(entry.parent.fd(), &entry.sibling(b".").ok()?).ok()?, entry.file_name())),
    }
}

/// The local filesystem of a directory, and its path from that filesystem's root.
fn place_in_filesystem(dir: BorrowedFd<'_>) -> Option<(String, PathBuf)> {
    // Network mounts of different folders all claim to be the root.
    let mount = Filesystem::of(dir).is_ordinary().then(|| sys::mount_of(dir))??;
    let path = mount.root.join(sys::path_of(dir)?.strip_prefix(mount.point).ok()?);
    Some((mount.device, path))
}

/// Whether `inner` is in a bind mount of something below the directory `outer`. Going up by `..`
/// leaves such a mount at its top. `inner` need not exist.
pub(crate) fn is_below_mount_of(inner: Entry<'_>, outer: Entry<'_>) -> bool {
    let compare = || {
        let (low, low_name) = nearest_directory(&inner)?;
        let high = pin(outer.parent.fd(), outer.name).ok()?;
        if sys::mount_id(low.as_fd())? == sys::mount_id(high.as_fd())? {
            return None;
        }
        let (low, high) = (place_in_filesystem(low.as_fd())?, place_in_filesystem(high.as_fd())?);
        Some(low.0 == high.0 && low.1.join(low_name).starts_with(high.1))
    };
    compare().unwrap_or(false)
}

/// Whether `destination`, which need not exist, is the directory `source` or lies below it.
pub(crate) fn is_inside(destination: Entry<'_>, source: Known<'_>) -> bool {
    let mut next = nearest_directory(&destination).map(|(dir, _)| dir);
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
    is_below_mount_of(destination, source.0)
}
