//! Copying a disk image between files, block devices, NBD exports and pipes.
//!
//! Invariants:
//! - Nothing is written until both ends are open and every reason for refusing has been ruled out.
//! - A range is left alone only on evidence that it reads as zeros.
//! - Timing chooses only between plans that are all correct.
//! - Success means that every request was acknowledged, and then a flush.

mod channel;
mod end;
mod format;
mod lane;
mod location;
mod map;
mod prezero;
mod qemu;
mod run;
mod sink;
mod steps;
mod transfer;
mod verify;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

pub use format::Format;
pub use location::Location;
use location::Place;
use offcopy_core::{Cancel, Event, Report};

/// How the destination gets its zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Zeroing {
    /// In the cheapest way that the destination offers.
    #[default]
    Auto,
    /// By a request for each hole.
    Holes,
    /// By zeroing everything first, whatever that costs.
    Prezero,
    /// By writing them.
    Write,
}

/// What to copy, and how.
///
/// A raw file as the destination is created or replaced. Any other keeps its size, and its bytes
/// past the source's end.
#[derive(Clone, Debug)]
#[must_use]
pub struct ImageCopy {
    source: Place,
    destination: Place,
    source_format: Option<Format>,
    destination_format: Option<Format>,
    allow_backing: bool,
    zeroing: Zeroing,
    allocated: bool,
    ignore_extents: bool,
    verify: bool,
    workers: Option<NonZeroUsize>,
    window: Option<NonZeroUsize>,
    timeout: Option<Duration>,
    tls_certificates: Option<PathBuf>,
}

/// The source's zeros, by the way in which the destination got them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Zeros {
    /// It had them.
    pub skipped: u64,
    /// They were zeroed beforehand, along with the data around them.
    pub prezeroed: u64,
    /// They were zeroed hole by hole.
    pub zeroed: u64,
    /// They were written like data.
    pub written: u64,
}

/// The way that most of a copy's zeros took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plan {
    /// From file to file, by the engine.
    Engine,
    /// There were no zeros.
    Dense,
    /// The destination had them.
    Skip,
    /// They were zeroed beforehand, along with the data around them.
    Prezero,
    /// They were zeroed hole by hole.
    Holes,
    /// They were written like data.
    Write,
}

impl Plan {
    /// A stable name for programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Engine => "engine",
            Self::Dense => "dense",
            Self::Skip => "skip",
            Self::Prezero => "prezero",
            Self::Holes => "holes",
            Self::Write => "write",
        }
    }
}

/// What a copy has done.
#[derive(Clone, Debug)]
#[must_use = "the copy may have failed"]
#[non_exhaustive]
pub struct Outcome {
    /// Bytes, time and the failure, if there was one. `workers` counts connections.
    pub report: Report,
    /// `None` if nothing was copied because of a failure.
    pub plan: Option<Plan>,
    /// How the zeros arrived.
    pub zeros: Zeros,
    /// Whether both images were read back and found equal.
    pub verified: bool,
}

impl ImageCopy {
    /// A raw copy that chooses its own plan.
    pub fn new(source: Location, destination: Location) -> Self {
        Self {
            source: source.0,
            destination: destination.0,
            source_format: None,
            destination_format: None,
            allow_backing: false,
            zeroing: Zeroing::Auto,
            allocated: false,
            ignore_extents: false,
            verify: false,
            workers: None,
            window: None,
            timeout: Some(Duration::from_secs(30)),
            tls_certificates: None,
        }
    }

    /// Names the source's format. Without one it is raw, and is refused for a device, an export or
    /// a conversion if it looks like anything else.
    pub fn source_format(mut self, format: Option<Format>) -> Self {
        self.source_format = format;
        self
    }

    /// Names the destination's format. Without one it is raw.
    pub fn destination_format(mut self, format: Option<Format>) -> Self {
        self.destination_format = format;
        self
    }

    /// Lets an image name other files, which are then opened too.
    pub fn allow_backing(mut self, allow: bool) -> Self {
        self.allow_backing = allow;
        self
    }

    /// Overrides the plan.
    pub fn zeroing(mut self, zeroing: Zeroing) -> Self {
        self.zeroing = zeroing;
        self
    }

    /// Gives the destination storage for its zeros too.
    pub fn allocated(mut self, allocated: bool) -> Self {
        self.allocated = allocated;
        self
    }

    /// Reads every byte of the source instead of trusting its map.
    pub fn ignore_extents(mut self, ignore: bool) -> Self {
        self.ignore_extents = ignore;
        self
    }

    /// Reads both images afterwards, holes included, and compares them.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// Sets the most connections to each server, or threads on local storage.
    pub fn workers(mut self, workers: Option<NonZeroUsize>) -> Self {
        self.workers = workers;
        self
    }

    /// Sets the most requests in flight to each server, or ranges between files.
    pub fn window(mut self, requests: Option<NonZeroUsize>) -> Self {
        self.window = requests;
        self
    }

    /// Sets how long a server may be silent while it owes an answer: 30 s by default, and with
    /// `None` for ever.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.timeout = timeout;
        self
    }

    /// Names the folder of certificates for a URI that names none.
    pub fn tls_certificates(mut self, folder: Option<PathBuf>) -> Self {
        self.tls_certificates = folder;
        self
    }

    /// Copies, and shows progress, warnings and the failure to `listener`.
    pub fn run(&self, cancel: &Cancel, listener: &(dyn Fn(&Event<'_>) + Sync)) -> Outcome {
        let run = run::Run::new(self, cancel, listener);
        run.outcome(steps::copy(&run))
    }
}
