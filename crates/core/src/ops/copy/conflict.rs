//! Dealing with a destination that exists.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::{Copier, Item};
use crate::error::{Cause, Operation, Result};
use crate::metadata::Metadata;
use crate::place::{Entry, is_same};
use crate::policy::{Conflict, Event, Resolution};
use crate::sys::{self, Errno, RenameFlags};

/// The state of a destination once the policy has had its say.
pub(super) enum Way {
    /// Nothing is there. What was there may have this name now.
    Clear {
        backup: Option<CString>,
    },
    /// This is there, to be overwritten.
    Occupied(Metadata),
    UpToDate,
    Skip,
}

impl Copier<'_> {
    pub(super) fn clear_way(&self, item: Item<'_>, source: &Metadata) -> Result<Way> {
        let destination = item.destination;
        let existing = match destination.stat(false) {
            Ok(existing) => existing,
            Err(Errno::NOENT) => return Ok(Way::Clear { backup: None }),
            Err(errno) => return Err(destination.error(Operation::Stat, errno)),
        };
        let conflict = Conflict {
            source: item.source,
            source_metadata: *source,
            destination,
            destination_metadata: existing,
        };
        match self.policy.conflict(&conflict) {
            Resolution::Skip => Ok(Way::Skip),
            Resolution::UpToDate => Ok(Way::UpToDate),
            Resolution::Fail(error) => Err(error),
            Resolution::Unlink if !existing.is_dir() => {
                self.check_not_only_name(item, source, &existing)?;
                self.unlink(destination, &existing)?;
                Ok(Way::Clear { backup: None })
            }
            Resolution::Overwrite | Resolution::Unlink => Ok(Way::Occupied(existing)),
            Resolution::Backup(name) => {
                Ok(Way::Clear { backup: back_up(destination, name.as_bytes())? })
            }
        }
    }

    /// Refuses to remove a destination that is the source itself.
    pub(super) fn check_not_only_name(
        &self,
        item: Item<'_>,
        source: &Metadata,
        existing: &Metadata,
    ) -> Result<()> {
        let is_other_name = source.links > 1
            && source.identity == existing.identity
            && item.source.stat(false).is_ok_and(|own| own.identity == source.identity)
            && !item.source.is_same_name(&item.destination);
        match is_same((item.source, source), (item.destination, existing)) && !is_other_name {
            true => Err(item.error(Operation::Copy, Cause::SameFile)),
            false => Ok(()),
        }
    }

    pub(super) fn unlink(&self, entry: Entry<'_>, existing: &Metadata) -> Result<()> {
        match sys::unlink(entry.at().0, entry.name) {
            Ok(()) => self.engine.run.emit(Event::Removed { entry, kind: existing.kind }),
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(entry.error(Operation::Remove, errno)),
        }
        Ok(())
    }
}

/// Renames an entry to `name` in its directory, and returns how to reach it there.
pub(in crate::ops) fn back_up(entry: Entry<'_>, name: &[u8]) -> Result<Option<CString>> {
    let renamed = entry.sibling(name).and_then(|backup| {
        sys::rename(entry.at(), (entry.parent.fd(), &backup), RenameFlags::empty())?;
        Ok(backup)
    });
    match renamed {
        Err(Errno::NOENT) => Ok(None),
        _ => renamed.map(Some).map_err(|errno| entry.error(Operation::Backup, errno)),
    }
}

/// Gives a backup its name again, after the entry that was to replace it failed.
pub(in crate::ops) fn restore(run: &crate::run::Run<'_>, entry: Entry<'_>, backup: &CString) {
    let backup = entry.parent.entry(backup);
    match sys::rename(backup.at(), entry.at(), RenameFlags::empty()) {
        Ok(()) => run.emit(Event::Restored { backup, destination: entry }),
        Err(errno) => _ = run.fail(backup.error_to(entry, Operation::Rename, errno)),
    }
}
