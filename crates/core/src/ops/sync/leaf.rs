//! Syncing anything but a directory: deciding whether to keep, mend, link or copy it.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Item, Pass, Syncer};
use crate::coordinator::Count;
use crate::difference::Change;
use crate::dir::Turn;
use crate::end::{At, Destination, Flaws, NewEntry, Removal, Source, TimeMatch};
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{Attributes, Contents, Scratch, first_difference};
use crate::metadata::{Kind, Metadata};
use crate::policy::{Conflict, Resolution};
use crate::run::Step;
use crate::sys::Errno;

/// An entry of the source that is not a directory, and what has its name in the destination.
pub(super) struct Leaf<'a, S: Source, D: Source> {
    pub item: Item<'a, S, D>,
    pub metadata: &'a Metadata,
    pub existing: Option<&'a Metadata>,
}

/// What became of a [`Leaf`]. The flag says whether it has all the attributes that were required.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// The entry that was there stays.
    Kept(bool),
    Made(bool),
    /// It is left alone, or to the pass over hard links.
    Skipped,
    /// It waits for the pass that follows the deleting.
    OutOfRoom,
}

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Returns whether the entry has all that was required.
    pub(super) fn sync_leaf(
        &self,
        item: Item<'_, S, D>,
        metadata: &Metadata,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let existing = self.existing(item)?.filter(|existing| !self.would_be_gone(item, existing));
        let leaf = &Leaf { item, metadata, existing: existing.as_ref() };
        let keeps = |feature| item.destination.is_none_or(|at| self.keeps(at, feature));
        let can_be_made = match metadata.kind {
            kind if kind == Kind::File || existing.is_some_and(|it| it.kind == kind) => true,
            Kind::Symlink => keeps(Feature::Symlinks),
            _ => keeps(Feature::SpecialFiles),
        };
        let outcome = if !can_be_made {
            self.leave_out(leaf, turn)?
        } else if metadata.links > 1 {
            self.sync_linked(leaf, turn, scratch)?
        } else {
            self.keep_or_copy(leaf, turn, scratch)?
        };
        let (counts, complete) = match outcome {
            Outcome::Kept(complete) => (self.pass != Pass::Retry, complete),
            Outcome::Made(complete) => (true, complete),
            Outcome::Skipped => (false, true),
            Outcome::OutOfRoom => (false, false),
        };
        self.run.tally.files.add(counts.into());
        Ok(complete)
    }

    pub(super) fn keep_or_copy(
        &self,
        leaf: &Leaf<'_, S, D>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Outcome> {
        self.keep(leaf, scratch)?.map_or_else(|| self.copy(leaf, turn, scratch), Ok)
    }

    /// Deals with an entry of a kind that the destination cannot hold. An old file of its name would
    /// pass for its copy, and so goes.
    fn leave_out(&self, leaf: &Leaf<'_, S, D>, turn: &mut Turn<'_>) -> Result<Outcome> {
        if let Some(old) = leaf.existing.filter(|old| !old.is_dir())
            && self.may_replace(leaf.item, leaf.metadata, old)?
        {
            self.to_change(leaf.item)
                .map(|at| self.destination.remove(at, old.kind, turn))
                .transpose()?;
            self.note(|| leaf.item.path(), old.kind, Change::Delete);
        }
        Ok(Outcome::Skipped)
    }

    /// Keeps the entry that is there if its data is right, and mends its attributes.
    pub(super) fn keep(
        &self,
        leaf: &Leaf<'_, S, D>,
        scratch: &mut Scratch,
    ) -> Result<Option<Outcome>> {
        let Leaf { item, metadata, existing } = *leaf;
        let Some((at, existing)) = item.destination.zip(existing) else { return Ok(None) };
        if !self.has_same_data(
            (item.source, metadata),
            (at, existing),
            self.options.checksum,
            scratch,
        )? {
            return Ok(None);
        }
        let flaws =
            self.flaws(item, (at, existing), (metadata, &self.source.xattrs(item.source)?))?;
        // Mending would reach its further names too, which may be a snapshot's, outside the tree.
        if flaws.is_some() && existing.links > metadata.links || !self.take_as_copy(at, existing) {
            return Ok(None);
        }
        if metadata.kind == Kind::File && self.pass != Pass::Retry {
            self.run.tally.bytes_found.add(metadata.size);
            self.run.tally.bytes.add(Step::Skip, metadata.size);
        }
        self.mend(item, at, flaws).map(Some)
    }

    /// Corrects the attributes of an entry that keeps its data.
    pub(super) fn mend(
        &self,
        item: Item<'_, S, D>,
        at: At<'_, D::Dir>,
        flaws: Option<(Attributes, Flaws)>,
    ) -> Result<Outcome> {
        let Some((attributes, flaws)) = flaws else { return Ok(Outcome::Kept(true)) };
        let complete =
            self.options.dry_run || self.destination.set_attributes(at, &attributes, &flaws)?;
        if complete {
            self.note(|| item.path(), flaws.found.kind, Change::Mend);
        }
        Ok(Outcome::Kept(complete))
    }

    /// Takes a file as the copy of one source, unless another source has taken it.
    fn take_as_copy(&self, at: At<'_, D::Dir>, found: &Metadata) -> bool {
        found.links < 2 || {
            let mut id = self.destination.file_id(at, found);
            id.variant = self.first_variant;
            self.coordinator.add(Count::Takers(id), 1) == 0
                || !self.destination.keeps(at, Feature::VisibleLinks)
        }
    }

    /// Whether `copy` holds what `source` does. Files of one size are told apart by their times,
    /// unless those say nothing or `by_contents`.
    pub(super) fn has_same_data(
        &self,
        (source, metadata): (At<'_, S::Dir>, &Metadata),
        (copy, found): (At<'_, D::Dir>, &Metadata),
        by_contents: bool,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        match metadata.kind {
            kind if kind != found.kind => return Ok(false),
            Kind::Symlink => {
                return Ok(self.source.link_target(source)? == self.destination.link_target(copy)?);
            }
            Kind::File if metadata.size != found.size => return Ok(false),
            Kind::File => {}
            _ => return Ok(metadata.rdev == found.rdev),
        }
        match (!by_contents).then(|| self.destination.match_time(copy, found, metadata.modified)) {
            Some(TimeMatch::Same) => return Ok(true),
            Some(TimeMatch::Different) => return Ok(false),
            Some(TimeMatch::Unknown) | None => {}
        }
        let engine = (self.run, &self.coordinator.engine.flow);
        self.source.read(source, Kind::File, |source| {
            let compare = |copy: &dyn Contents| {
                first_difference(engine, [source, copy], (u64::MAX, false), &mut scratch.buffer)
            };
            match self.destination.read(copy, Kind::File, compare) {
                // A copy that cannot be read is no good, whatever it holds.
                Err(error) if error.path() == copy.entry().path() => Ok(false),
                compared => Ok(compared?.is_none()),
            }
        })
    }

    /// Asks the policy about an entry that is to be replaced.
    pub(super) fn may_replace(
        &self,
        item: Item<'_, S, D>,
        source: &Metadata,
        existing: &Metadata,
    ) -> Result<bool> {
        let Some(at) = item.destination else { return Ok(true) };
        let conflict = Conflict {
            source: item.source.entry(),
            source_metadata: *source,
            destination: at.entry(),
            destination_metadata: *existing,
        };
        match self.run.settings.policy.conflict(&conflict) {
            Resolution::Skip | Resolution::UpToDate => Ok(false),
            Resolution::Fail(error) => Err(error),
            Resolution::Backup(_) if self.options.dry_run => Ok(true),
            Resolution::Backup(name) => {
                self.destination.rename(at, existing, name.as_bytes()).map(|()| true)
            }
            _ if existing.is_dir() && !at.entry().is_empty_directory().unwrap_or(false) => {
                let why = match self.options.delete {
                    true => "not all that is in it could be deleted",
                    false => "it is not empty, and deleting was not asked for",
                };
                let error =
                    conflict.source.error_to(at.entry(), Operation::Sync, Cause::FileOverDirectory);
                Err(error.with_detail(why))
            }
            _ => Ok(true),
        }
    }

    pub(super) fn copy(
        &self,
        leaf: &Leaf<'_, S, D>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Outcome> {
        let Leaf { item, metadata, .. } = *leaf;
        self.replace_with(leaf, |to| {
            let mut put = |new: NewEntry<'_>, metadata: &Metadata, xattrs| {
                self.destination.put(
                    to,
                    (new, &self.keepable(item, to.0, metadata, xattrs)),
                    turn,
                    scratch,
                )
            };
            match metadata.kind {
                Kind::File => self.source.read(item.source, Kind::File, |file| {
                    put(NewEntry::File(file), file.metadata(), file.xattrs()?)
                }),
                Kind::Symlink => {
                    let target = self.source.link_target(item.source)?;
                    put(NewEntry::Symlink(&target), metadata, self.source.xattrs(item.source)?)
                }
                _ => put(NewEntry::Special, metadata, self.source.xattrs(item.source)?),
            }
        })
    }

    /// Has `make` put a new entry in place, if the policy agrees. It is told what it replaces.
    pub(super) fn replace_with<'l>(
        &self,
        leaf: &Leaf<'l, S, D>,
        make: impl FnOnce((At<'l, D::Dir>, Option<&'l Metadata>)) -> Result<bool>,
    ) -> Result<Outcome> {
        let Leaf { item, metadata, existing } = *leaf;
        if self.state.is_out_of_room.load(Relaxed) {
            return Ok(Outcome::OutOfRoom);
        }
        if !existing.map_or(Ok(true), |existing| self.may_replace(item, metadata, existing))? {
            return Ok(Outcome::Skipped);
        }
        let mut complete = true;
        if let Some(at) = self.to_change(item) {
            if existing.is_some_and(Metadata::is_dir)
                && self.destination.remove(at, Kind::Directory, &mut Turn::alone())?
                    == Removal::NotEmpty
            {
                return Err(at.entry().error(Operation::Remove, Errno::NOTEMPTY));
            }
            complete = make((at, existing.filter(|existing| !existing.is_dir())))?;
        }
        let change = if existing.is_some() { Change::Replace } else { Change::Create };
        self.note(|| item.path(), metadata.kind, change);
        Ok(Outcome::Made(complete))
    }
}
