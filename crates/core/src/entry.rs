//! An entry as policies and listeners see it: a name in a directory, which may be on another host.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::{fmt, io};

use crate::errno::Errno;
use crate::error::{Error, IntoCause, Operation};
use crate::metadata::Metadata;
use crate::names::hash;

/// A directory, as far as an [`Entry`] needs it. The empty name stands for the directory itself.
pub trait Parent: Sync {
    /// The path of a name in it, to show.
    fn path_of(&self, name: &CStr) -> PathBuf;

    /// How far below an operand its entries are.
    fn depth(&self) -> usize;

    /// The metadata of a name in it, or with `follow` that of a symbolic link's target.
    fn metadata_of(&self, name: &CStr, follow: bool) -> Result<Metadata, Errno>;

    /// Like [`Self::metadata_of`], past any cache and without following a link.
    fn latest_metadata_of(&self, name: &CStr) -> Result<Metadata, Errno> {
        self.metadata_of(name, false)
    }

    /// A hash of the path of a name in it.
    fn path_hash_of(&self, name: &CStr) -> u64 {
        hash(self.path_of(name).as_os_str().as_bytes())
    }

    /// Shows `each` the names in the subdirectory `name`, until it returns `false`.
    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> Result<(), Errno>;

    /// Fails unless the user may write to a name in it.
    fn check_writable(&self, _name: &CStr) -> Result<(), Errno> {
        Ok(())
    }
}

/// An entry that a job is working on.
///
/// Its methods reach it through its open directory, so they work at any depth.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    parent: &'a dyn Parent,
    /// One component, or for an operand the whole path as it was given.
    name: &'a CStr,
    /// The name to show, which differs while the entry is staged.
    shown: &'a CStr,
}

// An entry only ever reads, so a panic cannot leave it half changed.
impl UnwindSafe for Entry<'_> {}
impl RefUnwindSafe for Entry<'_> {}

impl<'a> fmt::Debug for Entry<'a> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Entry").field(&self.path()).finish()
    }
}

impl<'a> Entry<'a> {
    /// The entry `name` of `parent`.
    #[doc(hidden)]
    pub fn new(parent: &'a dyn Parent, name: &'a CStr) -> Self {
        Self { parent, name, shown: name }
    }

    pub(crate) fn shown_as(self, shown: &'a CStr) -> Self {
        Self { shown, ..self }
    }

    /// Its path, starting with the operand as it was given.
    pub fn path(&self) -> PathBuf {
        self.parent.path_of(self.shown)
    }

    /// The last component of its path.
    pub fn file_name(&self) -> &OsStr {
        OsStr::from_bytes(split_last(self.shown.to_bytes()).1)
    }

    /// How far below an operand it is; 0 for the operand itself.
    pub fn depth(&self) -> usize {
        self.parent.depth()
    }

    /// Its metadata, or with `follow` that of a symbolic link's target.
    pub fn metadata(&self, follow: bool) -> io::Result<Metadata> {
        Ok(self.parent.metadata_of(self.name, follow)?)
    }

    /// Whether the user may write to it, or to its target.
    #[doc(hidden)]
    pub fn is_writable(&self) -> io::Result<bool> {
        match self.parent.check_writable(self.name) {
            Ok(()) => Ok(true),
            Err(Errno::ACCESS) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether it is a directory with nothing in it.
    #[doc(hidden)]
    pub fn is_empty_directory(&self) -> io::Result<bool> {
        let mut empty = true;
        self.parent.names_in(self.name, &mut |_| {
            empty = false;
            false
        })?;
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
        Ok(self.parent.metadata_of(&sibling(self.name, name.as_bytes())?, follow)?)
    }

    /// All the names in its directory.
    #[doc(hidden)]
    pub fn sibling_names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        self.parent.names_in(&sibling(self.name, b".")?, &mut |name| {
            names.push(OsStr::from_bytes(name.to_bytes()).to_owned());
            true
        })?;
        Ok(names)
    }

    pub(crate) fn latest_metadata(&self) -> Result<Metadata, Errno> {
        self.parent.latest_metadata_of(self.name)
    }

    pub(crate) fn path_hash(&self) -> u64 {
        self.parent.path_hash_of(self.name)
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

/// `path` with its last component replaced by `name`.
pub(crate) fn sibling(path: &CStr, name: &[u8]) -> Result<CString, Errno> {
    CString::new([split_last(path.to_bytes()).0, name].concat()).map_err(|_| Errno::INVAL)
}

/// Splits a path into what precedes its last component, and that component without slashes.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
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
