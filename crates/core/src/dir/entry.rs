//! A name in an open directory of this host.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::OpenDir;
use crate::entry::{Entry, sibling, split_last};
use crate::error::{Error, IntoCause, Operation};
use crate::metadata::Metadata;
use crate::sys::{self, Errno, Inode};

/// An entry that system calls can reach. Policies and listeners get it as an [`Entry`].
#[derive(Clone, Copy)]
pub struct LocalEntry<'a> {
    /// The directory that `name` is relative to.
    pub parent: &'a OpenDir,
    /// One component, or for an operand the whole path as it was given.
    pub name: &'a CStr,
    /// The name that it is staged for, which is the one to show.
    pub final_name: Option<&'a CStr>,
}

impl OpenDir {
    /// The entry `name` in this directory, which need not exist.
    pub fn entry<'a>(&'a self, name: &'a CStr) -> LocalEntry<'a> {
        LocalEntry { parent: self, name, final_name: None }
    }

    /// The directory as an entry, for errors to name.
    pub(crate) fn itself(&self) -> LocalEntry<'_> {
        self.entry(c"")
    }
}

impl<'a> LocalEntry<'a> {
    pub(crate) fn public(&self) -> Entry<'a> {
        Entry::new(self.parent, self.name).shown_as(self.final_name.unwrap_or(self.name))
    }

    /// Its path, for messages.
    pub fn path(&self) -> PathBuf {
        self.public().path()
    }

    /// The last component of its path.
    pub(crate) fn file_name(&self) -> &'a OsStr {
        OsStr::from_bytes(split_last(self.final_name.unwrap_or(self.name).to_bytes()).1)
    }

    /// How far below an operand it is; 0 for the operand itself.
    pub(crate) fn depth(&self) -> usize {
        self.parent.dir.depth()
    }

    /// What to pass with `self.parent` to reach another name in this entry's directory.
    pub fn sibling(&self, name: &[u8]) -> sys::Result<CString> {
        sibling(self.name, name)
    }

    pub(crate) fn at(&self) -> sys::At<'a> {
        (self.parent.fd(), self.name)
    }

    pub(crate) fn inode(&self, follow: bool) -> Inode<'a> {
        Inode::Named { dir: self.parent.fd(), name: self.name, follow }
    }

    /// Its metadata, or with `follow` that of a symbolic link's target.
    pub fn stat(&self, follow: bool) -> sys::Result<Metadata> {
        sys::stat_at(self.parent.fd(), self.name, follow)
    }

    #[cold]
    pub(crate) fn error(&self, operation: Operation, cause: impl IntoCause) -> Error {
        Error::new(operation, self.path(), cause.into_cause())
    }

    #[cold]
    pub(crate) fn error_to(
        &self,
        to: LocalEntry<'_>,
        op: Operation,
        cause: impl IntoCause,
    ) -> Error {
        self.error(op, cause).with_destination(to.path())
    }
}

/// An operand as the kernel takes it.
pub(crate) fn c_path(path: &Path, operation: Operation) -> Result<CString, Error> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| {
        Error::new(operation, path, Errno::INVAL.into_cause()).with_detail("a NUL in the path")
    })
}
