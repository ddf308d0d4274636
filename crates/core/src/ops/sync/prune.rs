//! Listing a pair of directories, and deleting what only the destination has.
//!
//! The removal itself is [`Remover`](crate::ops::remove::Remover)'s, steered by a [`Ledger`](super::Ledger).

use std::collections::HashSet;

use super::directory::Pair;
use super::{Folder, Item, Syncer, staging};
use crate::error::{Cause, Operation, Result};
use crate::metadata::Kind;
use crate::ops::pair::{Index, each, hash, list_both, list_whole, union};
use crate::place::{Listing, OpenDir, Order};
use crate::run::lock;
use crate::sys::Errno;
use crate::tree::{Turn, Visit};

impl Syncer<'_> {
    /// First the names to prune, if there are any, and when asked again the source's.
    pub(super) fn next_names(&self, pair: &Pair) -> Result<Listing> {
        if let Some(names) = lock(&pair.waiting).take() {
            return Ok(names);
        }
        let (source, destination) = pair.open(self.engine)?;
        let is_old = pair.destination.as_ref().is_some_and(|target| !target.is_new);
        let listed = self.selection.map(|list| list.names(&pair.scope)).unwrap_or_default();
        if !pair.scope.takes_all_names() && listed.len() == 0 {
            return Ok(listed);
        }
        let (names, present) = match (pair.scope.takes_all_names(), destination.filter(|_| is_old))
        {
            (true, Some(open)) => list_both(self.engine, (&source, &open), pair.order)?,
            (true, None) => (list_whole(self.engine, &source, pair.order)?, Listing::default()),
            (false, Some(open)) => {
                (Listing::default(), list_whole(self.engine, &open, Order::Listed)?)
            }
            (false, None) => Default::default(),
        };
        // A name that is selected and missing is visited too, so that it is reported.
        let names = union(names, &listed);
        if present.len() == 0 && source.dir.depth() == 1 {
            self.linkage.expect_no_copies();
        }
        let index = pair.present.get_or_init(|| Index::of(&present));
        let mut doomed = self.leftovers(pair, &source, &names, &present);
        if self.options.delete && pair.scope.takes_all_names() && !self.is_second_pass {
            let mut is_matched = vec![false; present.len()];
            for (name, kind) in each(&names) {
                if let Some(at) = index.find(&present, name) {
                    let is_dir = |kind: Option<Kind>| kind.map(|kind| kind == Kind::Directory);
                    is_matched[at] = kind.is_some() && is_dir(kind) == is_dir(present.kind(at));
                }
            }
            for ((name, kind), _) in each(&present).zip(is_matched).filter(|(_, matched)| !matched)
            {
                if staging::owner_of(name).is_none()
                    && kind.is_none_or(|kind| self.options.filter.takes(source.entry(name), kind))
                {
                    doomed.push(name, kind);
                }
            }
        }
        if doomed.len() == 0 {
            return Ok(names);
        }
        *lock(&pair.waiting) = Some(names);
        Ok(doomed)
    }

    /// The staged names of earlier runs that are of no more use. Those for entries that this run
    /// leaves out stay: another run may be at work on its share of the tree.
    fn leftovers(
        &self,
        pair: &Pair,
        source: &OpenDir,
        names: &Listing,
        present: &Listing,
    ) -> Listing {
        let mut useless = Listing::default();
        let staged = each(present).filter_map(|(name, kind)| {
            Some((name, staging::owner_of(name).filter(|_| kind != Some(Kind::Directory))?))
        });
        let staged: Vec<_> = staged.collect();
        if staged.is_empty() || self.options.dry_run {
            return useless;
        }
        let owners: HashSet<_> = staged.iter().map(|(_, owner)| *owner).collect();
        let (mut taken, mut excluded) = (HashSet::new(), HashSet::new());
        for (name, _) in each(names).filter(|(name, _)| owners.contains(&hash(name.to_bytes()))) {
            let is_taken = self.options.filter.takes(source.entry(name), Kind::File);
            if is_taken { &mut taken } else { &mut excluded }.insert(hash(name.to_bytes()));
        }
        let mut resumable = Vec::new();
        for (name, owner) in staged {
            match taken.contains(&owner) {
                true if staging::is_for_resuming(name) => resumable.push(name.into()),
                false if excluded.contains(&owner) || !pair.scope.takes_all_names() => {}
                _ => useless.push(name, Some(Kind::File)),
            }
        }
        pair.resumable.get_or_init(|| resumable);
        useless
    }

    /// Deletes an entry of the destination, unless the source has a use for it.
    pub(super) fn prune(
        &self,
        item: Item<'_>,
        listed: Option<Kind>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        let (Some(entry), Some(target)) = (item.destination, item.target()) else {
            return Ok(Visit::Done);
        };
        if staging::owner_of(entry.name).is_some() {
            self.touch(item);
            return staging::remove(entry).map(|()| Visit::Done);
        }
        let Some(existing) = item.existing()? else { return Ok(Visit::Done) };
        let filter = &self.options.filter;
        // Servers may skip names in a listing, and the source may have gained this one since.
        let is_doomed = match item.source.stat(false) {
            Err(Errno::NOENT) => true,
            Err(errno) => return Err(item.source.error(Operation::Stat, errno)),
            Ok(own) if own.is_dir() == existing.is_dir() => false,
            // It is in the way of a file, or stands where the filter sees nothing in the source.
            Ok(own) => existing.is_dir() || !filter.takes(item.source, own.kind),
        };
        if !is_doomed || listed != Some(existing.kind) && !filter.takes(entry, existing.kind) {
            return Ok(Visit::Done);
        }
        if existing.is_dir() && existing.identity.device != target.metadata.identity.device {
            return Err(entry.error(Operation::Remove, Cause::OtherFilesystem));
        }
        if !self.options.dry_run {
            self.touch(item);
        }
        Ok(self.remover.remove_name(entry, existing.kind, turn)?.doomed(true))
    }
}
