//! Moving files and trees: by a rename where that works, and otherwise by a copy.

mod across;
mod ledger;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use across::Crossing;

use super::copy::{Links, Operand, back_up, restore};
use crate::error::{Cause, Operation, Result};
use crate::file::Engine;
use crate::job::Job;
use crate::metadata::Metadata;
use crate::place::{Entry, Guard, is_same, rename_to_free_name};
use crate::policy::{Conflict, Event, Resolution};
use crate::report::Report;
use crate::sys::{self, Errno, RenameFlags};

/// With no more operands than this, each is finished before the next begins.
const ONE_BY_ONE: usize = 8;
/// Otherwise this many are copied together, and share the wait for durability.
const TOGETHER: usize = 1024;

/// How to move. By default, by a copy where a rename cannot work.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MoveOptions {
    rename_only: bool,
    exchange: bool,
    verify: bool,
}

impl MoveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails with `EXDEV` instead of copying to another filesystem.
    pub fn rename_only(self, rename_only: bool) -> Self {
        Self { rename_only, ..self }
    }

    /// Where a move has to copy, reads each file back from storage before its source is removed.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Swaps the source and the destination atomically. Both must exist, on one filesystem.
    pub fn exchange(self, exchange: bool) -> Self {
        Self { exchange, ..self }
    }
}

impl Job<'_> {
    /// Moves `source` so that it is named `destination`.
    ///
    /// Across filesystems it is copied under a hidden name with all that can be kept, made
    /// durable and renamed into place. Only then are the entries removed that were copied and have
    /// not changed since; the others stay, and are reported. A policy's filter is asked about the
    /// source alone, not about what is in it.
    pub fn move_to(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &MoveOptions,
    ) -> Report {
        self.move_all([(source, destination)], options)
    }

    /// Moves several sources in one job, which keeps hard links among them.
    pub fn move_all(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
        options: &MoveOptions,
    ) -> Report {
        let engine = Engine::new(self);
        let operands = Operand::from_pairs(&engine, pairs);
        let in_order = self.ordered || operands.len() <= ONE_BY_ONE || Operand::collide(&operands);
        let mover = Mover { engine: &engine, options, links: Links::default() };
        let mut crossings = Vec::new();
        for operand in operands.iter().take_while(|_| !engine.run.is_stopped()) {
            match mover.rename(operand) {
                Ok(crossing) => crossings.extend(crossing),
                Err(error) => _ = engine.run.fail(error),
            }
            if in_order || crossings.len() >= TOGETHER {
                mover.cross(std::mem::take(&mut crossings));
            }
            engine.run.pulse();
        }
        mover.cross(crossings);
        engine.run.report()
    }
}

struct Mover<'a> {
    engine: &'a Engine<'a>,
    options: &'a MoveOptions,
    links: Links,
}

/// What is done with the name that a source moves to.
enum Landing {
    /// It was free, and must still be.
    Free,
    Replace(Metadata),
    Backup(OsString),
}

impl Mover<'_> {
    /// Renames one operand, or returns it if it has to be copied.
    fn rename<'o>(&self, operand: &'o Operand) -> Result<Option<Crossing<'o>>> {
        let Engine { run, dirs, .. } = self.engine;
        let source = dirs.working().entry(&operand.source);
        let destination = dirs.working().entry(&operand.destination);
        let metadata = source.stat(false).map_err(|errno| source.error(Operation::Stat, errno))?;
        if !run.job.policy.filter(&source, metadata.kind).allows()? {
            return Ok(None);
        }
        let Some(landing) = self.choose_landing(source, &metadata, destination)? else {
            return Ok(None);
        };
        let renamed = match self.options.exchange {
            true => {
                sys::rename(source.at(), destination.at(), RenameFlags::EXCHANGE).map(|()| None)
            }
            false => self.land(source, destination, &landing)?,
        };
        match renamed {
            Ok(backup) => {
                let backup = backup.as_deref().map(|name| destination.parent.entry(name));
                let tally = &run.tally;
                if metadata.is_dir() { &tally.directories } else { &tally.files }.add(1);
                run.emit(Event::Renamed { source, destination, backup });
                Ok(None)
            }
            Err(Errno::XDEV) if !self.options.rename_only && !self.options.exchange => {
                self.plan_crossing(operand, metadata, landing).map(Some)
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
        source: Entry<'_>,
        metadata: &Metadata,
        destination: Entry<'_>,
    ) -> Result<Option<Landing>> {
        let existing = match destination.stat(false) {
            Ok(existing) => existing,
            Err(Errno::NOENT) => return Ok(Some(Landing::Free)),
            Err(errno) => return Err(destination.error(Operation::Stat, errno)),
        };
        let conflict = Conflict {
            source,
            source_metadata: *metadata,
            destination,
            destination_metadata: existing,
        };
        let refuse = |cause| Err(source.error_to(destination, Operation::Rename, cause));
        let is_same = || is_same((source, metadata), (destination, &existing));
        match self.engine.run.job.policy.conflict(&conflict) {
            Resolution::Skip | Resolution::UpToDate => Ok(None),
            Resolution::Fail(error) => Err(error),
            Resolution::Backup(_)
                if source.file_name() == destination.file_name()
                    && (metadata.is_dir() || metadata.links == 1)
                    && is_same() =>
            {
                refuse(Cause::SameFile)
            }
            Resolution::Backup(name) => Ok(Some(Landing::Backup(name))),
            _ if is_same() => refuse(Cause::SameFile),
            _ if self.options.exchange || metadata.is_dir() == existing.is_dir() => {
                Ok(Some(Landing::Replace(existing)))
            }
            _ if metadata.is_dir() => refuse(Cause::DirectoryOverFile),
            _ => refuse(Cause::FileOverDirectory),
        }
    }

    /// Renames `from` to `to`. The inner result is the rename's own, with the backup's name.
    fn land(
        &self,
        from: Entry<'_>,
        to: Entry<'_>,
        landing: &Landing,
    ) -> Result<sys::Result<Option<CString>>> {
        Ok(match landing {
            Landing::Free => rename_to_free_name(from, to, Guard::Link).map(|()| None),
            Landing::Replace(_) => {
                sys::rename(from.at(), to.at(), RenameFlags::empty()).map(|()| None)
            }
            Landing::Backup(name) => {
                let backup = back_up(to, name.as_bytes())?;
                let renamed = rename_to_free_name(from, to, Guard::Link);
                if let (Err(_), Some(backup)) = (renamed, &backup) {
                    restore(&self.engine.run, to, backup);
                }
                renamed.map(|()| backup)
            }
        })
    }
}
