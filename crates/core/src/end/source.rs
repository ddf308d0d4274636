//! A tree that can be read.

use std::ffi::{CStr, CString};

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

/// A tree that can be read. No method follows a symbolic link below the operand.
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
}
