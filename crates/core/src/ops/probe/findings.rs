//! What a probe may do, and what it finds.

use std::path::PathBuf;
use std::time::Duration;

/// What a probe may do. By default it makes scratch files on both sides.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProbeOptions {
    pub(super) read_only_source: bool,
}

impl ProbeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes nothing in the source, and reads one of its files instead.
    pub fn read_only_source(self, read_only_source: bool) -> Self {
        Self { read_only_source }
    }
}

/// Whether a step works, or an attribute survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// It works.
    Yes,
    /// It was refused, or these filesystems cannot do it.
    No,
    /// It could not be tried.
    Unknown,
}

/// What was found out about one step or attribute. Its texts are for people, and may change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it works.
    pub answer: Answer,
    /// Why not, or what limits a yes.
    pub cause: Option<String>,
    /// What would make it work.
    pub cure: Option<String>,
}

impl Finding {
    pub(super) fn yes() -> Self {
        Self { answer: Answer::Yes, cause: None, cure: None }
    }

    /// A yes that does not hold for `exceptions`, of which there may be none.
    pub(super) fn yes_except(exceptions: &[&str]) -> Self {
        let cause =
            (!exceptions.is_empty()).then(|| format!("but not {}", exceptions.join(" or ")));
        Self { cause, ..Self::yes() }
    }

    pub(super) fn no(cause: impl Into<String>) -> Self {
        Self { answer: Answer::No, cause: Some(cause.into()), cure: None }
    }

    pub(super) fn unknown(cause: impl Into<String>) -> Self {
        Self { answer: Answer::Unknown, ..Self::no(cause) }
    }

    pub(super) fn cured_by(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }
}

/// The storage on one side of a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Storage {
    /// The directory that was examined.
    pub directory: PathBuf,
    /// The type of its filesystem as `mount` names it, unless procfs is missing.
    pub filesystem: Option<String>,
    /// Where that is mounted.
    pub mount_point: Option<PathBuf>,
    /// The median time of a request that no cache may answer.
    pub round_trip: Duration,
}

/// What a copy from one place to another would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeReport {
    /// Where the data is.
    pub source: Storage,
    /// Where it would go.
    pub destination: Storage,
    /// Whether holes are skipped in the source and stay holes in the copy.
    pub holes: Finding,
    /// Whether the copy shares the source's blocks.
    pub reflink: Finding,
    /// Whether the kernel or a server copies what is not shared.
    pub offload: Finding,
    /// Whether a copy can have its source's owner and group.
    pub owners: Finding,
    /// Whether it keeps its permission bits.
    pub modes: Finding,
    /// Whether it keeps access control lists of the source's kind, POSIX or NFSv4.
    pub acls: Finding,
    /// Whether it keeps extended attributes.
    pub xattrs: Finding,
    /// Whether the names of one file stay one file.
    pub hard_links: Finding,
    /// Whether symbolic links can be made.
    pub symlinks: Finding,
    /// Whether names that differ only in case stay apart.
    pub case: Finding,
    /// Whether times of modification are kept exactly.
    pub times: Finding,
    /// Whether a sync or a move can write a file under a hidden name and rename it into place.
    pub atomic: Finding,
    /// Whether the destination can be reached through [extra mounts](crate::ExtraMounts).
    pub extra_mounts: Finding,
}
