//! The two operands of a sync within this host, and the checks that come before any change.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::dir::{Sameness, c_path};
use crate::engine::Engine;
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

impl Operands {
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
        let directories = [&source, &destination].map(|path| ending_in(path, "/"));
        let [inner, outer] = directories.each_ref().map(|path| working.entry(path));
        if engine.overlap.is_inside_source(outer, inner) {
            return refuse(Cause::IntoItself);
        }
        if existing.is_some() && engine.overlap.is_inside_destination(inner, outer) {
            return refuse(Cause::InsideDestination);
        }
        let [source, destination] = directories;
        Ok(Self { source, destination })
    }

    /// Removes what interrupted runs have staged for a destination that is a single file.
    pub fn remove_leftovers(&self, engine: &Engine<'_>) -> Result<()> {
        let destination = engine.dirs.working().entry(&self.destination);
        if self.destination.as_bytes().ends_with(b"/") {
            return Ok(());
        }
        let own = Some(hash(destination.file_name().as_bytes()));
        // In a directory that cannot be listed, they cannot be found.
        for name in destination.public().sibling_names().unwrap_or_default() {
            if CString::new(name.as_bytes()).is_ok_and(|name| staged_for(&name) == own)
                && let Ok(name) = destination.sibling(name.as_bytes())
            {
                let leftover = destination.parent.entry(&name);
                leftover.unlink().map_err(|errno| leftover.error(Operation::Remove, errno))?;
            }
        }
        Ok(())
    }
}
