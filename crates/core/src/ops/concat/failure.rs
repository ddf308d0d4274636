//! The errors of a join, whose paths are the ones that it was given.

use std::path::Path;

use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::sys;

/// Names the step and the path of a failed system call.
pub(super) trait On<T> {
    fn on(self, operation: Operation, path: &Path) -> Result<T>;
}

impl<T> On<T> for sys::Result<T> {
    fn on(self, operation: Operation, path: &Path) -> Result<T> {
        self.map_err(|errno| Error::new(operation, path, errno.into_cause()))
    }
}

pub(super) fn refusal(operation: Operation, path: &Path, reason: impl Into<String>) -> Error {
    Error::new(operation, path, Cause::Refused(reason.into()))
}
