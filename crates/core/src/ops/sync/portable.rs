//! Describing a sync's directories, so that another process can visit some of their names.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::syncer::{Directory, Listings, Pair, Pruned, Syncer};
use crate::dir::{Dir, OpenDir};
use crate::end::{LocalDir, LocalEnd, Source};
use crate::file::DirectoryFacts;
use crate::filter::Scope;
use crate::listing::Listing;
use crate::metadata::Metadata;
use crate::names::Index;
use crate::ops::choice::Place;
use crate::ops::pair::TreePath;
use crate::sys::{self, Errno};
use crate::tree::{Portable, decode, encode};

/// A directory, for a process that is to visit some of its names.
#[derive(Serialize, Deserialize)]
struct Description {
    path: Vec<u8>,
    facts: DirectoryFacts,
    began_empty: bool,
    /// `None` for a directory that is being deleted.
    pair: Option<PairDescription>,
}

#[derive(Serialize, Deserialize)]
struct PairDescription {
    /// The destination's owner, as it was found or made.
    owner: (u32, u32),
    is_new: bool,
    is_spared: bool,
    is_pruning: bool,
    scope: Scope,
    /// Those of the names to visit that the destination may have.
    present: Vec<CString>,
    resumable: Vec<CString>,
    respelt: Vec<CString>,
}

type LocalDirectory = Directory<LocalDir, LocalDir>;

fn destination(directory: &LocalDirectory) -> Option<&LocalDir> {
    match directory {
        Directory::Pair(pair) => pair.destination.as_deref(),
        Directory::Pruned(pruned) => Some(&pruned.dir),
    }
}

impl Portable for Syncer<'_, LocalEnd<'_>, LocalEnd<'_>> {
    fn operand_paths(&self, _: usize) -> Vec<&CStr> {
        vec![self.source.top().name, self.destination.top().name]
    }

    fn dirs(&self, directory: &LocalDirectory, name: &CStr) -> Vec<(Arc<Dir>, bool)> {
        let (source, may_exist) = match directory {
            Directory::Pair(pair) => (Some((&pair.source, true)), !pair.lacks(name)),
            Directory::Pruned(_) => (None, true),
        };
        let dirs = source.into_iter().chain(destination(directory).map(|dir| (dir, may_exist)));
        dirs.map(|(dir, may_exist)| (Arc::clone(dir.dir()), may_exist)).collect()
    }

    fn describe(&self, directory: &LocalDirectory, names: &Listing) -> Vec<u8> {
        let (path, pair) = match directory {
            Directory::Pruned(pruned) => (&pruned.place.path, None),
            Directory::Pair(pair) => {
                let listed = pair.listed.get_or_init(Listings::default);
                let present = names.iter().filter(|(name, _)| !pair.lacks(name));
                let description = PairDescription {
                    owner: (pair.found.uid, pair.found.gid),
                    is_new: pair.is_new,
                    is_spared: pair.is_spared,
                    is_pruning: pair.is_pruning(),
                    scope: pair.scope.clone(),
                    present: present.map(|(name, _)| name.into()).collect(),
                    resumable: listed.resumable.clone(),
                    respelt: listed.respelt.clone(),
                };
                (&pair.place.path, Some(description))
            }
        };
        let facts = destination(directory).map(LocalDir::facts).unwrap_or_default();
        let began_empty = self.state.began_empty.load(Relaxed);
        encode(&Description { path: path.to_bytes(), facts, began_empty, pair })
    }

    fn attach(&self, dirs: Vec<OpenDir>, description: &[u8]) -> sys::Result<LocalDirectory> {
        let Description { path, facts, began_empty, pair } = decode(description)?;
        let (place, mut dirs) = (Place::from(TreePath::from_bytes(path)), dirs.into_iter());
        let known = |open: OpenDir| LocalDir::known(&self.coordinator.engine.dirs, open.dir, facts);
        self.state.began_empty.fetch_or(began_empty, Relaxed);
        let first = dirs.next().ok_or(Errno::INVAL)?;
        let Some(pair) = pair else {
            return Ok(Directory::Pruned(Pruned::new(known(first), place, None)));
        };
        let metadata = sys::stat(first.fd())?;
        let present = Index::of(&pair.present.iter().map(|name| (&**name, None)).collect());
        Ok(Directory::Pair(Box::new(Pair {
            source: known(first),
            metadata,
            destination: dirs.next().map(|open| known(open).into()),
            found: Metadata { uid: pair.owner.0, gid: pair.owner.1, ..metadata },
            is_new: pair.is_new,
            is_placeholder: false,
            own_place: place.clone(),
            place,
            earlier: Vec::new(),
            backups: Default::default(),
            scope: pair.scope,
            // The device matters only to a job that stays on one, and then this is the one.
            top_device: metadata.identity.device,
            is_spared: pair.is_spared,
            waiting: Mutex::new(pair.is_pruning.then(Listing::default)),
            listed: Listings { present, resumable: pair.resumable, respelt: pair.respelt }.into(),
        })))
    }

    fn detach(&self, directory: &LocalDirectory) -> [bool; 2] {
        destination(directory).inspect(|dir| self.destination.leave(dir));
        match directory {
            Directory::Pair(pair) => {
                pair.destination.as_ref().map(|dir| dir.changes()).unwrap_or_default()
            }
            Directory::Pruned(pruned) => {
                [&pruned.removed_any, &self.state.spared_any].map(|it| it.load(Relaxed))
            }
        }
    }

    fn merge(&self, directory: &LocalDirectory, flags: [bool; 2]) {
        match directory {
            Directory::Pair(pair) => pair.destination.iter().for_each(|dir| dir.add_changes(flags)),
            Directory::Pruned(pruned) => {
                pruned.removed_any.fetch_or(flags[0], Relaxed);
                self.state.spared_any.fetch_or(flags[1], Relaxed);
            }
        }
    }
}
