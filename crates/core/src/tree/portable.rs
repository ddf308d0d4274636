//! Describing a walk's work without descriptors, so that another process can take some of it.

use std::any::Any;
use std::ffi::CStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Leave, Listed, Visit, Visitor};
use crate::dir::{Dir, OpenDir, Turn};
use crate::file::Scratch;
use crate::listing::Listing;
use crate::metadata::Kind;
use crate::sys::{self, Errno};

/// An operation whose entries another process can visit, if it runs the same operation and sees the
/// same storage. The process that entered a directory still lists it and leaves it.
pub trait Portable: Visitor {
    /// The paths that a visit of this operand looks at.
    fn operand_paths(&self, index: usize) -> Vec<&CStr>;

    /// The open directories behind `directory`, each with whether `name` may exist in it.
    fn dirs(&self, directory: &Self::Directory, name: &CStr) -> Vec<(Arc<Dir>, bool)>;

    /// What else it takes to visit `names`, [encoded](encode).
    fn describe(&self, directory: &Self::Directory, names: &Listing) -> Vec<u8>;

    /// Makes a directory of another process's [`Self::dirs`] and description.
    fn attach(&self, dirs: Vec<OpenDir>, description: &[u8]) -> sys::Result<Self::Directory>;

    /// Ends the work on an attached directory. Returns flags for [`Self::merge`].
    fn detach(&self, _: &Self::Directory) -> [bool; 2] {
        [false; 2]
    }

    /// Takes in what another process has done to one of this one's directories.
    fn merge(&self, _: &Self::Directory, _: [bool; 2]) {}
}

pub(crate) fn encode(description: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(description).expect("descriptions are plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(description: &[u8]) -> sys::Result<T> {
    postcard::from_bytes(description).map_err(|_| Errno::INVAL)
}

pub(super) type AnyDirectory = Box<dyn Any + Send + Sync>;

/// Any operation, for code that is not generic.
pub type AnyVisitor<'a> = dyn Portable<Directory = AnyDirectory> + 'a;

/// Makes an [`AnyVisitor`] of an operation.
pub(crate) struct Erased<'a, V>(pub &'a V);

fn own<D: 'static>(directory: &AnyDirectory) -> &D {
    directory.downcast_ref().expect("a directory goes back to the visitor that made it")
}

impl<V: Visitor<Directory: 'static>> Visitor for Erased<'_, V> {
    type Directory = AnyDirectory;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<AnyDirectory> {
        self.0.operand(index, turn, scratch).map(|directory| Box::new(directory) as _)
    }

    fn entry(
        &self,
        directory: &AnyDirectory,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<AnyDirectory> {
        self.0.entry(own(directory), name, turn, scratch).map(|directory| Box::new(directory) as _)
    }

    fn list(&self, directory: &AnyDirectory) -> Listed {
        self.0.list(own(directory))
    }

    fn leave(&self, directory: &AnyDirectory, complete: bool) -> Leave {
        self.0.leave(own(directory), complete)
    }
}

impl<V: Portable<Directory: 'static>> Portable for Erased<'_, V> {
    fn operand_paths(&self, index: usize) -> Vec<&CStr> {
        self.0.operand_paths(index)
    }

    fn dirs(&self, directory: &AnyDirectory, name: &CStr) -> Vec<(Arc<Dir>, bool)> {
        self.0.dirs(own(directory), name)
    }

    fn describe(&self, directory: &AnyDirectory, names: &Listing) -> Vec<u8> {
        self.0.describe(own(directory), names)
    }

    fn attach(&self, dirs: Vec<OpenDir>, description: &[u8]) -> sys::Result<AnyDirectory> {
        Ok(Box::new(self.0.attach(dirs, description)?))
    }

    fn detach(&self, directory: &AnyDirectory) -> [bool; 2] {
        self.0.detach(own(directory))
    }

    fn merge(&self, directory: &AnyDirectory, flags: [bool; 2]) {
        self.0.merge(own(directory), flags);
    }
}
