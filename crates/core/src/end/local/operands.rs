//! The two operands of a sync within this host, and the checks that come before any change.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::dir::{Sameness, c_path};
use crate::engine::Engine;
use crate::entry::Parent;
use crate::error::{Cause, Operation, Result};
use crate::metadata::Kind;
use crate::names::{hash, staged_for};
use crate::sys::{self, Errno};

pub(crate) struct Operands {
    /// Directories end in a slash, which makes every call follow a link to them.
    pub source: CString,
    pub destination: CString,
}

/// A path without the slashes at its end, and then with `suffix`.
fn ending_in(path: &CStr, suffix: &str) -> CString {
    let path = path.to_bytes();
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
    let suffix = if end == 0 && suffix.is_empty() { "/" } else { suffix };
    CString::new([&path[..end], suffix.as_bytes()].concat()).unwrap_or_default()
}

/// How a directory of the source and its copy, which need not exist, lie to each other.
#[derive(PartialEq, Eq)]
pub(crate) enum Nesting {
    Apart,
    /// The copy is the source or lies inside it: by this way down, if paths show one.
    CopyInside(Option<PathBuf>),
    SourceInside,
}

impl Nesting {
    pub fn is_same(&self) -> bool {
        matches!(self, Self::CopyInside(Some(way)) if way.as_os_str().is_empty())
    }

    pub fn of(engine: &Engine<'_>, source: &Path, copy: &Path) -> Self {
        let working = engine.dirs.working();
        let slashed = |path: &Path| {
            let path = c_path(path, Operation::Stat).unwrap_or_default();
            if path.is_empty() { c"./".into() } else { ending_in(&path, "/") }
        };
        let is_directory = |path: &&Path| working.entry(&slashed(path)).stat(true).is_ok();
        let Some(nearest) = copy.ancestors().find(is_directory) else { return Self::Apart };
        let names = [source, nearest].map(slashed);
        let [from, to] = names.each_ref().map(|path| working.entry(path));
        let holds_source = || nearest == copy && engine.overlap.is_inside_destination(from, to);
        if engine.overlap.is_inside_source(to, from) {
            let way_down = || {
                let [from, to] = [from, to].map(|entry| sys::real_path(&entry.path()).ok());
                let way = to?.strip_prefix(from?).ok()?.join(copy.strip_prefix(nearest).ok()?);
                Some(way.components().collect())
            };
            // Two mounts of one directory are each inside the other.
            return Self::CopyInside(way_down().or_else(|| holds_source().then(PathBuf::new)));
        }
        if holds_source() { Self::SourceInside } else { Self::Apart }
    }
}

impl Operands {
    /// Fails unless the two can be synced, apart from how they [nest](Nesting).
    pub fn check(engine: &Engine<'_>, source: &Path, destination: &Path) -> Result<Self> {
        let working = engine.dirs.working();
        let bare = |path: &Path| match c_path(path, Operation::Stat)? {
            path if path.is_empty() => Err(working.itself().error(Operation::Stat, Errno::NOENT)),
            path => Ok(ending_in(&path, "")),
        };
        let (source, destination) = (bare(source)?, bare(destination)?);
        let (from, to) = (working.entry(&source), working.entry(&destination));
        let refuse = |cause| Err(from.error_to(to, Operation::Sync, cause));
        let metadata = from.stat(true).map_err(|errno| from.error(Operation::Stat, errno))?;
        let existing = match to.stat(true) {
            Ok(existing) => Some(existing),
            Err(Errno::NOENT) => None,
            Err(errno) => return Err(to.error(Operation::Stat, errno)),
        };
        match existing {
            Some(existing) if existing.is_dir() != metadata.is_dir() => {
                return refuse(match metadata.is_dir() {
                    true => Cause::DirectoryOverFile,
                    false => Cause::FileOverDirectory,
                });
            }
            Some(existing)
                if engine.overlap.compare((from, &metadata), (to, &existing)) == Sameness::Same =>
            {
                return refuse(Cause::SameFile);
            }
            Some(existing) if existing.kind != metadata.kind && existing.kind != Kind::File => {
                return refuse(Cause::Invalid(
                    "a device or a pipe would be replaced, not written to",
                ));
            }
            Some(_) if !metadata.is_dir() && to.stat(false).is_ok_and(|own| own.is_symlink()) => {
                let target = sys::real_path(&to.path());
                let target = target.map_err(|_| to.error(Operation::Stat, Cause::Changed))?;
                return Ok(Self { source, destination: bare(&target)? });
            }
            _ if !metadata.is_dir() => return Ok(Self { source, destination }),
            _ => {}
        }
        let [source, destination] = [&source, &destination].map(|path| ending_in(path, "/"));
        Ok(Self { source, destination })
    }

    pub fn are_directories(&self) -> bool {
        self.source.as_bytes().ends_with(b"/")
    }

    /// Removes what interrupted runs have staged for a destination that is a single file.
    pub fn remove_leftovers(engine: &Engine<'_>, destination: &CStr) -> Result<()> {
        let destination = engine.dirs.working().entry(destination);
        if destination.name.to_bytes().ends_with(b"/") {
            return Ok(());
        }
        let own = Some(hash(destination.file_name().as_bytes()));
        let (directory, mut leftovers) =
            (destination.sibling(b".").unwrap_or_default(), Vec::new());
        // In a directory that cannot be listed, they cannot be found.
        let _ = destination.parent.names_in(&directory, &mut |name| {
            if staged_for(name) == own {
                leftovers.extend(destination.sibling(name.to_bytes()));
            }
            true
        });
        for name in leftovers {
            let leftover = destination.parent.entry(&name);
            leftover.unlink().map_err(|errno| leftover.error(Operation::Remove, errno))?;
        }
        Ok(())
    }
}
