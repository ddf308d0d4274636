//! What a sync knows: about the job, about each directory, and about the entry at hand.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use super::SyncOptions;
use super::options::Reuse;
use super::sources::SyncedSources;
use crate::coordinator::Coordinator;
use crate::difference::Change;
use crate::dir::FileId;
use crate::end::{At, Destination, Source};
use crate::error::Result;
use crate::filter::{Scope, Selection, Side};
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::names::Index;
use crate::ops::choice::{EmptyDirectories, Place, Search};
use crate::ops::pair::TreePath;
use crate::policy::Event;
use crate::run::{Counter, Run, SpreadCounter};

/// The walks of a sync. Most need only the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    First,
    /// The destination was full before the first had deleted all that it could.
    Retry,
    /// Over the hard links that an earlier pass has deferred.
    Links,
    /// Over the directories in which something is to be deleted after all copying.
    Prune,
}

impl Pass {
    /// Whether it goes to directories that an earlier pass has finished, for one purpose.
    pub fn is_revisit(self) -> bool {
        matches!(self, Self::Links | Self::Prune)
    }
}

/// Fails if two directories that a link has led to overlap. The flag says whether all that is in
/// the first is taken.
pub(super) type CheckApart<'a> = &'a (dyn Fn([&Path; 2], bool) -> Result<()> + Sync);

/// The numbers of a [`SyncReport`](super::SyncReport) that go beyond the changes.
#[derive(Default)]
pub(super) struct Totals {
    pub vanished: Counter,
    pub copied_files: SpreadCounter,
    pub copied_bytes: SpreadCounter,
    pub deleted_bytes: Counter,
    pub space_needed: Counter,
    pub space_freed: Counter,
}

/// What the passes share.
#[derive(Default)]
pub(super) struct State {
    /// By [`Change`].
    pub changes: [Counter; 4],
    pub deferred: Mutex<Vec<PathBuf>>,
    /// The destination was empty, so that no hard link can have a good copy there.
    pub began_empty: AtomicBool,
    /// The first pass has met a full destination, and only deletes from then on.
    pub is_out_of_room: AtomicBool,
    /// Something that was to be deleted stays, so a directory that is not empty is no surprise.
    pub spared_any: AtomicBool,
    pub totals: Totals,
    /// The directories for [`Pass::Prune`].
    pub to_prune: Mutex<Vec<PathBuf>>,
    /// Some of the source could not be listed, so what the destination has may have moved there.
    pub is_source_incomplete: AtomicBool,
    pub empty_directories: EmptyDirectories,
    pub sources: SyncedSources,
    /// When itemizing, the path of the first name of each file that has several.
    pub first_names: Mutex<HashMap<FileId, PathBuf>>,
}

pub(super) struct Syncer<'a, S, D> {
    pub coordinator: &'a Coordinator<'a>,
    pub run: &'a Run<'a>,
    pub options: &'a SyncOptions,
    pub source: &'a S,
    pub destination: &'a D,
    pub state: &'a State,
    pub selection: Option<&'a Selection>,
    pub check_apart: CheckApart<'a>,
    pub pass: Pass,
    /// Added to the ids of files, so that a retry does not find the claims of the first pass.
    pub first_variant: u32,
}

impl<S, D> Clone for Syncer<'_, S, D> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

/// A directory of the walk.
pub(super) enum Directory<S, D> {
    Pair(Box<Pair<S, D>>),
    Pruned(Pruned<D>),
}

/// A directory of the source and its counterpart.
pub(super) struct Pair<S, D> {
    pub source: S,
    pub metadata: Metadata,
    /// `None` in a dry run, if it would have been created.
    pub destination: Option<Arc<D>>,
    /// The destination's metadata, as it was found or made.
    pub found: Metadata,
    pub is_new: bool,
    /// Whether the source gives it no attributes.
    pub is_placeholder: bool,
    /// With the rules that the source holds, and with those that the destination does.
    pub place: Place,
    pub own_place: Place,
    pub scope: Scope,
    /// The device of the source's operand.
    pub top_device: u64,
    /// Whether it is on a filesystem of the destination in which nothing is deleted.
    pub is_spared: bool,
    /// The source's names, which wait here while the destination is pruned.
    pub waiting: Mutex<Option<Listing>>,
    pub listed: OnceLock<Listings>,
    /// The same directory in each earlier copy that has it.
    pub earlier: Vec<Option<(D, Metadata)>>,
    /// The same directory in the tree of backups.
    pub backups: OnceLock<D>,
}

/// What is kept of the two listings of a [`Pair`].
#[derive(Default)]
pub(super) struct Listings {
    /// The names that the destination had.
    pub present: Index,
    /// Staged names that an entry of the source may resume from.
    pub resumable: Vec<CString>,
    /// Names of the destination that the source lists only in another spelling.
    pub respelt: Vec<CString>,
}

impl<S, D> Pair<S, D> {
    pub fn is_pruning(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    /// Whether the destination surely lacked `name`.
    pub fn lacks(&self, name: &CStr) -> bool {
        self.listed.get().is_some_and(|listed| listed.present.lacks(name))
    }
}

/// A directory of the destination that is being deleted.
pub(super) struct Pruned<D> {
    pub dir: Arc<D>,
    pub place: Place,
    /// The directory that holds it and its name there, unless another process will remove it.
    pub holder: Option<(Arc<D>, CString)>,
    /// Whether the directory that holds it stays.
    pub is_topmost: bool,
    /// Whether a file of the source is to have its name.
    pub is_in_the_way: bool,
    pub removed_any: AtomicBool,
    pub listings: AtomicU32,
    pub backups: OnceLock<D>,
}

impl<D> Pruned<D> {
    pub fn new(dir: D, place: Place, holder: Option<(Arc<D>, CString)>) -> Self {
        let (is_topmost, is_in_the_way, removed_any, listings, backups) = Default::default();
        Self {
            dir: dir.into(),
            place,
            holder,
            is_topmost,
            is_in_the_way,
            removed_any,
            listings,
            backups,
        }
    }
}

/// The directory that holds an entry to back up.
pub(super) struct Holder<'a, S, D> {
    pub path: &'a TreePath,
    /// Its counterpart in the source, if it has one.
    pub source: Option<&'a S>,
    /// Its counterpart in the tree of backups, once that has been needed.
    pub backups: &'a OnceLock<D>,
}

/// One entry to sync.
pub(super) struct Item<'a, S: Source, D: Source> {
    pub source: At<'a, S::Dir>,
    /// `None` in a dry run, below a directory that would have been created.
    pub destination: Option<At<'a, D::Dir>>,
    /// The directories that it is in, unless it is the operand.
    pub parent: Option<&'a Pair<S::Dir, D::Dir>>,
    /// Whether it is a directory that the source gives no attributes.
    pub is_placeholder: bool,
}

impl<S: Source, D: Source> Clone for Item<'_, S, D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Source, D: Source> Copy for Item<'_, S, D> {}

impl<'a, S: Source, D: Source> Item<'a, S, D> {
    /// The entry `name` of `pair`, or with the empty name the pair itself.
    pub fn within(pair: &'a Pair<S::Dir, D::Dir>, name: &'a CStr) -> Self {
        let destination = pair.destination.as_deref().map(|dir| At { dir, name });
        let (source, is_placeholder) =
            (At { dir: &pair.source, name }, name.is_empty() && pair.is_placeholder);
        Self { source, destination, parent: Some(pair), is_placeholder }
    }

    /// The directory that it is in, for a backup.
    pub fn holder(&self) -> Option<Holder<'a, S::Dir, D::Dir>> {
        let pair = self.parent?;
        Some(Holder { path: &pair.place.path, source: Some(&pair.source), backups: &pair.backups })
    }

    /// Its path from the top of the tree. An operand that is a file has its name for that.
    pub fn path(&self) -> PathBuf {
        let own_name = || self.source.entry().file_name().into();
        self.parent.map_or_else(own_name, |pair| pair.place.path.of(self.source.name))
    }
}

/// An entry of the source that is not a directory, and what the destination has for it.
pub(super) struct Leaf<'a, S: Source, D: Source> {
    pub item: Item<'a, S, D>,
    pub metadata: &'a Metadata,
    pub existing: Option<&'a Metadata>,
    pub basis: Option<&'a Basis<'a, D::Dir>>,
}

/// How well an earlier entry of the same type matches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    OtherData,
    SameData,
    /// Its attributes are right too.
    Same,
}

/// The best match for an entry in the earlier copies.
pub(super) struct Basis<'a, D> {
    pub dir: &'a D,
    pub name: Cow<'a, CStr>,
    pub found: Metadata,
    pub likeness: Likeness,
    pub reuse: Reuse,
}

impl<D> Basis<'_, D> {
    pub fn at(&self) -> At<'_, D> {
        At { dir: self.dir, name: &self.name }
    }
}

/// How an entry was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Copied,
    Linked,
    CopiedFromEarlier,
    LinkedToEarlier,
}

/// What became of a [`Leaf`]. The flag says whether it has all the attributes that were required.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// The entry that was there stays.
    Kept(bool),
    Made(Way, bool),
    /// It is left alone, or to the pass over hard links.
    Skipped,
    /// It waits for the pass that follows the deleting.
    OutOfRoom,
}

impl Outcome {
    pub fn made_by(self, way: Way) -> Self {
        if let Self::Made(_, complete) = self { Self::Made(way, complete) } else { self }
    }
}

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Counts and announces a change.
    pub fn note(&self, path: impl FnOnce() -> PathBuf, kind: Kind, change: Change) {
        self.note_change(path, (kind, change), false);
    }

    pub fn note_change(
        &self,
        path: impl FnOnce() -> PathBuf,
        (kind, change): (Kind, Change),
        is_in_the_way: bool,
    ) {
        self.state.changes[change as usize].add(1);
        if self.run.settings.listener.is_some() {
            self.run.emit(Event::Changed { path: &path(), kind, change, is_in_the_way });
        }
    }

    /// In a dry run, counts the storage that an entry would give back.
    pub fn note_freed(&self, old: &Metadata) {
        if self.options.dry_run
            && self.options.backup_suffix().is_none()
            && (old.links < 2 || old.is_dir())
        {
            self.state.totals.space_freed.add(old.allocated);
        }
    }

    pub fn is_first_pass(&self) -> bool {
        self.pass == Pass::First
    }

    /// The device of the source's operand, if it is for the rules to keep the walk there.
    pub fn device_to_stay_on(&self, top_device: u64) -> Option<u64> {
        (self.options.one_file_system && !self.source.stays_on_its_filesystems())
            .then_some(top_device)
    }

    /// Whether the filter takes an entry of the source.
    pub fn sends(&self, pair: &Pair<S::Dir, D::Dir>, name: &CStr, kind: Kind) -> bool {
        pair.place.sends(&self.options.filter, self.source, At { dir: &pair.source, name }, kind)
    }

    /// Whether a directory of the source counts as missing, because it leads to no file.
    pub fn is_pruned_as_empty(&self, pair: &Pair<S::Dir, D::Dir>, name: &CStr) -> bool {
        self.options.transfer.prune_empty && {
            let selection = self.selection.filter(|_| !self.pass.is_revisit());
            let (run, end, filter) = (self.run, self.source, &self.options.filter);
            let search = Search {
                run,
                end,
                filter,
                selection,
                device: self.device_to_stay_on(pair.top_device),
            };
            let scope = selection.map_or(Scope::EVERYTHING, |list| list.below(&pair.scope, name));
            self.state.empty_directories.has(
                &search,
                (&pair.place, At { dir: &pair.source, name }),
                scope,
            )
        }
    }

    /// Whether the filter lets an entry of the destination be deleted.
    pub fn may_delete(
        &self,
        (place, in_deleted_directory): (&Place, bool),
        at: At<'_, D::Dir>,
        kind: Kind,
    ) -> bool {
        let side =
            Side::Receiving { delete_excluded: self.options.delete_excluded, in_deleted_directory };
        place.passes(&self.options.filter, side, at, kind)
    }

    /// Whether what only the destination has in this directory is to be deleted, in some pass.
    pub fn mirrors(&self, pair: &Pair<S::Dir, D::Dir>) -> bool {
        self.options.delete && pair.scope.takes_all_names() && self.source.is_whole(&pair.source)
    }

    /// Whether that is so in this pass.
    pub fn deletes_extras(&self, pair: &Pair<S::Dir, D::Dir>) -> bool {
        self.mirrors(pair)
            && self.pass == if self.options.delete_after { Pass::Prune } else { Pass::First }
    }

    /// What has this entry's name in the destination.
    pub fn existing(&self, item: Item<'_, S, D>) -> Result<Option<Metadata>> {
        let may_exist = |at: &At<'_, D::Dir>| !item.parent.is_some_and(|pair| pair.lacks(at.name));
        item.destination.filter(may_exist).map_or(Ok(None), |at| self.destination.metadata(at))
    }

    /// The entry's place in the destination, unless the job is to change nothing.
    pub fn to_change<'i>(&self, item: Item<'i, S, D>) -> Option<At<'i, D::Dir>> {
        item.destination.filter(|_| !self.options.dry_run)
    }
}
