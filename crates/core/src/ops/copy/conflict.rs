//! Dealing with a destination that exists.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::Copier;
use super::copier::Item;
use crate::dir::{LocalEntry, Sameness};
use crate::error::{Cause, Operation, Result};
use crate::metadata::Metadata;
use crate::ops::backup::back_up;
use crate::policy::{Conflict, Event, Resolution};
use crate::sys::{self, Errno};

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
            source: item.source.public(),
            source_metadata: *source,
            destination: destination.public(),
            destination_metadata: existing,
        };
        let resolution = self.policy.conflict(&conflict);
        if item.parent.is_none() && resolution.replaces() {
            self.operands[item.operand].check_not_folded(self.engine)?;
        }
        match resolution {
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
                if source.identity != existing.identity {
                    self.check_not_only_name(item, source, &existing)?;
                }
                Ok(Way::Clear { backup: back_up(destination, &existing, name.as_bytes())? })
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
            && !item.source.public().is_same_name(&item.destination.public());
        let sameness =
            self.engine.overlap.compare((item.source, source), (item.destination, existing));
        match sameness == Sameness::Same && !is_other_name {
            true => Err(item.error(Operation::Copy, Cause::SameFile)),
            false => Ok(()),
        }
    }

    pub(super) fn unlink(&self, entry: LocalEntry<'_>, existing: &Metadata) -> Result<()> {
        match sys::unlink(entry.at().0, entry.name) {
            Ok(()) => {
                self.engine.run.emit(Event::Removed { entry: entry.public(), kind: existing.kind })
            }
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(entry.error(Operation::Remove, errno)),
        }
        Ok(())
    }
}
