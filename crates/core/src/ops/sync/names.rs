//! Listing a pair of directories: which names are to be synced, and which deleted first.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Listings, Pair, Pass, Syncer};
use crate::end::{At, Destination, Source};
use crate::entry::Parent;
use crate::error::{Operation, Result};
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::Kind;
use crate::names::{Index, folded_hash, hash, is_for_resuming, is_scratch_name, staged_for, union};
use crate::ops::operands::{FOLDED, folded_error};
use crate::ops::pair::{folded_names, list_both};
use crate::storage::Spelling;
use crate::tree::Listed;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// First the names to prune, if there are any, and when asked again the source's.
    pub(super) fn next_names(&self, pair: &Pair<S::Dir, D::Dir>) -> Result<Listed> {
        let tally = &self.run.tally;
        if let Some(names) = lock(&pair.waiting).take() {
            tally.leads_followed.add(1);
            return Ok(Listed::whole(names));
        }
        let (names, present) = self.list_pair(pair)?;
        if present.is_empty() && pair.source.depth() == 1 && self.pass == Pass::First {
            self.state.began_empty.store(true, Relaxed);
        }
        let mut listed = Listings { present: Index::of(&present), ..Listings::default() };
        let mut doomed = self.leftovers(pair, (&names, &present), &mut listed.resumable);
        let makes_way = self.is_first_pass() && (self.options.force || self.mirrors(pair));
        if !pair.is_spared && (makes_way || self.deletes_extras(pair)) {
            self.add_extras(pair, (&names, &present), &mut listed, &mut doomed);
        }
        // In a huge directory, this makes room for the index of the source's names.
        drop(present);
        let names = match self.selection.filter(|_| self.pass == Pass::Prune) {
            Some(directories) => directories.names(&pair.scope),
            None => names,
        };
        if self.is_first_pass() && !self.options.dry_run && pair.earlier.iter().all(Option::is_none)
        {
            self.source.expect_reads(&pair.source, &|name, metadata| {
                listed.present.lacks(name) && self.options.transfer.skip(metadata, None).is_none()
            });
        }
        pair.listed.get_or_init(|| listed);
        let Listed { names, failed, .. } = self.without_folded(pair, names);
        if doomed.is_empty() {
            return Ok(Listed { names, more: false, failed });
        }
        // The total is not known until the source's names have been counted.
        tally.leads_found.add(1);
        *lock(&pair.waiting) = Some(names);
        Ok(Listed { names: doomed, more: false, failed })
    }

    /// The names to visit, and those that the destination has.
    fn list_pair(&self, pair: &Pair<S::Dir, D::Dir>) -> Result<(Listing, Listing)> {
        let selected = self.selection.map(|list| list.names(&pair.scope)).unwrap_or_default();
        let (names, present) = match (
            pair.scope.takes_all_names(),
            pair.destination.as_deref().filter(|_| !pair.is_new),
        ) {
            (true, Some(dir)) => {
                list_both(self.run, (self.source, &pair.source), (self.destination, dir))?
            }
            (true, None) => (self.source.list(&pair.source, &mut || ())?, Listing::default()),
            (false, Some(dir)) if !selected.is_empty() => {
                (Listing::default(), self.destination.list(dir, &mut || ())?)
            }
            (false, _) => Default::default(),
        };
        // A name that is selected and missing is visited too, so that it is reported.
        Ok((union(names, &selected), present))
    }

    /// Takes out the names that the destination would take for another of them, and reports them.
    fn without_folded(&self, pair: &Pair<S::Dir, D::Dir>, names: Listing) -> Listed {
        let Some(dir) = pair.destination.as_deref() else { return Listed::whole(names) };
        let index = Index::of(&names);
        if index.stay_distinct(&names) {
            self.destination.names_stay_distinct(dir);
            return Listed::whole(names);
        }
        let mut groups = index.look_alikes(&names);
        let kind =
            |name| index.find(&names, name).and_then(|at| names.kind(at)).unwrap_or(Kind::File);
        for group in &mut groups {
            group.retain(|name| self.sends(pair, name, kind(name)));
        }
        // Two spellings that the destination has side by side need no trial.
        let has_both = |name: &CStr| {
            pair.listed.get().is_some_and(|it| it.present.candidates(name).count() > 1)
        };
        let spelling = |name: &CStr, other: &CStr| match self.destination.metadata(At { dir, name })
        {
            Ok(Some(_)) if has_both(name) => Spelling::Distinct,
            _ => self.destination.spelling(dir, name, other),
        };
        let (folded, mut failed) = (folded_names(groups, spelling), false);
        for (&name, other) in folded.iter().filter(|_| self.pass == Pass::First) {
            let source = At { dir: &pair.source, name }.entry();
            failed |= self.run.fail(folded_error(
                source.error_to(At { dir, name }.entry(), Operation::Sync, FOLDED),
                other,
            ));
        }
        let names = names.iter().filter(|(name, _)| !folded.contains_key(name)).collect();
        Listed { names, more: false, failed }
    }

    /// Adds the names that only the destination has, or has as another kind of entry, to `doomed`.
    fn add_extras(
        &self,
        pair: &Pair<S::Dir, D::Dir>,
        (names, present): (&Listing, &Listing),
        listed: &mut Listings,
        doomed: &mut Listing,
    ) {
        let Some(dir) = pair.destination.as_deref() else { return };
        let is_dir = |kind: Option<Kind>| kind.map(|kind| kind == Kind::Directory);
        let (mut is_matched, mut unmatched) = (vec![false; present.len()], Vec::new());
        let mut is_named = is_matched.clone();
        let is_surely_sent = |name: &CStr, kind| {
            !(kind == Kind::Directory && self.options.transfer.prune_empty)
                && self.sends(pair, name, kind)
        };
        for (name, kind) in names.iter() {
            match listed.present.find(present, name) {
                Some(at) => {
                    is_named[at] = true;
                    is_matched[at] = is_dir(kind) == is_dir(present.kind(at))
                        && kind.is_some_and(|kind| is_surely_sent(name, kind));
                }
                None if !listed.present.lacks(name) => unmatched.push((name, kind)),
                None => {}
            }
        }
        for (name, kind) in unmatched {
            let is_alike = |&at: &usize| {
                !is_named[at]
                    && folded_hash(present.get(at).0.to_bytes()) == folded_hash(name.to_bytes())
            };
            for at in listed.present.candidates(name).filter(is_alike) {
                // Where the destination chooses the spelling, its name is the source's.
                let other = present.get(at).0;
                let is_same_kind = is_dir(kind) == is_dir(present.kind(at));
                match self.destination.spelling(dir, name, other) {
                    Spelling::Rewritten if is_same_kind => is_matched[at] = true,
                    _ => listed.respelt.push(other.into()),
                }
            }
        }
        let (deletes_extras, mut has_extras) = (self.deletes_extras(pair), false);
        for (at, (name, kind)) in present.iter().enumerate() {
            if is_matched[at] || staged_for(name).is_some() {
                continue;
            }
            has_extras = true;
            let may_be_in_the_way = is_named[at] && is_dir(kind) != Some(false);
            let may_delete =
                |kind| self.may_delete((&pair.own_place, false), At { dir, name }, kind);
            if (deletes_extras || may_be_in_the_way) && kind.is_none_or(may_delete) {
                doomed.push(name, kind);
            }
        }
        if has_extras && !deletes_extras && self.mirrors(pair) {
            lock(&self.state.to_prune).push(pair.place.path.of(c"."));
        }
    }

    /// The staged names of earlier runs that are of no more use. Those for entries that this run
    /// leaves out stay: another run may be at work on its share of the tree.
    fn leftovers(
        &self,
        pair: &Pair<S::Dir, D::Dir>,
        (names, present): (&Listing, &Listing),
        resumable: &mut Vec<CString>,
    ) -> Listing {
        let mut useless = Listing::default();
        let staged = present.iter().filter_map(|(name, kind)| {
            let is_ours = |_: &_| kind != Some(Kind::Directory) || is_scratch_name(name);
            Some((name, staged_for(name).filter(is_ours)?))
        });
        let staged: Vec<_> = staged.collect();
        if staged.is_empty() || self.options.dry_run || self.pass == Pass::Prune {
            return useless;
        }
        let owners: HashSet<_> = staged.iter().map(|(_, owner)| *owner).collect();
        let (mut taken, mut excluded) = (HashSet::new(), HashSet::new());
        for (name, _) in names.iter().filter(|(name, _)| owners.contains(&hash(name.to_bytes()))) {
            let is_taken = self.sends(pair, name, Kind::File);
            if is_taken { &mut taken } else { &mut excluded }.insert(hash(name.to_bytes()));
        }
        let is_whole = pair.scope.takes_all_names() && self.source.is_whole(&pair.source);
        let has_company = self.destination.has_company();
        for (name, owner) in staged {
            match taken.contains(&owner) {
                true if is_for_resuming(name) => resumable.push(name.into()),
                false if excluded.contains(&owner) || !is_whole => {}
                _ if has_company => {}
                _ => useless.push(name, Some(Kind::File)),
            }
        }
        useless
    }
}
