//! Asking the kernel what it has cached.

use std::ffi::CStr;
use std::os::fd::BorrowedFd;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::Errno;

/// Whether the kernel might look this name up without asking the filesystem, from `openat2(2)`
/// with `RESOLVE_CACHED`. Before Linux 5.12 it always might.
pub fn may_be_cached(dir: BorrowedFd<'_>, name: &CStr) -> bool {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = |name: &CStr| openat2(dir, name, flags, Mode::empty(), ResolveFlags::CACHED).err();
    // The kernel also gives up if the directory's own permissions are not cached, which `.` shows,
    // and if it races with a mount or a rename, which will not happen twice.
    let is_unknown = || open(name) == Some(Errno::AGAIN) && open(c".").is_none();
    !(is_unknown() && is_unknown())
}
