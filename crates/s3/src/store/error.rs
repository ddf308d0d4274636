//! Why the store refused a request, or failed at it.

use std::borrow::Cow;
use std::fmt;

use offcopy_core::unstable::sys;
use rustix::io::Errno;

/// A refusal, under the name that S3 gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    AccessDenied,
    BadDigest,
    BucketAlreadyExists,
    BucketAlreadyOwnedByYou,
    BucketNotEmpty,
    EntityTooLarge,
    EntityTooSmall,
    IncompleteBody,
    InvalidArgument,
    InvalidBucketName,
    InvalidBucketState,
    InvalidPart,
    InvalidPartOrder,
    InvalidRange,
    InvalidRequest,
    /// A file and a directory would need the same name. S3 has no such error.
    KeyConflict,
    KeyTooLongError,
    NoSuchBucket,
    NoSuchKey,
    NoSuchUpload,
    NotModified,
    OperationAborted,
    PreconditionFailed,
}

#[derive(Debug)]
pub enum Error {
    Refused(Code, Cow<'static, str>),
    /// The storage failed. `action` completes "cannot ...".
    Storage {
        action: Cow<'static, str>,
        errno: Errno,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub fn because(self, reason: impl Into<Cow<'static, str>>) -> Error {
        Error::Refused(self, reason.into())
    }
}

impl Error {
    pub fn is(&self, code: Code) -> bool {
        matches!(self, Self::Refused(own, _) if *own == code)
    }

    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Storage { errno, .. } => Some(*errno),
            Self::Refused(..) => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(_, reason) => f.write_str(reason),
            Self::Storage { action, errno } => {
                write!(f, "cannot {action}: {}", sys::errno_text(errno.raw_os_error()))
            }
        }
    }
}

impl From<offcopy_core::Error> for Error {
    fn from(error: offcopy_core::Error) -> Self {
        let action = format!("{} {}", error.operation().verb(), error.path().display()).into();
        Self::Storage { action, errno: Errno::from_raw_os_error(error.errno()) }
    }
}

/// Says what a failed system call was for.
pub trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T> Doing<T> for rustix::io::Result<T> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|errno| Error::Storage { action: action.into(), errno })
    }
}
