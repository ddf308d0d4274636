//! Looking at files and filesystems.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, Access, AtFlags, FileType, StatxAttributes, StatxFlags};

use super::{Call, Errno, Result, call, libc_result};
use crate::metadata::{Identity, Kind, Metadata, Timestamp};

pub(super) fn kind_of(file_type: FileType) -> Option<Kind> {
    Some(match file_type {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Symlink,
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
        FileType::CharacterDevice => Kind::CharDevice,
        FileType::BlockDevice => Kind::BlockDevice,
        FileType::Unknown => return None,
    })
}

// The widths of these fields differ between architectures.
#[allow(clippy::unnecessary_cast)]
fn metadata_of(stat: fs::Stat) -> Metadata {
    let time = |seconds, nanos| Timestamp { seconds, nanos };
    Metadata {
        kind: kind_of(FileType::from_raw_mode(stat.st_mode)).unwrap_or(Kind::File),
        identity: Identity { device: stat.st_dev as u64, inode: stat.st_ino as u64 },
        mode: stat.st_mode & 0o7777,
        uid: stat.st_uid,
        gid: stat.st_gid,
        links: stat.st_nlink as u64,
        size: stat.st_size as u64,
        allocated: (stat.st_blocks as u64).saturating_mul(512),
        rdev: stat.st_rdev as u64,
        accessed: time(stat.st_atime as i64, stat.st_atime_nsec as u32),
        modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u32),
        changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as u32),
        unknown: Default::default(),
    }
}

pub(super) fn follow_flag(follow: bool) -> AtFlags {
    if follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW }
}

/// `fstat(2)`.
pub fn stat(fd: BorrowedFd<'_>) -> Result<Metadata> {
    call(Call::Stat, c"", || fs::fstat(fd)).map(metadata_of)
}

/// `fstatat(2)`.
pub fn stat_at(dir: BorrowedFd<'_>, name: &CStr, follow: bool) -> Result<Metadata> {
    call(Call::Stat, name, || fs::statat(dir, name, follow_flag(follow))).map(metadata_of)
}

/// `fstatat(2)` after making a network client ask its server instead of its cache.
pub fn stat_uncached(dir: BorrowedFd<'_>, name: &CStr, follow: bool) -> Result<Metadata> {
    let flags = follow_flag(follow) | AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
    match call(Call::Stat, name, || fs::statx(dir, name, flags, StatxFlags::BASIC_STATS)) {
        Ok(_) | Err(Errno::NOSYS | Errno::PERM) if name.is_empty() => stat(dir),
        Ok(_) | Err(Errno::NOSYS | Errno::PERM) => stat_at(dir, name, follow),
        Err(errno) => Err(errno),
    }
}

/// The magic number of the filesystem that holds `fd`, from `fstatfs(2)`.
pub fn filesystem_magic(fd: BorrowedFd<'_>) -> Result<u32> {
    call(Call::StatFs, c"", || fs::fstatfs(fd)).map(|stat| stat.f_type as u32)
}

/// The size in which a file is best read and written. On ZFS it is that of the file's records.
pub fn block_size(fd: BorrowedFd<'_>) -> Result<u64> {
    call(Call::Stat, c"", || fs::fstat(fd)).map(|stat| stat.st_blksize as u64)
}

/// `faccessat(2)` for writing, with the effective user's rights.
pub fn check_writable(dir: BorrowedFd<'_>, name: &CStr) -> Result<()> {
    call(Call::Access, name, || fs::accessat(dir, name, Access::WRITE_OK, AtFlags::EACCESS))
}

/// Whether the inode has this flag, if the kernel and the filesystem say.
fn has_flag(dir: BorrowedFd<'_>, name: &CStr, flag: StatxAttributes) -> Option<bool> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let stat = call(Call::Stat, name, || fs::statx(dir, name, flags, StatxFlags::empty())).ok()?;
    stat.stx_attributes_mask.contains(flag).then(|| stat.stx_attributes.contains(flag))
}

/// Whether a directory takes new names but lets none be renamed or removed (`chattr +a`).
pub fn is_append_only(dir: BorrowedFd<'_>, name: &CStr) -> bool {
    has_flag(dir, name, StatxAttributes::APPEND) == Some(true)
}

/// Whether `dir` is the root of a mount. Linux says since 5.8.
pub fn is_mount_root(dir: BorrowedFd<'_>) -> Option<bool> {
    has_flag(dir, c"", StatxAttributes::MOUNT_ROOT)
}

/// `name_to_handle_at(2)`. The empty name stands for `dir` itself.
#[allow(unsafe_code)]
pub fn file_handle(dir: BorrowedFd<'_>, name: &CStr, follow: bool) -> Result<Vec<u8>> {
    #[repr(C)]
    struct Handle {
        len: u32,
        kind: i32,
        bytes: [u8; 128],
    }
    let (mut handle, mut mount) = (Handle { len: 128, kind: 0, bytes: [0; 128] }, 0_i32);
    let flags = libc::AT_EMPTY_PATH | if follow { libc::AT_SYMLINK_FOLLOW } else { 0 };
    call(Call::Stat, name, || {
        let (dir, name, handle) = (dir.as_raw_fd(), name.as_ptr(), &raw mut handle);
        // SAFETY: `Handle` has the layout of `struct file_handle` with room for `len` bytes, and
        // the descriptor, the name and `mount` all outlive the call.
        let status = unsafe {
            libc::syscall(libc::SYS_name_to_handle_at, dir, name, handle, &raw mut mount, flags)
        };
        libc_result(status as libc::c_int)
    })?;
    Ok(handle.bytes.get(..handle.len as usize).unwrap_or_default().into())
}
