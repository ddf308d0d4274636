//! A pair of directories: opening or making the destination, and finishing it after its contents.

mod terms;

use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex, OnceLock};

pub(super) use terms::PairTerms;

use super::{Change, Folder, Item, Syncer, staging};
use crate::error::{Cause, Operation, Result};
use crate::file::{Attributes, Engine, Subject, passes_on_acl};
use crate::filter::Scope;
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::lanes_between;
use crate::ops::pair::{Index, listing_order, reopen};
use crate::place::{Dir, Entry, Listing, OpenDir, Order};
use crate::run::lock;
use crate::sys::{self, Errno, Inode};
use crate::tree::{Turn, Visit};

pub(super) struct Pair {
    source: Arc<Dir>,
    metadata: Metadata,
    /// `None` in a dry run, if it would have been created.
    pub destination: Option<Target>,
    pub scope: Scope,
    pub order: Order,
    /// The identity of the topmost destination.
    top: Option<Identity>,
    /// The source's names, which wait here while the destination is pruned.
    pub waiting: Mutex<Option<Listing>>,
    /// The names that the destination had.
    pub present: OnceLock<Index>,
    /// Staged names that an entry of the source may resume from.
    pub resumable: OnceLock<Vec<CString>>,
}

pub(super) struct Target {
    dir: Arc<Dir>,
    /// As it was found or made.
    pub metadata: Metadata,
    pub is_new: bool,
    /// Set before the first change to its names, to whether its owner was lent rights for that.
    touched: OnceLock<bool>,
    passes_on_acl: OnceLock<bool>,
}

impl Pair {
    pub fn open(&self, engine: &Engine<'_>) -> Result<(OpenDir, Option<OpenDir>)> {
        let destination = self.destination.as_ref().map(|target| reopen(engine, &target.dir));
        Ok((reopen(engine, &self.source)?, destination.transpose()?))
    }

    pub fn is_pruning(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    pub fn lacks(&self, name: &CStr) -> bool {
        self.present.get().is_some_and(|present| present.lacks(name))
    }

    pub fn can_resume(&self, entry: Entry<'_>) -> bool {
        let owner = Some(staging::owner(entry));
        self.resumable.get().into_iter().flatten().any(|name| staging::owner_of(name) == owner)
    }
}

impl Item<'_> {
    pub fn target(&self) -> Option<&Target> {
        self.parent?.destination.as_ref()
    }

    /// Whether an entry that is made here inherits an access control list.
    pub fn inherits_acl(&self) -> bool {
        self.target().zip(self.destination).is_none_or(|(target, entry)| {
            *target.passes_on_acl.get_or_init(|| passes_on_acl(Inode::Open(entry.parent.fd())))
        })
    }

    /// What has this entry's name in the destination.
    pub fn existing(&self) -> Result<Option<Metadata>> {
        let may_exist = |entry: &Entry<'_>| !self.parent.is_some_and(|pair| pair.lacks(entry.name));
        let Some(entry) = self.destination.filter(may_exist) else { return Ok(None) };
        match entry.stat(false) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some).map_err(|errno| entry.error(Operation::Stat, errno)),
        }
    }
}

impl Syncer<'_> {
    /// Comes before any change to the names in an item's directory.
    pub(super) fn touch(&self, item: Item<'_>) {
        if let Some((target, entry)) = item.target().zip(item.destination) {
            let dir = Inode::Open(entry.parent.fd());
            target.touched.get_or_init(|| self.judge.lend(dir, &target.metadata, 0o700));
        }
    }

    pub(super) fn enter(
        &self,
        item: Item<'_>,
        mut scope: Scope,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        let Engine { run, dirs, .. } = self.engine;
        let opened = dirs.open(item.source, false).or_else(|errno| {
            // A directory that cannot be read is itself still synced.
            let opened = dirs.open_unlisted(item.source, false).map_err(|_| errno)?;
            if scope.takes_all_names() {
                run.fail(item.source.error(Operation::List, errno));
                scope = Scope::NOTHING;
            }
            Ok(opened)
        });
        let (source, metadata) = opened.map_err(|errno| match errno {
            Errno::NOTDIR | Errno::LOOP => item.source.error(Operation::List, Cause::Changed),
            _ => item.source.error(Operation::List, errno),
        })?;
        let top = item.parent.and_then(|parent| parent.top);
        if top == Some(metadata.identity) {
            return Err(item.source.error(Operation::Sync, Cause::IntoItself));
        }
        let device = metadata.identity.device;
        if self.options.one_file_system && device != self.operands.metadata.identity.device {
            scope = Scope::NOTHING;
        }
        let destination = match item.existing()? {
            Some(existing) if existing.is_dir() => {
                turn.release();
                item.destination
                    .map(|entry| self.open_target(entry, &existing, false))
                    .transpose()?
            }
            Some(existing)
                if !self.is_second_pass && !self.may_replace(item, &metadata, &existing)? =>
            {
                return Ok(Visit::Done);
            }
            existing => {
                let made = self.make_target(item, existing.is_some(), turn)?;
                let change = if existing.is_some() { Change::Replace } else { Change::Create };
                if !self.is_second_pass {
                    self.ledger.note(source.itself(), Kind::Directory, change);
                }
                made
            }
        };
        let from = run.mounts.filesystem((source.fd(), device));
        let to = destination.as_ref().map(|(open, target)| {
            run.mounts.filesystem((open.fd(), target.metadata.identity.device))
        });
        let lanes = to.map_or(usize::MAX, |to| lanes_between(from, to));
        let destination = destination.map(|(_, target)| target);
        let pair = Pair {
            order: listing_order(self.engine, &source, &metadata),
            source: source.dir,
            metadata,
            top: top.or(destination.as_ref().map(|target| target.metadata.identity)),
            destination,
            scope,
            waiting: Mutex::default(),
            present: OnceLock::new(),
            resumable: OnceLock::new(),
        };
        Ok(Visit::Descend { folder: Folder::Pair(Box::new(pair)), lanes })
    }

    fn open_target(
        &self,
        entry: Entry<'_>,
        found: &Metadata,
        is_new: bool,
    ) -> Result<(OpenDir, Target)> {
        let is_closed = found.mode & 0o500 != 0o500 && !self.options.dry_run;
        let lent = is_closed && self.judge.lend(entry.inode(false), found, 0o700);
        let opened = self.engine.dirs.open(entry, false);
        let (open, metadata) = opened.map_err(|errno| entry.error(Operation::List, errno))?;
        if metadata.identity == self.operands.metadata.identity {
            return Err(entry.error(Operation::Sync, Cause::InsideDestination));
        }
        let touched = if lent { true.into() } else { OnceLock::new() };
        let metadata = if lent { *found } else { metadata };
        let (dir, passes_on_acl) = (Arc::clone(&open.dir), OnceLock::new());
        Ok((open, Target { dir, metadata, is_new, touched, passes_on_acl }))
    }

    fn make_target(
        &self,
        item: Item<'_>,
        replaces: bool,
        turn: &mut Turn<'_>,
    ) -> Result<Option<(OpenDir, Target)>> {
        let Some(entry) = item.destination.filter(|_| !self.options.dry_run) else {
            return Ok(None);
        };
        self.touch(item);
        if replaces {
            staging::remove(entry)?;
        }
        let failed = |errno| staging::creation_error(entry, Operation::MakeDirectory, errno);
        // Until it has the source's group and access control list, other bits mean other people.
        sys::make_directory(entry.at().0, entry.name, 0o700).map_err(failed)?;
        turn.release();
        let (open, target) = self.open_target(entry, &entry.stat(false).map_err(failed)?, true)?;
        if item.parent.is_some() {
            target.passes_on_acl.get_or_init(|| item.inherits_acl());
        }
        Ok(Some((open, target)))
    }

    /// Gives a directory its attributes. Returns whether it has all that were required.
    pub(super) fn finish(&self, pair: &Pair, complete: bool) -> Result<bool> {
        let Engine { run, dirs, .. } = self.engine;
        let (source, destination) = pair.open(self.engine)?;
        let finished = match (&pair.destination, &destination) {
            (Some(target), Some(open)) => {
                self.finish_target(pair, target, (&source, open), complete)
            }
            _ => Ok(true),
        };
        dirs.close(&pair.source);
        pair.destination.iter().for_each(|target| dirs.close(&target.dir));
        run.tally.directories.add((!self.is_second_pass).into());
        finished
    }

    fn finish_target(
        &self,
        pair: &Pair,
        target: &Target,
        (source, destination): (&OpenDir, &OpenDir),
        complete: bool,
    ) -> Result<bool> {
        let item = |name| Item {
            source: source.entry(name),
            destination: Some(destination.entry(name)),
            parent: Some(pair),
        };
        for name in pair.resumable.get().filter(|_| complete).into_iter().flatten() {
            self.touch(item(name));
            staging::remove(destination.entry(name))?;
        }
        let [from, to] = [source, destination]
            .map(|dir| Subject { entry: dir.itself(), inode: Inode::Open(dir.fd()) });
        let attributes = self.attributes(from, &pair.metadata, to);
        let flaws = match target.is_new || self.is_second_pass {
            true => None,
            false => self.flaws(item(c""), &attributes, &target.metadata)?,
        };
        let touched = target.touched.get();
        let was_lent = touched == Some(&true);
        let finished = match &flaws {
            _ if self.options.dry_run => true,
            Some(flaws) if flaws.go_beyond_time() => self.mend(&attributes, flaws),
            _ if target.is_new || was_lent => {
                let may_have_acl = !target.is_new || target.passes_on_acl.get() != Some(&false);
                let attributes = Attributes { may_have_acl, ..attributes };
                attributes.apply() & attributes.apply_times()
            }
            _ => flaws.is_none() && touched.is_none() || attributes.apply_times(),
        };
        if flaws.is_some() && finished {
            self.ledger.note(from.entry, Kind::Directory, Change::Mend);
        }
        if self.options.durable && !self.options.dry_run && (target.is_new || touched.is_some()) {
            let dir = (destination.fd(), target.metadata.identity.device);
            let flushed = self.engine.flusher.flush_directory(&self.engine.run, dir);
            flushed.map_err(|errno| to.entry.error(Operation::Flush, errno))?;
        }
        Ok(finished)
    }
}
