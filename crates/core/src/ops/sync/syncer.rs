//! What a sync knows: about the job, about each directory, and about the entry at hand.

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use super::SyncOptions;
use crate::coordinator::Coordinator;
use crate::difference::Change;
use crate::end::{At, Destination, Source};
use crate::error::Result;
use crate::filter::{Scope, Selection};
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::names::Index;
use crate::ops::pair::TreePath;
use crate::policy::Event;
use crate::run::{Counter, Run};

/// The walks of a sync. Most need only the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    First,
    /// The destination was full before the first had deleted all that it could.
    Retry,
    /// Over the hard links that an earlier pass has deferred.
    Links,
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
}

pub(super) struct Syncer<'a, S, D> {
    pub coordinator: &'a Coordinator<'a>,
    pub run: &'a Run<'a>,
    pub options: &'a SyncOptions,
    pub source: &'a S,
    pub destination: &'a D,
    pub state: &'a State,
    pub selection: Option<&'a Selection>,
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
    pub path: TreePath,
    pub scope: Scope,
    /// The device of the source's operand.
    pub top_device: u64,
    /// Whether it is on a filesystem of the destination in which nothing is deleted.
    pub is_spared: bool,
    /// The source's names, which wait here while the destination is pruned.
    pub waiting: Mutex<Option<Listing>>,
    pub listed: OnceLock<Listings>,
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
    pub path: TreePath,
    /// The directory that holds it and its name there, unless another process will remove it.
    pub holder: Option<(Arc<D>, CString)>,
    /// Whether the directory that holds it stays.
    pub is_topmost: bool,
    pub removed_any: AtomicBool,
    pub listings: AtomicU32,
}

/// One entry to sync.
pub(super) struct Item<'a, S: Source, D: Source> {
    pub source: At<'a, S::Dir>,
    /// `None` in a dry run, below a directory that would have been created.
    pub destination: Option<At<'a, D::Dir>>,
    /// The directories that it is in, unless it is the operand.
    pub parent: Option<&'a Pair<S::Dir, D::Dir>>,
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
        Self { source: At { dir: &pair.source, name }, destination, parent: Some(pair) }
    }

    /// Its path from the top of the tree. An operand that is a file has its name for that.
    pub fn path(&self) -> PathBuf {
        let own_name = || self.source.entry().file_name().into();
        self.parent.map_or_else(own_name, |pair| pair.path.of(self.source.name))
    }
}

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Counts and announces a change.
    pub fn note(&self, path: impl FnOnce() -> PathBuf, kind: Kind, change: Change) {
        self.state.changes[change as usize].add(1);
        if self.run.settings.listener.is_some() {
            self.run.emit(Event::Changed { path: &path(), kind, change });
        }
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
