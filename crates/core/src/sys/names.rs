//! Opening, listing, making and removing names, always relative to a directory.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, RenameFlags, SeekFrom};

use super::stat::kind_of;
use super::{Call, Result, call, call_once, call_sized, libc_result};
use crate::metadata::Kind;

const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY);

/// `openat(2)` of something that exists.
pub fn open(dir: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    rustix::io::retry_on_intr(|| open_interruptibly(dir, name, flags))
}

/// Like [`open`], but a signal ends the wait for a pipe's other end with `EINTR`.
pub fn open_interruptibly(dir: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    call_once(Call::Open, name, 0, |_| fs::openat(dir, name, flags | ALWAYS, Mode::empty()))
}

/// `openat(2)` with `O_CREAT`.
pub fn create(dir: BorrowedFd<'_>, name: &CStr, flags: OFlags, mode: u32) -> Result<OwnedFd> {
    let flags = flags | OFlags::CREATE | ALWAYS;
    call(Call::Create, name, || fs::openat(dir, name, flags, Mode::from_raw_mode(mode)))
}

/// `openat(2)` with `O_TMPFILE`: a file in `dir` that has no name, to read and write.
pub fn create_unnamed(dir: BorrowedFd<'_>) -> Result<OwnedFd> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | ALWAYS;
    call(Call::Create, c"", || fs::openat(dir, c".", flags, Mode::from_raw_mode(0o600)))
}

/// `close(2)`, with its result: network filesystems report failed writes here.
#[allow(unsafe_code)]
pub fn close(fd: OwnedFd) -> Result<()> {
    // Linux releases the descriptor whatever the result, so this call is never repeated.
    call_once(Call::Close, c"", 0, |_| {
        // SAFETY: `into_raw_fd` gave up ownership, so nothing else uses or closes the descriptor.
        libc_result(unsafe { libc::close(fd.into_raw_fd()) })
    })
}

/// One name in a directory.
pub struct Listed<'a> {
    /// The name; never `.` or `..`.
    pub name: &'a CStr,
    /// Its kind, where the filesystem says.
    pub kind: Option<Kind>,
    /// Its inode number.
    pub inode: u64,
}

/// One `getdents64(2)`. Returns the position after the names shown, or `None` at the end.
pub fn list(dir: BorrowedFd<'_>, mut each: impl FnMut(Listed<'_>)) -> Result<Option<u64>> {
    let mut buffer = [MaybeUninit::uninit(); 64 << 10];
    call_sized(Call::List, usize::MAX, |mut most| {
        let mut entries = RawDir::new(dir, &mut buffer);
        let mut position = None;
        while let Some(entry) = entries.next() {
            let entry = entry?;
            position = Some(entry.next_entry_cookie());
            let name = entry.file_name();
            if name != c"." && name != c".." && most > 0 {
                most -= 1;
                each(Listed { name, kind: kind_of(entry.file_type()), inode: entry.ino() });
            }
            if entries.is_buffer_empty() {
                break;
            }
        }
        Ok(position)
    })
}

/// Moves a directory to a position that [`list`] returned, or to 0 for its start.
pub fn seek_listing(dir: BorrowedFd<'_>, position: u64) -> Result<()> {
    call(Call::Seek, c"", || fs::seek(dir, SeekFrom::Start(position))).map(drop)
}

/// `mkdirat(2)`.
pub fn make_directory(dir: BorrowedFd<'_>, name: &CStr, mode: u32) -> Result<()> {
    call(Call::Mkdir, name, || fs::mkdirat(dir, name, Mode::from_raw_mode(mode)))
}

/// `mknodat(2)`.
pub fn make_node(dir: BorrowedFd<'_>, name: &CStr, kind: Kind, mode: u32, rdev: u64) -> Result<()> {
    let file_type = match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::Fifo,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharacterDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    };
    call(Call::Mknod, name, || fs::mknodat(dir, name, file_type, Mode::from_raw_mode(mode), rdev))
}

/// `symlinkat(2)`.
pub fn make_symlink(target: &CStr, dir: BorrowedFd<'_>, name: &CStr) -> Result<()> {
    call(Call::Symlink, name, || fs::symlinkat(target, dir, name))
}

/// `readlinkat(2)`.
pub fn read_link(dir: BorrowedFd<'_>, name: &CStr) -> Result<CString> {
    call(Call::ReadLink, name, || fs::readlinkat(dir, name, Vec::new()))
}

/// A directory and a name in it.
pub type At<'a> = (BorrowedFd<'a>, &'a CStr);

/// `linkat(2)`.
pub fn make_link(from: At<'_>, to: At<'_>, follow: bool) -> Result<()> {
    let flags = if follow { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
    call(Call::Link, to.1, || fs::linkat(from.0, from.1, to.0, to.1, flags))
}

/// `renameat2(2)`.
pub fn rename(from: At<'_>, to: At<'_>, flags: RenameFlags) -> Result<()> {
    call(Call::Rename, from.1, || match flags.is_empty() {
        true => fs::renameat(from.0, from.1, to.0, to.1),
        false => fs::renameat_with(from.0, from.1, to.0, to.1, flags),
    })
}

/// `unlinkat(2)` of anything but a directory.
pub fn unlink(dir: BorrowedFd<'_>, name: &CStr) -> Result<()> {
    call(Call::Unlink, name, || fs::unlinkat(dir, name, AtFlags::empty()))
}

/// `unlinkat(2)` of an empty directory.
pub fn remove_directory(dir: BorrowedFd<'_>, name: &CStr) -> Result<()> {
    call(Call::Rmdir, name, || fs::unlinkat(dir, name, AtFlags::REMOVEDIR))
}
