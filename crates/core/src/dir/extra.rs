//! Spreading the names of one directory over [extra mounts](MountRecipe) of its share.
//!
//! Each mount gives one more view of the directory: a descriptor with a lock of its own. A view
//! admits a few workers at a time, each of which holds a [`Seat`]. The others wait here, and not in
//! the kernel for one view's lock, so a view that is added later can take them.
//!
//! Invariants:
//! - A view is used only once it has proved to be the same directory.
//! - The mounts do not share a cache, so the user's is refreshed when a directory is left.
//! - Whatever is refused, the work goes on through the user's mount and nothing is reported.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use super::{Dir, OpenDir, Turn};
use crate::lock::lock;
use crate::storage::{Filesystem, MountRecipe};
use crate::sys;

/// The most extra mounts of one share that a job makes unasked.
const MOST_UNASKED: usize = 16;
/// A mount takes about this many round trips to make, and so pays for itself after as many names.
const NAMES_PER_MOUNT: usize = 20;
/// Workers at one view: one holds the lock, one waits for it, and the others write and close.
const SEATS: usize = 4;

/// Whether a job mounts an NFS share several times, to work in one directory through all of them.
///
/// The client takes one name for each round trip in a directory, and each mount multiplies that.
/// The mounts are private, have the options of the user's, and end with the job. Making them takes
/// `CAP_SYS_ADMIN`; without it the job is slower and has the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExtraMounts {
    /// In directories that the job has made, while many names wait for one.
    #[default]
    Auto,
    /// Nowhere.
    Never,
    /// Up to this many, also in existing directories and for removal. A program on this host that
    /// has a removed or replaced file open then loses it at once, as if another host had removed
    /// it. At most [`ExtraMounts::MAX`] are made.
    UpTo(usize),
}

impl ExtraMounts {
    /// The most extra mounts of one share.
    pub const MAX: usize = 64;
}

/// The extra mounts of one operation.
pub(crate) struct MountPool {
    setting: ExtraMounts,
    /// By the number of the user's mount.
    shares: Mutex<HashMap<u64, Arc<Share>>>,
    /// By the address of the directory.
    directories: Mutex<HashMap<usize, Entered>>,
    descriptors_left: AtomicUsize,
    mounted: AtomicUsize,
}

/// A directory, held so that its address stays its own, and its views if it can have any.
type Entered = (Arc<Dir>, Option<Arc<Views>>);

struct Share {
    recipe: MountRecipe,
    roots: [OnceLock<Option<OwnedFd>>; ExtraMounts::MAX],
    refused: AtomicBool,
}

struct Views {
    share: Arc<Share>,
    /// The directory on the user's mount.
    own: OpenDir,
    state: Mutex<State>,
    seat_free: Condvar,
}

struct State {
    /// Each view and the workers at it. The first is on the user's mount.
    ready: Vec<(OpenDir, usize)>,
    /// Extra views that are ready, being opened, or have failed.
    begun: usize,
}

/// A worker's permit to use one view of a directory.
pub(crate) struct Seat {
    pub view: OpenDir,
    views: Arc<Views>,
    index: usize,
}

impl Seat {
    pub fn is_on_extra_mount(&self) -> bool {
        self.index > 0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.views.state).ready[self.index].1 -= 1;
        self.views.seat_free.notify_one();
    }
}

impl MountPool {
    pub(super) fn new(setting: ExtraMounts, descriptors: usize) -> Self {
        let (shares, directories, mounted) = Default::default();
        Self { setting, shares, directories, descriptors_left: descriptors.into(), mounted }
    }

    /// How many extra mounts have been made.
    pub fn mounted(&self) -> usize {
        self.mounted.load(Relaxed)
    }

    /// Counts the mounts of a job that is part of this one.
    pub fn count_in(&self, mounts: usize) {
        self.mounted.fetch_add(mounts, Relaxed);
    }

    /// Waits for a seat from which to make or remove one name in `dir`, which the job has made if
    /// `is_new`. Returns `None` if there is only the user's mount.
    pub fn seat(&self, dir: &OpenDir, is_new: bool, turn: &Turn<'_>) -> Option<Seat> {
        let wanted = match self.setting {
            _ if dir.dir.mount()?.filesystem != Filesystem::Nfs => return None,
            ExtraMounts::Auto if is_new => (turn.backlog() / NAMES_PER_MOUNT).min(MOST_UNASKED),
            ExtraMounts::UpTo(most) => (turn.backlog() / SEATS).min(most).min(ExtraMounts::MAX),
            _ => return None,
        };
        let views = self.views(dir, wanted > 0 && turn.is_contended())?;
        let mut state = lock(&views.state);
        loop {
            let refused = views.share.refused.load(Relaxed);
            let workers = state.ready.iter().map(|view| view.1).enumerate();
            let (index, workers) = workers.min_by_key(|view| view.1)?;
            if refused && state.ready.len() == 1 {
                return None;
            } else if workers < SEATS {
                state.ready[index].1 += 1;
                let view = state.ready[index].0.clone();
                drop(state);
                return Some(Seat { view, views, index });
            } else if state.begun < wanted && !refused && self.take_descriptor() {
                let number = state.begun;
                state.begun += 1;
                drop(state);
                let view = self.open_view(&views, number);
                state = lock(&views.state);
                state.ready.extend(view.map(|view| (view, 0)));
                views.seat_free.notify_all();
            } else {
                state = views.seat_free.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn views(&self, open: &OpenDir, may_begin: bool) -> Option<Arc<Views>> {
        let (mut directories, key) = (lock(&self.directories), Arc::as_ptr(&open.dir).addr());
        if !may_begin && !directories.contains_key(&key) {
            return None;
        }
        let begin = || {
            let share = self.share(open).filter(|share| !share.refused.load(Relaxed))?;
            let state = State { ready: vec![(open.clone(), 0)], begun: 0 }.into();
            Some(Arc::new(Views { share, own: open.clone(), state, seat_free: Condvar::new() }))
        };
        directories.entry(key).or_insert_with(|| (Arc::clone(&open.dir), begin())).1.clone()
    }

    /// Two mounts of one superblock may differ, as when one is read-only, so each is its own share.
    fn share(&self, open: &OpenDir) -> Option<Arc<Share>> {
        let (id, mut shares) = (sys::mount_id(open.fd())?, lock(&self.shares));
        if let Some(share) = shares.get(&id) {
            return Some(Arc::clone(share));
        }
        let (recipe, roots) = (MountRecipe::of(open.fd()).ok()?, [const { OnceLock::new() }; _]);
        let share = Arc::new(Share { recipe, roots, refused: false.into() });
        Some(Arc::clone(shares.entry(id).or_insert(share)))
    }

    fn take_descriptor(&self) -> bool {
        self.descriptors_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    fn open_view(&self, Views { share, own, .. }: &Views, number: usize) -> Option<OpenDir> {
        let mount = || {
            let root = share.recipe.mount().inspect_err(|_| share.refused.store(true, Relaxed));
            root.inspect(|_| _ = self.mounted.fetch_add(1, Relaxed)).ok()
        };
        let root = share.roots[number].get_or_init(mount).as_ref()?;
        let fd = share.recipe.reach(root.as_fd(), own.fd()).ok()?;
        Some(OpenDir { dir: Arc::clone(&own.dir), fd: Some(fd.into()) })
    }

    /// Closes the views of a directory, and makes the user's mount see what was done through them.
    pub fn leave(&self, dir: &Dir) {
        if dir.mount().is_some_and(|mount| mount.filesystem == Filesystem::Nfs) {
            let left = lock(&self.directories).remove(&std::ptr::from_ref(dir).addr());
            left.and_then(|left| left.1).inspect(|views| self.refresh(views));
        }
    }

    /// Leaves the directories that a stopped job has not.
    pub fn leave_all(&self) {
        let left = std::mem::take(&mut *lock(&self.directories));
        left.into_values().filter_map(|left| left.1).for_each(|views| self.refresh(&views));
    }

    fn refresh(&self, views: &Views) {
        let begun = lock(&views.state).begun;
        self.descriptors_left.fetch_add(begun, Relaxed);
        // The client drops a directory's cached names when it sees that the directory has changed.
        // If asking fails, so does whatever would have used the cache.
        if begun > 0 {
            let _ = sys::stat_uncached(views.own.fd(), c"", true);
        }
    }
}
