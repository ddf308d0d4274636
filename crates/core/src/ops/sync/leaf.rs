//! Syncing anything but a directory: deciding whether to keep, mend, link or copy it.

use std::os::unix::ffi::OsStrExt;

use super::links::Earlier;
use super::staging::Staged;
use super::{Change, Folder, Item, Syncer};
use crate::error::{Cause, Operation, Result};
use crate::file::{Attributes, Input, Scratch, Subject};
use crate::metadata::{Kind, Metadata};
use crate::ops::copy::{Claim, back_up};
use crate::ops::pair::link_target;
use crate::place::Entry;
use crate::policy::{Conflict, Resolution};
use crate::range::Comparison;
use crate::report::Step;
use crate::sys::{self, Errno};
use crate::tree::{Turn, Visit};

/// An entry of the source that is not a directory, and what has its name in the destination.
#[derive(Clone, Copy)]
pub(super) struct Leaf<'a> {
    pub item: Item<'a>,
    pub metadata: &'a Metadata,
    pub existing: Option<&'a Metadata>,
}

impl Leaf<'_> {
    /// Only an operand is followed if it is a link.
    pub fn follows(&self) -> bool {
        self.item.parent.is_none()
    }

    fn source(&self) -> Subject<'_> {
        Subject { entry: self.item.source, inode: self.item.source.inode(self.follows()) }
    }

    /// Whether the new entry is renamed over an old one.
    pub fn replaces(&self) -> bool {
        self.existing.is_some_and(|existing| !existing.is_dir())
    }
}

fn named(entry: Entry<'_>) -> Subject<'_> {
    Subject { entry, inode: entry.inode(false) }
}

impl Syncer<'_> {
    pub(super) fn sync_leaf(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visit<Folder>> {
        let existing =
            item.existing()?.filter(|existing| !self.ledger.would_be_gone(item.source, existing));
        let leaf = Leaf { item, metadata, existing: existing.as_ref() };
        let (first, earlier) = match self.linkage.claim(self.engine, item.source, metadata)? {
            Some(Claim::First(first)) => (Some(first), None),
            Some(Claim::Later(location)) => (None, Some(self.earlier(location)?)),
            None => (None, None),
        };
        let kept = match &earlier {
            Some(earlier) => {
                existing.filter(|e| e.identity == earlier.metadata.identity).map(|_| true)
            }
            None => self.keep(leaf, scratch)?,
        };
        let complete = match kept {
            Some(complete) => complete,
            None if first.is_some() && self.defer(item) => return Ok(Visit::Done),
            None => {
                if let Some(existing) = &existing
                    && !self.may_replace(item, metadata, existing)?
                {
                    return Ok(Visit::Done);
                }
                self.make(leaf, earlier.as_ref(), turn, scratch)?
            }
        };
        if let Some(first) = first {
            // A dry run has no new copy. The source stands in for it, being no entry's equal.
            let copy = item.destination.filter(|_| kept.is_some() || !self.options.dry_run);
            first.copied(copy.unwrap_or(item.source), metadata.links - 1);
        }
        self.engine.run.tally.files.add(1);
        Ok(if complete { Visit::Done } else { Visit::Incomplete })
    }

    /// Keeps the entry that is there if its data is right, and mends its attributes. Returns
    /// whether it then has all that were required, or `None` if it cannot be kept.
    fn keep(&self, leaf: Leaf<'_>, scratch: &mut Scratch) -> Result<Option<bool>> {
        let Leaf { item, metadata, existing } = leaf;
        let Some((destination, existing)) = item.destination.zip(existing) else { return Ok(None) };
        if !self.has_same_data(leaf, destination, existing, scratch)? {
            return Ok(None);
        }
        let attributes = self.attributes(leaf.source(), metadata, named(destination));
        let flaws = self.flaws(item, &attributes, existing)?;
        // Mending would reach its further names too, which may be a snapshot's, outside the tree.
        if flaws.is_some() && existing.links > metadata.links
            || !self.linkage.keep(self.engine, destination, existing)
        {
            return Ok(None);
        }
        if metadata.kind == Kind::File {
            self.engine.run.tally.bytes_found.add(metadata.size);
            self.engine.run.tally.bytes.add(Step::Skip, metadata.size);
        }
        let Some(flaws) = flaws else { return Ok(Some(true)) };
        let complete = self.options.dry_run || self.mend(&attributes, &flaws);
        if complete {
            self.ledger.note(item.source, metadata.kind, Change::Mend);
        }
        Ok(Some(complete))
    }

    fn has_same_data(
        &self,
        leaf: Leaf<'_>,
        destination: Entry<'_>,
        existing: &Metadata,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let Leaf { item, metadata, .. } = leaf;
        match metadata.kind {
            kind if kind != existing.kind => Ok(false),
            Kind::Symlink => Ok(link_target(item.source)? == link_target(destination)?),
            Kind::File if metadata.size != existing.size => Ok(false),
            Kind::File if !self.options.checksum => {
                Ok(self.has_same_time(item, metadata, existing))
            }
            Kind::File => {
                let source = Input::open(self.engine, item.source, Kind::File, leaf.follows())?;
                // A copy that cannot be read is no good, whatever it holds.
                let Ok(copy) = Input::open(self.engine, destination, Kind::File, false) else {
                    return Ok(false);
                };
                let (run, flow) = (&self.engine.run, &self.engine.flow);
                let files = [source.compared(), copy.compared()];
                let comparison = Comparison { run, flow, files, counted: false };
                match comparison.first_difference(u64::MAX, &mut scratch.buffer) {
                    Err(error) if error.path() == destination.path() => Ok(false),
                    compared => Ok(compared?.is_none()),
                }
            }
            _ => Ok(metadata.rdev == existing.rdev),
        }
    }

    /// Asks the policy about an entry that is to be replaced.
    pub(super) fn may_replace(
        &self,
        item: Item<'_>,
        source: &Metadata,
        existing: &Metadata,
    ) -> Result<bool> {
        let Some(destination) = item.destination else { return Ok(true) };
        let conflict = Conflict {
            source: item.source,
            source_metadata: *source,
            destination,
            destination_metadata: *existing,
        };
        match self.ledger.policy.conflict(&conflict) {
            Resolution::Skip | Resolution::UpToDate => Ok(false),
            Resolution::Fail(error) => Err(error),
            Resolution::Backup(name) if !self.options.dry_run => {
                self.touch(item);
                back_up(destination, name.as_bytes()).map(|_| true)
            }
            Resolution::Backup(_) => Ok(true),
            _ if existing.is_dir() && !destination.is_empty_directory().unwrap_or(false) => {
                let why = match self.options.delete {
                    true => "not all that is in it could be deleted",
                    false => "it is not empty, and deleting was not asked for",
                };
                let error =
                    item.source.error_to(destination, Operation::Sync, Cause::FileOverDirectory);
                Err(error.with_detail(why))
            }
            _ => Ok(true),
        }
    }

    /// Puts a new entry in place. Returns whether it has all the attributes that were required.
    fn make(
        &self,
        leaf: Leaf<'_>,
        earlier: Option<&Earlier>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let Leaf { item, metadata, existing } = leaf;
        let mut complete = true;
        if let Some(destination) = item.destination.filter(|_| !self.options.dry_run) {
            self.touch(item);
            if existing.is_some_and(Metadata::is_dir) {
                match sys::remove_directory(destination.at().0, destination.name) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(errno) => return Err(destination.error(Operation::Remove, errno)),
                }
            }
            complete = match (earlier, metadata.kind) {
                (Some(earlier), _) => earlier.link(destination, leaf.replaces()).map(|()| true),
                (None, Kind::File) => self.copy_file(leaf, destination, turn, scratch),
                (None, _) => self.make_special(leaf, destination),
            }?;
        }
        let change = if existing.is_some() { Change::Replace } else { Change::Create };
        self.ledger.note(item.source, metadata.kind, change);
        Ok(complete)
    }

    /// Makes a symbolic link, a pipe, a socket or a device.
    fn make_special(&self, leaf: Leaf<'_>, destination: Entry<'_>) -> Result<bool> {
        let Leaf { item, metadata, .. } = leaf;
        let staged = Staged::unique(destination);
        let (entry, (dir, name)) = (staged.entry(), staged.entry().at());
        let make_node = || sys::make_node(dir, name, metadata.kind, 0o600, metadata.rdev);
        let (operation, made) = match metadata.kind {
            Kind::Symlink => {
                (Operation::MakeSymlink, sys::make_symlink(&link_target(item.source)?, dir, name))
            }
            Kind::Fifo => (Operation::MakeFifo, make_node()),
            _ => (Operation::MakeSpecial, make_node()),
        };
        made.map_err(|errno| entry.error(operation, errno))?;
        let attributes = self.attributes(leaf.source(), metadata, named(entry));
        let attributes = Attributes { may_have_acl: item.inherits_acl(), ..attributes };
        let complete = attributes.apply() & attributes.apply_times();
        staged.put_in_place(leaf.replaces()).inspect_err(|_| staged.discard())?;
        Ok(complete)
    }
}
