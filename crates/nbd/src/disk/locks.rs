//! Advisory locks: refusing an image that is in use, and marking one that offcopy uses.
//!
//! qemu takes a shared lock on byte 100 + N for each right N that it uses, and on byte 200 + N
//! for each that it denies to others. Some other hypervisors lock the whole file, with `fcntl`
//! or with `flock`, and neither kind of lock sees the other.

use std::os::fd::BorrowedFd;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::fault::{Fault, Result};
use crate::sys;

const USES: u8 = 100;
const DENIES: u8 = 200;
const READ: u8 = 0;
const WRITE: u8 = 1;
const RESIZE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

fn locked() -> Fault {
    Fault::new(Errno::BUSY, "it is locked by a running guest or another program")
}

/// Fails if another program holds a conflicting `flock`. It must come before [`claim`], because
/// NFS turns `flock` into an `fcntl` lock, which would collide with those.
pub fn check_flock(fd: BorrowedFd<'_>, access: Access) -> Result<()> {
    let kind = match access {
        Access::Read => FlockOperation::NonBlockingLockShared,
        Access::Write => FlockOperation::NonBlockingLockExclusive,
    };
    match flock(fd, kind) {
        Ok(()) => Ok(flock(fd, FlockOperation::Unlock)?),
        Err(Errno::AGAIN) => Err(locked()),
        Err(_) => Ok(()),
    }
}

/// Takes qemu's locks and then checks for conflicts. In this order, of two programs that start
/// together at least one sees the other.
pub fn claim(fd: BorrowedFd<'_>, access: Access) -> Result<()> {
    let writes = (access == Access::Write).then_some(USES + WRITE);
    let mut bytes = [USES + READ, DENIES + WRITE, DENIES + RESIZE].into_iter().chain(writes);
    let in_use = bytes.try_for_each(|byte| sys::share_byte(fd, byte)).and_then(|()| match access {
        Access::Write => sys::is_locked(fd, None),
        Access::Read => Ok(sys::is_locked(fd, Some(USES + WRITE))?
            || sys::is_locked(fd, Some(DENIES + READ))?
            || sys::is_locked_exclusively(fd)?),
    });
    match in_use {
        Ok(true) | Err(Errno::AGAIN | Errno::ACCESS) => Err(locked()),
        // Where the filesystem has no locks, no guest holds one.
        Ok(false) | Err(_) => Ok(()),
    }
}

pub fn release(fd: BorrowedFd<'_>) {
    // If this fails, the program that was to take over says that the image is locked.
    let _ = sys::unlock(fd);
}
