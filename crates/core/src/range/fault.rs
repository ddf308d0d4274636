//! A step that has failed.

use crate::error::{Cause, Error, IntoCause, Operation};

/// A failed step, before the caller adds the paths.
#[derive(Debug)]
pub struct Fault {
    /// What was tried.
    pub operation: Operation,
    /// Why it failed.
    pub cause: Cause,
    /// A further explanation for the user.
    pub detail: Option<&'static str>,
}

pub(crate) type Result<T> = std::result::Result<T, Fault>;

pub(crate) fn fault(operation: Operation, cause: impl IntoCause) -> Fault {
    Fault { operation, cause: cause.into_cause(), detail: None }
}

impl Fault {
    /// Names the side, or the two sides, that the step failed on.
    pub(crate) fn at(
        self,
        source: impl FnOnce() -> std::path::PathBuf,
        destination: impl FnOnce() -> std::path::PathBuf,
    ) -> Error {
        let Fault { operation, cause, detail } = self;
        let error = match operation {
            Operation::Read => Error::new(operation, source(), cause),
            Operation::Write | Operation::Resize => Error::new(operation, destination(), cause),
            _ => Error::new(operation, source(), cause).with_destination(destination()),
        };
        match detail {
            Some(detail) => error.with_detail(detail),
            None => error,
        }
    }
}
