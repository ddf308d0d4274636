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
use offcopy_core::{Cancel, Event, Report};

/// How the destination gets its zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImageCopy {
    /// What is read.
    pub source: Location,
    /// What is written.
    pub destination: Location,
    /// The source's format. Without one it is raw, and must not look like anything else.
    pub from_format: Option<Format>,
    /// The destination's format. Without one it is raw.
    pub to_format: Option<Format>,
    /// Lets an image name other files, which are then opened too.
    pub allow_backing: bool,
    /// Overrides the plan.
    pub zeroing: Zeroing,
    /// Gives the destination storage for its zeros too.
    pub allocated: bool,
    /// Reads every byte of the source instead of trusting its map.
    pub ignore_extents: bool,
    /// Reads both images afterwards, holes included, and compares them.
    pub verify: bool,
    /// The most connections to each server, or threads on local storage.
    pub jobs: Option<NonZeroUsize>,
    /// The most requests in flight to each server, or ranges between files.
    pub window: Option<NonZeroUsize>,
    /// How long a server may be silent while it owes an answer.
    pub timeout: Option<Duration>,
    /// The folder of certificates for a URI that names none.
    pub tls_certificates: Option<PathBuf>,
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
#[allow(missing_docs)]
pub enum Plan {
    /// From file to file, by the engine.
    Engine,
    /// There were no zeros.
    Dense,
    Skip,
    Prezero,
    Holes,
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
    /// The default of [`timeout`](Self::timeout).
    pub const TIMEOUT: Duration = Duration::from_secs(30);

    /// A raw copy that chooses its own plan.
    pub fn new(source: Location, destination: Location) -> Self {
        Self {
            source,
            destination,
            from_format: None,
            to_format: None,
            allow_backing: false,
            zeroing: Zeroing::Auto,
            allocated: false,
            ignore_extents: false,
            verify: false,
            jobs: None,
            window: None,
            timeout: Some(Self::TIMEOUT),
            tls_certificates: None,
        }
    }

    /// Copies, and shows progress, warnings and the failure to `listener`.
    pub fn run(&self, cancel: &Cancel, listener: &(dyn Fn(&Event<'_>) + Sync)) -> Outcome {
        let run = run::Run::new(self, cancel, listener);
        run.outcome(steps::copy(&run))
    }
}
