//! Renaming one operand, after asking the policy about what is in the way.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;

use super::MoveOptions;
use crate::coordinator::Coordinator;
use crate::dir::{Guard, LocalEntry, Sameness};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::metadata::Metadata;
use crate::ops::backup::{back_up, restore};
use crate::ops::operands::Operand;
use crate::policy::{Conflict, Event, Resolution};
use crate::sys::{self, Errno, RenameFlags};

pub(super) struct Mover<'a> {
    pub engine: &'a Engine<'a>,
    pub coordinator: &'a Coordinator<'a>,
    pub options: &'a MoveOptions,
}

/// What is done with the name that a source moves to.
pub(super) enum Landing {
    /// It was free, and must still be.
    Free,
    Replace(Metadata),
    Backup(Metadata, OsString),
}

impl Mover<'_> {
    /// Renames one operand, or returns its metadata and landing if it has to be copied.
    pub fn rename(&self, operand: &Operand) -> Result<Option<(Metadata, Landing)>> {
        let Engine { run, dirs, .. } = self.engine;
        let source = dirs.working().entry(&operand.source);
        let destination = dirs.working().entry(&operand.destination);
        let metadata = source.stat(false).map_err(|errno| source.error(Operation::Stat, errno))?;
        if !run.settings.policy.filter(&source.public(), metadata.kind).allows()? {
            return Ok(None);
        }
        let Some(landing) = self.choose_landing(source, &metadata, destination)? else {
            return Ok(None);
        };
        if !matches!(landing, Landing::Free) {
            operand.check_not_folded(self.engine)?;
        }
        let renamed = match self.options.exchange {
            true => {
                sys::rename(source.at(), destination.at(), RenameFlags::EXCHANGE).map(|()| None)
            }
            false => self.land((source, &metadata), destination, &landing)?,
        };
        match renamed {
            Ok(backup) => {
                let backup = backup.as_deref().map(|name| destination.parent.entry(name).public());
                let tally = &run.tally;
                if metadata.is_dir() { &tally.directories } else { &tally.files }.add(1);
                run.emit(Event::Renamed {
                    source: source.public(),
                    destination: destination.public(),
                    backup,
                });
                Ok(None)
            }
            // EXDEV means another filesystem. With the others, object mounts refuse to rename.
            Err(Errno::XDEV | Errno::NOSYS | Errno::OPNOTSUPP | Errno::MFILE)
                if !self.options.rename_only && !self.options.exchange =>
            {
                Ok(Some((metadata, landing)))
            }
            Err(Errno::INVAL) if metadata.is_dir() && !self.options.exchange => {
                Err(source.error_to(destination, Operation::Rename, Cause::IntoItself))
            }
            Err(errno) => Err(source.error_to(destination, Operation::Rename, errno)),
        }
    }

    /// Returns `None` if the policy skips this operand.
    fn choose_landing(
        &self,
        source: LocalEntry<'_>,
        metadata: &Metadata,
        destination: LocalEntry<'_>,
    ) -> Result<Option<Landing>> {
        let existing = match destination.stat(false) {
            Ok(existing) => existing,
            Err(Errno::NOENT) => return Ok(Some(Landing::Free)),
            Err(errno) => return Err(destination.error(Operation::Stat, errno)),
        };
        let conflict = Conflict {
            source: source.public(),
            source_metadata: *metadata,
            destination: destination.public(),
            destination_metadata: existing,
        };
        let refuse = |cause| Err(source.error_to(destination, Operation::Rename, cause));
        let is_same = || {
            self.engine.overlap.compare((source, metadata), (destination, &existing))
                == Sameness::Same
        };
        match self.engine.run.settings.policy.conflict(&conflict) {
            Resolution::Skip | Resolution::UpToDate => Ok(None),
            Resolution::Fail(error) => Err(error),
            Resolution::Backup(_) if (metadata.is_dir() || metadata.links == 1) && is_same() => {
                refuse(Cause::SameFile)
            }
            Resolution::Backup(name) => Ok(Some(Landing::Backup(existing, name))),
            _ if is_same() => refuse(Cause::SameFile),
            _ if self.options.exchange || metadata.is_dir() == existing.is_dir() => {
                Ok(Some(Landing::Replace(existing)))
            }
            _ if metadata.is_dir() => refuse(Cause::DirectoryOverFile),
            _ => refuse(Cause::FileOverDirectory),
        }
    }

    /// Renames `from` to `to`. The inner result is the rename's own, with the backup's name.
    pub fn land(
        &self,
        (from, own): (LocalEntry<'_>, &Metadata),
        to: LocalEntry<'_>,
        landing: &Landing,
    ) -> Result<sys::Result<Option<CString>>> {
        Ok(match landing {
            Landing::Free => from.rename_to_free_name(own, to, Guard::Link).map(|()| None),
            Landing::Replace(_) => from.rename(own, to).map(|()| None),
            Landing::Backup(existing, name) => {
                let backup = back_up(to, existing, name.as_bytes())?;
                let renamed = from.rename_to_free_name(own, to, Guard::Link);
                if let (Err(_), Some(backup)) = (renamed, &backup) {
                    restore(&self.engine.run, to, backup, false);
                }
                renamed.map(|()| backup)
            }
        })
    }
}
