//! Where an entry is, in words that mean the same on another host, and getting there from one.
//!
//! That host may have cached what the names meant before another rank changed them. Clients that
//! do not keep their caches coherent are made to ask their server again.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::dir::{Dir, LocalEntry, OpenDir};
use crate::engine::Engine;
use crate::entry::split_last;
use crate::file::Location;
use crate::storage::{Filesystem, OnDevice};
use crate::sys::{self, Errno, OFlags};
use crate::wire::wire;

#[derive(Clone)]
struct Step {
    name: CString,
    follow: bool,
    inode: u64,
}

/// The way from the working directory to a directory.
#[derive(Clone)]
pub(crate) struct Trail {
    steps: Vec<Step>,
}

/// A name in a directory.
#[derive(Clone)]
pub(crate) struct Address {
    trail: Trail,
    pub name: CString,
}

wire!(struct Step { name, follow, inode });
wire!(struct Trail { steps });
wire!(struct Address { trail, name });

impl Trail {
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
    pub fn follow(&self, engine: &Engine<'_>) -> sys::Result<OpenDir> {
        self.steps.iter().try_fold(engine.dirs.working().clone(), |above, step| {
            let entry = above.entry(&step.name);
            let open = || match engine.dirs.open_unlisted(entry, step.follow)? {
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
        Self { trail: Trail::of(&entry.parent.dir), name: entry.name.into() }
    }

    pub fn of_location(location: &Location) -> Self {
        Self { trail: Trail::of(&location.dir), name: location.name.clone() }
    }

    /// Its path, to show.
    pub fn path(&self) -> PathBuf {
        let names = self.trail.steps.iter().map(|step| &step.name).chain([&self.name]);
        names.map(|name| OsStr::from_bytes(name.to_bytes())).collect()
    }

    /// Opens the directory, in which the name then means what it does on the server.
    pub fn reach(&self, engine: &Engine<'_>) -> sys::Result<OpenDir> {
        self.trail.follow(engine).inspect(|dir| refresh(engine, dir.entry(&self.name)))
    }
}

/// Makes this host forget what it has cached about an entry, or about there being none.
/// Whatever fails here fails again when the entry is used, and is reported then.
pub(crate) fn refresh(engine: &Engine<'_>, entry: LocalEntry<'_>) {
    if let Some(identity) = entry.parent.dir.identity() {
        return refresh_in(engine, (entry.parent.fd(), identity.device), entry.name);
    }
    let refresh_operand = || {
        let dir = sys::open(entry.parent.fd(), &entry.sibling(b".")?, OFlags::PATH)?;
        let name = CString::new(split_last(entry.name.to_bytes()).1).unwrap_or_default();
        refresh_in(engine, (dir.as_fd(), sys::stat(dir.as_fd())?.identity.device), &name);
        sys::Result::Ok(())
    };
    let _ = refresh_operand();
}

/// Refreshes every component of an operand.
pub(crate) fn refresh_path(engine: &Engine<'_>, path: &CStr) {
    let path = path.to_bytes_with_nul();
    let is_end = |&at: &usize| matches!(path[at], b'/' | 0) && path[at - 1] != b'/';
    for leading in (1..path.len()).filter(is_end).flat_map(|end| CString::new(&path[..end])) {
        refresh(engine, engine.dirs.working().entry(&leading));
    }
}

fn refresh_in(engine: &Engine<'_>, on_device: OnDevice<'_>, name: &CStr) {
    let dir = on_device.0;
    // The kernel distrusts its cache for a name that is about to be made. A link to a directory
    // is refused only after that lookup, and always.
    let look_up_again = || _ = sys::make_link((dir, c"."), (dir, name), false);
    match engine.run.mounts.filesystem(on_device) {
        Filesystem::Fuse if sys::may_be_cached(dir, name) => {
            look_up_again();
            // On a read-only mount, only this reaches the server.
            let _ = sys::stat_uncached(dir, name, false);
        }
        Filesystem::Nfs | Filesystem::Smb if sys::stat_uncached(dir, name, false).is_err() => {
            // NFS drops a directory's cached names when it sees that the directory has changed.
            let _ = sys::stat_uncached(dir, c"", true);
            look_up_again();
        }
        _ => {}
    }
}
