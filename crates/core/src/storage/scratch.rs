//! Names that exist only for the length of a trial.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use crate::metadata::Metadata;
use crate::names::scratch_name;
use crate::sys::{self, Errno, Inode, OFlags};

/// Gives the owner back the `rights` that a umask or a default ACL has taken from a new entry.
/// Without them a trial would be refused, and the mount would get the blame.
fn restore_rights(inode: Inode<'_>, made: sys::Result<Metadata>, rights: u32) {
    if made.is_ok_and(|made| made.mode & rights != rights) {
        // A mount that keeps no modes refuses this.
        let _ = inode.set_mode(rights);
    }
}

/// Runs `trial`, and then gives `dir` back the times that it had.
fn keeping_times<T>(dir: BorrowedFd<'_>, trial: impl FnOnce() -> sys::Result<T>) -> sys::Result<T> {
    // What is made there could not be removed again.
    if sys::is_append_only(dir, c"") {
        return Err(Errno::PERM);
    }
    // Cached times may predate those that another host has set.
    let before = sys::stat_uncached(dir, c"", true)?;
    let outcome = trial();
    // Whoever may not do this could not keep the directory's times in any case.
    let _ = Inode::Open(dir).set_times(before.accessed, before.modified);
    outcome
}

/// Runs `trial` while `dir` holds a small, closed file of the name that it is given.
pub(crate) fn with_scratch_file<T>(
    dir: BorrowedFd<'_>,
    trial: impl FnOnce(&CStr) -> sys::Result<T>,
) -> sys::Result<T> {
    keeping_times(dir, || {
        let name = scratch_name();
        let file = sys::create(dir, &name, OFlags::WRONLY | OFlags::EXCL, 0o600)?;
        restore_rights(Inode::Open(file.as_fd()), sys::stat(file.as_fd()), 0o600);
        // rclone makes an empty file only some time after it is closed, and so perhaps after it is
        // removed. A full disk may refuse the byte, and still allows most trials.
        let _ = sys::write(file.as_fd(), b"\n");
        let outcome = sys::close(file).and_then(|()| trial(&name));
        remove(dir, &name).and(outcome)
    })
}

/// Runs `trial` in a new directory in `dir`, which it must leave empty.
pub(super) fn with_scratch_directory<T>(
    dir: BorrowedFd<'_>,
    trial: impl FnOnce(&CStr, BorrowedFd<'_>) -> sys::Result<T>,
) -> sys::Result<T> {
    keeping_times(dir, || {
        let name = scratch_name();
        match sys::make_directory(dir, &name, 0o700) {
            // The name is random, so this means that the reply was lost.
            Err(Errno::EXIST) => {}
            made => made?,
        }
        let made = Inode::Named { dir, name: &name, follow: false };
        restore_rights(made, sys::stat_at(dir, &name, false), 0o700);
        let opened = sys::open(dir, &name, OFlags::DIRECTORY | OFlags::NOFOLLOW);
        let outcome = opened.and_then(|inner| trial(&name, inner.as_fd()));
        gone(sys::remove_directory(dir, &name)).and(outcome)
    })
}

pub(super) fn remove(dir: BorrowedFd<'_>, name: &CStr) -> sys::Result<()> {
    gone(sys::unlink(dir, name))
}

fn gone(removal: sys::Result<()>) -> sys::Result<()> {
    removal.or_else(|errno| if errno == Errno::NOENT { Ok(()) } else { Err(errno) })
}
