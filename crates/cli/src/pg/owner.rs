//! Root acting as a cluster's owner.
//!
//! Only the saved user ID stays root's. No program that is started inherits it, and it serves only
//! to make and remove a branch's own folder where the owner may not.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use offcopy_pg::Error;
use offcopy_pg::unstable::{Account, io_error};
use rustix::fs::{Access, Dir, access};
use rustix::process::{Gid, getegid, getgroups};

/// While this lives, the process is the owner.
pub struct Owner {
    uid: u32,
    gid: u32,
    pub account: Option<Account>,
    former_gid: u32,
    former_groups: Vec<Gid>,
}

/// How a branch's folder was made the owner's.
pub enum Loan {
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

impl Owner {
    /// Becomes the owner of `path`, if the process is root and that is somebody else.
    pub fn of(path: &Path) -> Result<Option<Self>, Error> {
        let file = fs::metadata(path).ok().filter(|file| file.uid() != 0);
        let Some(file) = file.filter(|_| offcopy_core::unstable::sys::is_root()) else {
            return Ok(None);
        };
        let account = Account::of(file.uid());
        let gid = account.as_ref().map_or(file.gid(), |account| account.gid);
        let (former_gid, former_groups) = (getegid().as_raw(), getgroups().unwrap_or_default());
        let owner = Self { uid: file.uid(), gid, account, former_gid, former_groups };
        owner.enter().map_err(|error| io_error("become the owner of", path, &error))?;
        Ok(Some(owner))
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

    /// Gives the owner a new or empty folder, unless the owner can make it or has it already.
    pub fn lend(&self, folder: &Path) -> Result<Option<Loan>, Error> {
        let parent = folder.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let is_closed = || access(parent, Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS);
        let lent = match fs::symlink_metadata(folder) {
            Ok(found) if found.is_dir() && found.uid() == 0 => self.as_root(|| {
                let lent = self.hand_over(folder)?;
                Ok(lent.map(|directory| Loan::HandedOver(directory, found.gid())))
            }),
            Err(error) if error.kind() == ErrorKind::NotFound && is_closed() => {
                self.as_root(|| {
                    DirBuilder::new().mode(0o700).create(folder)?;
                    self.hand_over(folder).map(|_| Some(Loan::Made))
                })
            }
            _ => Ok(None),
        };
        lent.map_err(|error| io_error("create directory", folder, &error))
    }

    /// The descriptor decides, so nothing but an empty folder of root's can change hands.
    fn hand_over(&self, folder: &Path) -> io::Result<Option<File>> {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        // Without a trailing slash, which would make the call follow a link.
        let folder = folder.components().as_path();
        let directory = OpenOptions::new().read(true).custom_flags(flags).open(folder)?;
        let is_empty = Dir::read_from(&directory)?.nth(2).is_none();
        if !is_empty || directory.metadata()?.uid() != 0 {
            return Ok(None);
        }
        fchown(&directory, Some(self.uid), Some(self.gid)).map(|()| Some(directory))
    }

    /// Undoes [`Self::lend`].
    pub fn take_back(&self, folder: &Path, loan: Loan) -> Result<(), Error> {
        match loan {
            Loan::Made => self.remove_empty(folder),
            Loan::HandedOver(directory, gid) => self
                .as_root(|| fchown(directory, Some(0), Some(gid)))
                .map_err(|error| io_error("restore", folder, &error)),
        }
    }

    /// Removes the owner's empty folder from one that the owner may not write to.
    pub fn remove_empty(&self, folder: &Path) -> Result<(), Error> {
        if !fs::symlink_metadata(folder).is_ok_and(|found| found.uid() == self.uid) {
            return Ok(());
        }
        match self.as_root(|| fs::remove_dir(folder)) {
            // A mount point stays, and so does a folder that others have put files in.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENOTEMPTY)) => {
                Ok(())
            }
            result => result.map_err(|error| io_error("remove", folder, &error)),
        }
    }
}
