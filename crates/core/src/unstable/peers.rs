//! The seam through which several processes share one job.
//!
//! An implementation of [`Peers`] is given to a job with [`join`]. It shares a walk through
//! [`walk_shared`], and a large file through [`FindHelpers`] and [`copy_stolen_range`]. The
//! [`Engine`] that it is handed is opaque but for the methods in this file.

use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use crate::coordinator::{Count, Peers, Role};
pub use crate::dir::{Dir, FileId, LocalEntry, OpenDir};
pub use crate::engine::Engine;
pub use crate::entry::split_last;
pub use crate::file::{Claim, FindHelpers, FirstName, Input, Location, Output};
pub use crate::names::temporary_name;
pub use crate::range::{CopyPiece, DataOptions, Fault, Helpers};
pub use crate::storage::Filesystem;
pub use crate::tree::{
    AnyVisitor, Backlog, Balancer, Origin, Outcome, SharedWalk, Unit, walk_in_order, walk_shared,
};

use crate::error::{Error, Operation};
use crate::job::Job;
use crate::metadata::{Kind, Metadata};
use crate::range::{Buffer, FilePair, Transfer};
use crate::report::Stop;
use crate::sys::{self, OFlags};

/// Every operation, in an order that lets an index stand for one in a message.
pub const OPERATIONS: &[Operation] = Operation::ALL;

/// Makes `job` one process's part of a job that so many `processes` run, with an equal share of
/// its bandwidth.
pub fn join<'a>(job: Job<'a>, peers: &'a dyn Peers, processes: usize) -> Job<'a> {
    let share = |rate: NonZeroU64| NonZeroU64::new((rate.get() / processes as u64).max(1));
    let bandwidth = job.settings.bandwidth.and_then(share);
    Job { peers: Some(peers), ..job.bandwidth(bandwidth) }
}

impl Engine<'_> {
    /// Runs `work` with an engine that belongs to no job.
    pub fn without_job<T>(work: impl FnOnce(&Engine<'_>) -> T) -> T {
        work(&Engine::new(&Default::default()))
    }

    /// The directory that operands are relative to.
    pub fn working_directory(&self) -> &OpenDir {
        self.dirs.working()
    }

    /// Opens a directory whose names will be used but need not be listed.
    pub fn open_directory(
        &self,
        entry: LocalEntry<'_>,
        follow: bool,
    ) -> sys::Result<(OpenDir, Metadata)> {
        self.dirs.open_unlisted(entry, follow)
    }

    /// The filesystem of an open file on this device. The scheduler learns of it too.
    pub fn filesystem(&self, on_device: (BorrowedFd<'_>, u64)) -> Filesystem {
        self.run.mounts.filesystem(on_device)
    }

    /// Whether the job was told to visit entries one at a time.
    pub fn is_ordered(&self) -> bool {
        self.run.settings.ordered
    }

    /// Reports a failure.
    pub fn fail(&self, error: Error) {
        self.run.fail(error);
    }

    /// Stops this process's part of the job.
    pub fn stop(&self, why: Stop) {
        self.run.stop(why);
    }

    /// Why the job has stopped, if it has.
    pub fn why_stopped(&self) -> Option<Stop> {
        self.run.why_stopped()
    }

    /// Adds bytes that this process has stolen to its progress.
    pub fn count_received(&self, bytes: u64) {
        self.run.tally.bytes_found.add(bytes);
    }

    /// Takes bytes that another process is to copy out of this one's progress.
    pub fn count_handed_over(&self, bytes: u64) {
        self.run.tally.bytes_handed_over.add(bytes);
    }

    /// Undoes [`Self::count_handed_over`] for bytes that have come back.
    pub fn count_returned(&self, bytes: u64) {
        self.run.tally.bytes_handed_over.sub(bytes);
    }
}

/// Opens the two files of a copy that another process has begun, lets `work` copy ranges of it,
/// and flushes and closes the destination.
///
/// `are_expected` is shown the source and the destination as they were opened, before anything is
/// written. `None` means that nothing may be taken as copied. No failure is reported, and the file
/// is never discarded: both are up to its owner.
pub fn copy_stolen_range(
    engine: &Engine<'_>,
    [source, destination]: [LocalEntry<'_>; 2],
    options: DataOptions,
    are_expected: impl FnOnce(&Metadata, &Metadata) -> bool,
    work: impl FnOnce(CopyPiece<'_>) -> Vec<Range<u64>>,
) -> Option<Vec<Range<u64>>> {
    let Engine { run, flow, .. } = engine;
    let input = Input::open(engine, source, Kind::File, true).ok()?;
    let output = Output::open(engine, destination, Kind::File, OFlags::empty()).ok()?;
    if !are_expected(&input.metadata, &sys::stat_uncached(output.fd(), c"", true).ok()?) {
        return None;
    }
    let (mut route, mut buffer) = (None, Buffer::default());
    let files = FilePair::new(run, input.open_file(), output.on_device(), &mut route);
    let transfer = Transfer::new(run, flow, files, options).among_others();
    let not_copied = work(&mut |piece| transfer.copy_piece(piece, &mut buffer));
    // The owner's flush cannot reach this host's cache, and a late write would undo its times.
    if !files.route.destination.is_ordinary() {
        sys::sync(output.fd()).ok()?;
    }
    sys::close(output.into_fd()).ok().map(|()| not_copied)
}
