//! The source of a regular file that is being written, and when its copy is given up.

use super::{Attributes, Contents, InitialMode, Output};
use crate::error::{Cause, Error, Operation};
use crate::run::means_full;
use crate::sys::Inode;

/// One file on its way.
#[derive(Clone, Copy)]
pub(super) struct Original<'a> {
    pub contents: &'a dyn Contents,
    pub attributes: &'a Attributes,
    /// Whether only a whole copy of one state of the source may stay.
    pub all_or_nothing: bool,
    /// Whether a later run can go on with a copy that was stopped.
    pub is_resumable: bool,
    /// Whether it is the old copy that is being updated, which stays whatever happens.
    pub is_update: bool,
}

/// Whether a copy that has met `error` must go. What could be read from a failing source is worth
/// having. The start of a file that was cut off would only pass for a newer copy.
pub(super) fn spoils(original: Original<'_>, error: &Error) -> bool {
    if original.is_update {
        return false;
    } else if *error.cause() == Cause::Stopped {
        return !original.is_resumable;
    }
    original.all_or_nothing
        || *error.cause() == Cause::Mismatch
        || matches!(error.operation(), Operation::Share | Operation::Flush)
        || means_full(error)
}

/// The same for an error in checking a whole copy. One that cannot be read back goes. One whose
/// check could not begin stays, since it may be the only one, as from a pipe.
pub(super) fn fails_check(original: Original<'_>, error: &Error) -> bool {
    spoils(original, error)
        || !original.is_update
            && error.operation() != Operation::Verify
            && *error.cause() != Cause::Stopped
}

pub(super) fn abandon(
    output: Output<'_>,
    initial: InitialMode,
    is_spoilt: bool,
    error: Error,
) -> Error {
    if is_spoilt {
        output.discard();
    } else if initial.early != 0 {
        // A copy that is left without its attributes will not stay behind a private directory.
        let _ = Inode::Open(output.fd()).set_mode(initial.mode & !initial.early);
    }
    error
}
