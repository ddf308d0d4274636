//! One local tree, and how its entries are reached.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use super::LocalDir;
use crate::coordinator::Coordinator;
use crate::dir::{LocalEntry, OpenDir};
use crate::end::{At, User};
use crate::engine::Engine;
use crate::error::Result;
use crate::file::{DirectoryFacts, Writer};
use crate::metadata::Metadata;
use crate::range::DataOptions;
use crate::sys::{self, Inode};

pub(crate) struct LocalEnd<'a> {
    pub(super) engine: &'a Engine<'a>,
    pub(super) coordinator: &'a Coordinator<'a>,
    /// The directory that the operand is relative to.
    pub(super) working: LocalDir,
    pub(super) operand: CString,
    /// Whether the operand stands for its target if it is a symbolic link.
    pub(super) follows_operand: bool,
    /// The other end's operand, if it is a directory of this host. The walk must never enter it.
    pub(super) other: Option<&'a CStr>,
    /// That directory's metadata, from when it was first needed. By then a new one has been made.
    other_metadata: OnceLock<Option<Metadata>>,
    pub(super) writer: Writer<'a>,
    /// Whether the job is to change nothing, not even a mode that keeps it from looking.
    pub(super) dry_run: bool,
    pub(super) user: User,
}

impl<'a> LocalEnd<'a> {
    /// A tree to read.
    pub fn new(coordinator: &'a Coordinator<'a>, operand: CString) -> Self {
        let (engine, (uid, groups)) = (coordinator.engine, sys::credentials());
        let working = engine.dirs.working().dir.clone();
        Self {
            engine,
            coordinator,
            working: LocalDir::known(&engine.dirs, working, DirectoryFacts::default()),
            operand,
            follows_operand: true,
            other: None,
            other_metadata: OnceLock::new(),
            writer: Writer::new(engine, DataOptions::default()),
            dry_run: false,
            user: User { uid, groups },
        }
    }

    /// Makes it a tree that `writer` writes to, or in a dry run would.
    pub fn written_by(self, writer: Writer<'a>, dry_run: bool) -> Self {
        Self { writer, dry_run, follows_operand: false, ..self }
    }

    /// Keeps the walk out of this directory, should it be mounted inside the tree.
    pub fn avoiding(self, other: &'a CStr) -> Self {
        Self { other: Some(other), ..self }
    }

    /// Whether a directory has the inode number of the other end's operand or, with `by_time`, its
    /// time. Only such a one is worth a closer look.
    pub(super) fn may_be_other(&self, directory: &Metadata, by_time: bool) -> bool {
        let look = || sys::stat_at(sys::CWD, self.other?, true).ok();
        self.other_metadata.get_or_init(look).is_some_and(|other| {
            other.identity.inode == directory.identity.inode
                || by_time && other.modified.seconds.abs_diff(directory.modified.seconds) <= 2
        })
    }

    pub(super) fn follows(&self, at: At<'_, LocalDir>) -> bool {
        self.follows_operand && at.dir.dir().depth() == 0
    }

    /// Runs `work` on an entry while its directory is open.
    pub(super) fn with<T>(
        &self,
        at: At<'_, LocalDir>,
        work: impl FnOnce(LocalEntry<'_>) -> Result<T>,
    ) -> Result<T> {
        work(at.dir.open()?.entry(at.name))
    }

    pub(super) fn inode<'e>(&self, at: At<'_, LocalDir>, entry: LocalEntry<'e>) -> Inode<'e> {
        if at.name.is_empty() {
            Inode::Open(entry.parent.fd())
        } else {
            entry.inode(self.follows(at))
        }
    }

    /// The open directory in which to try what the storage at an entry can do.
    pub(super) fn holder(&self, at: At<'_, LocalDir>) -> Option<OpenDir> {
        self.engine.dirs.holder_of(at.dir.open().ok()?.entry(at.name)).ok()
    }

    /// Gives an entry's owner rights that a change needs. Returns whether its mode was changed; if
    /// that is refused then so is the change, which says so.
    pub(super) fn unlock(&self, inode: Inode<'_>, mode: u32, rights: u32) -> bool {
        self.user.uid != 0
            && !self.dry_run
            && mode & rights != rights
            && inode.set_mode(mode | rights).is_ok()
    }
}
