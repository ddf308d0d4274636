//! How a caller steers a job entry by entry, and hears what it does.

use std::ffi::OsString;

use crate::difference::{Change, Difference};
use crate::entry::Entry;
use crate::error::{Error, Result};
use crate::feature::Notice;
use crate::itemized::Itemized;
use crate::metadata::{Kind, Metadata};
use crate::report::{Bytes, Progress};

/// Decisions about single entries. Prompts, backups and filters are all policies.
///
/// Methods are called from many threads at once unless the job is
/// [ordered](crate::Job::ordered). The defaults take everything, overwrite, and go on after errors.
pub trait Policy: Sync {
    /// Whether the job takes this entry. A directory that is left out is not entered.
    fn filter(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        let _ = (entry, kind);
        Verdict::Proceed
    }

    /// What to do about a destination that exists.
    fn conflict(&self, conflict: &Conflict<'_>) -> Resolution {
        let _ = conflict;
        Resolution::Overwrite
    }

    /// Whether to remove this entry now. For a directory it is asked after its contents are gone.
    ///
    /// Unlike an entry that the filter leaves out, one that is skipped here does not spare its
    /// directory, whose removal then fails.
    fn confirm_removal(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        let _ = (entry, kind);
        Verdict::Proceed
    }

    /// What a failure means for the job.
    fn error(&self, error: &Error) -> OnError {
        let _ = error;
        OnError::Continue
    }
}

pub(crate) struct DefaultPolicy;

impl Policy for DefaultPolicy {}

/// A policy's answer about one entry.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// Go ahead.
    Proceed,
    /// Leave the entry alone; that is no failure.
    Skip,
    /// Leave the entry alone and count this failure.
    Fail(Error),
}

impl Verdict {
    /// Whether to go ahead.
    pub(crate) fn allows(self) -> Result<bool> {
        match self {
            Verdict::Proceed => Ok(true),
            Verdict::Skip => Ok(false),
            Verdict::Fail(error) => Err(error),
        }
    }
}

/// A source whose destination exists.
#[derive(Debug)]
#[non_exhaustive]
pub struct Conflict<'a> {
    /// The source.
    pub source: Entry<'a>,
    /// The source's metadata; its target's if the job follows the link.
    pub source_metadata: Metadata,
    /// The destination.
    pub destination: Entry<'a>,
    /// The destination's own metadata, even if it is a link.
    pub destination_metadata: Metadata,
}

/// A policy's answer to a [`Conflict`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Resolution {
    /// Write into a file or merge into a directory; replace anything else.
    Overwrite,
    /// Remove the destination first, so that its other names keep the old contents.
    Unlink,
    /// Rename the destination to this name, in its directory, and back if the copy fails.
    Backup(OsString),
    /// Keep the destination as the source's copy: later hard links to the source point at it.
    UpToDate,
    /// Leave both alone; that is no failure.
    Skip,
    /// Leave both alone and count this failure.
    Fail(Error),
}

impl Resolution {
    /// Whether the destination is to be written into, removed or renamed.
    pub(crate) fn replaces(&self) -> bool {
        matches!(self, Self::Overwrite | Self::Unlink | Self::Backup(_))
    }
}

/// A policy's answer to a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Count it and go on with other entries.
    Continue,
    /// Go on as if the entry had not been there.
    Ignore,
    /// Count it and start nothing more.
    Stop,
}

/// Something that a job does. Events arrive on any of its threads.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An entry is about to be copied, or a directory has been created for its contents.
    #[non_exhaustive]
    Copying {
        /// What is copied.
        source: Entry<'a>,
        /// Where it goes.
        destination: Entry<'a>,
        /// Its type.
        kind: Kind,
        /// The name that the former destination now has.
        backup: Option<Entry<'a>>,
        /// Whether it becomes a hard link to the copy of an earlier name.
        linked: bool,
    },
    /// A backup has its name again, because the entry that was to replace it failed.
    #[non_exhaustive]
    Restored {
        /// The name that it had as a backup.
        backup: Entry<'a>,
        /// Its own name.
        destination: Entry<'a>,
    },
    /// A file's data has arrived.
    #[non_exhaustive]
    Copied {
        /// Where it went.
        destination: Entry<'a>,
        /// How it got there.
        bytes: Bytes,
    },
    /// An entry has been renamed.
    #[non_exhaustive]
    Renamed {
        /// Its former name.
        source: Entry<'a>,
        /// Its new name.
        destination: Entry<'a>,
        /// The name that the former destination now has.
        backup: Option<Entry<'a>>,
    },
    /// An entry has been removed.
    #[non_exhaustive]
    Removed {
        /// The name that is gone.
        entry: Entry<'a>,
        /// Its type.
        kind: Kind,
    },
    /// A sync has changed an entry of its destination, or in a dry run would have.
    #[non_exhaustive]
    Changed {
        /// The entry, relative to the top of the tree.
        path: &'a std::path::Path,
        /// Its type; for a deletion, the one that it had.
        kind: Kind,
        /// What became of it.
        change: Change,
        /// Whether it is a directory that is deleted because a file is to have its name.
        is_in_the_way: bool,
    },
    /// A comparison has found a difference.
    Differs(&'a Difference),
    /// A failure that counts against the job.
    Failed(&'a Error),
    /// An attribute that was to be kept [if possible](crate::Keep::IfPossible) was not, or an entry
    /// has vanished and [that is no failure](crate::SyncOptions::ignore_vanished).
    Warning(&'a Error),
    /// The counts so far, about ten times a second.
    Progress(Progress),
    /// The destination cannot keep or do something at all, or a file grew while it was copied.
    Notice(&'a Notice),
    /// A sync that was asked to [itemize](crate::SyncOptions::itemize) has dealt with an entry of
    /// its source. A directory's comes before those of its contents.
    Itemized(&'a Itemized<'a>),
}
