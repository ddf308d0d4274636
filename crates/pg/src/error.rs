//! The one error type: a kind for programs, and a message that names the cause for people.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use offcopy_core::Cause;

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense.
    Invalid,
    /// The user may not read or change a cluster's files.
    Access,
    /// Another file operation failed.
    Storage,
    /// The directory is not a branch that offcopy made.
    NotABranch,
    /// The source cannot be copied as it is, or not in the way that was demanded.
    Unsupported,
    /// A template has connections, or another command is working on the branch.
    InUse,
    /// The source changed in a way that a copy cannot follow. Another try may work.
    Changed,
    /// A server could not be reached, or the connection was lost.
    Connection,
    /// A server refused a command, or did not start or stop.
    Server,
    /// The task was cancelled.
    Cancelled,
}

impl ErrorKind {
    /// A stable name for programs, such as `in_use`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Access => "access",
            Self::Storage => "storage",
            Self::NotABranch => "not_a_branch",
            Self::Unsupported => "unsupported",
            Self::InUse => "in_use",
            Self::Changed => "changed",
            Self::Connection => "connection",
            Self::Server => "server",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A failure. Its message may have several lines, and never holds a password.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    errno: Option<i32>,
    sqlstate: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Returns an error of a kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)*)))
    };
}
pub(crate) use bail;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), path: None, errno: None, sqlstate: None }
    }

    /// The failure of a file operation. `verb` is the words after "cannot".
    pub(crate) fn io(verb: &str, path: &Path, error: &io::Error) -> Self {
        let denied = error.kind() == io::ErrorKind::PermissionDenied;
        let kind = if denied { ErrorKind::Access } else { ErrorKind::Storage };
        let message = format!("cannot {verb} {path:?}: {}", describe(error));
        Self { path: Some(path.into()), errno: error.raw_os_error(), ..Self::new(kind, message) }
    }

    pub(crate) fn with_sqlstate(self, sqlstate: String) -> Self {
        Self { sqlstate: Some(sqlstate), ..self }
    }

    pub(crate) fn with_path(self, path: &Path) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says first what was being done.
    pub(crate) fn during(self, context: impl fmt::Display) -> Self {
        match self.kind {
            ErrorKind::Cancelled => self,
            _ => Self { message: format!("{context}: {}", self.message), ..self },
        }
    }

    /// Adds a line.
    pub(crate) fn and(self, line: impl fmt::Display) -> Self {
        Self { message: format!("{}\n{line}", self.message), ..self }
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file that an operation failed on.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The errno of a failed system call.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }

    /// The code with which a server refused a command, such as `42P04`.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self.errno, Some(libc::ENOENT | libc::ENOTDIR))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<offcopy_core::Error> for Error {
    fn from(error: offcopy_core::Error) -> Self {
        let kind = match error.cause() {
            Cause::Stopped => ErrorKind::Cancelled,
            Cause::Changed => ErrorKind::Changed,
            Cause::Os(libc::EACCES) => ErrorKind::Access,
            _ => ErrorKind::Storage,
        };
        let (path, errno) = (Some(error.path().into()), Some(error.errno()));
        Self { path, errno, ..Self::new(kind, error.to_string()) }
    }
}

/// An I/O error without the number that Rust appends.
pub(crate) fn describe(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |errno| Cause::Os(errno).to_string())
}

/// Names the operation and the file that an I/O result is about.
pub(crate) trait At<T> {
    fn at(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(verb, path, &error.into()))
    }
}
