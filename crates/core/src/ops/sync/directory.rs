//! A pair of directories: opening or making the destination, and finishing it after its contents.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use super::syncer::{Directory, Item, Pair, Pass, Syncer};
use crate::difference::Change;
use crate::dir::{Turn, queue_limit};
use crate::end::{At, Destination, Source};
use crate::error::{Operation, Result};
use crate::filter::Scope;
use crate::metadata::{Kind, Metadata};
use crate::ops::pair::TreePath;
use crate::sys::Errno;
use crate::tree::Visit;
use crate::xattrs::Xattrs;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    pub(super) fn enter(
        &self,
        item: Item<'_, S, D>,
        mut scope: Scope,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory<S::Dir, D::Dir>>> {
        let (source, metadata) = self.source.enter(item.source)?;
        let top_device = item.parent.map_or(metadata.identity.device, |parent| parent.top_device);
        if self.options.one_file_system && metadata.identity.device != top_device {
            scope = Scope::NOTHING;
        }
        let path = item.parent.map_or_else(TreePath::default, |it| it.path.join(item.source.name));
        let (opened, is_new) = match (self.existing(item)?, item.destination) {
            (Some(existing), Some(at)) if existing.is_dir() => {
                turn.release();
                (Some(self.destination.enter_to_change(at, &existing, false)?), false)
            }
            _ if self.state.is_out_of_room.load(Relaxed) => return Ok(Visit::Incomplete),
            (Some(existing), _)
                if self.pass != Pass::Links && !self.may_replace(item, &metadata, &existing)? =>
            {
                return Ok(Visit::Done);
            }
            (existing, _) => {
                let made = self
                    .to_change(item)
                    .map(|at| self.make_directory(item, (at, existing), &metadata, turn));
                let (opened, is_new) =
                    made.transpose()?.map_or((None, true), |made| (Some(made.0), made.1));
                if is_new && self.pass != Pass::Links {
                    let change = if existing.is_some() { Change::Replace } else { Change::Create };
                    self.note(|| path.of(c""), Kind::Directory, change);
                }
                (opened, is_new)
            }
        };
        let (destination, found) =
            opened.map_or((None, metadata), |(dir, found)| (Some(Arc::new(dir)), found));
        let is_remote = destination.as_ref().map(|dir| self.destination.is_remote(dir));
        let queue_limit =
            is_remote.map_or(usize::MAX, |it| queue_limit(self.source.is_remote(&source), it));
        let is_other_filesystem = |dir: &Arc<D::Dir>| self.destination.is_other_filesystem(dir);
        let is_spared = self.options.one_file_system
            && (item.parent.is_some_and(|parent| parent.is_spared)
                || !is_new && destination.as_ref().is_some_and(is_other_filesystem));
        let (waiting, listed) = (Mutex::default(), OnceLock::new());
        let pair = Pair {
            source,
            metadata,
            destination,
            found,
            is_new,
            path,
            scope,
            top_device,
            is_spared,
            waiting,
            listed,
        };
        Ok(Visit::Descend { directory: Directory::Pair(Box::new(pair)), queue_limit })
    }

    /// Makes a directory in place of `existing`. Also says whether it is new: another run with
    /// another share of the tree may have been quicker.
    #[allow(clippy::type_complexity)]
    fn make_directory(
        &self,
        item: Item<'_, S, D>,
        (at, existing): (At<'_, D::Dir>, Option<Metadata>),
        source: &Metadata,
        turn: &mut Turn<'_>,
    ) -> Result<((D::Dir, Metadata), bool)> {
        if let Some(existing) = existing {
            self.destination.remove(at, existing.kind, &mut Turn::alone())?;
        }
        // What the storage keeps is not asked outside the tree.
        let attributes = match item.parent {
            Some(_) => self.keepable(item, at, source, Xattrs::default()),
            None => Self::all_attributes(source, Xattrs::default()),
        };
        if let Some(made) = self.destination.make_directory(at, &attributes, turn)? {
            return Ok((made, true));
        }
        let taken = || at.entry().error(Operation::MakeDirectory, Errno::EXIST);
        let found = self.destination.metadata(at)?.filter(Metadata::is_dir).ok_or_else(taken)?;
        Ok((self.destination.enter_to_change(at, &found, false)?, false))
    }

    /// Gives a directory its attributes. Returns whether it has all that were required.
    pub(super) fn finish(&self, pair: &Pair<S::Dir, D::Dir>, complete: bool) -> Result<bool> {
        let item = Item::within(pair, c"");
        let finished = item
            .destination
            .map_or(Ok(true), |at| self.finish_destination(item, pair, at, complete));
        self.source.leave(&pair.source);
        pair.destination.iter().for_each(|dir| self.destination.leave(dir));
        let is_first_visit = self.pass == Pass::First || self.pass == Pass::Retry && pair.is_new;
        self.run.tally.directories.add(is_first_visit.into());
        finished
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
            self.destination.remove(At { name, ..at }, Kind::File, &mut Turn::alone())?;
        }
        let xattrs = self.source.xattrs(item.source)?;
        let (attributes, flaws) = match pair.is_new || self.pass == Pass::Links {
            true => (None, None),
            false => self.flaws(item, (at, &pair.found), (&pair.metadata, &xattrs))?.unzip(),
        };
        let needs_work =
            !self.options.dry_run && (flaws.is_some() || self.destination.has_changed(at.dir));
        let finished = !needs_work || {
            let attributes =
                attributes.unwrap_or_else(|| self.keepable(item, at, &pair.metadata, xattrs));
            self.destination.finish_directory(at.dir, &attributes, flaws.as_ref())?
        };
        if flaws.is_some() && finished {
            self.note(|| item.path(), Kind::Directory, Change::Mend);
        }
        Ok(finished)
    }
}
