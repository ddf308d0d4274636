//! A sync as walks: the passes, and what is done with each name.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::sources::Remover;
use super::syncer::{CheckApart, Directory, Item, Pair, Pass, State, Syncer};
use super::{SyncOptions, SyncReport};
use crate::coordinator::{Coordinator, Count};
use crate::dir::Turn;
use crate::end::{At, Destination, Mention, Source};
use crate::entry::Parent;
use crate::error::{Cause, Error, Operation, Result};
use crate::file::Scratch;
use crate::filter::{Scope, Selection};
use crate::lock::lock;
use crate::metadata::Kind;
use crate::names::staged_for;
use crate::policy::Event;
use crate::run::{Counter, means_full};
use crate::sys::Errno;
use crate::tree::{self, Leave, Listed, Visit, Visitor};

/// Syncs two ends, with `walk` carrying out each pass. The result has the counts of changes.
pub(super) fn sync_ends<S: Source, D: Destination>(
    coordinator: &Coordinator<'_>,
    (source, destination): (&S, &D),
    (options, check_apart): (&SyncOptions, CheckApart<'_>),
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
        check_apart,
        pass,
        first_variant,
    };
    walk(&syncer);
    if syncer.makes_room() && coordinator.any(state.is_out_of_room.swap(false, Relaxed)) {
        (syncer.pass, syncer.first_variant) = (Pass::Retry, 1 << 31);
        walk(&syncer);
    }
    let revisit = |paths: &Mutex<Vec<PathBuf>>, pass| {
        loop {
            let pooled = coordinator.pool_paths(&mut lock(paths));
            let Some(paths) =
                Some(pooled).filter(|it| !it.is_empty()).and_then(|it| Selection::new(it).ok())
            else {
                break;
            };
            walk(&Syncer { selection: Some(&paths), pass, ..syncer.clone() });
        }
    };
    revisit(&state.deferred, Pass::Links);
    let refuse =
        |why| run.fail(destination.top().entry().error(Operation::Sync, Cause::Refused(why)));
    if options.delete_after && coordinator.any(state.is_source_incomplete.load(Relaxed)) {
        if coordinator.any(!lock(&state.to_prune).is_empty()) && coordinator.reports_for_all() {
            refuse("nothing was deleted, because some of the source could not be listed".into());
        }
    } else if options.delete_after {
        revisit(&state.to_prune, Pass::Prune);
    }
    let limit = options.max_delete.filter(|_| coordinator.reports_for_all());
    let undeleted =
        limit.map_or(0, |limit| coordinator.add(Count::Deletions, 0).saturating_sub(limit));
    if let Some(limit) = limit.filter(|_| undeleted > 0) {
        let wanted = limit + undeleted;
        refuse(format!(
            "the limit on deletions is {limit}, which left {undeleted} of {wanted} undone"
        ));
    }
    if !run.is_stopped()
        && state.sources.are_safe()
        && destination.finish_flushing().map_err(|error| run.fail(error)).is_ok()
    {
        let remover = Remover { run, source, synced: &state.sources };
        tree::walk(run, &coordinator.engine.dirs, &remover, 1, false);
    }
    let ([created, replaced, mended, deleted], totals) =
        (state.changes.each_ref().map(Counter::get), &state.totals);
    SyncReport {
        created,
        replaced,
        mended,
        deleted,
        undeleted,
        vanished: totals.vanished.get(),
        removed: state.sources.removed.get(),
        copied_files: totals.copied_files.get(),
        copied_bytes: totals.copied_bytes.get(),
        deleted_bytes: totals.deleted_bytes.get(),
        space_needed: totals.space_needed.get(),
        space_freed: totals.space_freed.get(),
        ..SyncReport::default()
    }
}

type Visited<S, D> = Visit<Directory<<S as Source>::Dir, <D as Source>::Dir>>;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    fn sync_operand(&self, turn: &mut Turn<'_>, scratch: &mut Scratch) -> Result<Visited<S, D>> {
        let source = self.source.top();
        let item = Item {
            source,
            destination: Some(self.destination.top()),
            parent: None,
            is_placeholder: false,
        };
        let missing = || source.entry().error(Operation::Stat, Errno::NOENT);
        let metadata = self.source.metadata(source)?.ok_or_else(missing)?;
        if !self.pass.is_revisit()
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
        let (source, passes) = (item.source.entry(), |kind| self.sends(pair, name, kind));
        if staged_for(name).is_some() || listed.is_some_and(|kind| !passes(kind)) {
            return Ok(Visit::Done);
        }
        let metadata = match self.source.metadata(item.source) {
            Err(error) if *error.cause() == Cause::DanglingLink && !passes(Kind::Symlink) => {
                return Ok(Visit::Done);
            }
            // Another host leaves out of its listing what the sync does not take.
            Ok(None) if self.source.is_far() => return Ok(Visit::Done),
            found => found?.ok_or_else(|| source.error(Operation::Stat, Errno::NOENT))?,
        };
        if listed != Some(metadata.kind) && !passes(metadata.kind)
            || !self.pass.is_revisit()
                && (!self.run.settings.policy.filter(&source, metadata.kind).allows()?
                    || metadata.is_dir() && self.is_pruned_as_empty(pair, name))
        {
            return Ok(Visit::Done);
        }
        let scope = self.selection.map_or(Scope::EVERYTHING, |list| list.below(&pair.scope, name));
        if metadata.is_dir() {
            return self.enter(item, scope, turn);
        }
        if scope.leads_on() && !pair.scope.takes_everything() {
            let error = source.error(Operation::List, Errno::NOTDIR);
            return Err(error.with_detail("the list of paths leads through it"));
        }
        self.sync_leaf(item, &metadata, turn, scratch).map(Visit::done_if)
    }

    /// Whether the caller has asked for this very entry.
    fn is_named(&self, pair: &Pair<S::Dir, D::Dir>, name: &CStr) -> bool {
        let selection = self.selection.filter(|_| !self.pass.is_revisit());
        selection.is_some_and(|list| list.below(&pair.scope, name).is_listed())
            || self.source.mention(At { dir: &pair.source, name }) != Mention::None
    }

    /// Looks at a failure that may be the source's, at an entry that a listing has shown. Returns
    /// what is left to report.
    fn sort_out(&self, at: At<'_, S::Dir>, error: Error, is_named: bool) -> Result<()> {
        if error.destination().is_some() || error.path() != at.entry().path() {
            return Err(error);
        }
        // When a whole share goes stale, its files have not vanished.
        let has_vanished = [Errno::NOENT, Errno::STALE].iter().any(|&it| error.cause().is(it))
            && !is_named
            && matches!(self.source.metadata(self.source.top()), Ok(Some(_)));
        if !has_vanished {
            let hides_names = matches!(error.operation(), Operation::List | Operation::Stat);
            self.state.is_source_incomplete.fetch_or(hides_names, Relaxed);
            return Err(error);
        }
        self.state.totals.vanished.add(1);
        let error = Error::new(error.operation(), error.path(), Cause::Vanished);
        self.options.ignore_vanished.then(|| self.run.emit(Event::Warning(&error))).ok_or(error)
    }

    fn makes_room(&self) -> bool {
        self.options.delete && !self.options.delete_after
    }

    /// Reports a failure, unless it is a full destination that deleting may yet make room in.
    fn report(&self, visit: Result<Visited<S, D>>) -> Visited<S, D> {
        // A directory that could not be entered has not been pruned, and the retry only copies.
        let is_writing =
            |error: &Error| !matches!(error.operation(), Operation::Stat | Operation::List);
        match visit {
            Err(error)
                if means_full(&error)
                    && is_writing(&error)
                    && self.makes_room()
                    && self.is_first_pass() =>
            {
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
                return self.report(self.sync_entry(pair, name, turn, scratch).or_else(|error| {
                    let at = At { dir: &pair.source, name: name.0 };
                    self.sort_out(at, error, self.is_named(pair, name.0)).map(|()| Visit::Done)
                }));
            }
            Directory::Pair(pair) => self.prune(pair, name, turn),
            Directory::Pruned(pruned) => self.prune_within(pruned, name, turn),
        };
        self.run.tally.entries_aside.sub(1);
        Visit::or_report(self.run, pruned).map(Directory::Pruned)
    }

    fn list(&self, directory: &Self::Directory) -> Listed {
        let (listed, is_to_delete) = match directory {
            Directory::Pair(pair) => {
                let listed = self.next_names(pair).or_else(|error| {
                    let (at, is_top) = (At::itself(&pair.source), pair.source.depth() == 1);
                    self.sort_out(at, error, is_top).map(|()| Listed::default())
                });
                (listed, pair.is_pruning())
            }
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
