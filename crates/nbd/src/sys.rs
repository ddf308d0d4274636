//! The system calls that neither the engine nor rustix wraps, and all `unsafe` code of this crate.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};

fn check(status: libc::c_int) -> Result<()> {
    match status {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}

/// Makes a call about locks that belong to an open file, and returns the type that it answers.
fn lock_call(fd: BorrowedFd<'_>, call: i32, kind: i32, start: u8, len: u8) -> Result<i32> {
    // SAFETY: all zeros is a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start.into(), len.into());
    // SAFETY: the descriptor is borrowed for the call, which uses `lock` only while it lasts.
    check(unsafe { libc::fcntl(fd.as_raw_fd(), call, &raw mut lock) })?;
    Ok(lock.l_type.into())
}

/// Takes a shared lock on one byte, until the file is closed.
pub fn share_byte(fd: BorrowedFd<'_>, byte: u8) -> Result<()> {
    lock_call(fd, libc::F_OFD_SETLK, libc::F_RDLCK, byte, 1).map(drop)
}

/// Gives up every lock of this open file.
pub fn unlock(fd: BorrowedFd<'_>) -> Result<()> {
    lock_call(fd, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0).map(drop)
}

/// Whether another open file has a lock on this byte, or with `None` on any.
pub fn is_locked(fd: BorrowedFd<'_>, byte: Option<u8>) -> Result<bool> {
    let (start, len) = byte.map_or((0, 0), |byte| (byte, 1));
    lock_call(fd, libc::F_OFD_GETLK, libc::F_WRLCK, start, len).map(|kind| kind != libc::F_UNLCK)
}

/// Whether another open file has an exclusive lock on any byte.
pub fn is_locked_exclusively(fd: BorrowedFd<'_>) -> Result<bool> {
    lock_call(fd, libc::F_OFD_GETLK, libc::F_RDLCK, 0, 0).map(|kind| kind != libc::F_UNLCK)
}

/// Starts writing out the dirty pages of a range, with `sync_file_range(2)`.
pub fn write_out(fd: BorrowedFd<'_>, range: &Range<u64>) -> Result<()> {
    let (start, len) = (range.start as i64, (range.end - range.start) as i64);
    // SAFETY: the call takes no pointer, and the descriptor is borrowed while it lasts.
    check(unsafe { libc::sync_file_range(fd.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) })
}

/// How many bytes a TCP socket has been given that its peer has not acknowledged.
pub fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one `int`, and `bytes` is one that outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// A copy of descriptor 3, which is where socket activation puts its socket.
pub fn first_passed_descriptor() -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and fails if the descriptor is not open.
    let copy = unsafe { libc::fcntl(3, libc::F_DUPFD_CLOEXEC, 0) };
    check(copy)?;
    // SAFETY: the call has just made this descriptor, so nothing else owns it.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) })
}
