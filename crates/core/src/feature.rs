//! What a destination may be unable to keep or do, and the notice that says so.

use std::fmt;
use std::path::{Path, PathBuf};

/// Something that every ordinary disk can keep or do, and some storage cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// Owners and groups.
    Owners,
    /// Permission bits.
    Modes,
    /// Times of modification can be set on files, if only roughly.
    Times,
    /// Times are kept to the nanosecond, however early or late they are.
    ExactTimes,
    /// Times of modification can be set on directories.
    DirectoryTimes,
    /// Symbolic links.
    Symlinks,
    /// The owner and times of a symbolic link itself. Some clients would set its target's.
    SymlinkAttributes,
    /// A file can have a second name.
    HardLinks,
    /// Two names of one file show the same inode number.
    VisibleLinks,
    /// The number of names that a file may have is high enough.
    ManyLinks,
    /// Pipes, sockets and devices.
    SpecialFiles,
    /// Extended attributes named `user.*`.
    UserXattrs,
    /// Extended attributes named `trusted.*`.
    TrustedXattrs,
    /// Extended attributes named `security.*`, other than SELinux labels.
    SecurityXattrs,
    /// SELinux labels.
    Labels,
    /// POSIX ACLs.
    Acls,
    /// NFSv4 ACLs, as the NFS client shows them.
    Nfs4Acls,
    /// NFSv4 ACLs in the encoding of ZFS.
    ZfsAcls,
    /// A file can be renamed.
    Rename,
    /// A directory with files in it can be renamed.
    DirectoryRename,
    // This one stays last, for `COUNT`.
    /// A file can be opened again and written at any offset.
    RandomWrites,
}

impl Feature {
    pub(crate) const COUNT: usize = Self::RandomWrites as usize + 1;

    /// The kind of notice that its lack earns, and the notice's words.
    fn notice(self) -> (&'static str, &'static str) {
        match self {
            Self::Owners => ("owners", "keeps no owners"),
            Self::Modes => ("modes", "keeps no modes"),
            Self::Times => ("times", "keeps no times of modification"),
            Self::ExactTimes => ("times", "rounds or limits times of modification"),
            Self::DirectoryTimes => ("times", "keeps no times for directories"),
            Self::Symlinks => ("symlinks", "keeps no symbolic links, so they are left out"),
            Self::SymlinkAttributes => ("times", "keeps no times for symlinks"),
            Self::HardLinks | Self::VisibleLinks => {
                ("hard-links", "keeps no hard links, so each name gets its own copy")
            }
            Self::ManyLinks => {
                ("hard-links", "limits a file's hard links, so further names get a copy")
            }
            Self::SpecialFiles => {
                ("special-files", "keeps no pipes, sockets or devices, so they are left out")
            }
            Self::UserXattrs => ("xattrs", "keeps no extended attributes"),
            Self::TrustedXattrs => ("xattrs", "takes no trusted.* extended attributes"),
            Self::SecurityXattrs => ("xattrs", "takes no security.* extended attributes"),
            Self::Labels => ("labels", "takes no SELinux labels"),
            Self::Acls => ("acls", "keeps no POSIX ACLs"),
            Self::Nfs4Acls | Self::ZfsAcls => ("nfs4-acls", "keeps no NFSv4 ACLs"),
            Self::Rename | Self::DirectoryRename | Self::RandomWrites => {
                ("atomic", "cannot rename, so entries are written in place, which is not atomic")
            }
        }
    }
}

/// Something that a destination cannot keep or do at all. It is no failure, and a job gives one
/// notice of each kind.
///
/// It displays as a sentence without the path, such as "the destination keeps no owners".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    lacks: Feature,
    path: PathBuf,
}

impl Notice {
    pub(crate) fn new(lacks: Feature, path: PathBuf) -> Self {
        Self { lacks, path }
    }

    pub(crate) fn kind_of(lacks: Feature) -> &'static str {
        lacks.notice().0
    }

    /// A stable name for programs: `owners`, `modes`, `times`, `symlinks`, `hard-links`,
    /// `special-files`, `xattrs`, `labels`, `acls`, `nfs4-acls` or `atomic`. More may be added.
    pub fn kind(&self) -> &'static str {
        Self::kind_of(self.lacks)
    }

    /// The first entry of the destination that it concerned.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the destination {}", self.lacks.notice().1)
    }
}
