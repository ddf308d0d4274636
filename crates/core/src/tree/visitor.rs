//! What a walk asks of the operation that it carries out.

use std::ffi::CStr;

use crate::dir::Turn;
use crate::error::Result;
use crate::file::Scratch;
use crate::listing::Listing;
use crate::metadata::Kind;
use crate::run::Run;

/// What became of an entry.
pub enum Visit<F> {
    /// It is dealt with.
    Done,
    /// It failed or was left alone, and so its ancestors are incomplete.
    Incomplete,
    /// It is a directory, to be listed and then left. At most `queue_limit` workers queue for it.
    Descend { directory: F, queue_limit: usize },
}

/// What became of a directory when its contents were finished.
pub enum Leave {
    Done,
    Incomplete,
    /// It is to be listed and left once more.
    Again,
}

/// Some or all of a directory's names.
#[derive(Default)]
pub struct Listed {
    pub names: Listing,
    /// Whether to ask again for further names.
    pub more: bool,
    /// Whether a failure hid some of them.
    pub failed: bool,
}

/// The operation that a walk carries out. Its methods report their own failures.
pub trait Visitor: Sync {
    /// What it knows about a directory that is being walked.
    type Directory: Send + Sync;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Self::Directory>;

    fn entry(
        &self,
        directory: &Self::Directory,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Self::Directory>;

    fn list(&self, directory: &Self::Directory) -> Listed;

    /// Called when everything in a directory is finished, unless the job has stopped.
    fn leave(&self, directory: &Self::Directory, complete: bool) -> Leave;
}

impl<F> Visit<F> {
    pub(crate) fn done_if(complete: bool) -> Self {
        if complete { Self::Done } else { Self::Incomplete }
    }

    /// Reports a failure, so that the walk can go on with other entries.
    pub(crate) fn or_report(run: &Run<'_>, visit: Result<Self>) -> Self {
        visit.unwrap_or_else(|error| Self::done_if(!run.fail(error)))
    }

    pub(crate) fn map<G>(self, convert: impl FnOnce(F) -> G) -> Visit<G> {
        match self {
            Self::Done => Visit::Done,
            Self::Incomplete => Visit::Incomplete,
            Self::Descend { directory, queue_limit } => {
                Visit::Descend { directory: convert(directory), queue_limit }
            }
        }
    }
}

impl Leave {
    pub(crate) fn done_if(complete: bool) -> Self {
        if complete { Self::Done } else { Self::Incomplete }
    }

    /// Reports a failure, so that the walk can go on elsewhere.
    pub(crate) fn or_report(run: &Run<'_>, leave: Result<Self>) -> Self {
        leave.unwrap_or_else(|error| Self::done_if(!run.fail(error)))
    }
}

impl Listed {
    pub(crate) fn whole(names: Listing) -> Self {
        Self { names, ..Self::default() }
    }

    /// Reports a failure, so that the walk can go on elsewhere.
    pub(crate) fn or_report(run: &Run<'_>, listed: Result<Self>) -> Self {
        listed.unwrap_or_else(|error| Self { failed: run.fail(error), ..Self::default() })
    }
}
