//! The directories that an operation has open, within a budget of descriptors.
//!
//! A directory that nobody is using may be closed at any time. It is reopened from its nearest
//! open ancestor, or from a child, and must then prove to be the same inode.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::extra::MountPool;
use super::open::open_directory;
use super::{Dir, ExtraMounts, LocalEntry, OpenDir};
use crate::error::{Operation, Result};
use crate::lock::lock;
use crate::metadata::Metadata;
use crate::storage::{Mount, Mounts};
use crate::sys::{self, Errno, OFlags};

/// Descriptors left to the rest of the process.
const RESERVED: usize = 16;
/// The most that a worker holds: two directories, and two entries of them or a link's directory.
const PER_WORKER: usize = 5;
/// More open directories save a little reopening and cost kernel memory.
const MOST_OPEN: usize = 8192;

pub(crate) struct Dirs {
    pub mounts: Arc<Mounts>,
    pub extra: MountPool,
    /// Oldest first. Some may have been closed since.
    open: Mutex<VecDeque<Weak<Dir>>>,
    most_open: usize,
    most_workers: usize,
    working: OpenDir,
}

impl Dirs {
    pub fn new(mounts: Arc<Mounts>, extra: ExtraMounts) -> Self {
        let budget = sys::descriptor_limit().saturating_sub(RESERVED);
        let most_open = (budget / 3).clamp(2, MOST_OPEN);
        Self {
            mounts,
            extra: MountPool::new(extra, most_open / 2),
            open: Mutex::default(),
            most_open,
            most_workers: (budget / 3 * 2 / PER_WORKER).max(1),
            working: OpenDir { dir: Arc::new(Dir::working()), fd: None },
        }
    }

    /// The mount of an entry that has this metadata.
    pub fn mount_of(&self, entry: LocalEntry<'_>, metadata: &Metadata) -> Arc<Mount> {
        let (parent, device) = (&entry.parent.dir, metadata.identity.device);
        let is_beside = parent.identity().is_some_and(|parent| parent.device == device);
        let look = || {
            let flags = if metadata.is_symlink() { OFlags::NOFOLLOW } else { OFlags::empty() };
            let pinned = sys::open(entry.parent.fd(), entry.name, OFlags::PATH | flags).ok()?;
            Some(self.mounts.of((pinned.as_fd(), sys::stat(pinned.as_fd()).ok()?.identity.device)))
        };
        let known = parent.mount().filter(|_| is_beside).cloned();
        let found = known.or_else(|| self.mounts.known(device)).or_else(look);
        found.unwrap_or_else(|| Mount::unknown().into())
    }

    /// Opens the directory that holds an entry, which need not exist.
    pub fn holder_of(&self, entry: LocalEntry<'_>) -> sys::Result<OpenDir> {
        match entry.depth() {
            0 => Ok(self.open_unlisted(self.working.entry(&entry.sibling(b".")?), true)?.0),
            _ => Ok(entry.parent.clone()),
        }
    }

    /// The directory that operands are relative to.
    pub fn working(&self) -> &OpenDir {
        &self.working
    }

    /// How many workers the descriptors suffice for.
    pub fn most_workers(&self) -> usize {
        self.most_workers
    }

    /// How many pairs of directories can wait for workers without being closed.
    pub fn most_waiting(&self) -> usize {
        (self.most_open / 4).min(1024)
    }

    /// Makes room for descriptors, which is much cheaper before threads start.
    pub fn reserve(&self) {
        if let Ok(any) = open_directory((sys::CWD, c"/"), true, OFlags::PATH) {
            sys::reserve_descriptors(any.as_fd(), (self.most_open * 3).min(MOST_OPEN) - 1);
        }
    }

    /// Opens a directory, and fails with `EACCES` if it cannot be listed.
    pub fn open(&self, entry: LocalEntry<'_>, follow: bool) -> sys::Result<(OpenDir, Metadata)> {
        let fd = self.with_room(|| open_directory(entry.at(), follow, OFlags::RDONLY))?;
        self.adopt(entry, follow, fd)
    }

    /// Opens a directory whose names will be used but need not be listed.
    pub fn open_unlisted(
        &self,
        entry: LocalEntry<'_>,
        follow: bool,
    ) -> sys::Result<(OpenDir, Metadata)> {
        let fd = self.open_any(entry.at(), follow)?;
        self.adopt(entry, follow, fd)
    }

    fn open_any(&self, at: sys::At<'_>, follow: bool) -> sys::Result<OwnedFd> {
        self.with_room(|| match open_directory(at, follow, OFlags::RDONLY) {
            Err(Errno::ACCESS) => open_directory(at, follow, OFlags::PATH),
            result => result,
        })
    }

    fn adopt(
        &self,
        entry: LocalEntry<'_>,
        follow: bool,
        fd: OwnedFd,
    ) -> sys::Result<(OpenDir, Metadata)> {
        let metadata = sys::stat(fd.as_fd())?;
        let (parent, identity) = (&entry.parent.dir, metadata.identity);
        let is_beside = parent.identity().is_some_and(|parent| parent.device == identity.device);
        let mount = parent.mount().filter(|_| is_beside).cloned();
        let mount = mount.unwrap_or_else(|| self.mounts.of((fd.as_fd(), identity.device)));
        let names = (entry.name, entry.final_name);
        let dir = Arc::new(Dir::below(parent, names, follow, (identity, mount)));
        Ok((self.keep(&dir, fd), metadata))
    }

    /// Gets a directory's descriptor, reopening it if need be.
    pub fn get(&self, dir: &Arc<Dir>) -> sys::Result<OpenDir> {
        let mut closed = Vec::new();
        let mut nearest = dir;
        let mut open = loop {
            let fd = lock(&nearest.fd).clone();
            match nearest.parent() {
                Some(parent) if fd.is_none() => {
                    closed.push(std::mem::replace(&mut nearest, parent))
                }
                _ => break OpenDir { dir: Arc::clone(nearest), fd },
            }
        };
        for (distance, dir) in closed.into_iter().enumerate().rev() {
            // Where numbers are made up, a directory gets a new one once the kernel forgets it.
            let reopen = |name| match self.open_any((open.fd(), name), dir.follows())? {
                fd if dir.has_lasting_inodes() => verified(dir, fd),
                fd => Ok(fd),
            };
            let fd = match (reopen(dir.name()), &dir.final_name) {
                (Err(Errno::NOENT), Some(final_name)) => reopen(final_name),
                (result, _) => result,
            };
            // Keeping the whole way open would close the other tree of a copy, whose turn is next.
            // These few are enough to make the way to any ancestor short.
            let has_room = || (distance.ilog2() as usize) < self.most_open / 8;
            open = match distance == 0 || distance.is_power_of_two() && has_room() {
                true => self.keep(dir, fd?),
                false => OpenDir { dir: Arc::clone(dir), fd: Some(Arc::new(fd?)) },
            };
        }
        Ok(open)
    }

    /// Like [`Self::get`], for a directory that is being walked.
    pub fn reopen(&self, dir: &Arc<Dir>) -> Result<OpenDir> {
        self.get(dir).map_err(|errno| dir.error(Operation::List, errno))
    }

    /// Closes a directory that is finished. Its parent is needed next, and the way up is one call
    /// where the way down from an open ancestor may be thousands.
    pub fn close(&self, dir: &Dir) {
        self.extra.leave(dir);
        let Some(fd) = lock(&dir.fd).take() else { return };
        if let Some(parent) = dir.parent()
            && parent.parent().is_some()
            && lock(&parent.fd).is_none()
            && let Ok(above) = open_directory((fd.as_fd(), c".."), false, OFlags::RDONLY)
            && let Ok(above) = verified(parent, above)
        {
            self.keep(parent, above);
        }
    }

    fn keep(&self, dir: &Arc<Dir>, fd: OwnedFd) -> OpenDir {
        let fd = Arc::clone(lock(&dir.fd).get_or_insert_with(|| Arc::new(fd)));
        let mut open = lock(&self.open);
        open.push_back(Arc::downgrade(dir));
        if open.len() > self.most_open {
            shed(&mut open, self.most_open * 3 / 4);
        }
        OpenDir { dir: Arc::clone(dir), fd: Some(fd) }
    }

    /// Runs a call that opens a descriptor. The budget cannot know what else the process holds,
    /// so when there is no room this closes idle directories and waits for other workers.
    pub fn with_room<T>(&self, mut open: impl FnMut() -> sys::Result<T>) -> sys::Result<T> {
        for attempt in 0..40 {
            match open() {
                Err(Errno::MFILE | Errno::NFILE) => shed(&mut lock(&self.open), 0),
                result => return result,
            }
            std::thread::sleep(Duration::from_millis(attempt));
        }
        open()
    }
}

fn verified(dir: &Dir, fd: OwnedFd) -> sys::Result<OwnedFd> {
    let same = Some(sys::stat(fd.as_fd())?.identity) == dir.identity();
    if same { Ok(fd) } else { Err(Errno::STALE) }
}

/// Closes the oldest idle directories until at most `keep` are open.
fn shed(open: &mut VecDeque<Weak<Dir>>, keep: usize) {
    open.retain(|dir| dir.upgrade().is_some_and(|dir| lock(&dir.fd).is_some()));
    let mut excess = open.len().saturating_sub(keep);
    open.retain(|dir| {
        let Some(dir) = dir.upgrade() else { return false };
        let closed = excess > 0 && lock(&dir.fd).take_if(|fd| Arc::strong_count(fd) == 1).is_some();
        excess -= usize::from(closed);
        !closed
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dir::c_path;

    #[test]
    fn reopening_a_deep_directory_leaves_the_other_tree_open() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(scratch.path().join("d/".repeat(300))).unwrap();
        let dirs = Dirs { most_open: 64, ..Dirs::new(Arc::default(), ExtraMounts::Never) };
        let path = c_path(scratch.path(), Operation::List).unwrap();
        let open_top = || dirs.open(dirs.working().entry(&path), false).unwrap().0;
        let deepest = (0..300)
            .fold(open_top(), |above, _| dirs.open(above.entry(c"d"), false).unwrap().0)
            .dir;
        shed(&mut lock(&dirs.open), 0);
        let other = open_top().dir;
        dirs.get(&deepest).unwrap();
        assert!(lock(&other.fd).is_some());
        assert!(lock(&deepest.parent().unwrap().fd).is_some());
    }
}
