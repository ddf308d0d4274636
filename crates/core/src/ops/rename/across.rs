//! Moving to another filesystem: stage, flush, put in place, flush, and only then remove.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::ledger::Ledger;
use super::{Landing, Mover};
use crate::error::{Cause, Operation, Result};
use crate::file::{Engine, Keep, Preserve};
use crate::job::Job;
use crate::metadata::Metadata;
use crate::ops::copy::{Copier, Operand, flush_names};
use crate::ops::remove::{Remover, discard_trees};
use crate::ops::{CopyOptions, RemoveOptions};
use crate::place::{split_last, temporary_name};
use crate::policy::{DefaultPolicy, Event};
use crate::sys::Errno;

/// An operand that has to be copied.
pub(super) struct Crossing<'a> {
    operand: &'a Operand,
    metadata: Metadata,
    landing: Landing,
    staged: Operand,
}

impl Mover<'_> {
    /// Makes the checks that a rename would have made, before anything is copied.
    pub(super) fn plan_crossing<'o>(
        &self,
        operand: &'o Operand,
        metadata: Metadata,
        landing: Landing,
    ) -> Result<Crossing<'o>> {
        let working = self.engine.dirs.working();
        let (source, destination) =
            (working.entry(&operand.source), working.entry(&operand.destination));
        let refuse = |errno: Errno| source.error_to(destination, Operation::Rename, errno);
        let name = source.file_name().as_bytes();
        if matches!(name, b"" | b"." | b"..") {
            return Err(refuse(Errno::BUSY));
        }
        // With a slash after it, a link stands for its target, which is not what was named.
        let bare = source.sibling(name).and_then(|bare| working.entry(&bare).stat(false));
        if bare.map_err(refuse)?.identity != metadata.identity {
            return Err(refuse(Errno::NOTDIR));
        }
        if !metadata.is_dir() && operand.destination.as_bytes().ends_with(b"/") {
            return Err(destination.error(Operation::Create, Errno::NOTDIR));
        }
        if split_last(operand.destination.as_bytes()).1.is_empty() {
            return Err(refuse(Errno::NOENT));
        }
        if matches!(landing, Landing::Replace(existing) if existing.is_dir())
            && !destination.is_empty_directory().unwrap_or(true)
        {
            return Err(source.error_to(destination, Operation::Remove, Errno::NOTEMPTY));
        }
        let backup = match &landing {
            Landing::Backup(name) => Some(destination.sibling(name.as_bytes()).map_err(refuse)?),
            _ => None,
        };
        let staged = Operand {
            source: operand.source.clone(),
            destination: destination.sibling(temporary_name().as_bytes()).map_err(refuse)?,
            final_name: Some(operand.destination.clone()),
            backup,
        };
        Ok(Crossing { operand, metadata, landing, staged })
    }

    pub(super) fn cross(&self, crossings: Vec<Crossing<'_>>) {
        let engine = self.engine;
        if crossings.is_empty() {
            return;
        }
        let staged: Vec<_> = crossings.iter().map(|crossing| crossing.staged.clone()).collect();
        let ledger = Ledger::new(&engine.run, staged.len());
        let best = Keep::IfPossible;
        let preserve = Preserve::all().mode(best).owner(best).times(best);
        let options =
            &CopyOptions::archive().preserve(preserve).durable(true).verify(self.options.verify);
        let (policy, links, witness) = (&DefaultPolicy, &self.links, Some(&ledger as _));
        Copier { engine, options, policy, operands: &staged, links, witness }.run();

        let names = || staged.iter().map(|operand| &*operand.destination);
        let durable = !engine.run.job.cancel.is_cancelled() && flush_names(engine, names());
        let (mut arrived, mut leftovers) = (Vec::new(), Vec::new());
        for (index, crossing) in crossings.iter().enumerate() {
            let whole = ledger.is_complete(index);
            // Most of a tree is worth keeping where it replaces nothing: `sync` can finish it.
            let worth_keeping = crossing.metadata.is_dir()
                && matches!(crossing.landing, Landing::Free)
                && !engine.run.is_stopped()
                && engine.dirs.working().entry(&crossing.staged.destination).stat(false).is_ok();
            let placed = durable
                && (whole || worth_keeping)
                && self.put_in_place(crossing).map_err(|error| engine.run.fail(error)).is_ok();
            match (placed, whole) {
                (true, true) => arrived.push(crossing.operand.source.clone()),
                (true, false) => {}
                (false, _) => leftovers.push(crossing.staged.destination.clone()),
            }
        }
        discard_trees(&engine.run, &leftovers);
        if !arrived.is_empty() && flush_names(engine, names()) {
            self.remove_sources(&arrived, &ledger);
        }
    }

    fn put_in_place(&self, crossing: &Crossing<'_>) -> Result<()> {
        let working = self.engine.dirs.working();
        let (source, destination) =
            (working.entry(&crossing.operand.source), working.entry(&crossing.operand.destination));
        // A source that has changed by now would be left beside an older copy of itself. If it is
        // the destination through a mount that hides it well, it would be replaced by one.
        if !crossing.metadata.is_dir() && matches!(crossing.landing, Landing::Replace(_)) {
            let now = crate::sys::stat_uncached(source.at().0, source.name, false);
            let before = (crossing.metadata.size, crossing.metadata.modified);
            if now.is_ok_and(|now| (now.size, now.modified) != before) {
                return Err(source.error_to(destination, Operation::Rename, Cause::Changed));
            }
        }
        let landed =
            self.land(working.entry(&crossing.staged.destination), destination, &crossing.landing)?;
        landed.map(drop).map_err(|errno| source.error_to(destination, Operation::Rename, errno))
    }

    /// This is a job of its own, so that it still runs after a full disk has stopped the copying.
    fn remove_sources(&self, sources: &[CString], ledger: &Ledger<'_>) {
        let run = &self.engine.run;
        let forward = |event: &Event<'_>| match *event {
            Event::Removed { entry, kind } => run.emit(Event::Removed { entry, kind }),
            Event::Failed(error) => _ = run.fail(error.clone()),
            _ => run.pulse(),
        };
        let job = Job { policy: ledger, listener: Some(&forward), ..run.job.clone() };
        let options = RemoveOptions::new().recursive(true).missing_ok(true);
        Remover::new(&Engine::new(&job), &options, sources).run();
        run.is_stopped();
    }
}
