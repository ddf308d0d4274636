//! A sync as walks: the passes, and what is done with each name.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Directory, Item, Pair, Pass, State, Syncer};
use super::{SyncOptions, SyncReport};
use crate::coordinator::{Coordinator, Count};
use crate::dir::Turn;
use crate::end::{Destination, Source};
use crate::error::{Cause, Operation, Result};
use crate::file::Scratch;
use crate::filter::{Scope, Selection};
use crate::lock::lock;
use crate::metadata::Kind;
use crate::names::staged_for;
use crate::run::{Counter, means_full};
use crate::sys::Errno;
use crate::tree::{Leave, Listed, Visit, Visitor};

/// Syncs two ends, with `walk` carrying out each pass. The result has the counts of changes.
pub(super) fn sync_ends<S: Source, D: Destination>(
    coordinator: &Coordinator<'_>,
    (source, destination): (&S, &D),
    options: &SyncOptions,
    walk: impl Fn(&Syncer<'_, S, D>),
) -> SyncReport {
    let (run, state, selection) =
        (&coordinator.engine.run, &State::default(), options.selection.as_ref());
    let (pass, first_variant) = (Pass::First, 0);
    let mut syncer = Syncer {
        coordinator,
        run,
        options,
        source,
        destination,
        state,
        selection,
        pass,
        first_variant,
    };
    walk(&syncer);
    if options.delete && coordinator.any(state.is_out_of_room.swap(false, Relaxed)) {
        (syncer.pass, syncer.first_variant) = (Pass::Retry, 1 << 31);
        walk(&syncer);
    }
    loop {
        let deferred = coordinator.pool_paths(&mut lock(&state.deferred));
        let Some(deferred) = Selection::new(&deferred).ok().filter(|_| !deferred.is_empty()) else {
            break;
        };
        walk(&Syncer { selection: Some(&deferred), pass: Pass::Links, ..syncer.clone() });
    }
    if let Some(limit) = options.max_delete.filter(|_| coordinator.reports_for_all())
        && let wanted = coordinator.add(Count::Deletions, 0)
        && let Some(left @ 1..) = wanted.checked_sub(limit)
    {
        let why =
            format!("the limit on deletions is {limit}, which left {left} of {wanted} undone");
        run.fail(destination.top().entry().error(Operation::Sync, Cause::Refused(why)));
    }
    let [created, replaced, mended, deleted] = state.changes.each_ref().map(Counter::get);
    SyncReport { created, replaced, mended, deleted, ..SyncReport::default() }
}

type Visited<S, D> = Visit<Directory<<S as Source>::Dir, <D as Source>::Dir>>;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    fn sync_operand(&self, turn: &mut Turn<'_>, scratch: &mut Scratch) -> Result<Visited<S, D>> {
        let source = self.source.top();
        let item = Item { source, destination: Some(self.destination.top()), parent: None };
        let missing = || source.entry().error(Operation::Stat, Errno::NOENT);
        let metadata = self.source.metadata(source)?.ok_or_else(missing)?;
        if self.pass != Pass::Links
            && !self.run.settings.policy.filter(&source.entry(), metadata.kind).allows()?
        {
            return Ok(Visit::Done);
        }
        match self.selection {
            _ if metadata.is_dir() => {
                self.enter(item, self.selection.map_or(Scope::EVERYTHING, Selection::top), turn)
            }
            Some(_) => Err(source.entry().error(Operation::List, Errno::NOTDIR)),
            None => self.sync_leaf(item, &metadata, turn, scratch).map(Visit::done_if),
        }
    }

    fn sync_entry(
        &self,
        pair: &Pair<S::Dir, D::Dir>,
        (name, listed): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visited<S, D>> {
        let item = Item::within(pair, name);
        let (source, passes) =
            (item.source.entry(), |kind| pair.path.passes(&self.options.filter, name, kind));
        if staged_for(name).is_some() || listed.is_some_and(|kind| !passes(kind)) {
            return Ok(Visit::Done);
        }
        let metadata = self.source.metadata(item.source)?.ok_or_else(|| match listed {
            Some(_) => source.error(Operation::Stat, Cause::Changed),
            None => source.error(Operation::Stat, Errno::NOENT),
        })?;
        if listed != Some(metadata.kind) && !passes(metadata.kind)
            || self.pass != Pass::Links
                && !self.run.settings.policy.filter(&source, metadata.kind).allows()?
        {
            return Ok(Visit::Done);
        }
        let scope = self.selection.map_or(Scope::EVERYTHING, |list| list.below(&pair.scope, name));
        if metadata.is_dir() {
            return self.enter(item, scope, turn);
        }
        if scope.leads_on() {
            let error = source.error(Operation::List, Errno::NOTDIR);
            return Err(error.with_detail("the list of paths leads through it"));
        }
        self.sync_leaf(item, &metadata, turn, scratch).map(Visit::done_if)
    }

    /// Reports a failure, unless it is a full destination that deleting may yet make room in.
    fn report(&self, visit: Result<Visited<S, D>>) -> Visited<S, D> {
        match visit {
            Err(error) if means_full(&error) && self.options.delete && self.pass == Pass::First => {
                self.state.is_out_of_room.store(true, Relaxed);
                Visit::Incomplete
            }
            visit => Visit::or_report(self.run, visit),
        }
    }
}

impl<S: Source, D: Destination> Visitor for Syncer<'_, S, D> {
    type Directory = Directory<S::Dir, D::Dir>;

    fn operand(&self, _: usize, turn: &mut Turn<'_>, scratch: &mut Scratch) -> Visited<S, D> {
        self.report(self.sync_operand(turn, scratch))
    }

    fn entry(
        &self,
        directory: &Self::Directory,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visited<S, D> {
        let pruned = match directory {
            Directory::Pair(pair) if !pair.is_pruning() => {
                return self.report(self.sync_entry(pair, name, turn, scratch));
            }
            Directory::Pair(pair) => self.prune(pair, name, turn),
            Directory::Pruned(pruned) => self.prune_within(pruned, name, turn),
        };
        self.run.tally.entries_aside.sub(1);
        Visit::or_report(self.run, pruned).map(Directory::Pruned)
    }

    fn list(&self, directory: &Self::Directory) -> Listed {
        let (listed, is_to_delete) = match directory {
            Directory::Pair(pair) => (self.next_names(pair), pair.is_pruning()),
            Directory::Pruned(pruned) => {
                (self.destination.list(&pruned.dir, &mut || ()).map(Listed::whole), true)
            }
        };
        let listed = Listed::or_report(self.run, listed);
        self.run.tally.entries_aside.add(if is_to_delete { listed.names.len() as u64 } else { 0 });
        listed
    }

    fn leave(&self, directory: &Self::Directory, complete: bool) -> Leave {
        let left = match directory {
            Directory::Pair(pair) if pair.is_pruning() => Ok(Leave::Again),
            Directory::Pair(pair) => {
                self.finish(pair, complete).map(|it| Leave::done_if(it && complete))
            }
            Directory::Pruned(pruned) => self.remove_emptied(pruned, complete),
        };
        Leave::or_report(self.run, left)
    }
}
