//! Syncing anything but a directory: deciding whether to keep, mend, link or copy it.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::SyncOptions;
use super::itemize::Before;
use super::options::Reuse;
use super::syncer::{Basis, Item, Leaf, Likeness, Outcome, Pass, Syncer, Way};
use crate::difference::Change;
use crate::dir::Turn;
use crate::end::{At, Destination, Flaws, NewEntry, Removal, Source, TimeMatch, Writing};
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{Attributes, Contents, Keep, Scratch, first_difference};
use crate::itemized::{Action, Skip};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::ops::choice::skip;
use crate::policy::{Conflict, Resolution};
use crate::range::BLOCK;
use crate::run::Step;
use crate::sys::Errno;

/// A smaller file that has changed is copied whole, which costs less than comparing it.
const WORTH_PATCHING: u64 = 1 << 20;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Returns whether the entry has all that was required.
    pub(super) fn sync_leaf(
        &self,
        item: Item<'_, S, D>,
        listed: &Metadata,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let existing = self.existing(item)?.filter(|existing| !self.would_be_gone(item, existing));
        let existing = match existing.zip(item.destination) {
            Some((found, at)) => self.destination.examine(at, found)?,
            None => None,
        };
        let SyncOptions { itemize, remove_sources, earlier, .. } = self.options;
        let only_copies = existing.is_none() && !itemize && !remove_sources && earlier.is_empty();
        // An object's attributes come with its data, so a new one costs one request.
        if listed.kind == Kind::File && only_copies {
            match self.sync_examined(item, (listed, None), turn, scratch) {
                Err(error)
                    if *error.cause() == Cause::Changed && self.source.lists_no_attributes() => {}
                synced => return synced,
            }
        }
        let gone = || item.source.entry().error(Operation::Stat, Errno::NOENT);
        let metadata = self.source.examine(item.source, *listed)?.ok_or_else(gone)?;
        self.sync_examined(item, (&metadata, existing), turn, scratch)
    }

    fn sync_examined(
        &self,
        item: Item<'_, S, D>,
        (metadata, existing): (&Metadata, Option<Metadata>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        if let Some(why) = self.skip(item, metadata, existing.as_ref())? {
            let skipped = (Action::Skipped(why), Before::default());
            let tell = || self.itemize((item, metadata), || item.path(), skipped, None);
            return self.is_first_pass().then(tell).transpose().map(|_| true);
        }
        if self.options.remove_sources {
            self.run.wait_out_tick(metadata);
        }
        // As in rsync, only a file is worth linking where the destination has an entry.
        let needs_basis = !self.options.earlier.is_empty()
            && (metadata.kind == Kind::File || existing.is_none() && !self.was_deleted(item));
        let basis =
            needs_basis.then(|| self.find_basis(item, metadata, scratch)).transpose()?.flatten();
        let leaf = &Leaf { item, metadata, existing: existing.as_ref(), basis: basis.as_ref() };
        let earlier = leaf.basis.map(|basis| (basis.at(), &basis.found));
        let before =
            self.before((item, metadata), [item.destination.zip(leaf.existing), earlier])?;
        let keeps = |feature| item.destination.is_none_or(|at| self.keeps(at, feature));
        let can_be_made = match metadata.kind {
            kind if kind == Kind::File || existing.is_some_and(|it| it.kind == kind) => true,
            Kind::Symlink => keeps(Feature::Symlinks),
            _ => keeps(Feature::SpecialFiles),
        };
        let outcome = if !can_be_made {
            self.leave_out(leaf, turn)?
        } else if self.names_of(metadata) > 1
            && (self.destination.has_links() || keeps(Feature::HardLinks))
        {
            self.sync_linked(leaf, turn, scratch)?
        } else {
            self.keep_or_copy(leaf, turn, scratch)?
        };
        let (way, complete) = match outcome {
            Outcome::Kept(complete) if self.pass == Pass::Retry => return Ok(complete),
            Outcome::Kept(complete) => (None, complete),
            Outcome::Made(way, complete) => (Some(way), complete),
            Outcome::Skipped => return Ok(true),
            Outcome::OutOfRoom => return Ok(false),
        };
        self.run.tally.files.add(1);
        self.account_for(leaf, (way, before), scratch)?;
        if let Some(at) = self.to_change(item).filter(|_| self.options.remove_sources && complete) {
            (metadata.kind == Kind::File).then(|| self.destination.flush(at)).transpose()?;
            let path = item.parent.map_or_else(|| ".".into(), |_| item.path());
            self.state.sources.add(&path, metadata);
        }
        Ok(complete)
    }

    /// Why the options leave an entry alone, if they do.
    pub(super) fn skip(
        &self,
        item: Item<'_, S, D>,
        metadata: &Metadata,
        existing: Option<&Metadata>,
    ) -> Result<Option<Skip>> {
        let SyncOptions { attributes, transfer, links, .. } = self.options;
        let why =
            skip((attributes, transfer, *links), (self.source, item.source), metadata, existing)?;
        // The directory that had its name was deleted for its sake.
        Ok(why.filter(|&why| why != Skip::New || !self.was_deleted(item)))
    }

    /// How many names the copy of a source may have.
    fn names_of(&self, source: &Metadata) -> u64 {
        if self.options.attributes.hard_links { source.links } else { 1 }
    }

    /// Counts and itemizes an entry that is in sync. `way` is `None` if it was kept.
    fn account_for(
        &self,
        &Leaf { item, metadata, existing, .. }: &Leaf<'_, S, D>,
        (way, before): (Option<Way>, Before),
        scratch: &mut Scratch,
    ) -> Result<()> {
        let totals = &self.state.totals;
        if way == Some(Way::Copied) && metadata.kind == Kind::File {
            totals.copied_files.add(1);
            totals.copied_bytes.add(metadata.size);
        }
        if self.options.dry_run && way.is_some() {
            // Compression makes a file take less at its source than it may at its destination.
            let is_sparse = metadata.allocated < metadata.size / 2;
            let space =
                if is_sparse { metadata.allocated } else { metadata.size.next_multiple_of(BLOCK) };
            let takes_space = way == Some(Way::Copied) && metadata.kind == Kind::File;
            totals.space_needed.add(if takes_space { space } else { 0 });
            existing.inspect(|old| self.note_freed(old));
        }
        let first = (way == Some(Way::Linked) && self.options.itemize).then(|| {
            let id = self.source.file_id(item.source, metadata);
            lock(&self.state.first_names).get(&id).cloned().unwrap_or_default()
        });
        let action = match way {
            None => Action::Kept,
            Some(Way::Copied) => Action::Copied,
            Some(Way::Linked) => Action::Linked(first.as_deref().unwrap_or("".as_ref())),
            Some(Way::LinkedToEarlier) => Action::LinkedToEarlier,
            Some(Way::CopiedFromEarlier) => Action::CopiedFromEarlier,
        };
        self.itemize((item, metadata), || item.path(), (action, before), Some(scratch))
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
            if let Some(at) = self.to_change(leaf.item) {
                self.back_up((at, old), leaf.item.holder(), false)?;
                self.destination.remove(at, old.kind, turn)?;
            }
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
        if let Some(linked) = self.link_to_earlier(leaf)? {
            return Ok(Some(linked));
        }
        let Leaf { item, metadata, existing, .. } = *leaf;
        let Some((at, existing)) = item.destination.zip(existing) else { return Ok(None) };
        if !self.has_same_data((item, metadata), (at, existing), false, scratch)? {
            return Ok(None);
        }
        let flaws = self.flaws(item, (at, existing), metadata)?;
        // Mending would reach its further names too, which may be a snapshot's, outside the tree.
        let is_shared = existing.links > self.names_of(metadata) && !self.options.in_place;
        if flaws.is_some() && is_shared || !self.take_as_copy(at, existing) {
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
        let Some((mut attributes, flaws)) = flaws else { return Ok(Outcome::Kept(true)) };
        // A time that is near enough stays as it is.
        if !flaws.differences.time && flaws.found.modified != attributes.metadata.modified {
            attributes.preserve.times = Keep::No;
        }
        let complete =
            self.options.dry_run || self.destination.set_attributes(at, &attributes, &flaws)?;
        if complete {
            self.note(|| item.path(), flaws.found.kind, Change::Mend);
        }
        Ok(Outcome::Kept(complete))
    }

    /// Takes a file as the copy of one source, unless another source has taken it.
    pub(super) fn take_as_copy(&self, at: At<'_, D::Dir>, found: &Metadata) -> bool {
        found.links < 2 || !self.options.attributes.hard_links || {
            let mut id = self.destination.file_id(at, found);
            id.variant = self.first_variant;
            self.coordinator.take(id) || !self.destination.keeps(at, Feature::VisibleLinks)
        }
    }

    /// Whether `copy` holds what its source does. Files of one size are told apart as the options
    /// say, or with `by_contents` only by those.
    pub(super) fn has_same_data(
        &self,
        (item, metadata): (Item<'_, S, D>, &Metadata),
        (copy, found): (At<'_, D::Dir>, &Metadata),
        by_contents: bool,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (source, options) = (item.source, self.options);
        match metadata.kind {
            kind if kind != found.kind => return Ok(false),
            Kind::Symlink => {
                return Ok(self.source.link_target(source)? == self.destination.link_target(copy)?);
            }
            Kind::File if metadata.size != found.size => return Ok(false),
            Kind::File => {}
            _ => return Ok(metadata.rdev == found.rdev),
        }
        let quick_check = match options.transfer {
            _ if by_contents || options.checksum => TimeMatch::Unknown,
            rules if rules.size_only => TimeMatch::Same,
            rules if rules.ignore_times => TimeMatch::Different,
            _ => self.match_time(item.destination.unwrap_or(copy), found, metadata.modified),
        };
        match quick_check {
            // A source is not removed on the word of a size and a time.
            TimeMatch::Same if !options.remove_sources => return Ok(true),
            TimeMatch::Different => return Ok(false),
            _ => {}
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
                let why = match self.options.deletes_any() {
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
        let Leaf { item, metadata, basis, .. } = *leaf;
        let (end, has_data) =
            (self.destination, |it: &&Basis<'_, _>| it.likeness >= Likeness::SameData);
        let is_in_place = self.options.in_place && metadata.kind == Kind::File;
        let made = self.replace_with(leaf, is_in_place, |to| {
            let mut put = |new: NewEntry<'_>, metadata: &Metadata, xattrs| {
                let asked = self.asked(item, (metadata, xattrs), leaf.existing);
                end.put(to, (new, &self.keepable(item, to.0, asked)), turn, scratch)
            };
            let xattrs = || self.xattrs(item, || self.source.xattrs(item.source));
            let writing = Writing { in_place: self.options.in_place, ..Writing::default() };
            let is_for_cloning = basis.is_some_and(|it| it.reuse == Reuse::Clone);
            let mut put_source = |basis: Option<&dyn Contents>| {
                self.source.read(item.source, Kind::File, |file| {
                    let new = NewEntry::File(file, Writing { basis, ..writing });
                    put(new, file.metadata(), self.xattrs(item, || file.xattrs())?)
                })
            };
            match (metadata.kind, basis) {
                (Kind::File, Some(basis)) if has_data(&basis) => {
                    end.read(basis.at(), Kind::File, |file| {
                        let new =
                            NewEntry::File(file, Writing { is_clone: is_for_cloning, ..writing });
                        put(new, metadata, xattrs()?)
                    })
                }
                (Kind::File, Some(basis))
                    if (is_for_cloning || self.source.is_far())
                        && metadata.size >= WORTH_PATCHING =>
                {
                    end.read(basis.at(), Kind::File, |basis| put_source(Some(basis)))
                }
                (Kind::File, _) => put_source(None),
                (Kind::Symlink, _) => put(
                    NewEntry::Symlink(&self.source.link_target(item.source)?),
                    metadata,
                    xattrs()?,
                ),
                _ => put(NewEntry::Special, metadata, xattrs()?),
            }
        })?;
        Ok(made.made_by(if basis.filter(has_data).is_some() {
            Way::CopiedFromEarlier
        } else {
            Way::Copied
        }))
    }

    /// Has `make` put a new entry in place, if the policy agrees. It is told what it replaces, or
    /// with `is_in_place` writes into. The outcome calls it a link.
    pub(super) fn replace_with<'l>(
        &self,
        leaf: &Leaf<'l, S, D>,
        is_in_place: bool,
        make: impl FnOnce((At<'l, D::Dir>, Option<&Metadata>)) -> Result<bool>,
    ) -> Result<Outcome> {
        let Leaf { item, metadata, existing, .. } = *leaf;
        if self.state.is_out_of_room.load(Relaxed) {
            return Ok(Outcome::OutOfRoom);
        }
        if !existing.map_or(Ok(true), |existing| self.may_replace(item, metadata, existing))? {
            return Ok(Outcome::Skipped);
        }
        let mut complete = true;
        if let Some(at) = self.to_change(item) {
            let old = match existing {
                Some(old) if !old.is_dir() => {
                    self.back_up((at, old), item.holder(), is_in_place && old.kind == Kind::File)?
                }
                Some(_) => {
                    match self.destination.remove(at, Kind::Directory, &mut Turn::alone())? {
                        Removal::Done => None,
                        Removal::NotEmpty => {
                            return Err(at.entry().error(Operation::Remove, Errno::NOTEMPTY));
                        }
                    }
                }
                None => None,
            };
            complete = make((at, old.as_ref()))?;
        }
        let change = if existing.is_some() { Change::Replace } else { Change::Create };
        self.note(|| item.path(), metadata.kind, change);
        Ok(Outcome::Made(Way::Linked, complete))
    }
}
