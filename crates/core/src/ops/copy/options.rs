//! What a copy is asked to do.

use std::num::NonZeroU64;

use crate::file::Preserve;
use crate::range::{DataOptions, Reflink, Sparse};

/// Which symbolic links among the sources are followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Follow {
    /// None: links are copied as links.
    #[default]
    Never,
    /// Those that are named as sources, and none inside a tree.
    Operands,
    /// All of them.
    Always,
}

/// What is made at the destination for each entry that is not a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// A copy.
    #[default]
    Copy,
    /// A file with the source's attributes. An existing one keeps its data; a new one is empty.
    AttributesOnly,
    /// A hard link to the source.
    HardLink,
    /// A symbolic link to the source's path.
    Symlink,
}

/// How to copy. By default: no directories, no links followed, no attributes kept.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CopyOptions {
    pub(crate) recursive: bool,
    pub(crate) without_contents: bool,
    pub(crate) follow: Follow,
    pub(crate) method: Method,
    pub(crate) preserve: Preserve,
    preserve_in_files: Option<Preserve>,
    pub(crate) data: DataOptions,
    pub(crate) force: bool,
    pub(crate) durable: bool,
    pub(crate) verify: bool,
    pub(crate) one_file_system: bool,
    pub(crate) read_special_files: bool,
    pub(crate) default_modes: bool,
    pub(crate) follow_directory_links: bool,
    pub(crate) create_through_links: bool,
}

impl CopyOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `cp -a` does: whole trees, with [everything](Preserve::all) kept.
    pub fn archive() -> Self {
        Self::new().recursive(true).preserve(Preserve::all())
    }

    /// Copies directories with everything in them.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Copies directories themselves, and nothing that is in them.
    #[doc(hidden)]
    pub fn without_contents(self, without_contents: bool) -> Self {
        Self { without_contents, ..self }
    }

    /// Chooses which symbolic links are followed.
    pub fn follow(self, follow: Follow) -> Self {
        Self { follow, ..self }
    }

    /// Chooses between copies and links.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Chooses the attributes to keep.
    pub fn preserve(self, preserve: Preserve) -> Self {
        Self { preserve, ..self }
    }

    /// Chooses other attributes for the files whose data is copied than for directories and
    /// links. Hard links follow [`Self::preserve`].
    #[doc(hidden)]
    pub fn preserve_in_files(self, preserve_in_files: Option<Preserve>) -> Self {
        Self { preserve_in_files, ..self }
    }

    pub(crate) fn for_files(&self) -> Preserve {
        self.preserve_in_files.unwrap_or(self.preserve)
    }

    /// Chooses whether blocks are shared.
    pub fn reflink(mut self, reflink: Reflink) -> Self {
        self.data.reflink = reflink;
        self
    }

    /// Chooses where the copy has holes.
    pub fn sparse(mut self, sparse: Sparse) -> Self {
        self.data.sparse = sparse;
        self
    }

    /// Shares or offloads at most this many bytes in one call. A filesystem holds up a file's
    /// writers while such a call lasts, so this suits sources that are in use.
    pub fn longest_call(mut self, bytes: Option<NonZeroU64>) -> Self {
        self.data.longest_call = bytes.map(NonZeroU64::get);
        self
    }

    /// Removes a destination that cannot be opened or is in a link's way, and tries again.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Makes every copy and its name durable before the job ends.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Reads each file back from storage and compares it with its source. One that differs is
    /// removed, or emptied if it existed before.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Copies a directory on another filesystem than its operand's, but not its contents.
    pub fn one_file_system(self, one_file_system: bool) -> Self {
        Self { one_file_system, ..self }
    }

    /// Reads pipes and devices into regular files instead of recreating them.
    #[doc(hidden)]
    pub fn read_special_files(self, read_special_files: bool) -> Self {
        Self { read_special_files, ..self }
    }

    /// Where the mode is not preserved, starts new files from `0666` and new directories from
    /// `0777` instead of their source's permissions. The umask applies either way.
    #[doc(hidden)]
    pub fn default_modes(self, default_modes: bool) -> Self {
        Self { default_modes, ..self }
    }

    /// Merges a directory into a destination that is a symbolic link to one.
    #[doc(hidden)]
    pub fn follow_directory_links(self, follow_directory_links: bool) -> Self {
        Self { follow_directory_links, ..self }
    }

    /// Writes through a destination that is a dangling symbolic link, which creates its target.
    #[doc(hidden)]
    pub fn create_through_links(self, create_through_links: bool) -> Self {
        Self { create_through_links, ..self }
    }
}
