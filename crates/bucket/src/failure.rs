//! Why a request failed, whether another try may help, and how users are told.

use std::io;
use std::path::PathBuf;

use offcopy_core::{Cause, Error, Operation};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Failure {
    Stopped,
    /// Of a file of this host.
    Local(Error),
    /// No request can be made, such as for want of credentials.
    Setup(String),
    /// No connection came about.
    Unreachable {
        errno: i32,
        words: String,
    },
    /// A connection broke or fell silent, or its answer made no sense.
    Broken {
        errno: i32,
        words: String,
    },
    /// The server said no.
    Refused {
        status: u16,
        code: String,
        words: String,
    },
    /// The object is no longer the version that was opened.
    Changed,
    /// What arrived does not have the object's checksum.
    Corrupt,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if *error.cause() == Cause::Stopped { Self::Stopped } else { Self::Local(error) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match ureq::Error::from(error) {
            ureq::Error::Io(error) => {
                let errno = error.raw_os_error();
                let words =
                    errno.map_or_else(|| error.to_string(), |_| "the connection broke".into());
                Self::Broken { errno: errno.unwrap_or(libc::ECONNRESET), words }
            }
            ureq::Error::Timeout(_) => {
                Self::Broken { errno: libc::ETIMEDOUT, words: "the server fell silent".into() }
            }
            error => Self::garbled(error),
        }
    }
}

impl Failure {
    pub fn garbled(why: impl std::fmt::Display) -> Self {
        Self::Broken { errno: libc::EPROTO, words: format!("the answer is not one of S3: {why}") }
    }

    fn refusal(&self) -> (u16, &str) {
        if let Self::Refused { status, code, .. } = self { (*status, code) } else { (0, "") }
    }

    pub fn status(&self) -> u16 {
        self.refusal().0
    }

    /// Whether the key or the upload does not exist.
    pub fn is_missing(&self) -> bool {
        self.status() == 404 && !self.ends_job()
    }

    pub fn is_throttling(&self) -> bool {
        let (status, code) = self.refusal();
        [429, 503].contains(&status) || code.starts_with("SlowDown") || code.starts_with("Throttl")
    }

    /// Whether the server found the data damaged.
    fn is_bad_digest(&self) -> bool {
        let code = self.refusal().1;
        code == "BadDigest" || code.ends_with("Mismatch") && code.starts_with("XAmzContent")
    }

    /// Whether the server may merely lack an operation, or not know a header.
    pub fn may_be_unsupported(&self) -> bool {
        [400, 405, 501].contains(&self.status()) && !self.is_transient() && !self.ends_job()
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Broken { .. } | Self::Corrupt => true,
            Self::Refused { status: 200 | 408 | 429 | 500 | 502..=504, .. } => {
                self.errno() == libc::EIO || self.is_throttling()
            }
            Self::Refused { code, .. } => {
                [
                    "RequestTimeout",
                    "IncompleteBody",
                    "OperationAborted",
                    "ConditionalRequestConflict",
                ]
                .contains(&&**code)
                    || self.is_bad_digest()
                    || self.is_throttling()
            }
            _ => false,
        }
    }

    /// Whether every other request would fail in the same way.
    pub fn ends_job(&self) -> bool {
        matches!(self, Self::Setup(_) | Self::Unreachable { .. })
            || explain(self.refusal().1).is_some()
    }

    fn errno(&self) -> i32 {
        match self.refusal() {
            (507, _) | (_, "XMinioStorageFull" | "EntityTooLargeForStorage") => libc::ENOSPC,
            (_, code) if code.contains("Quota") => libc::EDQUOT,
            (_, "EntityTooLarge") => libc::EFBIG,
            (_, code) if code.starts_with("KeyTooLong") => libc::ENAMETOOLONG,
            (401 | 403, _) | (_, "AccessDenied") => libc::EACCES,
            (404, _) | (_, "NoSuchKey" | "NoSuchUpload") => libc::ENOENT,
            (409, _) => libc::EEXIST,
            (405 | 501, _) => libc::EOPNOTSUPP,
            _ if self.is_throttling() => libc::EAGAIN,
            _ if self.is_bad_digest() => libc::EIO,
            (300..=499, _) | (_, "InvalidPart" | "EntityTooSmall") => libc::EINVAL,
            _ => libc::EIO,
        }
    }

    pub fn into_error(self, operation: Operation, path: PathBuf) -> Error {
        let error = |cause| Error::new(operation, &path, cause);
        let errno = self.errno();
        match self {
            Self::Stopped => error(Cause::Stopped),
            Self::Local(error) => error,
            Self::Changed => error(Cause::Changed),
            Self::Corrupt => {
                error(Cause::Mismatch).with_detail("what arrived lacks the object's checksum")
            }
            Self::Setup(words) => error(Cause::Refused(words)),
            Self::Unreachable { errno, words } | Self::Broken { errno, words } => {
                error(Cause::Os(errno)).with_detail(words)
            }
            Self::Refused { code, words, .. } => match explain(&code) {
                Some(cause) => error(Cause::Refused(cause.into())).with_detail(words),
                None => error(Cause::Os(errno)).with_detail(words),
            },
        }
    }
}

/// The code that the client gives every answer that names another region.
pub(crate) const WRONG_REGION: &str = "WrongRegion";

/// The cause of a refusal that is about the settings, and not about one key.
fn explain(code: &str) -> Option<&'static str> {
    Some(match code {
        "InvalidAccessKeyId" | "NotSignedUp" => "the access key is unknown there",
        "SignatureDoesNotMatch" => "the secret key is wrong",
        "ExpiredToken" | "TokenRefreshRequired" => "the session token has expired",
        "InvalidToken" | "InvalidTokenId" => "the session token is wrong",
        "RequestTimeTooSkewed" => "this host's clock is too far from the server's",
        "NoSuchBucket" => "there is no such bucket",
        "InvalidBucketName" => "no bucket can have that name",
        "InvalidStorageClass" => "the server has no such storage class",
        WRONG_REGION => "the region is wrong",
        _ => return None,
    })
}
