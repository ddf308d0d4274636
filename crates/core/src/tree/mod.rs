//! The walk over one tree or a pair of them, and its scheduler. It knows nothing of copying.
//!
//! A walk starts on the caller's thread, depth first and in order. Once there is enough work, or
//! the storage proves slow, what is left goes to a pool of threads.
//!
//! Invariants:
//! - A directory is visited before its contents and left after them, and no thread waits for that.
//! - Nothing recurses, so depth costs memory and never stack.

mod agent;
mod lending;
mod node;
mod pool;
mod queue;
mod serial;

use std::ffi::CStr;

pub(crate) use lending::{Lendable, walk_together};
pub(crate) use node::Turn;

use crate::metadata::Kind;
use crate::place::{Dirs, Listing};
use crate::run::Run;

/// What became of an entry.
pub(crate) enum Visit<F> {
    /// It is dealt with.
    Done,
    /// It failed or was left alone, and so its ancestors are incomplete.
    Incomplete,
    /// It is a directory, to be listed and then left. At most `lanes` workers queue for it.
    Descend { folder: F, lanes: usize },
}

/// What became of a directory when its contents were finished.
pub(crate) enum Leave {
    Done,
    Incomplete,
    /// It is to be listed and left once more.
    Again,
}

/// Some or all of a directory's names.
#[derive(Default)]
pub(crate) struct Listed {
    pub names: Listing,
    /// Whether to ask again for further names.
    pub more: bool,
    /// Whether a failure hid some of them.
    pub failed: bool,
}

/// The operation that a walk carries out. Its methods report their own failures.
pub(crate) trait Visitor: Sync {
    /// What it knows about a directory that is being walked.
    type Folder: Send + Sync;
    /// What each worker keeps between entries.
    type Scratch: Default;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Self::Scratch,
    ) -> Visit<Self::Folder>;

    fn entry(
        &self,
        folder: &Self::Folder,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Self::Scratch,
    ) -> Visit<Self::Folder>;

    fn list(&self, folder: &Self::Folder) -> Listed;

    /// Called when everything in a directory is finished, unless the job has stopped.
    fn leave(&self, folder: &Self::Folder, complete: bool) -> Leave;
}

/// Walks `operands` operands. With `ordered`, it stays on the calling thread.
pub(crate) fn walk<V: Visitor>(
    run: &Run<'_>,
    dirs: &Dirs,
    visitor: &V,
    operands: usize,
    ordered: bool,
) {
    let walker = node::Walker { run, visitor, partner: None };
    let may_spread = !ordered
        && !run.job.ordered
        && run.job.workers.is_none_or(|workers| workers.get() > 1)
        && dirs.most_workers() > 1;
    let left = serial::walk(&walker, operands, may_spread);
    if !left.is_empty() {
        pool::walk(&walker, dirs, left);
    }
}
