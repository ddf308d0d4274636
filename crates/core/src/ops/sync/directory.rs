//! A pair of directories: opening or making the destination, and finishing it after its contents.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::itemize::Before;
use super::syncer::{Directory, Item, Pair, Pass, Syncer};
use crate::difference::Change;
use crate::dir::{Turn, queue_limit};
use crate::end::{At, Destination, Mention, Source};
use crate::error::{Operation, Result};
use crate::filter::Scope;
use crate::itemized::{Action, Skip};
use crate::metadata::{Kind, Metadata};
use crate::names::with_slash;
use crate::ops::choice::Place;
use crate::sys::Errno;
use crate::tree::Visit;
use crate::xattrs::Xattrs;

/// The destination's directory, its metadata as it was found or made, and whether it is new. A dry
/// run has none for one that it would make.
type Opened<D> = (Option<(D, Metadata)>, bool);

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    pub(super) fn enter(
        &self,
        item: Item<'_, S, D>,
        mut scope: Scope,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory<S::Dir, D::Dir>>> {
        let (options, name) = (self.options, item.source.name);
        let is_implied =
            || matches!(self.source.mention(item.source), Mention::Implied | Mention::Placeholder);
        if options.skips_directories && item.parent.is_some() && !is_implied() {
            if let Some(own) = self.source.metadata(item.source)? {
                let skipped = (Action::Skipped(Skip::Kind), Before::default());
                self.itemize((item, &own), || item.path(), skipped, None)?;
            }
            return Ok(Visit::Done);
        }
        let (source, metadata) = self.source.enter(item.source)?;
        let mention = self.source.mention(At::itself(&source));
        let followed = with_slash(name);
        let mut item = Item { is_placeholder: mention == Mention::Placeholder, ..item };
        let top_device = item.parent.map_or(metadata.identity.device, |parent| parent.top_device);
        if self.device_to_stay_on(top_device).is_some_and(|it| it != metadata.identity.device) {
            scope = Scope::NOTHING;
        }
        let place = item.parent.map_or_else(Place::default, |it| it.place.join(name));
        let place = place.with_rules(&options.filter, self.source, &source)?;
        let mut existing = self.existing(item)?;
        let mut is_led_by_link = (options.links.follows_any() || mention != Mention::None)
            && item.source.entry().metadata(false).is_ok_and(|own| own.is_symlink());
        if existing.is_some_and(|it| it.is_symlink())
            && (options.links.keep_directories || item.is_placeholder)
            && let Some(at) = item.destination.map(|at| At { name: &followed, ..at })
            && let Ok(Some(target)) = self.destination.metadata(at)
        {
            (item.destination, existing, is_led_by_link) = (Some(at), Some(target), true);
        }
        if let Some(at) = item.destination.filter(|_| is_led_by_link && item.parent.is_some()) {
            let is_whole = scope.takes_all_names() && self.source.is_whole(&source);
            (self.check_apart)([&item.source.entry().path(), &at.entry().path()], is_whole)?;
        }
        let path = || place.path.of(c"");
        if let Some(why) =
            options.transfer.skip(&metadata, existing.as_ref()).filter(|_| item.parent.is_some())
        {
            self.itemize((item, &metadata), path, (Action::Skipped(why), Before::default()), None)?;
            return Ok(Visit::Done);
        }
        let earlier = self.enter_earlier(item);
        let candidates = earlier.iter().flatten().map(|(dir, found)| (At::itself(dir), found));
        let is_flawed = |&it: &_| !matches!(self.flaws(item, it, &metadata), Ok(None));
        let nearest = candidates.filter(|_| options.itemize).min_by_key(is_flawed);
        let before =
            self.before((item, &metadata), [item.destination.zip(existing.as_ref()), nearest])?;
        let (opened, is_new) = match (existing, item.destination) {
            (Some(existing), Some(at)) if existing.is_dir() => {
                turn.release();
                (Some(self.destination.enter_to_change(at, &existing, false)?), false)
            }
            _ if self.state.is_out_of_room.load(Relaxed) => return Ok(Visit::Incomplete),
            _ if self.pass == Pass::Prune => return Ok(Visit::Done),
            (Some(existing), _)
                if self.pass != Pass::Links && !self.may_replace(item, &metadata, &existing)? =>
            {
                return Ok(Visit::Done);
            }
            _ => self.make_directory((item, &metadata), existing, turn)?,
        };
        if is_new && self.pass != Pass::Links {
            let change = if existing.is_some() { Change::Replace } else { Change::Create };
            self.note(path, Kind::Directory, change);
        }
        if self.is_first_pass() || self.pass == Pass::Retry && is_new {
            let action = if is_new { Action::Copied } else { Action::Kept };
            if !item.is_placeholder {
                self.itemize((item, &metadata), path, (action, before), None)?;
            }
        }
        let (destination, found) =
            opened.map_or((None, metadata), |(dir, found)| (Some(Arc::new(dir)), found));
        let own_place = item.parent.map_or_else(Place::default, |it| it.own_place.join(name));
        let own_place = match destination.as_deref().filter(|_| options.deletes_any()) {
            Some(dir) => own_place.with_rules(&options.filter, self.destination, dir)?,
            None => own_place,
        };
        let is_remote = destination.as_ref().map(|dir| self.destination.is_remote(dir));
        let queue_limit =
            is_remote.map_or(usize::MAX, |it| queue_limit(self.source.is_remote(&source), it));
        let is_other_filesystem = |dir: &Arc<D::Dir>| self.destination.is_other_filesystem(dir);
        let is_spared = options.one_file_system
            && (item.parent.is_some_and(|parent| parent.is_spared)
                || !is_new && destination.as_ref().is_some_and(is_other_filesystem));
        let (is_placeholder, (waiting, listed, backups)) =
            (item.is_placeholder, Default::default());
        let pair = Pair {
            source,
            metadata,
            destination,
            found,
            is_new,
            is_placeholder,
            place,
            own_place,
            scope,
            top_device,
            is_spared,
            waiting,
            listed,
            earlier,
            backups,
        };
        Ok(Visit::Descend { directory: Directory::Pair(Box::new(pair)), queue_limit })
    }

    /// Makes a directory in place of `existing`. It may not be new after all: another run with
    /// another share of the tree may have been quicker.
    fn make_directory(
        &self,
        (item, source): (Item<'_, S, D>, &Metadata),
        existing: Option<Metadata>,
        turn: &mut Turn<'_>,
    ) -> Result<Opened<D::Dir>> {
        let Some(at) = self.to_change(item) else { return Ok((None, true)) };
        if let Some(existing) = existing {
            self.back_up((at, &existing), item.holder(), false)?;
            self.destination.remove(at, existing.kind, &mut Turn::alone())?;
        }
        let asked = self.asked(item, (source, Xattrs::default()), None);
        // What the storage keeps is not asked outside the tree.
        let attributes = if item.parent.is_some() { self.keepable(item, at, asked) } else { asked };
        if let Some(made) = self.destination.make_directory(at, &attributes, turn)? {
            return Ok((Some(made), true));
        }
        let taken = || at.entry().error(Operation::MakeDirectory, Errno::EXIST);
        let found = self.destination.metadata(at)?.filter(Metadata::is_dir).ok_or_else(taken)?;
        Ok((Some(self.destination.enter_to_change(at, &found, false)?), false))
    }

    /// Gives a directory its attributes. Returns whether it has all that were required.
    pub(super) fn finish(&self, pair: &Pair<S::Dir, D::Dir>, complete: bool) -> Result<bool> {
        let item = Item::within(pair, c"");
        let finished = item
            .destination
            .map_or(Ok(true), |at| self.finish_destination(item, pair, at, complete));
        let flushed = self.to_change(item).filter(|_| self.options.remove_sources).map(|at| {
            self.state.sources.add(&item.path(), &pair.metadata);
            self.destination
                .flush(at)
                .inspect_err(|_| self.state.sources.is_in_doubt.store(true, Relaxed))
        });
        self.source.leave(&pair.source);
        let earlier = pair.earlier.iter().flatten().map(|(dir, _)| dir);
        let dirs = earlier.chain(pair.destination.as_deref()).chain(pair.backups.get());
        dirs.for_each(|dir| self.destination.leave(dir));
        let is_first_visit = self.is_first_pass() || self.pass == Pass::Retry && pair.is_new;
        self.run.tally.directories.add(is_first_visit.into());
        flushed.transpose().and(finished)
    }

    fn finish_destination(
        &self,
        item: Item<'_, S, D>,
        pair: &Pair<S::Dir, D::Dir>,
        at: At<'_, D::Dir>,
        complete: bool,
    ) -> Result<bool> {
        for name in
            pair.listed.get().filter(|_| complete).iter().flat_map(|listed| &listed.resumable)
        {
            if !self.destination.has_company() {
                self.destination.remove(At { name, ..at }, Kind::File, &mut Turn::alone())?;
            }
        }
        if !self.destination.holds_attributes(at.dir) {
            return Ok(true);
        }
        let (attributes, flaws) = match pair.is_new || self.pass.is_revisit() {
            true => (None, None),
            false => self.flaws(item, (at, &pair.found), &pair.metadata)?.unzip(),
        };
        let needs_work =
            !self.options.dry_run && (flaws.is_some() || self.destination.has_changed(at.dir));
        let finished = !needs_work || {
            let keepable = || {
                let xattrs = self.xattrs(item, || self.source.xattrs(item.source))?;
                let old = (!pair.is_new).then_some(&pair.found);
                Ok(self.keepable(item, at, self.asked(item, (&pair.metadata, xattrs), old)))
            };
            let attributes = attributes.map_or_else(keepable, Ok)?;
            self.destination.finish_directory(at.dir, &attributes, flaws.as_ref())?
        };
        if flaws.is_some() && finished {
            self.note(|| item.path(), Kind::Directory, Change::Mend);
        }
        Ok(finished)
    }
}
