//! Owners, modes, times and extended attributes.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};

use super::stat::follow_flag;
use super::{CWD, Call, Errno, Result, call};
use crate::metadata::{Kind, Metadata, Timestamp};

/// The inode whose attributes are read or set.
#[derive(Clone, Copy)]
pub enum Inode<'a> {
    /// An open file or directory, `O_PATH` included.
    Open(BorrowedFd<'a>),
    /// A name in a directory, for what cannot be opened: links, pipes, sockets and devices.
    Named {
        /// The directory.
        dir: BorrowedFd<'a>,
        /// The name in it.
        name: &'a CStr,
        /// Whether a symbolic link with that name is followed.
        follow: bool,
    },
}

fn proc_path(fd: BorrowedFd<'_>) -> Vec<u8> {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into_bytes()
}

impl Inode<'_> {
    fn name(&self) -> &CStr {
        match self {
            Inode::Open(_) => c"",
            Inode::Named { name, .. } => name,
        }
    }

    /// Runs a call that has no `*at` form. `O_PATH` descriptors and names are reached through
    /// `/proc`, which keeps the lookup relative to the descriptor.
    fn by_fd_or_path<T>(
        self,
        by_fd: impl FnOnce(BorrowedFd<'_>) -> Result<T>,
        by_path: impl FnOnce(&[u8], bool) -> Result<T>,
    ) -> Result<T> {
        let (path, follow) = match self {
            Inode::Open(fd) => match by_fd(fd) {
                Err(Errno::BADF) => (proc_path(fd), true),
                result => return result,
            },
            Inode::Named { dir, name, follow } if dir.as_raw_fd() == CWD.as_raw_fd() => {
                return by_path(name.to_bytes(), follow);
            }
            Inode::Named { dir, name, follow } => {
                ([&proc_path(dir), &b"/"[..], name.to_bytes()].concat(), follow)
            }
        };
        match by_path(&path, follow) {
            Err(Errno::NOENT) if fs::stat("/proc/self/fd").is_err() => Err(Errno::OPNOTSUPP),
            result => result,
        }
    }

    /// Its metadata.
    pub fn stat(self) -> Result<Metadata> {
        match self {
            Inode::Open(fd) => super::stat(fd),
            Inode::Named { dir, name, follow } => super::stat_at(dir, name, follow),
        }
    }

    /// Sets the owner and the group, as far as they are given.
    pub fn set_owner(self, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        let (uid, gid) = (uid.map(Uid::from_raw_unchecked), gid.map(Gid::from_raw_unchecked));
        call(Call::Chown, self.name(), || match self {
            Inode::Open(fd) => fs::chownat(fd, c"", uid, gid, AtFlags::EMPTY_PATH),
            Inode::Named { dir, name, follow } => {
                fs::chownat(dir, name, uid, gid, follow_flag(follow))
            }
        })
    }

    /// Sets the permission bits, never through a link that is not to be followed.
    pub fn set_mode(self, mode: u32) -> Result<()> {
        if let Inode::Named { dir, name, follow } = self {
            let flags = if follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
            let pinned = super::open(dir, name, flags)?;
            if super::stat(pinned.as_fd())?.kind == Kind::Symlink {
                return Err(Errno::LOOP);
            }
            return match Inode::Open(pinned.as_fd()).set_mode(mode) {
                // Without /proc only the name is left, which was no link a moment ago.
                Err(Errno::OPNOTSUPP) => call(Call::Chmod, name, || {
                    fs::chmodat(dir, name, Mode::from_raw_mode(mode), AtFlags::empty())
                }),
                result => result,
            };
        }
        let mode = Mode::from_raw_mode(mode);
        call(Call::Chmod, c"", || {
            self.by_fd_or_path(|fd| fs::fchmod(fd, mode), |path, _| fs::chmod(path, mode))
        })
    }

    /// Sets the times of last access and modification.
    pub fn set_times(self, accessed: Timestamp, modified: Timestamp) -> Result<()> {
        let spec = |time: Timestamp| Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
        let times = Timestamps { last_access: spec(accessed), last_modification: spec(modified) };
        call(Call::SetTimes, self.name(), || match self {
            Inode::Named { dir, name, follow } => {
                fs::utimensat(dir, name, &times, follow_flag(follow))
            }
            Inode::Open(_) => self.by_fd_or_path(
                |fd| fs::futimens(fd, &times),
                |path, _| fs::utimensat(CWD, path, &times, AtFlags::empty()),
            ),
        })
    }

    /// The names of its extended attributes.
    pub fn xattr_names(self) -> Result<Vec<CString>> {
        let names = read_growing(|buffer| {
            let buffer = std::cell::RefCell::new(buffer);
            call(Call::ListXattr, self.name(), || {
                self.by_fd_or_path(
                    |fd| fs::flistxattr(fd, &mut **buffer.borrow_mut()),
                    |path, follow| match follow {
                        true => fs::listxattr(path, &mut **buffer.borrow_mut()),
                        false => fs::llistxattr(path, &mut **buffer.borrow_mut()),
                    },
                )
            })
        })?;
        let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Ok(names.filter_map(|name| CString::new(name).ok()).collect())
    }

    /// The value of one extended attribute.
    pub fn xattr(self, key: &CStr) -> Result<Vec<u8>> {
        read_growing(|buffer| {
            let buffer = std::cell::RefCell::new(buffer);
            call(Call::GetXattr, key, || {
                self.by_fd_or_path(
                    |fd| fs::fgetxattr(fd, key, &mut **buffer.borrow_mut()),
                    |path, follow| match follow {
                        true => fs::getxattr(path, key, &mut **buffer.borrow_mut()),
                        false => fs::lgetxattr(path, key, &mut **buffer.borrow_mut()),
                    },
                )
            })
        })
    }

    /// Sets one extended attribute.
    pub fn set_xattr(self, key: &CStr, value: &[u8]) -> Result<()> {
        let flags = XattrFlags::empty();
        call(Call::SetXattr, key, || {
            self.by_fd_or_path(
                |fd| fs::fsetxattr(fd, key, value, flags),
                |path, follow| match follow {
                    true => fs::setxattr(path, key, value, flags),
                    false => fs::lsetxattr(path, key, value, flags),
                },
            )
        })
    }

    /// Removes one extended attribute.
    pub fn remove_xattr(self, key: &CStr) -> Result<()> {
        call(Call::RemoveXattr, key, || {
            self.by_fd_or_path(
                |fd| fs::fremovexattr(fd, key),
                |path, follow| match follow {
                    true => fs::removexattr(path, key),
                    false => fs::lremovexattr(path, key),
                },
            )
        })
    }
}

/// Reads a value of unknown size. Asking for the size first would cost a round trip, so this
/// tries a small buffer and then the largest that Linux allows.
fn read_growing(mut read: impl FnMut(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let mut small = [0; 1024];
    match read(&mut small) {
        Err(Errno::RANGE) => {
            let mut large = vec![0; 64 << 10];
            let len = read(&mut large)?;
            large.truncate(len);
            Ok(large)
        }
        result => Ok(small[..result?].to_vec()),
    }
}
