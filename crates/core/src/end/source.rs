//! A tree that can be read.

use std::ffi::{CStr, CString};
use std::path::PathBuf;

use crate::dir::FileId;
use crate::entry::{Entry, Parent};
use crate::error::Result;
use crate::file::Contents;
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::xattrs::Xattrs;

/// A name in a directory of an end. The empty name stands for the directory itself.
pub struct At<'a, D> {
    /// The directory.
    pub dir: &'a D,
    /// One component, or for the operand its whole path.
    pub name: &'a CStr,
}

impl<D> Clone for At<'_, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D> Copy for At<'_, D> {}

impl<'a, D: Parent> At<'a, D> {
    /// The directory itself.
    pub fn itself(dir: &'a D) -> Self {
        Self { dir, name: c"" }
    }

    /// The entry, for policies and errors.
    pub fn entry(self) -> Entry<'a> {
        Entry::new(self.dir, self.name)
    }
}

/// How the caller of a job has mentioned an entry, in a list of paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mention {
    /// Not at all: a listing has shown it.
    None,
    /// It is listed, so it is a failure if it is missing.
    Named,
    /// It is a directory that leads to a listed path. The filter is not asked about it.
    Implied,
    /// The same, and it gives its copy no attributes.
    Placeholder,
}

/// A tree that can be read. No method follows a symbolic link below the operand, unless the end
/// was made to, or the name has a slash after it.
pub trait Source: Sync {
    /// A directory that is being walked. It holds no scarce resource while it waits.
    type Dir: Parent + Send + 'static;

    /// The operand.
    fn top(&self) -> At<'_, Self::Dir>;

    /// Whether work in `dir` mostly waits, so that many workers should share it.
    fn is_remote(&self, dir: &Self::Dir) -> bool;

    /// Opens a directory. One that cannot be listed is still opened, and fails in [`Self::list`].
    fn enter(&self, at: At<'_, Self::Dir>) -> Result<(Self::Dir, Metadata)>;

    /// All the names in `dir`, or a failure: a part would pass for the whole. `is_large` is called
    /// if this is going to take a while.
    fn list(&self, dir: &Self::Dir, is_large: &mut dyn FnMut()) -> Result<Listing>;

    /// Says that `dir` is finished.
    fn leave(&self, dir: &Self::Dir);

    /// An entry's metadata, or `None` if there is no such entry.
    fn metadata(&self, at: At<'_, Self::Dir>) -> Result<Option<Metadata>>;

    /// The extended attributes of an entry that a copy can carry, ACLs among them.
    fn xattrs(&self, at: At<'_, Self::Dir>) -> Result<Xattrs>;

    /// What a symbolic link holds.
    fn link_target(&self, at: At<'_, Self::Dir>) -> Result<CString>;

    /// What tells the file with this metadata from the others in the tree.
    fn file_id(&self, at: At<'_, Self::Dir>, metadata: &Metadata) -> FileId;

    /// Opens an entry that was seen to be of this kind, and runs `read` on it.
    fn read<T>(
        &self,
        at: At<'_, Self::Dir>,
        kind: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T>;

    /// The contents of a file of filter rules in `dir`, or at an absolute path. A missing one is
    /// empty.
    fn read_rules(&self, dir: &Self::Dir, name: &CStr) -> Result<Vec<u8>>;

    /// Removes anything but a directory, if `is_copied` accepts its very latest metadata.
    fn consume(&self, at: At<'_, Self::Dir>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<()>;

    /// Whether [`Self::metadata`] gives only what the listing of a bucket does. The size is then
    /// right, and a file may turn out to be a symbolic link when it is read.
    fn lists_no_attributes(&self) -> bool {
        false
    }

    /// All the metadata of an entry of which [`Self::metadata`] has given `listed`. That may take a
    /// request, and find it gone.
    fn examine(&self, _at: At<'_, Self::Dir>, listed: Metadata) -> Result<Option<Metadata>> {
        Ok(Some(listed))
    }

    // The rest matters only to a source that is put together from lists of paths, or is far away.

    /// The paths of the directories that make up `dir`.
    fn paths_of(&self, dir: &Self::Dir) -> Vec<PathBuf> {
        vec![dir.path_of(c"")]
    }

    /// How the lists mention an entry.
    fn mention(&self, _at: At<'_, Self::Dir>) -> Mention {
        Mention::None
    }

    /// Whether [`Self::list`] gives all that a copy of `dir` is to hold, so that the rest may go.
    fn is_whole(&self, _dir: &Self::Dir) -> bool {
        true
    }

    /// Whether it is on another host. It has then applied the filter by itself, with the rules that
    /// need its tree, and any old copy of a file is worth using.
    fn is_far(&self) -> bool {
        false
    }

    /// Says that the regular files in `dir` which `is_needed` accepts are going to be read.
    fn expect_reads(&self, _dir: &Self::Dir, _is_needed: &dyn Fn(&CStr, &Metadata) -> bool) {}

    /// Whether it shows directories on other filesystems as empty by itself.
    fn stays_on_its_filesystems(&self) -> bool {
        false
    }
}
