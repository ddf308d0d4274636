//! The destination's host: running the sync against the other's offer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use offcopy_core::unstable::remote as engine;
use offcopy_core::{Cause, Error, Event, Job, SyncOptions, SyncReport};

use crate::link::Link;
use crate::names::Names;
use crate::operands::Operands;
use crate::source::{FarSource, Setting};

/// Where the first listing takes this long, a worker mostly waits, and finding the best number of
/// them by trial would take seconds.
const SLOW_ANSWER: Duration = Duration::from_millis(30);
const WAITING_WORKERS: usize = 512;

/// What the destination's host needs for a sync.
pub struct Receiving<'a> {
    pub operands: &'a Operands,
    pub destination: &'a Path,
    pub options: &'a SyncOptions,
    /// Gets the names of the source's owners, for the maps in the options.
    pub names: &'a Names,
    pub pin: Option<Pin<'a>>,
}

/// Stands in for a destination whose path is not to be resolved in the usual way.
#[derive(Clone, Copy)]
pub struct Pin<'a> {
    /// Whether a directory is there now.
    pub is_directory: bool,
    /// Gives the path to use, once it is known whether the source is a directory.
    pub place: &'a dyn Fn(bool) -> Result<PathBuf, Error>,
}

/// The report of a sync that has failed before it began, after telling the job's listener.
pub fn failed(job: &Job<'_>, error: Error) -> SyncReport {
    let mut synced = SyncReport::default();
    if *error.cause() != Cause::Stopped {
        engine::emit(job, &Event::Failed(&error));
        (synced.report.errors, synced.report.error_count) = (vec![error], 1);
    }
    synced
}

/// `prefix` goes before the source's paths. The job stops when the link ends.
pub fn receive(
    job: &Job<'_>,
    link: &Link,
    receiving: &Receiving<'_>,
    prefix: &OsStr,
) -> SyncReport {
    let Receiving { operands, destination, options, names, pin } = *receiving;
    let may_be_file = !destination.as_os_str().as_bytes().ends_with(b"/")
        && !pin.map_or_else(|| destination.is_dir(), |it| it.is_directory);
    let setting = Setting { prefix, names, bandwidth: engine::bandwidth(job) };
    let open = || {
        let (list, source) =
            (operands.selection()?, FarSource::open(link, operands, may_be_file, setting)?);
        let destination =
            pin.map_or_else(|| Ok(destination.into()), |it| (it.place)(!source.is_file()))?;
        Ok((list, source, destination))
    };
    let began = Instant::now();
    let (list, source, destination) = match open() {
        Ok(opened) => opened,
        Err(error) => return failed(job, error),
    };
    let job =
        engine::with_workers(job, if began.elapsed() < SLOW_ANSWER { 0 } else { WAITING_WORKERS });
    let find_marker = |marker: &_, paths: [&Path; 2]| source.find_marker(marker, paths);
    let (job, list) = (job.cancel_on(link.ended()), list.filter(|_| !source.is_file()));
    engine::receive(&job, (&source, &find_marker), (&destination, list.as_ref()), options)
}
