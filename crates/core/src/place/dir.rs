//! Directories, within a budget of descriptors.
//!
//! A directory that nobody is using may be closed at any time. It is reopened from its nearest
//! open ancestor, or from a child, and must then prove to be the same inode.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Entry;
use crate::metadata::{Identity, Metadata};
use crate::run::lock;
use crate::sys::{self, Errno, OFlags};

/// Descriptors left to the rest of the process.
const RESERVED: usize = 16;
/// The most that a worker holds: two directories, and two entries of them or a link's directory.
const PER_WORKER: usize = 5;
/// More open directories save a little reopening and cost kernel memory.
const MOST_OPEN: usize = 8192;

#[derive(Debug)]
pub(crate) struct Dir {
    /// `None` for the working directory, in which operands are names with slashes.
    parent: Option<Arc<Dir>>,
    name: CString,
    /// The name that it is staged for: the one to show, and to look under once it is in place.
    final_name: Option<CString>,
    follow: bool,
    identity: Option<Identity>,
    depth: usize,
    fd: Mutex<Option<Arc<OwnedFd>>>,
}

impl Dir {
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn parent(&self) -> Option<&Arc<Dir>> {
        self.parent.as_ref()
    }

    pub fn name(&self) -> &CStr {
        &self.name
    }

    pub fn follows(&self) -> bool {
        self.follow
    }

    /// `None` for the working directory.
    pub fn identity(&self) -> Option<Identity> {
        self.identity
    }

    pub fn shown_name(&self) -> &CStr {
        self.final_name.as_deref().unwrap_or(&self.name)
    }

    /// Itself and its ancestors up to the operand.
    pub fn lineage(&self) -> impl Iterator<Item = &Dir> {
        std::iter::successors(Some(self), |dir| dir.parent.as_deref())
            .filter(|dir| dir.parent.is_some())
    }

    pub fn descends_from(&self, identity: Identity) -> bool {
        self.lineage().any(|dir| dir.identity == Some(identity))
    }

    /// Its path, to show.
    pub fn path(&self) -> std::path::PathBuf {
        self.path_of(None)
    }

    pub fn path_of(&self, name: Option<&CStr>) -> std::path::PathBuf {
        use std::os::unix::ffi::OsStringExt;
        let names: Vec<_> = name
            .filter(|name| !name.is_empty())
            .into_iter()
            .chain(self.lineage().map(Dir::shown_name))
            .collect();
        let mut path = Vec::new();
        for name in names.iter().rev() {
            path.truncate(super::with_one_slash(&path).len());
            if !path.is_empty() && !path.ends_with(b"/") {
                path.push(b'/');
            }
            path.extend_from_slice(name.to_bytes());
        }
        std::ffi::OsString::from_vec(path).into()
    }

    fn verified(&self, fd: OwnedFd) -> sys::Result<OwnedFd> {
        let same = Some(sys::stat(fd.as_fd())?.identity) == self.identity;
        if same { Ok(fd) } else { Err(Errno::STALE) }
    }
}

impl Drop for Dir {
    /// Unlinks the chain of ancestors in a loop, because a tree may be deeper than the stack.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut dir) = parent.and_then(Arc::into_inner) {
            parent = dir.parent.take();
        }
    }
}

/// A directory that stays open while this value lives.
#[derive(Clone, Debug)]
pub(crate) struct OpenDir {
    pub dir: Arc<Dir>,
    fd: Option<Arc<OwnedFd>>,
}

impl OpenDir {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().map_or(sys::CWD, |fd| fd.as_fd())
    }

    pub fn entry<'a>(&'a self, name: &'a CStr) -> Entry<'a> {
        Entry { parent: self, name, final_name: None }
    }

    /// The directory as an entry, for errors to name.
    pub fn itself(&self) -> Entry<'_> {
        self.entry(c"")
    }
}

/// The directories that an operation has open.
pub(crate) struct Dirs {
    /// Oldest first. Some may have been closed since.
    open: Mutex<VecDeque<Weak<Dir>>>,
    most_open: usize,
    most_workers: usize,
    working: OpenDir,
}

impl Dirs {
    pub fn new() -> Self {
        let budget = sys::descriptor_limit().saturating_sub(RESERVED);
        let working = Dir {
            parent: None,
            name: CString::default(),
            final_name: None,
            follow: true,
            identity: None,
            depth: 0,
            fd: Mutex::default(),
        };
        Self {
            open: Mutex::default(),
            most_open: (budget / 3).clamp(2, MOST_OPEN),
            most_workers: (budget / 3 * 2 / PER_WORKER).max(1),
            working: OpenDir { dir: Arc::new(working), fd: None },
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
    pub fn open(&self, entry: Entry<'_>, follow: bool) -> sys::Result<(OpenDir, Metadata)> {
        let fd = self.with_room(|| open_directory(entry.at(), follow, OFlags::RDONLY))?;
        self.adopt(entry, follow, fd)
    }

    /// Opens a directory whose names will be used but need not be listed.
    pub fn open_unlisted(
        &self,
        entry: Entry<'_>,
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
        entry: Entry<'_>,
        follow: bool,
        fd: OwnedFd,
    ) -> sys::Result<(OpenDir, Metadata)> {
        let metadata = sys::stat(fd.as_fd())?;
        let dir = Arc::new(Dir {
            parent: Some(Arc::clone(&entry.parent.dir)),
            name: entry.name.into(),
            final_name: entry.final_name.map(Into::into),
            follow,
            identity: Some(metadata.identity),
            depth: entry.parent.dir.depth + 1,
            fd: Mutex::default(),
        });
        Ok((self.keep(&dir, fd), metadata))
    }

    /// Gets a directory's descriptor, reopening it if need be.
    pub fn get(&self, dir: &Arc<Dir>) -> sys::Result<OpenDir> {
        let mut closed = Vec::new();
        let mut nearest = dir;
        let mut open = loop {
            let fd = lock(&nearest.fd).clone();
            match &nearest.parent {
                Some(parent) if fd.is_none() => {
                    closed.push(std::mem::replace(&mut nearest, parent))
                }
                _ => break OpenDir { dir: Arc::clone(nearest), fd },
            }
        };
        for dir in closed.into_iter().rev() {
            let reopen = |name| dir.verified(self.open_any((open.fd(), name), dir.follow)?);
            let fd = match (reopen(&dir.name), &dir.final_name) {
                (Err(Errno::NOENT), Some(final_name)) => reopen(final_name),
                (result, _) => result,
            };
            open = self.keep(dir, fd?);
        }
        Ok(open)
    }

    /// Closes a directory that is finished. Its parent is needed next, and the way up is one call
    /// where the way down from an open ancestor may be thousands.
    pub fn close(&self, dir: &Dir) {
        let Some(fd) = lock(&dir.fd).take() else { return };
        if let Some(parent) = &dir.parent
            && parent.parent.is_some()
            && lock(&parent.fd).is_none()
            && let Ok(above) = open_directory((fd.as_fd(), c".."), false, OFlags::RDONLY)
            && let Ok(above) = parent.verified(above)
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

fn open_directory((dir, name): sys::At<'_>, follow: bool, access: OFlags) -> sys::Result<OwnedFd> {
    let flags = access | OFlags::DIRECTORY;
    sys::open(dir, name, if follow { flags } else { flags | OFlags::NOFOLLOW })
}
