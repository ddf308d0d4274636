//! How two trees differ, and what a sync does about it.

use std::path::PathBuf;

use crate::metadata::Metadata;

/// What a sync does to an entry of the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// It did not exist.
    Create,
    /// A new copy, or a hard link, takes its name.
    Replace,
    /// It keeps its data, and gets the source's owner, mode, extended attributes or time.
    Mend,
    /// The source lacks it.
    Delete,
}

/// The way in which two entries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aspect {
    /// Only the first tree has it. What is below a directory is not listed.
    Missing,
    /// Only the second tree has it.
    Extra,
    /// They are of different types.
    Kind,
    /// The files differ in length, and so were not read.
    Size,
    /// The files differ in their bytes.
    #[non_exhaustive]
    Content {
        /// How many bytes at the start are the same.
        offset: u64,
    },
    /// The symbolic links hold different paths, or the devices have different numbers.
    Target,
    /// Permission, set-id or sticky bits.
    Mode,
    /// Owner or group.
    Owner,
    /// The time of modification, by more than the second filesystem rounds.
    Time,
    /// Extended attributes or access control lists.
    Xattrs,
    /// Another name is a hard link to it in one tree and not in the other.
    Links,
}

impl Aspect {
    /// A stable name for programs, such as `content`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::Kind => "type",
            Self::Size => "size",
            Self::Content { .. } => "content",
            Self::Target => "target",
            Self::Mode => "mode",
            Self::Owner => "owner",
            Self::Time => "time",
            Self::Xattrs => "xattrs",
            Self::Links => "links",
        }
    }
}

/// One difference between two trees.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The entry, relative to the top of the trees.
    pub path: PathBuf,
    /// What differs. An entry that differs in several ways has a `Difference` for each.
    pub aspect: Aspect,
    /// The entry in the first tree.
    pub first: Option<Metadata>,
    /// The entry in the second tree.
    pub second: Option<Metadata>,
}
