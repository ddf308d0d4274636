//! A directory of another host, with the entries that it has sent.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use offcopy_core::Metadata;
use offcopy_core::unstable::end::Parent;
use offcopy_core::unstable::sys::Errno;

use super::ahead::Expected;
use super::budget::Budgets;
use super::entries::Entries;
use super::scout::Scout;
use crate::link::Link;
use crate::wire::{Attributes, Failure, Message};

pub struct FarDir {
    pub(super) number: u64,
    /// `None`, like `own`, for what is above the top.
    pub(super) link: Option<Link>,
    pub(super) own: Option<(Attributes, Metadata)>,
    /// What errors call it.
    pub(super) path: PathBuf,
    /// Its path from the top, where that matters.
    pub(super) within: PathBuf,
    pub(super) depth: usize,
    /// Whether `path` is that of the one file in it.
    pub(super) is_operand: bool,
    pub(super) is_whole: bool,
    pub(super) entries: Arc<Entries>,
    /// Why it could not be listed.
    pub(super) failure: Option<Failure>,
    pub(super) expected: OnceLock<Arc<Expected>>,
    /// What may bring its subdirectories.
    pub(super) scout: Option<Arc<Scout>>,
}

impl FarDir {
    pub(super) fn above(path: PathBuf, budgets: &Budgets) -> Self {
        let (number, link, own, within, depth, is_whole, failure, expected, scout) =
            Default::default();
        let entries = Entries::new(budgets).into();
        Self {
            number,
            link,
            own,
            path,
            within,
            depth,
            is_operand: true,
            is_whole,
            entries,
            failure,
            expected,
            scout,
        }
    }

    /// The empty name stands for the directory itself.
    pub(super) fn get(&self, name: &CStr) -> Result<Option<(Attributes, Metadata)>, Failure> {
        match (&self.failure, self.entries.position(name)) {
            _ if name.is_empty() => Ok(self.own.clone()),
            (Some(failure), _) => Err(failure.clone()),
            (None, position) => position.map(|at| self.entries.at(at)).transpose(),
        }
    }
}

impl Drop for FarDir {
    fn drop(&mut self) {
        // A request about this directory that is still on its way would find it gone.
        self.expected.get().inspect(|expected| expected.finish());
        self.link.as_ref().inspect(|link| link.send(&Message::Leave(self.number)));
    }
}

impl Parent for FarDir {
    fn path_of(&self, name: &CStr) -> PathBuf {
        match self.is_operand || name.is_empty() {
            true => self.path.clone(),
            false => self.path.join(OsStr::from_bytes(name.to_bytes())),
        }
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn metadata_of(&self, name: &CStr, _: bool) -> Result<Metadata, Errno> {
        self.get(name).map_err(|_| Errno::IO)?.map(|(_, metadata)| metadata).ok_or(Errno::NOENT)
    }

    /// A directory is listed only by entering it.
    fn names_in(&self, _: &CStr, _: &mut dyn FnMut(&CStr) -> bool) -> Result<(), Errno> {
        Err(Errno::REMOTE)
    }
}
