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

use offcopy_core::unstable::peers::{Engine, LocalEntry, Role, split_last, temporary_name};
use offcopy_core::unstable::sys::{self, Inode, OFlags};
use offcopy_core::{Cause, Error, Metadata, Operation};
use serde::{Deserialize, Serialize};

use crate::cache::refresh_path;
use crate::mirrors::SentKind;
use crate::team::Team;

/// With more operands than this, only the directories that hold them are checked. Otherwise every
/// rank would look at every operand.
const MOST_CHECKED: usize = 64;

const NOT_SHARED: &str = "it is not the same storage on every rank";

/// What one rank finds at a path.
#[derive(Serialize, Deserialize)]
struct Observation {
    /// The entry, or the directory that it would be made in.
    found: Option<Found>,
    exists: bool,
    has_marker: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Found {
    kind: SentKind,
    inode: u64,
    changed: (i64, u32),
}

impl From<Metadata> for Found {
    fn from(Metadata { kind, identity, changed, .. }: Metadata) -> Self {
        Self {
            kind: SentKind(kind),
            inode: identity.inode,
            changed: (changed.seconds, changed.nanos),
        }
    }
}

impl Observation {
    fn of(engine: &Engine<'_>, path: &CStr, marker: Option<&CString>) -> Self {
        refresh_path(engine, path);
        let entry = engine.working_directory().entry(path);
        let stat = |name: &CStr| sys::stat_uncached(sys::CWD, name, true).ok();
        let own = stat(path).filter(|_| !path.is_empty());
        let dir = directory(entry);
        // This also tells the scheduler what storage to expect.
        if let Some(dir) = &dir
            && let Ok(metadata) = sys::stat(dir.as_fd())
        {
            engine.filesystem((dir.as_fd(), metadata.identity.device));
        }
        let is_there =
            |(dir, name): (OwnedFd, &CString)| sys::stat_at(dir.as_fd(), name, false).is_ok();
        Self {
            found: own.or_else(|| stat(&entry.sibling(b".").ok()?)).map(Found::from),
            exists: own.is_some(),
            has_marker: dir.zip(marker).is_some_and(is_there),
        }
    }

    /// Whether this matches what the leader saw before and after. Those two differ if the entry
    /// is being changed, and then any time of change between them will do.
    fn agrees(&self, before: &Self, after: &Self) -> bool {
        let alike = match (self.found, before.found, after.found) {
            (Some(own), Some(before), after) => {
                let latest = after.map_or(before.changed, |after| after.changed);
                (own.kind, own.inode) == (before.kind, before.inode)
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

fn may_make_up_inodes(engine: &Engine<'_>, entry: LocalEntry<'_>) -> bool {
    directory(entry).is_some_and(|dir| {
        let filesystem = |found: Metadata| engine.filesystem((dir.as_fd(), found.identity.device));
        sys::stat(dir.as_fd()).is_ok_and(|found| !filesystem(found).has_lasting_inodes())
    })
}

/// An empty file that exists for the length of the check.
struct Marker {
    dir: OwnedFd,
    name: CString,
    before: Metadata,
}

impl Marker {
    /// Makes none if this user could not restore the directory's times, and the job itself may
    /// leave them alone.
    fn create(entry: LocalEntry<'_>) -> Option<Self> {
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
fn paths_to_check(engine: &Engine<'_>, operands: &[(&CStr, Role)]) -> Vec<(CString, bool)> {
    let is_directory = |path: &CStr| {
        refresh_path(engine, path);
        engine.working_directory().entry(path).stat(false).is_ok_and(|own| own.is_dir())
    };
    let to_check = |&(path, role): &(&CStr, Role)| {
        // A removal does not follow a link, and so neither may its check.
        let whole = operands.len() <= MOST_CHECKED && (role != Role::Removed || is_directory(path));
        let holder = || CString::new([split_last(path.to_bytes()).0, b"."].concat());
        (if whole { path.into() } else { holder().unwrap_or_default() }, role != Role::Read)
    };
    operands.iter().map(to_check).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Team {
    /// Makes this host forget what it has cached about a path, which other ranks may have changed.
    pub fn refresh(&self, path: &Path) {
        if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
            Engine::without_job(|engine| refresh_path(engine, &path));
        }
    }
}

/// Says whether every rank finds the same at these paths. If not, the leader has reported it.
pub fn check(team: &Team, engine: &Engine<'_>, operands: &[(&CStr, Role)]) -> bool {
    let paths = team.broadcast(team.is_leader().then(|| paths_to_check(engine, operands)));
    let working = engine.working_directory();
    if team.size() == 1 {
        paths.iter().for_each(|(path, _)| refresh_path(engine, path));
        return true;
    }
    let create = |(path, is_written): &(CString, bool)| {
        (team.is_leader() && *is_written).then(|| refresh_path(engine, path))?;
        Marker::create(working.entry(path))
    };
    let markers: Vec<_> = paths.iter().map(create).collect();
    let look = |names: &[Option<CString>]| -> Vec<Observation> {
        let observe = |((path, _), name): (&(CString, _), &Option<_>)| {
            Observation::of(engine, path, name.as_ref())
        };
        paths.iter().zip(names).map(observe).collect()
    };
    let names: Vec<_> = markers.iter().map(|marker| Some(marker.as_ref()?.name.clone())).collect();
    let before = if team.is_leader() { look(&names) } else { Vec::new() };
    let names = team.broadcast(Some(names));
    let Some(observations) = team.gather(if team.is_leader() { Vec::new() } else { look(&names) })
    else {
        return team.broadcast(None);
    };
    let after = look(&names);
    let mut agreed = true;
    for (index, (path, _)) in paths.iter().enumerate() {
        let differs =
            |rank: &usize| !observations[*rank][index].agrees(&before[index], &after[index]);
        let ranks: Vec<_> = (1..team.size()).filter(differs).collect();
        let mut why = match ranks[..] {
            [] => continue,
            [rank] => format!("rank {rank} differs from rank 0"),
            [rank, ..] => {
                format!("rank {rank} and {} more differ from rank 0", ranks.len() - 1)
            }
        };
        if may_make_up_inodes(engine, working.entry(path)) {
            why.push_str(", or its mounts make up their own inode numbers");
        }
        let error =
            Error::new(Operation::Stat, working.entry(path).path(), Cause::Invalid(NOT_SHARED));
        engine.fail(error.with_detail(why));
        agreed = false;
    }
    // In reverse: if two share a directory, only the first knows its original times.
    for (marker, (path, _)) in markers.into_iter().zip(&paths).rev() {
        if let Some(Err(errno)) = marker.map(Marker::remove) {
            let error = Error::new(
                Operation::Write,
                working.entry(path).path(),
                Cause::Os(errno.raw_os_error()),
            );
            engine.fail(error.with_detail("an empty file named .offcopy1-* is left there"));
        }
    }
    team.broadcast(Some(agreed))
}
