//! A name in an open directory.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::OpenDir;
use crate::error::{Error, IntoCause, Operation};
use crate::metadata::Metadata;
use crate::sys::{self, Errno, Inode, OFlags};

/// An entry that a job is working on.
///
/// Its methods reach it through its open directory, so they work at any depth.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub(crate) parent: &'a OpenDir,
    /// One component, or for an operand the whole path as it was given.
    pub(crate) name: &'a CStr,
    /// The name that it is staged for, which is the one to show.
    pub(crate) final_name: Option<&'a CStr>,
}

impl<'a> Entry<'a> {
    /// Its path, starting with the operand as it was given.
    pub fn path(&self) -> PathBuf {
        self.parent.dir.path_of(Some(self.final_name.unwrap_or(self.name)))
    }

    /// The last component of its path.
    pub fn file_name(&self) -> &OsStr {
        OsStr::from_bytes(split_last(self.final_name.unwrap_or(self.name).to_bytes()).1)
    }

    /// How far below an operand it is; 0 for the operand itself.
    pub fn depth(&self) -> usize {
        self.parent.dir.depth()
    }

    /// Its metadata, or with `follow` that of a symbolic link's target.
    pub fn metadata(&self, follow: bool) -> io::Result<Metadata> {
        Ok(self.stat(follow)?)
    }

    /// Whether the user may write to it, or to its target.
    #[doc(hidden)]
    pub fn is_writable(&self) -> io::Result<bool> {
        match sys::check_writable(self.parent.fd(), self.name) {
            Ok(()) => Ok(true),
            Err(Errno::ACCESS) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether it is a directory with nothing in it.
    #[doc(hidden)]
    pub fn is_empty_directory(&self) -> io::Result<bool> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let dir = sys::open(self.parent.fd(), self.name, flags)?;
        let mut empty = true;
        while sys::list(dir.as_fd(), |_| empty = false)?.is_some() && empty {}
        Ok(empty)
    }

    /// Whether `other` is this very name, and not just another link to the same file.
    #[doc(hidden)]
    pub fn is_same_name(&self, other: &Entry<'_>) -> bool {
        let parent = |entry: &Entry<'_>| {
            entry.sibling_metadata(".".as_ref(), true).map(|parent| parent.identity).ok()
        };
        self.file_name() == other.file_name() && parent(self) == parent(other)
    }

    /// The metadata of another name in its directory; `.` gives the directory's own.
    #[doc(hidden)]
    pub fn sibling_metadata(&self, name: &OsStr, follow: bool) -> io::Result<Metadata> {
        Ok(sys::stat_at(self.parent.fd(), &self.sibling(name.as_bytes())?, follow)?)
    }

    /// All the names in its directory.
    #[doc(hidden)]
    pub fn sibling_names(&self) -> io::Result<Vec<OsString>> {
        let dir = sys::open(self.parent.fd(), &self.sibling(b".")?, OFlags::DIRECTORY)?;
        let mut names = Vec::new();
        let mut add = |listed: sys::Listed<'_>| {
            names.push(OsStr::from_bytes(listed.name.to_bytes()).to_owned());
        };
        while sys::list(dir.as_fd(), &mut add)?.is_some() {}
        Ok(names)
    }

    /// What to pass with `self.parent` to reach another name in this entry's directory.
    pub(crate) fn sibling(&self, name: &[u8]) -> sys::Result<CString> {
        CString::new([split_last(self.name.to_bytes()).0, name].concat()).map_err(|_| Errno::INVAL)
    }

    pub(crate) fn at(&self) -> sys::At<'a> {
        (self.parent.fd(), self.name)
    }

    pub(crate) fn inode(&self, follow: bool) -> Inode<'a> {
        Inode::Named { dir: self.parent.fd(), name: self.name, follow }
    }

    pub(crate) fn stat(&self, follow: bool) -> sys::Result<Metadata> {
        sys::stat_at(self.parent.fd(), self.name, follow)
    }

    #[cold]
    pub(crate) fn error(&self, operation: Operation, cause: impl IntoCause) -> Error {
        Error::new(operation, self.path(), cause.into_cause())
    }

    #[cold]
    pub(crate) fn error_to(&self, to: Entry<'_>, op: Operation, cause: impl IntoCause) -> Error {
        self.error(op, cause).with_destination(to.path())
    }
}

/// Splits a path into what precedes its last component, and that component without slashes.
pub(crate) fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(path.len(), |last| last + 1);
    match path[..end].iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..=slash], &path[slash + 1..end]),
        None => (&[], &path[..end]),
    }
}

/// Shortens the slashes at the end of a path to one. `//` is a name of its own in POSIX.
pub(crate) fn with_one_slash(mut path: &[u8]) -> &[u8] {
    while path.len() > 2 && path.ends_with(b"//") {
        path = &path[..path.len() - 1];
    }
    path
}

/// An operand as the kernel takes it.
pub(crate) fn c_path(path: &Path, operation: Operation) -> Result<CString, Error> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| {
        Error::new(operation, path, Errno::INVAL.into_cause()).with_detail("a NUL in the path")
    })
}

/// A hidden name that nothing else uses. The digit after `offcopy` is the version of this form.
pub(crate) fn temporary_name() -> String {
    format!(".offcopy1-{:016x}", RandomState::new().hash_one(std::process::id()))
}
