//! Moving to another filesystem: stage, flush, put in place, flush, and only then remove.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::copied::CopiedSources;
use super::mover::{Landing, Mover};
use crate::coordinator::Coordinator;
use crate::engine::Engine;
use crate::entry::split_last;
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{Keep, Preserve, Target};
use crate::metadata::{Kind, Metadata};
use crate::names::temporary_name;
use crate::ops::copy::{Copier, CopyOptions};
use crate::ops::operands::{Operand, flush_names};
use crate::ops::remove::{RemoveOptions, discard_trees, remove_paths};
use crate::policy::{Conflict, Event, Policy, Resolution};
use crate::run::Settings;
use crate::sys::{self, Errno};

/// Copies in place where nothing can be renamed, and leaves links in the destination as a rename would.
struct Replacing;

impl Policy for Replacing {
    fn conflict(&self, conflict: &Conflict<'_>) -> Resolution {
        let Metadata { kind, links, .. } = conflict.destination_metadata;
        if (kind, links) == (Kind::File, 1) { Resolution::Overwrite } else { Resolution::Unlink }
    }
}

/// An operand that has to be copied.
pub(super) struct Crossing<'a> {
    operand: &'a Operand,
    metadata: Metadata,
    landing: Landing,
    /// What is copied: under a hidden name, unless the destination cannot rename.
    staged: Operand,
}

impl Crossing<'_> {
    fn is_staged(&self) -> bool {
        self.staged.final_name.is_some()
    }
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
        if bare.map_err(refuse)?.kind != metadata.kind {
            return Err(refuse(Errno::NOTDIR));
        }
        if !metadata.is_dir() && operand.destination.as_bytes().ends_with(b"/") {
            return Err(destination.error(Operation::Create, Errno::NOTDIR));
        }
        if split_last(operand.destination.as_bytes()).1.is_empty() {
            return Err(refuse(Errno::NOENT));
        }
        if matches!(landing, Landing::Replace(existing) if existing.is_dir())
            && !destination.public().is_empty_directory().unwrap_or(true)
        {
            return Err(source.error_to(destination, Operation::Remove, Errno::NOTEMPTY));
        }
        let backup = match &landing {
            Landing::Backup(_, name) => Some(destination.sibling(name.as_bytes()).map_err(refuse)?),
            _ => None,
        };
        let mut staged = Operand::new(operand.source.clone(), operand.destination.clone());
        let rename = if metadata.is_dir() { Feature::DirectoryRename } else { Feature::Rename };
        match (Target { entry: destination, dir: None }).staging_mark(self.engine, rename) {
            Some(mark) => {
                staged.destination =
                    destination.sibling(temporary_name(mark).as_bytes()).map_err(refuse)?;
                (staged.final_name, staged.backup) = (Some(operand.destination.clone()), backup);
            }
            None if backup.is_some() => {
                return Err(destination.error(Operation::Backup, Errno::OPNOTSUPP));
            }
            None => {}
        }
        Ok(Crossing { operand, metadata, landing, staged })
    }

    pub(super) fn cross(&self, crossings: Vec<Crossing<'_>>) {
        let engine = self.engine;
        if crossings.is_empty() {
            return;
        }
        let staged: Vec<_> = crossings.iter().map(|crossing| crossing.staged.clone()).collect();
        let copied = CopiedSources::new(engine, staged.len());
        let best = Keep::IfPossible;
        let mut preserve = Preserve::all().mode(best).owner(best).times(best);
        preserve.needs_room_for_xattrs = true;
        let preserve =
            if self.options.drops_context { preserve.context(Keep::No) } else { preserve };
        let options =
            CopyOptions::archive().preserve(preserve).durable(true).verify(self.options.verify);
        let mut copier = Copier::new(self.coordinator, &options, &staged);
        copier.policy = &Replacing;
        copier.observer = Some(&copied);
        copier.run();
        engine.dirs.extra.leave_all();

        let names = || staged.iter().map(|operand| &*operand.destination);
        let durable = !engine.run.settings.cancel.is_cancelled() && flush_names(engine, names());
        let (mut arrived, mut leftovers) = (Vec::new(), Vec::new());
        for (index, crossing) in crossings.iter().enumerate() {
            let whole = copied.is_complete(index);
            // Most of a tree is worth keeping where it replaces nothing: `sync` can finish it.
            let worth_keeping = crossing.metadata.is_dir()
                && matches!(crossing.landing, Landing::Free)
                && !engine.run.is_stopped()
                && engine.dirs.working().entry(&crossing.staged.destination).stat(false).is_ok();
            let placed = durable
                && (whole || worth_keeping)
                && (!crossing.is_staged()
                    || self.put_in_place(crossing).map_err(|error| engine.run.fail(error)).is_ok());
            match (placed, whole) {
                (true, true) => arrived.push(crossing.operand.source.clone()),
                (false, _) if crossing.is_staged() => {
                    leftovers.push(crossing.staged.destination.clone())
                }
                _ => {}
            }
        }
        discard_trees(&engine.run, &leftovers);
        if !arrived.is_empty() && flush_names(engine, names()) {
            self.remove_sources(&arrived, &copied);
        }
    }

    fn put_in_place(&self, crossing: &Crossing<'_>) -> Result<()> {
        let working = self.engine.dirs.working();
        let (source, destination) =
            (working.entry(&crossing.operand.source), working.entry(&crossing.operand.destination));
        // A source that has changed since it was copied must not replace anything. If it is the
        // destination itself, under a mount that the check for overlap missed, the change would be
        // lost.
        if !crossing.metadata.is_dir() && matches!(crossing.landing, Landing::Replace(_)) {
            let now = sys::stat_uncached(source.at().0, source.name, false);
            let before = (crossing.metadata.size, crossing.metadata.modified);
            if now.is_ok_and(|now| (now.size, now.modified) != before) {
                return Err(source.error_to(destination, Operation::Rename, Cause::Changed));
            }
        }
        let staged = (working.entry(&crossing.staged.destination), &crossing.metadata);
        let landed = self.land(staged, destination, &crossing.landing)?;
        landed.map(drop).map_err(|errno| source.error_to(destination, Operation::Rename, errno))
    }

    /// This is a job of its own, so that it still runs after a full disk has stopped the copying.
    fn remove_sources(&self, sources: &[CString], copied: &CopiedSources<'_>) {
        let run = &self.engine.run;
        let forward = |event: &Event<'_>| match *event {
            Event::Removed { entry, kind } => run.emit(Event::Removed { entry, kind }),
            Event::Failed(error) => _ = run.fail(error.clone()),
            _ => run.pulse(),
        };
        let settings =
            Settings { policy: copied, listener: Some(&forward), ..run.settings.clone() };
        let (engine, options) =
            (Engine::new(&settings), RemoveOptions::new().recursive(true).missing_ok(true));
        remove_paths(&Coordinator::new(&engine, None), sources, &options);
        self.engine.dirs.extra.count_in(engine.finish().mounts);
        run.is_stopped();
    }
}
