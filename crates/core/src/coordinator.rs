//! What all who work on a job must agree on: who visits what, which name of a file is copied first,
//! and a few counts.
//!
//! Normally those are the threads of this process. [`Peers`] is the one seam through which other
//! processes join in, and an operation is written the same way with or without them.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::dir::{FileId, LocalEntry};
use crate::engine::Engine;
use crate::error::Result;
use crate::file::{Claim, FindHelpers, Links, Location};
use crate::lock::lock;
use crate::metadata::Metadata;
use crate::tree::{self, AnyVisitor, Erased, Portable};

/// What a job does with one of its paths.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The job only reads there.
    Read,
    /// The job creates or changes entries there.
    Written,
    /// The job removes it.
    Removed,
}

/// Something that is counted over the whole job.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Count {
    /// The deletions that a sync has wanted.
    Deletions,
    /// The sources that have taken this file of the destination as their copy.
    Takers(FileId),
    /// How often the directory at this path has made way for a file, or a dry run has deleted it.
    DeletionsAt(Vec<u8>),
}

/// Other processes that run the same operation, with the same arguments, on the same storage.
/// Methods that say "together" must be called by all of them, in the same order.
pub trait Peers: FindHelpers {
    /// Whether this process speaks for all. Exactly one does.
    fn is_leader(&self) -> bool;

    /// Says together whether all find the same at these paths. If not, that has been reported.
    fn share_paths(&self, engine: &Engine<'_>, paths: &[(&CStr, Role)]) -> bool;

    /// Says together whether `holds` is true for all.
    fn all(&self, holds: bool) -> bool;

    /// Takes some of everyone's `paths`, and gives all of them the same list, together.
    fn pool_paths(&self, paths: &mut Vec<PathBuf>) -> Vec<PathBuf>;

    /// Walks `operands` operands together. With `ordered`, one process does it alone.
    fn walk(&self, engine: &Engine<'_>, visitor: &AnyVisitor<'_>, operands: usize, ordered: bool);

    /// Turns the id that this host has for `entry` into one that all agree on.
    fn common_id(&self, engine: &Engine<'_>, entry: LocalEntry<'_>, id: FileId) -> FileId;

    /// Claims the file with a common `id`, and waits if another of its names is being copied.
    fn claim<'a>(&'a self, engine: &Engine<'_>, id: &FileId) -> Result<Claim<'a, Location>>;

    /// Adds to a count, and returns what it was.
    fn add(&self, count: &Count, amount: u64) -> u64;
}

/// The shared decisions of one operation: made here, or by its [`Peers`] if it has any.
pub(crate) struct Coordinator<'a> {
    pub engine: &'a Engine<'a>,
    peers: Option<&'a dyn Peers>,
    pub links: Links<Location>,
    counts: Mutex<HashMap<Count, u64>>,
    /// Hashes of ids, since a snapshot has one for every file. A collision costs a needless copy.
    taken: Mutex<HashSet<u64>>,
    keys: RandomState,
}

impl<'a> Coordinator<'a> {
    pub fn new(engine: &'a Engine<'a>, peers: Option<&'a dyn Peers>) -> Self {
        let (links, counts, taken, keys) = Default::default();
        Self { engine, peers, links, counts, taken, keys }
    }

    pub fn helpers(&self) -> Option<&'a dyn FindHelpers> {
        self.peers.map(|peers| peers as _)
    }

    /// Whether what is true of the whole job is for this process to report.
    pub fn reports_for_all(&self) -> bool {
        self.peers.is_none_or(Peers::is_leader)
    }

    /// Whether the job can begin on these paths. If not, that has been reported.
    pub fn can_begin<'p>(&self, paths: impl IntoIterator<Item = (&'p CStr, Role)>) -> bool {
        self.peers.is_none_or(|peers| peers.share_paths(self.engine, &Vec::from_iter(paths)))
    }

    /// Runs a check that every process needs the result of. The others make it only after one has
    /// passed it, so that what is wrong everywhere is reported once.
    pub fn check<T>(&self, check: impl Fn() -> Result<T>) -> Option<T> {
        let check = || check().map_err(|error| self.engine.run.fail(error)).ok();
        let Some(peers) = self.peers else { return check() };
        let first = peers.is_leader().then(check);
        let passed = peers.all(first.as_ref().is_none_or(Option::is_some));
        let own = first.or_else(|| passed.then(check)).flatten();
        peers.all(own.is_some()).then_some(own).flatten()
    }

    /// Whether `holds` is true for any process.
    pub fn any(&self, holds: bool) -> bool {
        self.peers.map_or(holds, |peers| !peers.all(!holds))
    }

    /// Takes the paths for a further walk out of `own`. It may leave some for yet another.
    pub fn pool_paths(&self, own: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        match self.peers {
            Some(peers) => peers.pool_paths(own),
            None => std::mem::take(own),
        }
    }

    pub fn walk<V: Portable<Directory: 'static>>(
        &self,
        visitor: &V,
        operands: usize,
        ordered: bool,
    ) {
        match self.peers {
            Some(peers) => peers.walk(self.engine, &Erased(visitor), operands, ordered),
            None => tree::walk(&self.engine.run, &self.engine.dirs, visitor, operands, ordered),
        }
    }

    pub fn file_id(&self, entry: LocalEntry<'_>, metadata: &Metadata) -> FileId {
        let id = self.engine.dirs.file_id(entry, metadata);
        match self.peers {
            Some(peers) => peers.common_id(self.engine, entry, id),
            None => id,
        }
    }

    /// Claims a file, and waits if another of its names is being copied.
    pub fn claim(&self, id: &FileId) -> Result<Claim<'_, Location>> {
        match self.peers {
            Some(peers) => peers.claim(self.engine, id),
            None => Ok(self.links.claim(id)),
        }
    }

    /// Whether this is the first source to take a file of the destination as its copy.
    pub fn take(&self, id: FileId) -> bool {
        match self.peers {
            Some(peers) => peers.add(&Count::Takers(id), 1) == 0,
            None => lock(&self.taken).insert(self.keys.hash_one(id)),
        }
    }

    pub fn get(&self, count: Count) -> u64 {
        match self.peers {
            Some(peers) => peers.add(&count, 0),
            None => lock(&self.counts).get(&count).copied().unwrap_or(0),
        }
    }

    /// Adds to a count, and returns what it was.
    pub fn add(&self, count: Count, amount: u64) -> u64 {
        if let Some(peers) = self.peers {
            return peers.add(&count, amount);
        }
        let mut counts = lock(&self.counts);
        let count = counts.entry(count).or_default();
        std::mem::replace(count, *count + amount)
    }
}
