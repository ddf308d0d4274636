//! One local tree, and how its entries are reached.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use super::{LocalDir, RunLock};
use crate::coordinator::Coordinator;
use crate::dir::{LocalEntry, OpenDir};
use crate::end::{At, User};
use crate::engine::Engine;
use crate::error::Result;
use crate::file::{DirectoryFacts, Writer};
use crate::metadata::Metadata;
use crate::options::{LinkOptions, is_unsafe_link};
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
    pub(super) links: LinkOptions,
    /// The other end's operands that are directories of this host. The walk must never enter them.
    others: &'a [CString],
    /// Their metadata, from when it was first needed. By then a new one has been made.
    others_metadata: OnceLock<Vec<Option<Metadata>>>,
    pub(super) lock: Option<&'a RunLock>,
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
            links: LinkOptions::default(),
            others: &[],
            others_metadata: OnceLock::new(),
            lock: None,
            writer: Writer::new(engine, DataOptions::default()),
            dry_run: false,
            user: User { uid, groups },
        }
    }

    /// Makes it a tree that `writer` writes to, or in a dry run would.
    pub fn written_by(self, writer: Writer<'a>, dry_run: bool) -> Self {
        Self { writer, dry_run, follows_operand: false, ..self }
    }

    /// Makes it follow the symbolic links in the tree that `links` names.
    pub fn following(self, links: LinkOptions) -> Self {
        Self { links, ..self }
    }

    /// Makes it treat an operand that is a symbolic link like any link in a tree.
    pub fn taking_operand_as_it_is(self) -> Self {
        Self { follows_operand: false, ..self }
    }

    /// Keeps the walk out of these directories, should they be mounted inside the tree.
    pub fn avoiding(self, others: &'a [CString]) -> Self {
        Self { others, ..self }
    }

    /// Lets it ask `lock` about other runs.
    pub fn locked_by(self, lock: Option<&'a RunLock>) -> Self {
        Self { lock, ..self }
    }

    /// The other end's operands that have this directory's inode number or, with `by_time`, its
    /// time. Only those are worth a closer look.
    pub(super) fn others_like(&self, own: &Metadata, by_time: bool) -> impl Iterator<Item = &CStr> {
        let look = |other: &CString| sys::stat_at(sys::CWD, other, true).ok();
        let known = self.others_metadata.get_or_init(|| self.others.iter().map(look).collect());
        let is_alike = move |other: Metadata| {
            other.identity.inode == own.identity.inode
                || by_time && other.modified.seconds.abs_diff(own.modified.seconds) <= 2
        };
        let alike = self.others.iter().zip(known).filter(move |it| it.1.is_some_and(is_alike));
        alike.map(|(other, _)| other.as_c_str())
    }

    /// Whether an entry stands for its target, should it be a symbolic link.
    pub(super) fn follows(&self, entry: LocalEntry<'_>) -> bool {
        let LinkOptions { follow_all, follow_directories, follow_unsafe, .. } = self.links;
        let is_unsafe =
            |target: CString| is_unsafe_link(target.as_bytes(), entry.depth().max(1) - 1);
        self.follows_operand && entry.depth() == 0
            || follow_all
            || (follow_directories || follow_unsafe)
                && sys::read_link(entry.at().0, entry.name).is_ok_and(|target| {
                    follow_unsafe && is_unsafe(target)
                        || follow_directories && entry.stat(true).is_ok_and(|it| it.is_dir())
                })
    }

    /// Runs `work` on an entry while its directory is open.
    pub(super) fn with<T>(
        &self,
        at: At<'_, LocalDir>,
        work: impl FnOnce(LocalEntry<'_>) -> Result<T>,
    ) -> Result<T> {
        work(at.dir.open()?.entry(at.name))
    }

    pub(super) fn inode<'e>(&self, entry: LocalEntry<'e>) -> Inode<'e> {
        if entry.name.is_empty() {
            Inode::Open(entry.parent.fd())
        } else {
            entry.inode(self.follows(entry))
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
