//! The seam through which a sync or a comparison reaches another host.
//!
//! The rules always run beside the destination. The host that has the source makes an [`Offer`] of
//! it, and the other sees that as a [`Source`] and gives it to [`receive`].

use std::ops::Range;
use std::path::Path;

pub use crate::file::{FarFile, Piece, Wanted, read_fully};
pub use crate::ops::{Described, FindMarker, Offer, OfferedDir};

use crate::dir::c_path;
use crate::end::{LocalEnd, Source};
use crate::error::{Error, Operation};
use crate::file::Contents;
use crate::itemized::{Action, Differences, Itemized};
use crate::metadata::{Identity, Kind, Metadata, Timestamp};
use crate::ops::{self, CompareOptions, CompareReport, SourceTree, SyncOptions, SyncReport};
use crate::policy::Event;
use crate::report::Report;
use crate::{Change, Job, Notice, Selection, sys};

/// Runs `serve` on an offer of `sources`, of which there must be some.
pub fn offer<T>(
    job: &Job<'_>,
    (sources, options): (&[SourceTree], &SyncOptions),
    serve: impl FnOnce(&Offer<'_>) -> T,
) -> Result<T, Error> {
    let mut served = None;
    let _: Report = job.alone().run(|coordinator| {
        served = Some(Offer::new(coordinator, sources, options).map(|offer| serve(&offer)));
    });
    served.expect("a job runs its operation")
}

/// Syncs a far source to `destination`. Whatever it offers, only the paths in `list` are taken.
pub fn receive<S: Source>(
    job: &Job<'_>,
    source: (&S, FindMarker<'_>),
    (destination, list): (&Path, Option<&Selection>),
    options: &SyncOptions,
) -> SyncReport {
    let (options, mut synced) = (&options.clone().only(list.cloned()), SyncReport::default());
    let mut job = job.alone();
    job.settings.source_reads_ahead = true;
    job.settings.end_holds_entries = true;
    let report =
        job.run(|it| synced = ops::receive(it, (source.0, Some(source.1)), destination, options));
    SyncReport { report, ..synced }
}

/// Compares a far tree with the one at `local`.
pub fn compare<S: Source>(
    job: &Job<'_>,
    (far, is_first): (&S, bool),
    local: &Path,
    options: &CompareOptions,
) -> CompareReport {
    let mut found = CompareReport::default();
    let report = job.alone().run(|coordinator| {
        let engine = coordinator.engine;
        engine.run.mounts.note_remote();
        match c_path(local, Operation::Stat).map(|path| LocalEnd::new(coordinator, path)) {
            Ok(local) if is_first => found = ops::compare_ends(engine, (far, &local), options),
            Ok(local) => {
                found = ops::compare_ends(engine, (&local.following(options.links), far), options)
            }
            Err(error) => _ = engine.run.fail(error),
        }
    });
    CompareReport { report, ..found }
}

/// The job with this many workers, unless its user has chosen a number. With 0 it adapts.
pub fn with_workers<'a>(job: &Job<'a>, workers: usize) -> Job<'a> {
    job.clone().workers(job.settings.workers.or(workers.try_into().ok()))
}

/// Shows an event to the job's listener.
pub fn emit(job: &Job<'_>, event: &Event<'_>) {
    job.settings.listener.inspect(|listener| listener(event));
}

/// The switch that ends the job.
pub fn cancel_of(job: &Job<'_>) -> crate::Cancel {
    job.settings.cancel.clone()
}

/// The job's limit on bytes per second.
pub fn bandwidth(job: &Job<'_>) -> Option<u64> {
    job.settings.bandwidth.map(Into::into)
}

/// The first stretch of data in a range of a file of this host; empty, at its end, if there is none.
pub fn next_extent(file: &dyn Contents, range: Range<u64>) -> Range<u64> {
    let start = crate::file::next_data(file, range.start).min(range.end);
    let sparse = file.local().filter(|it| it.metadata.allocated < it.metadata.size);
    let hole = sparse.and_then(|it| sys::next_hole(it.open_file().0, start).ok());
    start..hole.filter(|&hole| hole > start).unwrap_or(range.end).min(range.end)
}

/// The metadata that a file of this host has by now.
pub fn latest_metadata(file: &dyn Contents) -> Option<Metadata> {
    file.local()?.inode().stat().ok()
}

/// Metadata of this kind that is otherwise all zeros, to be filled in.
pub fn metadata(kind: Kind) -> Metadata {
    let (never, identity) = (Timestamp { seconds: 0, nanos: 0 }, Identity { device: 0, inode: 0 });
    let (mode, uid, gid, links, size, allocated, rdev, unknown) = Default::default();
    Metadata {
        kind,
        identity,
        mode,
        uid,
        gid,
        links,
        size,
        allocated,
        rdev,
        accessed: never,
        modified: never,
        changed: never,
        unknown,
    }
}

/// An [`Event::Changed`].
pub fn changed(path: &Path, kind: Kind, change: Change, is_in_the_way: bool) -> Event<'_> {
    Event::Changed { path, kind, change, is_in_the_way }
}

/// An item of a new entry, to be filled in.
pub fn itemized<'a>(path: &'a Path, metadata: &'a Metadata, action: Action<'a>) -> Itemized<'a> {
    let differences = None::<Differences>;
    Itemized {
        path,
        metadata,
        link_target: None,
        action,
        existed: false,
        differences,
        sha256: None,
    }
}

/// A notice that another host has given.
pub fn notice(kind: &str, words: String, path: &Path) -> Notice {
    Notice::told(kind, words, path.into())
}

/// Whether an extended attribute means anything on another inode.
pub fn can_be_copied(xattr: &std::ffi::CStr) -> bool {
    !crate::xattrs::belongs_to_filesystem(xattr)
}

/// Every operation.
pub const OPERATIONS: &[Operation] = Operation::ALL;
