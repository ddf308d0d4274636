//! The account that a sync gives of each entry of its source, when it is asked to itemize.

use std::path::Path;

use crate::metadata::Metadata;

/// What a sync has done with one entry of its source, or in a dry run would have.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Itemized<'a> {
    /// Its path from the top of the tree, which itself is `.`.
    pub path: &'a Path,
    /// The source's metadata, with the mode and owner that the copy is to have.
    pub metadata: &'a Metadata,
    /// What it holds, if it is a symbolic link.
    pub link_target: Option<&'a Path>,
    /// What was done.
    pub action: Action<'a>,
    /// Whether the destination had an entry of this name and type.
    pub existed: bool,
    /// How that entry differed, or else the one in an [earlier copy](crate::SyncOptions::link_dest).
    /// `None` if there was neither.
    pub differences: Option<Differences>,
    /// The SHA-256 hash of a file, if [that was asked for](crate::SyncOptions::sha256).
    pub sha256: Option<[u8; 32]>,
}

/// What a sync does with an entry of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action<'a> {
    /// The destination's entry stays, and gets the attributes that it lacks.
    Kept,
    /// It is made anew, from the source.
    Copied,
    /// It becomes a hard link to the copy that has this path.
    Linked(&'a Path),
    /// It becomes a hard link to the entry of an earlier copy.
    LinkedToEarlier,
    /// It is made anew, from the entry of an earlier copy.
    CopiedFromEarlier,
    /// It is left alone.
    Skipped(Skip),
}

/// Why a sync leaves an entry alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// Entries of its type are not kept.
    Kind,
    /// It is a symbolic link that may lead out of the tree.
    UnsafeLink,
    /// The destination lacks it.
    New,
    /// The destination has it.
    Exists,
    /// The destination's is newer.
    Newer,
    /// It is too small or too large.
    Size,
}

/// The ways in which an entry differs from its source. Only what the sync keeps counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Differences {
    /// The size of a regular file.
    pub size: bool,
    /// The time of modification.
    pub time: bool,
    /// The mode.
    pub permissions: bool,
    /// The owning user.
    pub owner: bool,
    /// The owning group.
    pub group: bool,
    /// An access control list.
    pub acls: bool,
    /// Another extended attribute.
    pub xattrs: bool,
}

impl Differences {
    /// Whether an attribute other than the time differs.
    pub(crate) fn go_beyond_time(self) -> bool {
        self.permissions || self.owner || self.group || self.acls || self.xattrs
    }
}
