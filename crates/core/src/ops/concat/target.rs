//! The name that a join's result gets, and the file that is staged for it.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::On;
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::Metadata;
use crate::place::{c_path, split_last};
use crate::sys::{self, At, Errno, Inode, OFlags, RenameFlags};

pub(super) struct Target<'a> {
    /// As it was given.
    pub path: &'a Path,
    /// With a symbolic link resolved.
    pub real: PathBuf,
    pub dir: OwnedFd,
    pub name: CString,
    pub existing: Option<Metadata>,
}

/// The directory that holds `path`.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// `path` from the root, with no symbolic link left before its last component.
pub(super) fn absolute(path: &Path) -> PathBuf {
    let resolved = parent(path).canonicalize().ok().zip(path.file_name());
    resolved.map_or_else(|| path.into(), |(parent, name)| parent.join(name))
}

/// Opens the directory that holds `path`, for flushing too if it may be read.
pub(super) fn open_parent(path: &Path, operation: Operation) -> Result<OwnedFd> {
    let name = c_path(parent(path), operation)?;
    match sys::open(sys::CWD, &name, OFlags::DIRECTORY) {
        Err(Errno::ACCESS) => sys::open(sys::CWD, &name, OFlags::DIRECTORY | OFlags::PATH),
        opened => opened,
    }
    .on(operation, path)
}

impl<'a> Target<'a> {
    pub fn new(path: &'a Path, existing: Option<Metadata>) -> Result<Self> {
        let bytes = path.as_os_str().as_bytes();
        if bytes.ends_with(b"/") || matches!(split_last(bytes).1, b"" | b"." | b"..") {
            return Err(Errno::NOENT).on(Operation::Create, path);
        }
        let real = match path.is_symlink() {
            false => path.into(),
            true => path
                .canonicalize()
                .map_err(|_| Error::new(Operation::Create, path, Cause::DanglingLink))?,
        };
        let name = c_path(real.file_name().unwrap_or_default().as_ref(), Operation::Create)?;
        let dir = open_parent(&real, Operation::Create)?;
        if existing.is_some() {
            // A rename would replace even a file that is protected from writing.
            sys::check_writable(dir.as_fd(), &name).on(Operation::Create, path)?;
        }
        Ok(Self { path, real, dir, name, existing })
    }

    /// Creates the future result. One that replaces a file is private until it is sealed.
    pub fn create(&self, (dir, name): At<'_>) -> Result<OwnedFd> {
        let mode = if self.existing.is_some() { 0o600 } else { 0o666 };
        sys::create(dir, name, OFlags::WRONLY | OFlags::EXCL, mode).on(Operation::Create, self.path)
    }

    /// Gives the result the permissions of the file that it replaces, and closes it.
    pub fn seal(&self, file: OwnedFd, durable: bool) -> Result<()> {
        if let Some(old) = self.existing {
            self.inherit(Inode::Open(file.as_fd()), &old).on(Operation::SetMode, self.path)?;
        }
        if durable {
            sys::sync(file.as_fd()).on(Operation::Flush, self.path)?;
        }
        sys::close(file).on(Operation::Close, self.path)
    }

    fn inherit(&self, new: Inode<'_>, old: &Metadata) -> sys::Result<()> {
        const ACL: &std::ffi::CStr = c"system.posix_acl_access";
        let now = new.stat()?;
        let has_group = (now.uid, now.gid) == (old.uid, old.gid)
            || new.set_owner(Some(old.uid), old.gid).is_ok()
            || new.set_owner(None, old.gid).is_ok();
        match (Inode::Named { dir: self.dir.as_fd(), name: &self.name, follow: false }).xattr(ACL) {
            Ok(acl) => new.set_xattr(ACL, &acl)?,
            // It may have got one from its directory.
            Err(_) => _ = new.remove_xattr(ACL),
        }
        // Another group must not get the rights of the old one.
        let mode = old.mode & if has_group { 0o777 } else { 0o707 };
        match new.set_mode(mode) {
            // FAT and its like have one mode for all files.
            Err(_) if now.mode == old.mode => Ok(()),
            set => set,
        }
    }

    pub fn publish(&self, staged: At<'_>) -> Result<()> {
        let renamed = sys::rename(staged, (self.dir.as_fd(), &self.name), RenameFlags::empty());
        renamed.on(Operation::Create, self.path)
    }
}
