//! Why a gateway could not start.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use crate::store;

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options are wrong in themselves. Nothing was touched.
    Options,
    /// The root cannot be served.
    Root,
    /// The certificate or its key cannot be used.
    Tls,
    /// The port or a thread cannot be had.
    System,
    /// The file of access keys cannot be used.
    Keys,
}

/// Why a gateway could not start. Its message never holds a key.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    errno: Option<i32>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), path: None, errno: None }
    }

    /// `action` completes "cannot ...".
    pub(crate) fn io(action: impl Display, error: &io::Error) -> Self {
        let errno = error.raw_os_error();
        let cause = errno.map_or_else(|| error.to_string(), store::errno_text);
        Self { errno, ..Self::new(ErrorKind::System, format!("cannot {action}: {cause}")) }
    }

    pub(crate) fn root(root: &Path, error: &store::Error) -> Self {
        let (path, errno) = (Some(root.into()), error.errno().map(|errno| errno.raw_os_error()));
        Self {
            kind: ErrorKind::Root,
            message: format!("cannot serve {root:?}: {error}"),
            path,
            errno,
        }
    }

    pub(crate) fn in_file(kind: ErrorKind, file: &Path, message: String) -> Self {
        Self { path: Some(file.into()), ..Self::new(kind, message) }
    }

    pub(crate) fn unreadable(kind: ErrorKind, file: &Path, error: &io::Error) -> Self {
        let Self { message, errno, .. } = Self::io(format!("read {file:?}"), error);
        Self { errno, ..Self::in_file(kind, file, message) }
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The root or the file at fault.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The errno of a failed system call.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
