//! What belongs to an open file rather than to its inode: its position and its lock.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, FlockOperation, SeekFrom};

use super::{Call, Errno, Result, call};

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
