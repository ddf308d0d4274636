//! The names of a directory in the order of their keys, a bounded window at a time.
//!
//! A filesystem lists in no useful order, so the first name costs a pass over the directory.
//! Windows of large directories are kept, so that paging costs one pass for many pages. Keys that
//! this gateway adds meanwhile are added to them.

use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::ops::Bound;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use offcopy_core::{Identity, Kind, Timestamp};
use rustix::io::Result;

use super::disk::Dir;
use super::format::since_epoch;
use super::locks::lock;

/// Names in a listing's first window on a directory. Each further one is four times as large, so
/// that a single page stays cheap and a long listing takes few passes.
const FIRST_WINDOW: usize = if cfg!(test) { 3 } else { 50_000 };
const LARGEST_WINDOW: usize = 1_000_000;
/// Limits on all kept windows together, for the sake of memory.
const KEPT_NAMES: usize = 2 * LARGEST_WINDOW;
const KEPT_WINDOWS: usize = 32;
/// A smaller directory is read again about as fast as a page is described.
const KEEP_FROM: usize = if cfg!(test) { 2 } else { 2000 };
/// A window is given up when this many names have been added since it was read.
const MOST_ADDED: usize = 50_000;
/// A directory that changed more lately might change again without its coarse time showing it.
const SETTLED_SECONDS: i64 = 2;

/// The names that this gateway has added to a directory since a window on it was begun.
struct Added {
    /// The bucket and the directory, as in `photos/2024/`. Inode numbers may not be unique.
    path: String,
    names: Mutex<BTreeSet<Box<[u8]>>>,
}

/// The first names from `from` on. A directory's has its slash, which is where its keys sort.
pub struct Window {
    read_at: Instant,
    /// What shows that the directory has not changed since, if anything can.
    version: Option<(Identity, Timestamp)>,
    from: Vec<u8>,
    names: Vec<Box<str>>,
    is_last: bool,
    added: Arc<Added>,
}

impl Window {
    pub fn covers(&self, from: &[u8]) -> bool {
        let reaches = |last: &str| from <= last.as_bytes();
        self.from.as_slice() <= from
            && (self.is_last || self.names.last().is_some_and(|last| reaches(last)))
    }

    /// The first name that is not before `from`. It may have been removed since.
    pub fn first(&self, from: &[u8]) -> Option<String> {
        let read = self.names.get(self.names.partition_point(|name| name.as_bytes() < from));
        let added = lock(&self.added.names);
        let added = added.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).next();
        let both = read.map(|name| name.as_bytes()).into_iter().chain(added.map(|name| &**name));
        both.min().map(|name| String::from_utf8_lossy(name).into())
    }
}

#[derive(Default)]
pub struct Windows {
    kept: Mutex<VecDeque<Arc<Window>>>,
    /// Of the kept windows, and of those that are being read or used.
    watched: Mutex<Vec<Weak<Added>>>,
}

impl Windows {
    /// A window that covers `from`, and has all that `dir` held at the time `began`.
    pub fn get(
        &self,
        (dir, path): (&Dir, &str),
        from: &[u8],
        began: Instant,
    ) -> Result<Arc<Window>> {
        let (read_at, stat) = (Instant::now(), dir.refresh()?);
        let is_settled = stat.changed.seconds + SETTLED_SECONDS < since_epoch().as_secs() as i64;
        let version = is_settled.then_some((stat.identity, stat.changed));
        let mut size = FIRST_WINDOW;
        for kept in lock(&self.kept).iter().filter(|kept| kept.added.path == path) {
            if (kept.read_at >= began || version.is_some() && kept.version == version)
                && lock(&kept.added.names).len() < MOST_ADDED
            {
                if kept.covers(from) {
                    return Ok(Arc::clone(kept));
                }
                size = size.max(LARGEST_WINDOW.min(kept.names.len() * 4));
            }
        }
        let added = self.watch(path);
        let (names, total, is_last) = first_names(dir, from, size)?;
        let window = Window { read_at, version, from: from.into(), names, is_last, added };
        let window = Arc::new(window);
        if total >= KEEP_FROM {
            self.keep(&window);
        }
        Ok(window)
    }

    fn watch(&self, path: &str) -> Arc<Added> {
        let added = Arc::new(Added { path: path.into(), names: Mutex::default() });
        let mut watched = lock(&self.watched);
        watched.retain(|added| added.strong_count() > 0);
        watched.push(Arc::downgrade(&added));
        added
    }

    fn keep(&self, window: &Arc<Window>) {
        let (mut kept, mut names) = (lock(&self.kept), 0);
        kept.retain(|old| old.added.path != window.added.path || old.from != window.from);
        kept.truncate(KEPT_WINDOWS - 1);
        kept.push_front(Arc::clone(window));
        kept.retain(|window| {
            names += window.names.len();
            names <= KEPT_NAMES
        });
    }

    pub fn note_new_key(&self, bucket: &str, key: &str) {
        for added in lock(&self.watched).iter().filter_map(Weak::upgrade) {
            let directory = added.path.strip_prefix(bucket).and_then(|path| path.strip_prefix('/'));
            let below = directory.and_then(|directory| key.strip_prefix(directory));
            if let Some(name) = below.and_then(|below| below.split_inclusive('/').next())
                && let mut names = lock(&added.names)
                && names.len() < MOST_ADDED
            {
                names.insert(name.as_bytes().into());
            }
        }
    }
}

/// Up to `most` names from `from` on, the number of all names, and whether none come after these.
fn first_names(dir: &Dir, from: &[u8], most: usize) -> Result<(Vec<Box<str>>, usize, bool)> {
    let (mut first, mut total, mut is_last) = (BinaryHeap::<Box<str>>::new(), 0, true);
    dir.each_name(|name, kind| {
        total += 1;
        let name: Box<str> = match kind {
            Kind::File => name.into(),
            Kind::Directory => format!("{name}/").into(),
            _ => return,
        };
        if name.as_bytes() >= from {
            first.push(name);
        }
        if first.len() > most {
            first.pop();
            is_last = false;
        }
    })?;
    let mut names = first.into_vec();
    names.sort_unstable();
    Ok((names, total, is_last))
}
