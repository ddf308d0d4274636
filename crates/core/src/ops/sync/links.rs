//! Hard links: names that are one file in the source are one in the destination, and no others.
//!
//! The first name of a file to be visited may be a new one, while a later name has a good copy. So
//! a name that would need data is deferred. When the walk is over every good copy is known, and a
//! pass over just the deferred names links them, or copies after all.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::syncer::{Item, Leaf, Outcome, Pass, Syncer};
use crate::dir::Turn;
use crate::end::{At, Destination, Source};
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{Claim, Scratch};
use crate::lock::lock;
use crate::names::{hash, staged_for};
use crate::sys::Errno;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Syncs one name of a file that has several.
    pub(super) fn sync_linked(
        &self,
        leaf: &Leaf<'_, S, D>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Outcome> {
        let Leaf { item, metadata, .. } = *leaf;
        let mut id = self.source.file_id(item.source, metadata).in_state(metadata);
        id.variant = self.first_variant;
        loop {
            let first = match self.destination.claim(&id)? {
                Claim::First(first) => first,
                // In a dry run, the first name has no copy.
                Claim::Later(None) => return self.replace_with(leaf, false, |_| Ok(true)),
                Claim::Later(Some(copy)) => {
                    let link = |copy: At<'_, D::Dir>| {
                        self.link(leaf, (copy, id.is_certain), turn, scratch)
                    };
                    match self.destination.at_link(&copy, link)? {
                        Some(outcome) => return Ok(outcome),
                        None => id.variant += 1,
                    }
                    continue;
                }
            };
            let outcome = match self.keep(leaf, scratch)? {
                Some(kept) => kept,
                None if self.defer(item) => Outcome::Skipped,
                None => self.copy(leaf, turn, scratch)?,
            };
            if self.options.itemize {
                let id = self.source.file_id(item.source, metadata);
                lock(&self.state.first_names).insert(id, item.path());
            }
            let names_left = if id.is_certain { metadata.links - 1 } else { u64::MAX };
            let copy = || item.destination.map(|at| self.destination.locate(at));
            match outcome {
                Outcome::Made(..) if self.options.dry_run => first.copied(None, names_left),
                Outcome::Made(..) | Outcome::Kept(_) => first.copied(copy(), names_left),
                Outcome::Skipped | Outcome::OutOfRoom => {}
            }
            return Ok(outcome);
        }
    }

    /// Makes a later name a link to `copy`, as far as the destination allows. Returns `None` if
    /// `copy` is not this file's after all, or can take no further name.
    fn link(
        &self,
        leaf: &Leaf<'_, S, D>,
        (copy, is_certain): (At<'_, D::Dir>, bool),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<Outcome>> {
        let (&Leaf { item, metadata, existing, .. }, end) = (leaf, self.destination);
        let gone = || copy.entry().error(Operation::Stat, Cause::Changed);
        let copied = end.metadata(copy)?.ok_or_else(gone)?;
        let Some(at) = item.destination else {
            return self.replace_with(leaf, false, |_| Ok(true)).map(Some);
        };
        let is_linked = existing
            .is_some_and(|own| own.links > 1 && end.file_id(at, own) == end.file_id(copy, &copied));
        if is_linked && (is_certain || !(self.options.checksum || self.options.remove_sources)) {
            return Ok(Some(Outcome::Kept(true)));
        }
        if !self.keeps(at, Feature::HardLinks) {
            return self.keep_or_copy(leaf, turn, scratch).map(Some);
        }
        // Where a link would not show, or not fit, a good copy is as much as the next run could find.
        if let Some(existing) = existing
            && !(end.keeps(at, Feature::VisibleLinks) && end.allows_links(at, metadata.links))
            && self.has_same_data((item, metadata), (at, existing), false, scratch)?
        {
            let flaws = self.flaws(item, (at, existing), metadata)?;
            return self.mend(item, at, flaws).map(Some);
        }
        if !is_certain && !self.has_same_data((item, metadata), (copy, &copied), true, scratch)? {
            return Ok(None);
        }
        if is_linked {
            return Ok(Some(Outcome::Kept(true)));
        }
        match self.replace_with(leaf, false, |to| end.link((copy, &copied), to).map(|()| true)) {
            Err(error) if error.cause().is(Errno::MLINK) => {
                self.run.notice(Feature::ManyLinks, at.entry());
                Ok(None)
            }
            linked => linked.map(Some),
        }
    }

    /// Leaves an entry to the pass over links if that may save copying it, and says whether it did.
    fn defer(&self, item: Item<'_, S, D>) -> bool {
        let own = Some(hash(item.source.entry().file_name().as_bytes()));
        let can_resume = || {
            let resumable = item.parent.and_then(|pair| pair.listed.get()).map(|it| &it.resumable);
            resumable.into_iter().flatten().any(|name| staged_for(name) == own)
        };
        let defers = self.pass != Pass::Links
            && !self.state.began_empty.load(Relaxed)
            && item.parent.is_some()
            && !can_resume();
        if defers {
            lock(&self.state.deferred).push(item.path());
        }
        defers
    }
}
