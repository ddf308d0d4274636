//! Where an entry is, in terms that mean the same on another host, and getting there from one.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use offcopy_core::unstable::peers::{Dir, Engine, LocalEntry, Location, OpenDir};
use offcopy_core::unstable::sys::{self, Errno};
use serde::{Deserialize, Serialize};

use crate::cache::refresh;

#[derive(Clone, Serialize, Deserialize)]
struct Step {
    name: CString,
    follow: bool,
    inode: u64,
}

/// The path from the working directory to a directory, with the inode number of each component.
#[derive(Clone, Serialize, Deserialize)]
pub struct DirPath {
    steps: Vec<Step>,
}

/// A name in a directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    dir: DirPath,
    pub name: CString,
}

impl DirPath {
    pub fn of(dir: &Dir) -> Self {
        let step = |dir: &Dir| Step {
            name: dir.name().into(),
            follow: dir.follows(),
            inode: dir.identity().map_or(0, |identity| identity.inode),
        };
        let mut steps: Vec<_> = dir.lineage().map(step).collect();
        steps.reverse();
        Self { steps }
    }

    /// Opens each directory from the one above, and fails unless it is the very same inode.
    pub fn open(&self, engine: &Engine<'_>) -> sys::Result<OpenDir> {
        self.steps.iter().try_fold(engine.working_directory().clone(), |above, step| {
            let entry = above.entry(&step.name);
            let open = || match engine.open_directory(entry, step.follow)? {
                (open, found) if found.identity.inode == step.inode => Ok(open),
                _ => Err(Errno::STALE),
            };
            open().or_else(|_| {
                refresh(engine, entry);
                open()
            })
        })
    }
}

impl Address {
    pub fn of(entry: LocalEntry<'_>) -> Self {
        Self { dir: DirPath::of(&entry.parent.dir), name: entry.name.into() }
    }

    pub fn of_location(location: &Location) -> Self {
        Self { dir: DirPath::of(&location.dir), name: location.name.clone() }
    }

    /// Its path, to show.
    pub fn path(&self) -> PathBuf {
        let names = self.dir.steps.iter().map(|step| &step.name).chain([&self.name]);
        names.map(|name| OsStr::from_bytes(name.to_bytes())).collect()
    }

    /// Opens the directory, in which the name then means what it does on the server.
    pub fn reach(&self, engine: &Engine<'_>) -> sys::Result<OpenDir> {
        self.dir.open(engine).inspect(|dir| refresh(engine, dir.entry(&self.name)))
    }
}
