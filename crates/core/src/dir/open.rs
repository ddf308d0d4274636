//! A directory of a walk. It can be closed and opened again, and knows its way from the operand.

use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use crate::entry::{Parent, with_one_slash};
use crate::error::{Error, IntoCause, Operation};
use crate::metadata::{Identity, Metadata};
use crate::storage::{Mount, Spelling};
use crate::sys::{self, OFlags};

/// A directory that a walk has entered, whether or not it is open now.
pub struct Dir {
    /// `None` for the working directory, in which operands are names with slashes.
    parent: Option<Arc<Dir>>,
    name: CString,
    /// The name that it is staged for: the one to show, and to look under once it is in place.
    pub(super) final_name: Option<CString>,
    follow: bool,
    /// `None` for the working directory.
    found: Option<(Identity, Arc<Mount>)>,
    depth: usize,
    path_hash: u64,
    pub(super) fd: Mutex<Option<Arc<OwnedFd>>>,
}

impl Dir {
    pub(super) fn working() -> Self {
        let (parent, name, final_name, found, fd) = Default::default();
        Self { parent, name, final_name, follow: true, found, depth: 0, path_hash: 0, fd }
    }

    pub(super) fn below(
        parent: &Arc<Self>,
        (name, final_name): (&CStr, Option<&CStr>),
        follow: bool,
        found: (Identity, Arc<Mount>),
    ) -> Self {
        Self {
            parent: Some(Arc::clone(parent)),
            name: name.into(),
            final_name: final_name.map(Into::into),
            follow,
            found: Some(found),
            depth: parent.depth + 1,
            path_hash: parent.path_hash_of(name),
            fd: Mutex::default(),
        }
    }

    /// A hash of the path of `name`, which takes no longer however deep the directory is.
    pub(crate) fn path_hash_of(&self, name: &CStr) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.path_hash, with_one_slash(name.to_bytes())).hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    pub(crate) fn parent(&self) -> Option<&Arc<Dir>> {
        self.parent.as_ref()
    }

    /// Its name in its parent, or for an operand the whole path.
    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// Whether a symbolic link of that name is followed to reach it.
    pub fn follows(&self) -> bool {
        self.follow
    }

    /// `None` for the working directory.
    pub fn identity(&self) -> Option<Identity> {
        self.found.as_ref().map(|found| found.0)
    }

    /// `None` for the working directory, whose entries may be anywhere.
    pub(crate) fn mount(&self) -> Option<&Arc<Mount>> {
        self.found.as_ref().map(|found| &found.1)
    }

    /// Whether calls in it are likely to wait for a server.
    pub(crate) fn is_remote(&self) -> bool {
        self.mount().is_some_and(|mount| mount.filesystem.is_remote())
    }

    /// Whether it is on a filesystem whose inode numbers stay the same.
    pub fn has_lasting_inodes(&self) -> bool {
        self.mount().is_some_and(|mount| mount.filesystem.has_lasting_inodes())
    }

    pub(crate) fn shown_name(&self) -> &CStr {
        self.final_name.as_deref().unwrap_or(&self.name)
    }

    /// Itself and its ancestors up to the operand.
    pub fn lineage(&self) -> impl Iterator<Item = &Dir> {
        std::iter::successors(Some(self), |dir| dir.parent.as_deref())
            .filter(|dir| dir.parent.is_some())
    }

    pub(crate) fn descends_from(&self, identity: Identity) -> bool {
        self.lineage().any(|dir| dir.identity() == Some(identity))
    }

    /// Its path, to show.
    pub(crate) fn path(&self) -> std::path::PathBuf {
        self.path_of(None)
    }

    pub(crate) fn path_of(&self, name: Option<&CStr>) -> std::path::PathBuf {
        use std::os::unix::ffi::OsStringExt;
        let names: Vec<_> = name
            .filter(|name| !name.is_empty())
            .into_iter()
            .chain(self.lineage().map(Dir::shown_name))
            .collect();
        let mut path = Vec::new();
        for name in names.iter().rev() {
            path.truncate(with_one_slash(&path).len());
            if !path.is_empty() && !path.ends_with(b"/") {
                path.push(b'/');
            }
            path.extend_from_slice(name.to_bytes());
        }
        std::ffi::OsString::from_vec(path).into()
    }

    #[cold]
    pub(crate) fn error(&self, operation: Operation, cause: impl IntoCause) -> Error {
        Error::new(operation, self.path(), cause.into_cause())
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
#[derive(Clone)]
pub struct OpenDir {
    /// The directory.
    pub dir: Arc<Dir>,
    pub(super) fd: Option<Arc<OwnedFd>>,
}

impl OpenDir {
    /// Its descriptor, for calls that are relative to it.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().map_or(sys::CWD, |fd| fd.as_fd())
    }

    /// What it makes of `other` once it holds `name`. If that cannot be tried, only an ordinary
    /// disk is trusted to keep them apart.
    pub(crate) fn spelling(&self, name: &CStr, other: &CStr) -> Spelling {
        let Some(mount) = self.dir.mount() else { return Spelling::Folded };
        let guess =
            if mount.filesystem.is_ordinary() { Spelling::Distinct } else { Spelling::Folded };
        mount.spelling(self.fd(), name, other).unwrap_or(guess)
    }
}

impl Parent for OpenDir {
    fn path_of(&self, name: &CStr) -> std::path::PathBuf {
        self.dir.path_of(Some(name))
    }

    fn depth(&self) -> usize {
        self.dir.depth
    }

    fn metadata_of(&self, name: &CStr, follow: bool) -> sys::Result<Metadata> {
        sys::stat_at(self.fd(), name, follow)
    }

    fn latest_metadata_of(&self, name: &CStr) -> sys::Result<Metadata> {
        sys::stat_uncached(self.fd(), name, false)
    }

    fn path_hash_of(&self, name: &CStr) -> u64 {
        self.dir.path_hash_of(name)
    }

    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> sys::Result<()> {
        let (dir, mut goes_on) = (open_directory((self.fd(), name), false, OFlags::RDONLY)?, true);
        while sys::list(dir.as_fd(), |listed| goes_on = goes_on && each(listed.name))?.is_some()
            && goes_on
        {}
        Ok(())
    }

    fn check_writable(&self, name: &CStr) -> sys::Result<()> {
        sys::check_writable(self.fd(), name)
    }
}

pub(super) fn open_directory(
    (dir, name): sys::At<'_>,
    follow: bool,
    access: OFlags,
) -> sys::Result<OwnedFd> {
    let flags = access | OFlags::DIRECTORY;
    sys::open(dir, name, if follow { flags } else { flags | OFlags::NOFOLLOW })
}
