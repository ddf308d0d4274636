//! What belongs to an open file rather than to its inode: its position and its locks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, FlockOperation, SeekFrom};

use super::{Call, Errno, Result, call, libc_result};

/// Where `write(2)` would write.
pub fn position(fd: BorrowedFd<'_>) -> Result<u64> {
    call(Call::Seek, c"", || fs::tell(fd))
}

/// `lseek(2)` with `SEEK_SET`.
pub fn set_position(fd: BorrowedFd<'_>, offset: u64) -> Result<()> {
    call(Call::Seek, c"", || fs::seek(fd, SeekFrom::Start(offset))).map(drop)
}

/// Takes an exclusive `flock(2)` where there are locks, and says whether another holds it.
pub fn is_locked_by_another(fd: BorrowedFd<'_>) -> bool {
    fs::flock(fd, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
}

fn range_lock(
    fd: BorrowedFd<'_>,
    (command, kind): (c_int, c_int),
    range: Range<i64>,
) -> Result<c_int> {
    // SAFETY: all zeros is a valid `flock`, with the pid of 0 that these commands want.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, range.start, range.end - range.start);
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    libc_result(unsafe { libc::fcntl(fd.as_raw_fd(), command, &mut lock) })?;
    Ok(lock.l_type.into())
}

/// Takes or drops a shared lock on a range, which lasts while the file is open.
pub fn set_shared_lock(fd: BorrowedFd<'_>, range: Range<i64>, held: bool) -> Result<()> {
    let kind = if held { libc::F_RDLCK } else { libc::F_UNLCK };
    range_lock(fd, (libc::F_OFD_SETLK, kind), range).map(drop)
}

/// Whether another open file holds a lock on some of a range.
pub fn is_range_locked(fd: BorrowedFd<'_>, range: Range<i64>) -> Result<bool> {
    Ok(range_lock(fd, (libc::F_OFD_GETLK, libc::F_WRLCK), range)? != libc::F_UNLCK)
}
