//! The operations, each a set of methods on [`Job`](crate::Job).

mod compare;
mod concat;
mod copy;
mod extents;
mod pair;
mod part;
mod probe;
mod remove;
mod rename;
mod sync;

pub use compare::{Aspect, CompareOptions, CompareReport, Difference};
pub use concat::ConcatOptions;
pub use copy::{CopyOptions, Follow, Method};
pub use extents::{MOVE_BLOCK, move_range};
pub use part::OpenFile;
pub use probe::{Answer, Finding, ProbeOptions, ProbeReport, Storage};
pub use remove::RemoveOptions;
pub use rename::MoveOptions;
pub use sync::{Change, SyncOptions, SyncReport};

use crate::error::Result;
use crate::policy::Verdict;
use crate::run::Run;
use crate::storage::Filesystem;
use crate::tree::Visit;

/// How many workers may queue to create or unlink in a directory.
///
/// On a network, those that wait do their lookups and opens meanwhile, and the more there are the
/// fewer times the lock passes to readers. Locally they would only spin.
fn lanes(filesystem: Filesystem) -> usize {
    if filesystem.is_remote() { 64 } else { 8 }
}

/// The lanes of a directory that is copied. Waiting for a remote source does not hold a local
/// destination's lock.
fn lanes_between(from: Filesystem, to: Filesystem) -> usize {
    if from.is_remote() && !to.is_remote() { usize::MAX } else { lanes(to) }
}

/// Turns a failure into a report, so that the walk can go on with other entries.
fn settle<F>(run: &Run<'_>, visit: Result<Visit<F>>) -> Visit<F> {
    visit.unwrap_or_else(|error| if run.fail(error) { Visit::Incomplete } else { Visit::Done })
}

impl Verdict {
    /// Whether to go ahead.
    fn allows(self) -> Result<bool> {
        match self {
            Verdict::Proceed => Ok(true),
            Verdict::Skip => Ok(false),
            Verdict::Fail(error) => Err(error),
        }
    }
}
