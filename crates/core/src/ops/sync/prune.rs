//! Deleting what only the destination has.

use std::ffi::CStr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Item, Pair, Pruned, Syncer};
use crate::coordinator::Count;
use crate::difference::Change;
use crate::dir::{Turn, queue_limit};
use crate::end::{At, Destination, Removal, Source};
use crate::error::{Cause, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::names::{is_scratch_name, staged_for};
use crate::ops::pair::TreePath;
use crate::sys::Errno;
use crate::tree::{Leave, Visit};

/// A server that skips half the names each time is finished long before this, and a directory
/// that something keeps filling is given up on.
const MOST_LISTINGS: u32 = 64;

fn dry_deletions(path: PathBuf) -> Count {
    Count::DryDeletions(path.into_os_string().into_vec())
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
        let passes = |kind| pair.path.passes(&self.options.filter, name, kind);
        // A source that folds names would answer for the other spelling.
        let is_respelt =
            pair.listed.get().is_some_and(|it| it.respelt.iter().any(|other| **other == *name));
        // Servers may skip names in a listing, and the source may have gained this one since.
        let is_doomed = match if is_respelt { None } else { self.source.metadata(item.source)? } {
            None => true,
            Some(own) if own.is_dir() == existing.is_dir() => false,
            // It is in the way of a file, or stands where the filter sees nothing in the source.
            Some(own) => existing.is_dir() || !passes(own.kind),
        };
        if !is_doomed || listed != Some(existing.kind) && !passes(existing.kind) {
            return Ok(Visit::Done);
        }
        Ok(match self.delete((dir, &pair.path, name), (existing.kind, Some(existing)), turn)? {
            Visit::Descend { directory, queue_limit } => {
                Visit::Descend { directory: Pruned { is_topmost: true, ..directory }, queue_limit }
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
        Pruned { dir, path, removed_any, .. }: &Pruned<D::Dir>,
        (name, listed): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        let (kind, found) = match listed.filter(|&kind| kind != Kind::Directory) {
            Some(kind) => (kind, None),
            None => match self.destination.metadata(At { dir, name })? {
                Some(found) => (found.kind, Some(found)),
                None => return Ok(Visit::Done),
            },
        };
        if !path.passes(&self.options.filter, name, kind) && staged_for(name).is_none() {
            return Ok(Visit::Incomplete);
        }
        removed_any.store(true, Relaxed);
        self.delete((dir, path, name), (kind, found), turn)
    }

    /// Deletes a file, or enters a directory to empty it. A directory's metadata is always `found`.
    fn delete(
        &self,
        (dir, path, name): (&Arc<D::Dir>, &TreePath, &CStr),
        (kind, found): (Kind, Option<Metadata>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Pruned<D::Dir>>> {
        let at = At { dir: &**dir, name };
        if !self.run.settings.policy.filter(&at.entry(), kind).allows()? {
            return Ok(Visit::Incomplete);
        }
        let opened = found
            .filter(Metadata::is_dir)
            .map(|found| self.destination.enter_to_change(at, &found, true));
        let opened = match opened {
            Some(Ok((opened, _))) => opened,
            Some(Err(error)) if !matches!(error.cause(), Cause::Os(_)) => return Err(error),
            // A directory that cannot be read can still go if it is empty.
            unopened => {
                let removal = self.remove(at, || path.of(name), kind, turn)?;
                let error = unopened.and_then(Result::err).filter(|_| removal == Removal::NotEmpty);
                return error.map_or(Ok(Visit::Done), Err);
            }
        };
        if self.options.one_file_system && self.destination.is_other_filesystem(&opened) {
            return Err(at.entry().error(Operation::Remove, Cause::OtherFilesystem));
        }
        let queue_limit = queue_limit(false, self.destination.is_remote(&opened));
        let (is_topmost, removed_any, listings) = Default::default();
        let (holder, path) = (Some((Arc::clone(dir), name.into())), path.join(name));
        let directory =
            Pruned { dir: opened.into(), path, holder, is_topmost, removed_any, listings };
        Ok(Visit::Descend { directory, queue_limit })
    }

    /// Removes a directory whose contents have been visited.
    pub(super) fn remove_emptied(&self, pruned: &Pruned<D::Dir>, complete: bool) -> Result<Leave> {
        self.destination.leave(&pruned.dir);
        let Some((dir, name)) = pruned.holder.as_ref().filter(|_| complete) else {
            return Ok(Leave::done_if(pruned.is_topmost));
        };
        let (at, listings, turn) =
            (At { dir: &**dir, name }, pruned.listings.fetch_add(1, Relaxed), &mut Turn::alone());
        let path = || pruned.path.of(c"");
        let removal = match listings {
            0 => self.remove(at, path, Kind::Directory, turn)?,
            _ => self.remove_confirmed(at, path, Kind::Directory, turn)?,
        };
        // Servers may skip names in a listing. Look again for as long as that gains anything.
        let gains =
            || pruned.removed_any.swap(false, Relaxed) && !self.state.spared_any.load(Relaxed);
        match removal {
            Removal::Done => Ok(Leave::Done),
            Removal::NotEmpty if listings < MOST_LISTINGS && gains() => Ok(Leave::Again),
            Removal::NotEmpty => Err(at.entry().error(Operation::Remove, Errno::NOTEMPTY)),
        }
    }

    /// Removes one entry, if the policy and the limit on deletions allow.
    fn remove(
        &self,
        at: At<'_, D::Dir>,
        path: impl Fn() -> PathBuf,
        kind: Kind,
        turn: &mut Turn<'_>,
    ) -> Result<Removal> {
        let is_over = |limit| self.coordinator.add(Count::Deletions, 1) >= limit;
        if !self.run.settings.policy.confirm_removal(&at.entry(), kind).allows()?
            || self.options.max_delete.is_some_and(is_over)
        {
            self.state.spared_any.store(true, Relaxed);
            return Ok(Removal::Done);
        }
        self.remove_confirmed(at, path, kind, turn)
    }

    fn remove_confirmed(
        &self,
        at: At<'_, D::Dir>,
        path: impl Fn() -> PathBuf,
        kind: Kind,
        turn: &mut Turn<'_>,
    ) -> Result<Removal> {
        if !self.options.dry_run && self.destination.remove(at, kind, turn)? == Removal::NotEmpty {
            return Ok(Removal::NotEmpty);
        }
        if self.options.dry_run && kind == Kind::Directory {
            self.coordinator.add(dry_deletions(path()), 1);
        }
        self.note(path, kind, Change::Delete);
        Ok(Removal::Done)
    }

    /// Whether a dry run would have deleted the directory that has this entry's name.
    pub(super) fn would_be_gone(&self, item: Item<'_, S, D>, existing: &Metadata) -> bool {
        self.options.dry_run
            && existing.is_dir()
            && self.coordinator.add(dry_deletions(item.path()), 0) > 0
    }
}
