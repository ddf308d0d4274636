//! Moving, sharing and flushing the bytes of open files.

use std::num::NonZeroU64;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, Advice, SeekFrom};
use rustix::io;

use super::{Call, Result, call, call_once, call_sized, libc_result};

/// An open file and an offset in it.
pub type Position<'a> = (BorrowedFd<'a>, u64);

/// `pread(2)`. It waits even on an `O_NONBLOCK` descriptor, where tape-backed filesystems answer
/// `EAGAIN` while they recall a file.
pub fn read_at(fd: BorrowedFd<'_>, buffer: &mut [u8], offset: u64) -> Result<usize> {
    let mut read =
        || call_sized(Call::Read, buffer.len(), |len| io::pread(fd, &mut buffer[..len], offset));
    match read() {
        Err(io::Errno::AGAIN) => set_blocking(fd).and_then(|()| read()),
        result => result,
    }
}

/// Clears `O_NONBLOCK`.
pub fn set_blocking(fd: BorrowedFd<'_>) -> Result<()> {
    fs::fcntl_setfl(fd, fs::fcntl_getfl(fd)? - fs::OFlags::NONBLOCK)
}

/// Waits up to a tenth of a second until `fd` can be written, or else read, and says whether it can.
pub fn is_ready(fd: BorrowedFd<'_>, to_write: bool) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut fds = [PollFd::new(&fd, if to_write { PollFlags::OUT } else { PollFlags::IN })];
    let tenth = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    !matches!(poll(&mut fds, Some(&tenth)), Ok(0) | Err(io::Errno::INTR))
}

/// `pwrite(2)`.
pub fn write_at(fd: BorrowedFd<'_>, data: &[u8], offset: u64) -> Result<usize> {
    call_sized(Call::Write, data.len(), |len| io::pwrite(fd, &data[..len], offset))
}

/// `read(2)`. It may wait for ever on a pipe, so `EINTR` is left to the caller.
pub fn read(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize> {
    call_once(Call::Read, c"", buffer.len(), |len| io::read(fd, &mut buffer[..len]))
}

/// `write(2)`. It may wait for ever on a pipe, so `EINTR` is left to the caller.
pub fn write(fd: BorrowedFd<'_>, data: &[u8]) -> Result<usize> {
    call_once(Call::Write, c"", data.len(), |len| io::write(fd, &data[..len]))
}

/// `copy_file_range(2)`.
pub fn offload(from: Position<'_>, to: Position<'_>, len: usize) -> Result<usize> {
    call_sized(Call::Offload, len, |len| {
        let (mut from_offset, mut to_offset) = (from.1, to.1);
        fs::copy_file_range(from.0, Some(&mut from_offset), to.0, Some(&mut to_offset), len)
    })
}

/// The `FICLONE` ioctl.
pub fn clone_file(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Result<()> {
    call(Call::Clone, c"", || fs::ioctl_ficlone(to, from))
}

/// The `FICLONERANGE` ioctl.
#[allow(unsafe_code)]
pub fn clone_range(from: Position<'_>, to: Position<'_>, len: NonZeroU64) -> Result<()> {
    let range = libc::file_clone_range {
        src_fd: from.0.as_raw_fd().into(),
        src_offset: from.1,
        src_length: len.get(),
        dest_offset: to.1,
    };
    call(Call::Clone, c"", || {
        // SAFETY: both descriptors are borrowed for the call, and the kernel only reads `range`,
        // which has the layout that this ioctl expects.
        libc_result(unsafe { libc::ioctl(to.0.as_raw_fd(), libc::FICLONERANGE, &range) })
    })
}

/// `lseek(2)` with `SEEK_DATA`.
pub fn next_data(fd: BorrowedFd<'_>, offset: u64) -> Result<u64> {
    call(Call::Seek, c"", || fs::seek(fd, SeekFrom::Data(offset)))
}

/// `lseek(2)` with `SEEK_HOLE`.
pub fn next_hole(fd: BorrowedFd<'_>, offset: u64) -> Result<u64> {
    call(Call::Seek, c"", || fs::seek(fd, SeekFrom::Hole(offset)))
}

/// `ftruncate(2)`.
pub fn resize(fd: BorrowedFd<'_>, size: u64) -> Result<()> {
    call(Call::Resize, c"", || fs::ftruncate(fd, size))
}

/// `fsync(2)`.
pub fn sync(fd: BorrowedFd<'_>) -> Result<()> {
    call(Call::Sync, c"", || fs::fsync(fd))
}

/// `syncfs(2)`.
pub fn sync_filesystem(fd: BorrowedFd<'_>) -> Result<()> {
    call(Call::Sync, c"filesystem", || fs::syncfs(fd))
}

/// `sync(2)`.
pub fn sync_everything() -> Result<()> {
    call(Call::Sync, c"everything", || {
        fs::sync();
        Ok(())
    })
}

/// Hints that the whole file will be read in order. A refusal changes nothing.
pub fn advise_sequential(fd: BorrowedFd<'_>) {
    let _ = fs::fadvise(fd, 0, None, Advice::Sequential);
}

/// Starts reading a range into the page cache without waiting. A refusal changes nothing.
pub fn read_ahead(fd: BorrowedFd<'_>, offset: u64, len: u64) {
    if let Some(len) = NonZeroU64::new(len) {
        let _ = fs::fadvise(fd, offset, Some(len), Advice::WillNeed);
    }
}

/// Drops a file's clean pages from the page cache.
pub fn drop_cache(fd: BorrowedFd<'_>) -> Result<()> {
    fs::fadvise(fd, 0, None, Advice::DontNeed)
}

/// `lseek(2)` with `SEEK_END`, which also tells the size of a block device.
pub fn end_of(fd: BorrowedFd<'_>) -> Result<u64> {
    call(Call::Seek, c"", || fs::seek(fd, SeekFrom::End(0)))
}

/// Whether every write to `fd` goes to the end of the file, whatever offset it names.
pub fn appends(fd: BorrowedFd<'_>) -> bool {
    fs::fcntl_getfl(fd).is_ok_and(|flags| flags.contains(fs::OFlags::APPEND))
}

/// `pwrite(2)` until all of `data` is written.
pub fn write_all_at(fd: BorrowedFd<'_>, mut data: &[u8], mut offset: u64) -> Result<()> {
    while !data.is_empty() {
        match write_at(fd, data, offset)? {
            0 => return Err(io::Errno::NOSPC),
            len => (data, offset) = (&data[len..], offset + len as u64),
        }
    }
    Ok(())
}

/// `write(2)` until all of `data` is written to a file. Some clients take no offsets.
pub fn write_all(fd: BorrowedFd<'_>, mut data: &[u8]) -> Result<()> {
    while !data.is_empty() {
        match call_sized(Call::Write, data.len(), |len| io::write(fd, &data[..len]))? {
            0 => return Err(io::Errno::NOSPC),
            len => data = &data[len..],
        }
    }
    Ok(())
}

/// `pread(2)` from the start to the end of a small file.
pub fn read_all(fd: BorrowedFd<'_>) -> Result<Vec<u8>> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while let len @ 1.. = read_at(fd, &mut buffer, all.len() as u64)? {
        all.extend_from_slice(&buffer[..len]);
    }
    Ok(all)
}
