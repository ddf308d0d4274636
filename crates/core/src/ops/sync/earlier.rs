//! Earlier copies of the tree, such as last night's snapshot, whose files save copying.

use std::borrow::Cow;

use super::options::Reuse;
use super::syncer::{Basis, Item, Leaf, Likeness, Outcome, Syncer, Way};
use crate::dir::c_path;
use crate::end::{At, Destination, Source};
use crate::error::{Operation, Result};
use crate::feature::{Feature, Topic};
use crate::file::Scratch;
use crate::metadata::{Kind, Metadata};
use crate::names::with_slash;
use crate::policy::Event;
use crate::run::{Step, means_full};
use crate::sys::Errno;

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Opens a directory in each earlier copy that has it.
    pub(super) fn enter_earlier(&self, item: Item<'_, S, D>) -> Vec<Option<(D::Dir, Metadata)>> {
        let end = self.destination;
        if let Some(pair) = item.parent {
            let enter = |(dir, _): &(D::Dir, _)| end.enter(At { dir, name: item.source.name }).ok();
            return pair.earlier.iter().map(|dir| dir.as_ref().and_then(enter)).collect();
        }
        let enter = |path| {
            end.enter(At { name: &with_slash(&c_path(path, Operation::List)?), ..end.top() })
        };
        // The first snapshot has no earlier one, so this is no failure.
        let warn = |error| self.is_first_pass().then(|| self.run.emit(Event::Warning(&error)));
        self.options.earlier.iter().map(|(path, _)| enter(path).map_err(warn).ok()).collect()
    }

    pub(super) fn find_basis<'i>(
        &'i self,
        item: Item<'i, S, D>,
        metadata: &Metadata,
        scratch: &mut Scratch,
    ) -> Result<Option<Basis<'i, D::Dir>>> {
        let (top, mut best) = (self.destination.top(), None::<Basis<'_, _>>);
        for (index, (path, reuse)) in self.options.earlier.iter().enumerate() {
            let (dir, name) = match item.parent.map(|pair| &pair.earlier[index]) {
                Some(Some((dir, _))) => (dir, Cow::from(item.source.name)),
                Some(None) => continue,
                None => {
                    (top.dir, c_path(&path.join(top.entry().file_name()), Operation::Stat)?.into())
                }
            };
            let at = At { dir, name: &name };
            let found = self.destination.metadata(at).ok().flatten();
            let Some(found) = found.filter(|found| found.kind == metadata.kind) else { continue };
            let likeness = if !self.has_same_data((item, metadata), (at, &found), false, scratch)? {
                Likeness::OtherData
            } else if self.flaws(item, (at, &found), metadata)?.is_some() {
                Likeness::SameData
            } else {
                Likeness::Same
            };
            if best.as_ref().is_none_or(|best| likeness > best.likeness) {
                best = Some(Basis { dir, name, found, likeness, reuse: *reuse });
            }
            if likeness == Likeness::Same {
                break;
            }
        }
        Ok(best)
    }

    /// Makes an entry a further name of an earlier one that is right in every way, if there is one.
    pub(super) fn link_to_earlier(&self, leaf: &Leaf<'_, S, D>) -> Result<Option<Outcome>> {
        let (&Leaf { item, metadata, existing, .. }, end) = (leaf, self.destination);
        let basis =
            leaf.basis.filter(|it| it.likeness == Likeness::Same && it.reuse == Reuse::Link);
        let Some(basis @ Basis { found, .. }) = basis else { return Ok(None) };
        // Where a link would not show, each run would make it again.
        let may_be_linked = |(at, own): (At<'_, D::Dir>, &Metadata)| {
            own.links > 1 && end.file_id(at, own) == end.file_id(basis.at(), found)
                || !end.keeps(at, Feature::VisibleLinks)
        };
        if item.destination.zip(existing).is_some_and(may_be_linked)
            || item.destination.is_some_and(|at| !self.keeps(at, Feature::HardLinks))
            || !self.take_as_copy(basis.at(), found)
        {
            return Ok(None);
        }
        match self.replace_with(leaf, false, |to| end.link((basis.at(), found), to).map(|()| true))
        {
            Err(error) if error.operation() == Operation::MakeLink && !means_full(&error) => {
                if metadata.kind == Kind::File && !error.cause().is(Errno::MLINK) {
                    self.run.notice(Topic::EarlierNotLinked, basis.at().entry());
                }
                Ok(None)
            }
            linked => {
                let size = if metadata.kind == Kind::File { metadata.size } else { 0 };
                self.run.tally.bytes_found.add(size);
                self.run.tally.bytes.add(Step::Skip, size);
                Ok(Some(linked?.made_by(Way::LinkedToEarlier)))
            }
        }
    }
}
