//! What an image copy reports.

use offcopy_core::Report;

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
    /// The bytes of data that were not written because the destination already held them.
    pub unchanged: u64,
    /// The bytes of zeros by which a new image is larger than its source, as its format demands.
    pub padding: u64,
    /// Whether the copy failed after it had begun to change a destination that existed before.
    pub partly_overwritten: bool,
}
