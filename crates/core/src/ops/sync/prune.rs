//! Deleting what only the destination has.

use std::ffi::CStr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Holder, Item, Pair, Pruned, Syncer};
use crate::coordinator::Count;
use crate::difference::Change;
use crate::dir::{Turn, queue_limit};
use crate::end::{At, Destination, Removal, Source};
use crate::error::{Cause, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::names::{is_scratch_name, staged_for};
use crate::ops::choice::Place;
use crate::sys::Errno;
use crate::tree::{Leave, Visit};

/// A server that skips half the names each time is finished long before this, and a directory
/// that something keeps filling is given up on.
const MOST_LISTINGS: u32 = 64;

fn deletions_at(path: PathBuf) -> Count {
    Count::DeletionsAt(path.into_os_string().into_vec())
}

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Deletes an entry of a directory that stays, unless the source has a use for it.
    pub(super) fn prune(
        &self,
        pair: &Pair<S::Dir, D::Dir>,
        (name, listed): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        let item = Item::<S, D>::within(pair, name);
        let Some((dir, at)) = pair.destination.as_ref().zip(item.destination) else {
            return Ok(Visit::Done);
        };
        if staged_for(name).is_some() {
            return self.remove_leftover(at, turn).map(|_| Visit::Done);
        }
        let Some(existing) = self.existing(item)? else { return Ok(Visit::Done) };
        // A source that folds names would answer for the other spelling.
        let is_respelt =
            pair.listed.get().is_some_and(|it| it.respelt.iter().any(|other| **other == *name));
        // Servers may skip names in a listing, and the source may have gained this one since.
        let own = match (!is_respelt).then(|| self.source.metadata(item.source)).transpose() {
            // The visit to the source's name reports this.
            Err(error) if *error.cause() == Cause::DanglingLink => return Ok(Visit::Done),
            own => own?.flatten(),
        };
        let own = own.filter(|own| {
            self.sends(pair, name, own.kind)
                && !(own.is_dir() && self.is_pruned_as_empty(pair, name))
        });
        let is_doomed = match &own {
            None => self.deletes_extras(pair),
            Some(own) => {
                existing.is_dir()
                    && !own.is_dir()
                    && self.skip(item, own, Some(&existing))?.is_none()
            }
        };
        if !is_doomed
            || listed != Some(existing.kind)
                && !self.may_delete((&pair.own_place, false), at, existing.kind)
        {
            return Ok(Visit::Done);
        }
        let holder =
            Holder { path: &pair.place.path, source: Some(&pair.source), backups: &pair.backups };
        let found = (existing.kind, Some(existing));
        Ok(match self.delete((dir, &pair.own_place), holder, name, found, turn)? {
            Visit::Descend { directory, queue_limit } => {
                let directory =
                    Pruned { is_topmost: true, is_in_the_way: own.is_some(), ..directory };
                Visit::Descend { directory, queue_limit }
            }
            // What is spared is no flaw in the directory above.
            _ => Visit::Done,
        })
    }

    /// Removes what an interrupted run has left: a file, or a trial's directory and its one file.
    fn remove_leftover(&self, at: At<'_, D::Dir>, turn: &mut Turn<'_>) -> Result<Removal> {
        let destination = self.destination;
        let found = is_scratch_name(at.name).then(|| destination.metadata(at)).transpose()?;
        let Some(found) = found.flatten().filter(Metadata::is_dir) else {
            return destination.remove(at, Kind::File, turn);
        };
        let (dir, _) = destination.enter_to_change(at, &found, true)?;
        let names = destination.list(&dir, &mut || ())?;
        if names.len() == 1 {
            let file = At { dir: &dir, name: names.get(0).0 };
            destination.remove(file, Kind::File, &mut Turn::alone())?;
        }
        destination.leave(&dir);
        destination.remove(at, Kind::Directory, turn)
    }

    /// Deletes an entry of a directory that is being deleted, unless it is excluded.
    pub(super) fn prune_within(
        &self,
        Pruned { dir, place, removed_any, backups, .. }: &Pruned<D::Dir>,
        (name, listed): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        let needs_metadata = self.options.dry_run || self.options.backup_suffix().is_some();
        let (kind, found) = match listed.filter(|&kind| kind != Kind::Directory && !needs_metadata)
        {
            Some(kind) => (kind, None),
            None => match self.destination.metadata(At { dir, name })? {
                Some(found) => (found.kind, Some(found)),
                None => return Ok(Visit::Done),
            },
        };
        if !self.may_delete((place, true), At { dir, name }, kind) && staged_for(name).is_none() {
            return Ok(Visit::Incomplete);
        }
        removed_any.store(true, Relaxed);
        let holder = Holder { path: &place.path, source: None, backups };
        self.delete((dir, place), holder, name, (kind, found), turn)
    }

    /// Deletes a file, or enters a directory to empty it. A directory's metadata is always `found`.
    fn delete(
        &self,
        (dir, place): (&Arc<D::Dir>, &Place),
        holder: Holder<'_, S::Dir, D::Dir>,
        name: &CStr,
        (kind, found): (Kind, Option<Metadata>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        let at = At { dir: &**dir, name };
        if !self.run.settings.policy.filter(&at.entry(), kind).allows()? {
            return Ok(Visit::Incomplete);
        }
        if kind != Kind::Directory {
            return self.delete_file(at, holder, (kind, found), turn);
        }
        let opened = found
            .filter(Metadata::is_dir)
            .map(|found| self.destination.enter_to_change(at, &found, true));
        let opened = match opened {
            Some(Ok((opened, _))) => opened,
            Some(Err(error)) if !matches!(error.cause(), Cause::Os(_)) => return Err(error),
            // A directory that cannot be read can still go if it is empty.
            unopened => {
                let removal = match self.may_remove(at, kind)? {
                    true => self.remove(at, || place.path.of(name), (kind, false), turn)?,
                    false => Removal::Done,
                };
                let error = unopened.and_then(Result::err).filter(|_| removal == Removal::NotEmpty);
                return error.map_or(Ok(Visit::Done), Err);
            }
        };
        if self.options.one_file_system && self.destination.is_other_filesystem(&opened) {
            return Err(at.entry().error(Operation::Remove, Cause::OtherFilesystem));
        }
        let queue_limit = queue_limit(false, self.destination.is_remote(&opened));
        let place = place.join(name).with_rules(&self.options.filter, self.destination, &opened)?;
        let directory = Pruned::new(opened, place, Some((Arc::clone(dir), name.into())));
        Ok(Visit::Descend { directory, queue_limit })
    }

    /// Deletes anything but a directory, after its backup.
    fn delete_file(
        &self,
        at: At<'_, D::Dir>,
        holder: Holder<'_, S::Dir, D::Dir>,
        (kind, found): (Kind, Option<Metadata>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        if !self.may_remove(at, kind)? {
            return Ok(Visit::Done);
        }
        let (path, is_staged) = (holder.path, staged_for(at.name).is_some());
        if let Some(found) = found.filter(|_| self.options.dry_run) {
            self.state.totals.deleted_bytes.add(if kind == Kind::File { found.size } else { 0 });
            self.note_freed(&found);
        } else if let Some(found) = found.filter(|_| !is_staged) {
            self.back_up((at, &found), Some(holder), false)?;
        }
        self.remove(at, || path.of(at.name), (kind, false), turn)?;
        // A backup beside the file keeps its directory.
        let is_beside = self.options.backup_suffix().is_some() && self.options.backup_dir.is_none();
        Ok(Visit::done_if(!is_beside || is_staged))
    }

    /// Removes a directory whose contents have been visited.
    pub(super) fn remove_emptied(&self, pruned: &Pruned<D::Dir>, complete: bool) -> Result<Leave> {
        self.destination.leave(&pruned.dir);
        let Some((dir, name)) = pruned.holder.as_ref().filter(|_| complete) else {
            return Ok(Leave::done_if(pruned.is_topmost));
        };
        let (at, listings, turn) =
            (At { dir: &**dir, name }, pruned.listings.fetch_add(1, Relaxed), &mut Turn::alone());
        if listings == 0 && !self.may_remove(at, Kind::Directory)? {
            return Ok(Leave::Done);
        }
        let kind = (Kind::Directory, pruned.is_in_the_way);
        let removal = self.remove(at, || pruned.place.path.of(c""), kind, turn)?;
        // Servers may skip names in a listing. Look again for as long as that gains anything.
        let gains =
            || pruned.removed_any.swap(false, Relaxed) && !self.state.spared_any.load(Relaxed);
        match removal {
            Removal::Done => Ok(Leave::Done),
            Removal::NotEmpty if listings < MOST_LISTINGS && gains() => Ok(Leave::Again),
            Removal::NotEmpty => Err(at.entry().error(Operation::Remove, Errno::NOTEMPTY)),
        }
    }

    /// Whether the policy and the limit on deletions allow one more.
    fn may_remove(&self, at: At<'_, D::Dir>, kind: Kind) -> Result<bool> {
        let is_over = |limit| self.coordinator.add(Count::Deletions, 1) >= limit;
        let is_allowed = self.run.settings.policy.confirm_removal(&at.entry(), kind).allows()?
            && !self.options.max_delete.is_some_and(is_over);
        self.state.spared_any.fetch_or(!is_allowed, Relaxed);
        Ok(is_allowed)
    }

    fn remove(
        &self,
        at: At<'_, D::Dir>,
        path: impl Fn() -> PathBuf,
        (kind, is_in_the_way): (Kind, bool),
        turn: &mut Turn<'_>,
    ) -> Result<Removal> {
        if !self.options.dry_run && self.destination.remove(at, kind, turn)? == Removal::NotEmpty {
            return Ok(Removal::NotEmpty);
        }
        if kind == Kind::Directory && (self.options.dry_run || is_in_the_way) {
            self.coordinator.add(deletions_at(path()), 1);
        }
        self.note_change(path, (kind, Change::Delete), is_in_the_way);
        Ok(Removal::Done)
    }

    /// Whether a dry run would have deleted the directory that has this entry's name.
    pub(super) fn would_be_gone(&self, item: Item<'_, S, D>, existing: &Metadata) -> bool {
        self.options.dry_run && existing.is_dir() && self.was_deleted(item)
    }

    /// Whether a directory of this entry's name has made way for it, or in a dry run was deleted.
    pub(super) fn was_deleted(&self, item: Item<'_, S, D>) -> bool {
        self.options.deletes_any() && self.coordinator.get(deletions_at(item.path())) > 0
    }
}
