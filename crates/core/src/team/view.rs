//! The check that all ranks mean the same files by the same paths.
//!
//! Inode numbers and times of change settle that for most. But hosts that boot from one image have
//! local disks that agree in both, so where the job writes, the leader also makes a name that the
//! others must find.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Team;
use super::address::refresh_path;
use crate::coordinator::Role;
use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::entry::split_last;
use crate::error::{Cause, Operation};
use crate::metadata::Metadata;
use crate::names::temporary_name;
use crate::sys::{self, Inode, OFlags};
use crate::wire::wire;

/// Of more operands than this only the directories are checked, or all ranks would look at all.
const MOST_CHECKED: usize = 64;

const NOT_SHARED: &str = "it is not the same storage on every rank";

/// What one rank finds at a path.
struct Sight {
    /// The entry, or the directory that it would be made in.
    found: Option<Metadata>,
    exists: bool,
    has_marker: bool,
}

wire!(struct Sight { found, exists, has_marker });

impl Sight {
    fn of(engine: &Engine<'_>, path: &CStr, marker: Option<&CString>) -> Self {
        refresh_path(engine, path);
        let entry = engine.dirs.working().entry(path);
        let stat = |name: &CStr| sys::stat_uncached(sys::CWD, name, true).ok();
        let own = stat(path).filter(|_| !path.is_empty());
        let dir = directory(entry);
        // This also tells the scheduler what storage to expect.
        if let Some(dir) = &dir
            && let Ok(metadata) = sys::stat(dir.as_fd())
        {
            engine.run.mounts.filesystem((dir.as_fd(), metadata.identity.device));
        }
        let is_there =
            |(dir, name): (OwnedFd, &CString)| sys::stat_at(dir.as_fd(), name, false).is_ok();
        Self {
            found: own.or_else(|| stat(&entry.sibling(b".").ok()?)),
            exists: own.is_some(),
            has_marker: dir.zip(marker).is_some_and(is_there),
        }
    }

    /// Whether this is what the leader saw, once before and once after. It may be in use.
    fn agrees(&self, before: &Self, after: &Self) -> bool {
        let alike = match (self.found, before.found, after.found) {
            (Some(own), Some(before), after) => {
                let latest = after.map_or(before.changed, |after| after.changed);
                (own.kind, own.identity.inode) == (before.kind, before.identity.inode)
                    && (self.has_marker || (before.changed..=latest).contains(&own.changed))
            }
            (own, before, _) => own.is_none() && before.is_none(),
        };
        alike && (self.exists, self.has_marker) == (before.exists, before.has_marker)
    }
}

/// The entry if it is a directory, or else the one that holds it.
fn directory(entry: LocalEntry<'_>) -> Option<OwnedFd> {
    let open = |name: &CStr| sys::open(sys::CWD, name, OFlags::DIRECTORY);
    match open(entry.name) {
        Err(sys::Errno::NOENT | sys::Errno::NOTDIR) => open(&entry.sibling(b".").ok()?).ok(),
        opened => opened.ok(),
    }
}

/// An empty file that exists for the length of the check.
struct Marker {
    dir: OwnedFd,
    name: CString,
    before: Metadata,
}

impl Marker {
    /// Makes none where that would change a time that the job itself might have left alone.
    fn plant(entry: LocalEntry<'_>) -> Option<Self> {
        let dir = directory(entry)?;
        let before = sys::stat_uncached(dir.as_fd(), c"", true).ok()?;
        if ![0, before.uid].contains(&sys::credentials().0) && entry.stat(false).is_ok() {
            return None;
        }
        let name = temporary_name('.');
        sys::create(dir.as_fd(), &name, OFlags::WRONLY | OFlags::EXCL, 0o600).ok()?;
        Some(Self { dir, name, before })
    }

    fn remove(self) -> sys::Result<()> {
        sys::unlink(self.dir.as_fd(), &self.name)?;
        // If the directory is another user's, the job is about to add a name to it anyway.
        let _ = Inode::Open(self.dir.as_fd()).set_times(self.before.accessed, self.before.modified);
        Ok(())
    }
}

/// The paths to check, and whether the job writes there.
fn places(engine: &Engine<'_>, operands: &[(&CStr, Role)]) -> Vec<(CString, bool)> {
    let is_directory = |path: &CStr| {
        refresh_path(engine, path);
        engine.dirs.working().entry(path).stat(false).is_ok_and(|own| own.is_dir())
    };
    let place = |&(path, role): &(&CStr, Role)| {
        // A removal does not follow a link, and so neither may its check.
        let whole = operands.len() <= MOST_CHECKED && (role != Role::Removed || is_directory(path));
        let holder = || CString::new([split_last(path.to_bytes()).0, b"."].concat());
        (if whole { path.into() } else { holder().unwrap_or_default() }, role != Role::Read)
    };
    operands.iter().map(place).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Team {
    /// Makes this host forget what it has cached about a path, which other ranks may have changed.
    pub fn refresh(&self, path: &Path) {
        if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
            refresh_path(&Engine::new(&Default::default()), &path);
        }
    }

    /// Says whether every rank finds the same at these paths. If not, the leader has reported it.
    pub(crate) fn sees_the_same(&self, engine: &Engine<'_>, operands: &[(&CStr, Role)]) -> bool {
        let places = self.broadcast(self.leads().then(|| places(engine, operands)));
        let working = engine.dirs.working();
        if self.size == 1 {
            places.iter().for_each(|(path, _)| refresh_path(engine, path));
            return true;
        }
        let plant = |(path, is_written): &(CString, bool)| {
            (self.leads() && *is_written).then(|| refresh_path(engine, path))?;
            Marker::plant(working.entry(path))
        };
        let markers: Vec<_> = places.iter().map(plant).collect();
        let look = |names: &[Option<CString>]| -> Vec<Sight> {
            let sight = |((path, _), name): (&(CString, _), &Option<_>)| {
                Sight::of(engine, path, name.as_ref())
            };
            places.iter().zip(names).map(sight).collect()
        };
        let names: Vec<_> =
            markers.iter().map(|marker| Some(marker.as_ref()?.name.clone())).collect();
        let before = if self.leads() { look(&names) } else { Vec::new() };
        let names = self.broadcast(Some(names));
        let Some(sights) = self.gather(if self.leads() { Vec::new() } else { look(&names) }) else {
            return self.broadcast(None);
        };
        let after = look(&names);
        let mut agreed = true;
        for (index, (path, _)) in places.iter().enumerate() {
            let differs =
                |rank: &usize| !sights[*rank][index].agrees(&before[index], &after[index]);
            let ranks: Vec<_> = (1..self.size).filter(differs).collect();
            let why = match ranks[..] {
                [] => continue,
                [rank] => format!("rank {rank} differs from rank 0"),
                [rank, ..] => {
                    format!("rank {rank} and {} more differ from rank 0", ranks.len() - 1)
                }
            };
            let error = working.entry(path).error(Operation::Stat, Cause::Invalid(NOT_SHARED));
            engine.run.fail(error.with_detail(why));
            agreed = false;
        }
        // Last first: two may share a directory, whose time the first has recorded.
        for (marker, (path, _)) in markers.into_iter().zip(&places).rev() {
            if let Some(Err(errno)) = marker.map(Marker::remove) {
                let error = working.entry(path).error(Operation::Write, errno);
                engine.run.fail(error.with_detail("an empty file named .offcopy1-* is left there"));
            }
        }
        self.broadcast(Some(agreed))
    }
}
