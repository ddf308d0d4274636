//! A directory of the local end.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::dir::{Cursor, Dir, Dirs, OpenDir};
use crate::entry::Parent;
use crate::error::Result;
use crate::file::{DirectoryFacts, OutputDir};
use crate::metadata::Metadata;
use crate::sys::{self, Errno};

pub(crate) struct LocalDir {
    dirs: Arc<Dirs>,
    pub(super) output: OutputDir,
    /// Why it cannot be listed.
    pub(super) unreadable: Option<Errno>,
    pub(super) cursor: Cursor,
    /// Set before the first change to its names, to whether its owner was given rights for that.
    pub(super) changed: OnceLock<bool>,
}

impl LocalDir {
    pub(super) fn new(dirs: &Arc<Dirs>, output: OutputDir) -> Self {
        let (unreadable, cursor, changed) = Default::default();
        Self { dirs: Arc::clone(dirs), output, unreadable, cursor, changed }
    }

    /// A directory that has been opened before, here or by another process.
    pub fn known(dirs: &Arc<Dirs>, dir: Arc<Dir>, facts: DirectoryFacts) -> Self {
        Self::new(dirs, OutputDir::with_facts(dir, facts))
    }

    pub fn dir(&self) -> &Arc<Dir> {
        &self.output.dir
    }

    pub fn facts(&self) -> DirectoryFacts {
        self.output.facts()
    }

    /// Whether its names have been changed, and whether its mode was changed for that.
    pub fn changes(&self) -> [bool; 2] {
        [self.changed.get().is_some(), self.changed.get() == Some(&true)]
    }

    /// Takes in the [`Self::changes`] that another process has made.
    pub fn add_changes(&self, [names, mode]: [bool; 2]) {
        names.then(|| self.changed.set(mode));
    }

    pub(super) fn open(&self) -> Result<OpenDir> {
        self.dirs.reopen(self.dir())
    }
}

impl Parent for LocalDir {
    fn path_of(&self, name: &CStr) -> PathBuf {
        self.dir().path_of(Some(name))
    }

    fn depth(&self) -> usize {
        self.dir().depth()
    }

    fn metadata_of(&self, name: &CStr, follow: bool) -> sys::Result<Metadata> {
        self.dirs.get(self.dir())?.metadata_of(name, follow)
    }

    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> sys::Result<()> {
        self.dirs.get(self.dir())?.names_in(name, each)
    }

    fn check_writable(&self, name: &CStr) -> sys::Result<()> {
        self.dirs.get(self.dir())?.check_writable(name)
    }
}
