//! The store's errors as S3 reports them.

use http::StatusCode;
use rustix::io::Errno;
use s3s::{S3Error, S3ErrorCode, s3_error};

use crate::store::{Code, Error};

pub fn custom(code: &'static str, status: StatusCode, message: String) -> S3Error {
    let mut error = S3Error::with_message(S3ErrorCode::Custom(code.into()), message);
    error.set_status_code(status);
    error
}

impl From<Error> for S3Error {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let code = match error {
            Error::Refused(Code::KeyConflict, _) => {
                return custom("KeyConflict", StatusCode::CONFLICT, message);
            }
            Error::Refused(code, _) => {
                format!("{code:?}").parse().unwrap_or(S3ErrorCode::InternalError)
            }
            Error::Storage { errno, .. } => match errno {
                Errno::NOSPC | Errno::DQUOT => {
                    return custom(
                        "InsufficientStorage",
                        StatusCode::INSUFFICIENT_STORAGE,
                        message,
                    );
                }
                Errno::ACCESS | Errno::PERM | Errno::ROFS => S3ErrorCode::AccessDenied,
                Errno::FBIG => S3ErrorCode::EntityTooLarge,
                Errno::MFILE | Errno::NFILE | Errno::CANCELED => S3ErrorCode::SlowDown,
                _ => S3ErrorCode::InternalError,
            },
        };
        Self::with_message(code, message)
    }
}

pub fn no_such_version() -> S3Error {
    s3_error!(InvalidArgument, "Buckets are not versioned; the only version id is null.")
}
