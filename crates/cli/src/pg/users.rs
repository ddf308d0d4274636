//! Root acting as another user: a cluster's owner, or the caller of sudo.
//!
//! Only the saved user ID stays root's. No program that is started inherits it, and it serves only
//! to make and remove a branch's own directory where the owner may not.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use offcopy_pg::unstable::{Account, io_error};
use offcopy_pg::{Connection, Error};
use rustix::fs::{Access, Dir, access};
use rustix::process::{Gid, getegid, getgroups};

/// The process is this user until it calls [`Self::leave`].
pub struct ActingUser {
    uid: u32,
    gid: u32,
    pub account: Option<Account>,
    former_gid: u32,
    former_groups: Vec<Gid>,
}

/// How a branch's directory was made the owner's.
pub enum Provision {
    Made,
    /// It was there, empty and root's, with this group.
    HandedOver(File, u32),
}

fn checked(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn set_user(uid: u32) -> io::Result<()> {
    // SAFETY: it takes no pointers, and the C library applies it to every thread.
    checked(unsafe { libc::setresuid(uid, uid, 0) })
}

fn set_groups(gid: u32, others: &[u32]) -> io::Result<()> {
    // SAFETY: the length is the slice's.
    checked(unsafe { libc::setgroups(others.len(), others.as_ptr()) })?;
    // SAFETY: it takes no pointers.
    checked(unsafe { libc::setresgid(gid, gid, gid) })
}

impl ActingUser {
    /// Becomes the owner of `path`, if the process is root and that is somebody else.
    pub fn owner_of(path: &Path) -> Result<Option<Self>, Error> {
        let file = fs::metadata(path).ok().filter(|file| file.uid() != 0);
        let Some(file) = file.filter(|_| offcopy_core::unstable::sys::is_root()) else {
            return Ok(None);
        };
        let gid = Account::of(file.uid()).map_or(file.gid(), |account| account.gid);
        let owner = Self::new(file.uid(), gid);
        owner.map(Some).map_err(|error| io_error("become the owner of", path, &error))
    }

    /// Becomes a user. The process must be root.
    pub fn new(uid: u32, gid: u32) -> io::Result<Self> {
        let (former_gid, former_groups) = (getegid().as_raw(), getgroups().unwrap_or_default());
        let user = Self { uid, gid, account: Account::of(uid), former_gid, former_groups };
        user.enter().map(|()| user)
    }

    fn enter(&self) -> io::Result<()> {
        set_groups(self.gid, &[])?;
        if let Some(account) = &self.account {
            let name = CString::new(&*account.name)?;
            // SAFETY: the name is terminated, and outlives the call.
            checked(unsafe { libc::initgroups(name.as_ptr(), self.gid) })?;
        }
        set_user(self.uid)
    }

    /// Becomes root again.
    pub fn leave(self) -> io::Result<()> {
        set_user(0)?;
        let groups: Vec<_> = self.former_groups.iter().map(|gid| gid.as_raw()).collect();
        set_groups(self.former_gid, &groups)
    }

    fn as_root<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        set_user(0)?;
        let result = work();
        set_user(self.uid).and(result)
    }

    /// Gives the owner a new or empty directory, unless the owner can make it or has it already.
    pub fn provide_directory(&self, directory: &Path) -> Result<Option<Provision>, Error> {
        // Only root's own link is followed, or the owner could have any empty directory handed over.
        let link = fs::symlink_metadata(directory.components().as_path());
        let is_roots_link = link.is_ok_and(|link| link.is_symlink() && link.uid() == 0);
        let target = fs::canonicalize(directory).ok().filter(|_| is_roots_link);
        let directory = target.as_deref().unwrap_or(directory);
        let parent = directory.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let is_closed = || access(parent, Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS);
        let provided = match fs::symlink_metadata(directory) {
            Ok(found) if found.is_dir() && found.uid() == 0 => self.as_root(|| {
                let opened = self.hand_over(directory)?;
                Ok(opened.map(|directory| Provision::HandedOver(directory, found.gid())))
            }),
            Err(error) if error.kind() == ErrorKind::NotFound && is_closed() => {
                self.as_root(|| {
                    DirBuilder::new().mode(0o700).create(directory)?;
                    self.hand_over(directory).map(|_| Some(Provision::Made))
                })
            }
            _ => Ok(None),
        };
        provided.map_err(|error| io_error("create directory", directory, &error))
    }

    /// The checks are made on the open directory, so only an empty one of root's can change hands.
    fn hand_over(&self, directory: &Path) -> io::Result<Option<File>> {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        // Without a trailing slash, which would make the call follow a link.
        let directory = directory.components().as_path();
        let directory = OpenOptions::new().read(true).custom_flags(flags).open(directory)?;
        let is_empty = Dir::read_from(&directory)?.nth(2).is_none();
        if !is_empty || directory.metadata()?.uid() != 0 {
            return Ok(None);
        }
        fchown(&directory, Some(self.uid), Some(self.gid)).map(|()| Some(directory))
    }

    /// Undoes [`Self::provide_directory`].
    pub fn take_back(&self, directory: &Path, provision: Provision) -> Result<(), Error> {
        match provision {
            Provision::Made => self.remove_empty(directory),
            Provision::HandedOver(opened, gid) => self
                .as_root(|| fchown(opened, Some(0), Some(gid)))
                .map_err(|error| io_error("restore", directory, &error)),
        }
    }

    /// Removes the owner's empty directory from one that the owner may not write to.
    pub fn remove_empty(&self, directory: &Path) -> Result<(), Error> {
        if !fs::symlink_metadata(directory).is_ok_and(|found| found.uid() == self.uid) {
            return Ok(());
        }
        match self.as_root(|| fs::remove_dir(directory)) {
            // A mount point stays, and so does a directory that others have put files in.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EBUSY | libc::ENOTEMPTY | libc::ENOENT)
                ) =>
            {
                Ok(())
            }
            result => result.map_err(|error| io_error("remove", directory, &error)),
        }
    }
}

/// Does some work as the owner of `path`, and becomes root again if the process was root.
pub fn as_owner_of<T>(
    path: &Path,
    work: impl FnOnce(Option<&ActingUser>) -> Result<T, Error>,
) -> Result<T, Error> {
    let owner = ActingUser::owner_of(path)?;
    let result = work(owner.as_ref());
    let left = owner.map_or(Ok(()), ActingUser::leave);
    left.map_err(|error| io_error("become root again after", path, &error)).and(result)
}

/// The user and group that called sudo, if the process is root on behalf of somebody else.
pub fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let uid = id("SUDO_UID").filter(|uid| *uid != 0 && offcopy_core::unstable::sys::is_root())?;
    Some((uid, id("SUDO_GID").or_else(|| Some(Account::of(uid)?.gid)).unwrap_or(uid)))
}

/// Root's own passwords come first, then those of the owner whom it acts as.
pub fn with_passwords_of(owner: Option<&ActingUser>, connection: Connection) -> Connection {
    match owner.and_then(|owner| owner.account.as_ref()) {
        Some(account) => connection.with_password_file(account.home.join(".pgpass")),
        None => connection,
    }
}
