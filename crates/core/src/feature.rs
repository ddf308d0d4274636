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

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Lacks(Feature),
    /// A file of an earlier copy could not be given a further name.
    EarlierNotLinked,
    /// The blocks of a file of an earlier copy could not be shared.
    EarlierNotShared,
    /// A source was appended to while it was read.
    Grew,
}

impl From<Feature> for Topic {
    fn from(lacks: Feature) -> Self {
        Self::Lacks(lacks)
    }
}

impl Topic {
    /// The kind of its notice, and the words.
    pub(crate) fn notice(self) -> (&'static str, &'static str) {
        match self {
            Self::Lacks(feature) => feature.notice(),
            Self::EarlierNotLinked => {
                ("link-dest", "cannot link to the earlier copy, so its files are copied")
            }
            Self::EarlierNotShared => {
                ("clone-dest", "cannot share blocks with the earlier copy, so its files are copied")
            }
            Self::Grew => ("grew", "grew while it was copied; the next sync brings the rest"),
        }
    }
}

/// Something that a user should know and that is no failure. Mostly it is what a destination
/// cannot keep or do at all, of which a job gives one notice of each kind.
///
/// It displays as a sentence without the path, such as "the destination keeps no owners".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    kind: &'static str,
    words: String,
    path: PathBuf,
}

impl Notice {
    pub(crate) fn new(topic: Topic, path: PathBuf) -> Self {
        let (kind, words) = topic.notice();
        let subject = if topic == Topic::Grew { "a file" } else { "the destination" };
        Self { kind, words: format!("{subject} {words}"), path }
    }

    /// One that a bucket has given, or another host, which may be of a later release.
    pub(crate) fn told(kind: &str, words: String, path: PathBuf) -> Self {
        const KINDS: &str = "owners modes times symlinks hard-links special-files xattrs labels acls \
                             nfs4-acls atomic link-dest clone-dest grew keys checksums directories cache";
        Self { kind: KINDS.split(' ').find(|known| *known == kind).unwrap_or("other"), words, path }
    }

    /// A stable name for programs: `owners`, `modes`, `times`, `symlinks`, `hard-links`,
    /// `special-files`, `xattrs`, `labels`, `acls`, `nfs4-acls`, `atomic`, `link-dest` or
    /// `clone-dest`; or `grew`, for each file that was appended to; or with a bucket `keys`,
    /// `checksums`, `directories` or `cache`. More may be added.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The first entry of the destination that it concerned, or the source that grew.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}
