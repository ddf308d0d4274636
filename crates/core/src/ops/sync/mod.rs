//! Making one tree equal to another.
//!
//! Each pair of directories is listed whole on both sides, then pruned, then filled, and last given
//! its attributes. Pruning first makes room, and keeps a filesystem that ignores case from deleting
//! a name that it has just taken for the source's.
//!
//! Invariants:
//! - A name in the destination has its old entry or its complete new one. Only a change between a
//!   directory and something else leaves it free for a moment.
//! - An entry is deleted only if the source's directory was listed to its end, and the source was
//!   then asked for that very name.
//! - No state outlives a run but [staged files](staging), which the next run resumes or removes.

mod attributes;
mod directory;
mod leaf;
mod ledger;
mod lending;
mod links;
mod operands;
mod options;
mod prune;
mod regular;
mod resume;
mod staging;

use std::ffi::CStr;
use std::path::Path;

use attributes::Judge;
use directory::Pair;
use ledger::Ledger;
use links::Linkage;
use operands::Operands;
pub use options::{Change, SyncOptions, SyncReport};

use super::pair::settle_listing;
use super::remove::{self, Remover};
use super::{RemoveOptions, settle};
use crate::error::{Cause, Operation, Result};
use crate::file::{Engine, Scratch};
use crate::filter::{Scope, Selection};
use crate::job::Job;
use crate::metadata::Kind;
use crate::place::Entry;
use crate::policy::Event;
use crate::sys::Errno;
use crate::tree::{self, Leave, Listed, Turn, Visit, Visitor};

impl Job<'_> {
    /// Makes `destination` equal to `source`, with [everything](crate::Preserve::all) kept.
    ///
    /// Both are directories, or neither is; the destination need not exist. Files whose size and
    /// time match keep their data, and the others are replaced atomically. After an interruption,
    /// running it again finishes the job. Trees that overlap are refused.
    ///
    /// A [policy](crate::Policy)'s filter is asked about entries of the source and about those to
    /// be deleted, and its `conflict` about those to be replaced. Each change is an
    /// [`Event::Changed`].
    ///
    /// ```
    /// use offcopy_core::{CompareOptions, Job, SyncOptions};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let (old, new) = (scratch.path().join("old"), scratch.path().join("new"));
    /// # std::fs::create_dir(&old)?;
    /// # std::fs::write(old.join("notes"), "text")?;
    /// let synced = Job::new().sync(&old, &new, &SyncOptions::new().delete(true));
    /// assert_eq!((synced.created, synced.report.is_success()), (2, true));
    /// assert!(Job::new().compare(&old, &new, &CompareOptions::new().metadata(true)).is_equal());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sync(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &SyncOptions,
    ) -> SyncReport {
        let ledger = &Ledger::new(self, options);
        let listener = |event: &Event<'_>| ledger.hear(event);
        let job = Job { policy: ledger, listener: Some(&listener), ..self.clone() };
        let engine = &Engine::new(&job);
        let paths = (source.as_ref(), destination.as_ref());
        let operands = match self.team {
            Some(team) => lending::check_together(team, engine, paths, !options.dry_run),
            None => Operands::check(engine, paths.0, paths.1).map_err(|e| engine.run.fail(e)).ok(),
        };
        operands.inspect(|operands| sync_operands(engine, ledger, operands));
        ledger.report(engine.run.report())
    }
}

fn sync_operands(engine: &Engine<'_>, ledger: &Ledger<'_>, operands: &Operands) {
    let Engine { run, dirs, .. } = engine;
    let options = ledger.options;
    ledger.protect(operands.metadata.identity);
    let removal = RemoveOptions::new().recursive(true).missing_ok(true).one_file_system(true);
    let first = Syncer {
        engine,
        options,
        operands,
        ledger,
        remover: &Remover::new(engine, &removal, &[]),
        judge: &Judge::new(),
        linkage: &Linkage::default(),
        selection: options.selection.as_ref(),
        is_second_pass: false,
    };
    let walk = |syncer: &Syncer<'_>| match run.job.team {
        Some(team) => tree::walk_together(team, engine, syncer, 1, false),
        None => tree::walk(run, dirs, syncer, 1, false),
    };
    walk(&first);
    while let Some(deferred) = first.linkage.take_deferred(run.job.team) {
        walk(&Syncer { selection: Some(&deferred), is_second_pass: true, ..first });
    }
    if options.durable && !options.dry_run {
        super::copy::flush_names(engine, [&*operands.destination].into_iter());
    }
    if let Some(error) = ledger.over_limit(dirs.working().entry(&operands.destination)) {
        run.fail(error);
    }
}

#[derive(Clone, Copy)]
struct Syncer<'a> {
    engine: &'a Engine<'a>,
    options: &'a SyncOptions,
    operands: &'a Operands,
    ledger: &'a Ledger<'a>,
    remover: &'a Remover<'a>,
    judge: &'a Judge,
    linkage: &'a Linkage,
    selection: Option<&'a Selection>,
    /// Whether this walk visits only the [hard links](links) that the first one deferred.
    is_second_pass: bool,
}

/// One entry to sync.
#[derive(Clone, Copy)]
struct Item<'a> {
    source: Entry<'a>,
    /// `None` in a dry run, below a directory that would have been created.
    destination: Option<Entry<'a>>,
    /// The directories that it is in, unless it is the operand.
    parent: Option<&'a Pair>,
}

enum Folder {
    Pair(Box<Pair>),
    /// A directory of the destination that is being deleted, and whether it is the topmost.
    Doomed(remove::Folder, bool),
}

impl Visit<remove::Folder> {
    /// What an excluded entry keeps from being deleted is no flaw in the directory above.
    fn doomed(self, topmost: bool) -> Visit<Folder> {
        match self {
            Visit::Descend { folder, lanes } => {
                Visit::Descend { folder: Folder::Doomed(folder, topmost), lanes }
            }
            Visit::Incomplete if !topmost => Visit::Incomplete,
            _ => Visit::Done,
        }
    }
}

impl Syncer<'_> {
    fn sync_entry(
        &self,
        pair: &Pair,
        (name, listed): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visit<Folder>> {
        let (source, destination) = pair.open(self.engine)?;
        let item = Item {
            source: source.entry(name),
            destination: destination.as_ref().map(|dir| dir.entry(name)),
            parent: Some(pair),
        };
        if pair.is_pruning() {
            return self.prune(item, listed, turn);
        }
        let filter = &self.options.filter;
        if staging::owner_of(name).is_some()
            || listed.is_some_and(|k| !filter.takes(item.source, k))
        {
            return Ok(Visit::Done);
        }
        let metadata = item.source.stat(false).map_err(|errno| match errno {
            Errno::NOENT if listed.is_some() => item.source.error(Operation::Stat, Cause::Changed),
            _ => item.source.error(Operation::Stat, errno),
        })?;
        if listed != Some(metadata.kind) && !filter.takes(item.source, metadata.kind)
            || !self.is_second_pass
                && !self.ledger.policy.filter(&item.source, metadata.kind).allows()?
        {
            return Ok(Visit::Done);
        }
        let scope = self.selection.map_or(Scope::EVERYTHING, |list| list.below(&pair.scope, name));
        if metadata.is_dir() {
            return self.enter(item, scope, turn);
        }
        if scope.leads_on() {
            let error = item.source.error(Operation::List, Errno::NOTDIR);
            return Err(error.with_detail("the list of paths leads through it"));
        }
        self.sync_leaf(item, &metadata, turn, scratch)
    }
}

impl Visitor for Syncer<'_> {
    type Folder = Folder;
    type Scratch = Scratch;

    fn operand(&self, _: usize, turn: &mut Turn<'_>, scratch: &mut Scratch) -> Visit<Folder> {
        settle(&self.engine.run, self.sync_operand(turn, scratch))
    }

    fn entry(
        &self,
        folder: &Folder,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Folder> {
        match folder {
            Folder::Pair(pair) => {
                settle(&self.engine.run, self.sync_entry(pair, name, turn, scratch))
            }
            Folder::Doomed(folder, _) => {
                self.remover.entry(folder, name, turn, &mut Default::default()).doomed(false)
            }
        }
    }

    fn list(&self, folder: &Folder) -> Listed {
        match folder {
            Folder::Pair(pair) => settle_listing(&self.engine.run, self.next_names(pair)),
            Folder::Doomed(folder, _) => self.remover.list(folder),
        }
    }

    fn leave(&self, folder: &Folder, complete: bool) -> Leave {
        match folder {
            Folder::Pair(pair) if pair.is_pruning() => Leave::Again,
            Folder::Pair(pair) => {
                let finished = self.finish(pair, complete);
                match finished.unwrap_or_else(|error| !self.engine.run.fail(error)) && complete {
                    true => Leave::Done,
                    false => Leave::Incomplete,
                }
            }
            Folder::Doomed(folder, topmost) => match self.remover.leave(folder, complete) {
                Leave::Incomplete if *topmost => Leave::Done,
                leave => leave,
            },
        }
    }
}
