//! A comparison as a walk.

use std::collections::HashMap;
use std::ffi::CStr;
use std::path::Path;

use super::comparer::{Comparer, Directory, Item};
use super::{CompareOptions, CompareReport};
use crate::coordinator::Coordinator;
use crate::dir::{Turn, c_path};
use crate::end::{At, LocalEnd, Source};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::file::Scratch;
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::Kind;
use crate::names::{Index, union};
use crate::ops::pair::list_both;
use crate::tree::{self, Leave, Listed, Visit, Visitor};

/// Compares two trees of this host. The result has the differences.
pub(crate) fn compare(
    coordinator: &Coordinator<'_>,
    paths: [&Path; 2],
    options: &CompareOptions,
) -> CompareReport {
    match paths
        .map(|path| c_path(path, Operation::Stat).map(|path| LocalEnd::new(coordinator, path)))
    {
        [Ok(first), Ok(second)] => {
            compare_ends(coordinator.engine, (&first.following(options.links), &second), options)
        }
        [Err(error), _] | [_, Err(error)] => {
            coordinator.engine.run.fail(error);
            CompareReport::default()
        }
    }
}

pub(crate) fn compare_ends<A: Source, B: Source>(
    engine: &Engine<'_>,
    ends: (&A, &B),
    options: &CompareOptions,
) -> CompareReport {
    let (counterparts, found, empty_directories) = Default::default();
    let comparer = Comparer { engine, options, ends, counterparts, found, empty_directories };
    tree::walk(&engine.run, &engine.dirs, &comparer, 1, false);
    let mut found = std::mem::take(&mut *lock(&comparer.found));
    found.differences.sort_by(|a, b| a.path.cmp(&b.path));
    found
}

impl<A: Source, B: Source> Comparer<'_, A, B> {
    /// The names that either directory has.
    fn names(
        &self,
        Directory { dirs, unlisted, scope, .. }: &Directory<A::Dir, B::Dir>,
    ) -> Result<Listing> {
        let selected =
            self.options.selection.as_ref().map(|it| it.names(scope)).unwrap_or_default();
        if !scope.takes_all_names() {
            return Ok(selected);
        }
        let (first, second) =
            list_both(&self.engine.run, (self.ends.0, &dirs.0), (self.ends.1, &dirs.1))?;
        let indexes = [Index::of(&first), Index::of(&second)];
        let mut lacking = HashMap::new();
        for (side, [own, other]) in [(1, [&first, &second]), (0, [&second, &first])] {
            // One spelling on each side may be one name that a filesystem has rewritten. With more,
            // the side that folds them would answer for all.
            let has_rivals = |name| indexes.iter().any(|index| index.candidates(name).count() > 1);
            let names = own.iter().map(|(name, _)| name);
            let names =
                names.filter(|name| has_rivals(name) && indexes[side].find(other, name).is_none());
            lacking.extend(names.map(|name| (name.into(), side)));
        }
        unlisted.get_or_init(|| lacking);
        Ok(union(union(first, &second), &selected))
    }
}

impl<A: Source, B: Source> Visitor for Comparer<'_, A, B> {
    type Directory = Directory<A::Dir, B::Dir>;

    fn operand(&self, _: usize, _: &mut Turn<'_>, scratch: &mut Scratch) -> Visit<Self::Directory> {
        let item = Item { first: self.ends.0.top(), second: self.ends.1.top(), parent: None };
        Visit::or_report(&self.engine.run, self.compare(&item, scratch))
    }

    fn entry(
        &self,
        directory: &Self::Directory,
        (name, _): (&CStr, Option<Kind>),
        _: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Self::Directory> {
        if self.options.first_only && lock(&self.found).difference_count > 0 {
            return Visit::Done;
        }
        let (first, second) =
            (At { dir: &directory.dirs.0, name }, At { dir: &directory.dirs.1, name });
        Visit::or_report(
            &self.engine.run,
            self.compare(&Item { first, second, parent: Some(directory) }, scratch),
        )
    }

    fn list(&self, directory: &Self::Directory) -> Listed {
        Listed::or_report(&self.engine.run, self.names(directory).map(Listed::whole))
    }

    fn leave(&self, Directory { dirs, .. }: &Self::Directory, _: bool) -> Leave {
        self.ends.0.leave(&dirs.0);
        self.ends.1.leave(&dirs.1);
        self.engine.run.tally.directories.add(1);
        Leave::Done
    }
}
