//! The names of a folder in the order of their keys, a bounded window at a time.
//!
//! A filesystem lists in no useful order, so the first name costs a pass over the folder. Windows
//! of large folders are kept, so that paging costs one pass for many pages.

use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use offcopy_core::unstable::sys;
use offcopy_core::{Identity, Kind, Timestamp};

use super::disk::Dir;
use super::locks::lock;
use super::since_epoch;

/// Names in a window. More cost memory; fewer cost passes over a large folder.
const WINDOW: usize = if cfg!(test) { 3 } else { 50_000 };
const KEPT_WINDOWS: usize = 8;
/// A smaller folder is read again about as fast as a page is described.
const KEEP_FROM: usize = 2000;
/// A folder that changed more lately might change again without its coarse time showing it.
const SETTLED_SECONDS: i64 = 2;

/// The first names from `from` on. A folder's has its slash, which is where its keys sort.
pub struct Window {
    folder: (Identity, Timestamp),
    from: Vec<u8>,
    names: Vec<Box<str>>,
    is_last: bool,
}

impl Window {
    pub fn covers(&self, from: &[u8]) -> bool {
        self.from.as_slice() <= from && (self.is_last || self.first(from).is_some())
    }

    /// The first name that is not before `from`.
    pub fn first(&self, from: &[u8]) -> Option<&str> {
        self.names
            .get(self.names.partition_point(|name| name.as_bytes() < from))
            .map(|name| &**name)
    }
}

#[derive(Default)]
pub struct Windows(Mutex<VecDeque<Arc<Window>>>);

impl Windows {
    /// A window on the files and folders of `dir` that covers `from`.
    pub fn get(&self, dir: &Dir, from: &[u8]) -> sys::Result<Arc<Window>> {
        let stat = sys::stat(dir.as_fd())?;
        let folder = (stat.identity, stat.changed);
        let is_settled = stat.changed.seconds + SETTLED_SECONDS < since_epoch().as_secs() as i64;
        if let Some(kept) = lock(&self.0).iter().find(|w| w.folder == folder && w.covers(from)) {
            return Ok(Arc::clone(kept));
        }
        let (mut first, mut seen, mut is_last) = (BinaryHeap::<Box<str>>::new(), 0, true);
        dir.each_name(|name, kind| {
            seen += 1;
            let name: Box<str> = match kind {
                Kind::File => name.into(),
                Kind::Directory => format!("{name}/").into(),
                _ => return,
            };
            if name.as_bytes() >= from {
                first.push(name);
            }
            if first.len() > WINDOW {
                first.pop();
                is_last = false;
            }
        })?;
        let mut names = first.into_vec();
        names.sort_unstable();
        let window = Arc::new(Window { folder, from: from.into(), names, is_last });
        if is_settled && seen >= KEEP_FROM {
            let mut kept = lock(&self.0);
            kept.truncate(KEPT_WINDOWS - 1);
            kept.push_front(Arc::clone(&window));
        }
        Ok(window)
    }
}
