//! The two operands: the checks that come before any change, and the first step of the walk.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Folder, Item, Syncer, staging};
use crate::error::{Cause, Operation, Result};
use crate::file::{Engine, Scratch};
use crate::filter::{Scope, Selection};
use crate::metadata::{Kind, Metadata};
use crate::place::{c_path, is_below_mount_of, is_inside, is_same};
use crate::sys::Errno;
use crate::tree::{Turn, Visit};

pub(super) struct Operands {
    /// Directories end in a slash, which makes every call follow a link to them.
    pub source: CString,
    pub destination: CString,
    /// The source's.
    pub metadata: Metadata,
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
            Some(existing) if is_same((from, &metadata), (to, &existing)) => {
                return refuse(Cause::SameFile);
            }
            Some(existing) if existing.kind != metadata.kind && existing.kind != Kind::File => {
                return refuse(Cause::Invalid(
                    "a device or a pipe would be replaced, not written to",
                ));
            }
            Some(_) if !metadata.is_dir() && to.stat(false).is_ok_and(|own| own.is_symlink()) => {
                let target = std::fs::canonicalize(to.path());
                let target = target.map_err(|_| to.error(Operation::Stat, Cause::Changed))?;
                return Ok(Self { source, destination: bare(&target)?, metadata });
            }
            _ if !metadata.is_dir() => return Ok(Self { source, destination, metadata }),
            _ => {}
        }
        let directories = [&source, &destination].map(|path| ending_in(path, "/"));
        let above = ending_in(&source, "/../");
        let [inner, outer] = directories.each_ref().map(|path| working.entry(path));
        if is_inside(outer, (inner, &metadata)) {
            return refuse(Cause::IntoItself);
        }
        if existing.is_some_and(|existing| is_inside(working.entry(&above), (outer, &existing)))
            || is_below_mount_of(inner, outer)
        {
            return refuse(Cause::InsideDestination);
        }
        let [source, destination] = directories;
        Ok(Self { source, destination, metadata })
    }
}

impl Syncer<'_> {
    pub(super) fn sync_operand(
        &self,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visit<Folder>> {
        let Operands { source, destination, metadata } = self.operands;
        let working = self.engine.dirs.working();
        let (source, destination) = (working.entry(source), working.entry(destination));
        let item = Item { source, destination: Some(destination), parent: None };
        if !self.is_second_pass && !self.ledger.policy.filter(&source, metadata.kind).allows()? {
            return Ok(Visit::Done);
        }
        if metadata.is_dir() {
            return self.enter(
                item,
                self.selection.map_or(Scope::EVERYTHING, Selection::top),
                turn,
            );
        }
        if self.selection.is_some() {
            return Err(source.error(Operation::List, Errno::NOTDIR));
        }
        let visit = self.sync_leaf(item, metadata, turn, scratch)?;
        if !self.options.dry_run {
            let own = Some(staging::owner(destination));
            // In a directory that cannot be listed, they cannot be found.
            for name in destination.sibling_names().unwrap_or_default() {
                if CString::new(name.as_bytes()).is_ok_and(|name| staging::owner_of(&name) == own)
                    && let Ok(leftover) = destination.sibling(name.as_bytes())
                {
                    staging::remove(working.entry(&leftover))?;
                }
            }
        }
        Ok(visit)
    }
}
