//! The store's errors, and those of a body, as S3 reports them.

use http::StatusCode;
use offcopy_core::unstable::sys::Errno;
use s3s::{S3Error, S3ErrorCode};

use crate::store::{Code, Error};

fn custom(code: &'static str, status: StatusCode, message: String) -> S3Error {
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

/// Why a body could not be read. s3s keeps its error types private, so only their text tells.
pub fn broken_body(error: &dyn std::error::Error) -> S3Error {
    let text = error.to_string();
    if text.contains("Sha256Mismatch") {
        let message = "The x-amz-content-sha256 does not match the body.".into();
        custom("XAmzContentSHA256Mismatch", StatusCode::BAD_REQUEST, message)
    } else if text.contains("SignatureMismatch") {
        S3Error::with_message(S3ErrorCode::SignatureDoesNotMatch, "A chunk's signature is wrong.")
    } else {
        let cause = text.rsplit("Error: ").next().unwrap_or_default();
        let cause = cause.trim_start_matches("Underlying: ");
        S3Error::with_message(S3ErrorCode::IncompleteBody, format!("The body is broken: {cause}"))
    }
}
