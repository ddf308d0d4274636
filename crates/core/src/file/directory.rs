//! A directory that is being filled: making it, what is known about it, and finishing it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::attributes::passes_on_acl;
use super::{Attributes, InitialMode, Keep, Subject};
use crate::dir::{Dir, LocalEntry, OpenDir, Turn};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::names::may_be_short_name;
use crate::storage::Filesystem;
use crate::sys::{self, Inode};

/// What is known about a directory from finding or making it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct DirectoryFacts {
    /// How the job made it; `None` if it was there already.
    pub created: Option<InitialMode>,
    /// Its mode and owner at that time.
    pub mode: u32,
    pub uid: u32,
    /// Whether no two of the names that it is to get could be taken for one.
    pub names_stay_distinct: bool,
}

pub(crate) struct OutputDir {
    pub dir: Arc<Dir>,
    facts: DirectoryFacts,
    names_stay_distinct: AtomicBool,
    passes_on_acl: OnceLock<bool>,
    is_append_only: OnceLock<bool>,
    /// The owner and group that a file gets which is made here.
    pub(super) new_owner: OnceLock<(u32, u32)>,
}

impl OutputDir {
    pub fn with_facts(dir: Arc<Dir>, facts: DirectoryFacts) -> Self {
        let (passes_on_acl, is_append_only, new_owner) = Default::default();
        let names_stay_distinct = facts.names_stay_distinct.into();
        Self { dir, facts, names_stay_distinct, passes_on_acl, is_append_only, new_owner }
    }

    /// A directory that was there already.
    pub fn found(dir: Arc<Dir>, &Metadata { mode, uid, .. }: &Metadata) -> Self {
        Self::with_facts(dir, DirectoryFacts { mode, uid, ..DirectoryFacts::default() })
    }

    /// Makes and opens a directory, in `parent` unless it is an operand. It ends the turn.
    pub fn make(
        engine: &Engine<'_>,
        (entry, parent): (LocalEntry<'_>, Option<&Self>),
        mut initial: InitialMode,
        turn: &mut Turn<'_>,
    ) -> Result<(Self, Metadata)> {
        let failed = |errno| entry.error(Operation::MakeDirectory, errno);
        let filesystem = || engine.dirs.holder_of(entry).ok()?.dir.mount().map(|it| it.filesystem);
        // Files are cheaper to make while nobody else can write there.
        if initial.mode & 0o022 != 0 && filesystem().is_some_and(Filesystem::charges_for_exclusive)
        {
            initial = initial.withholding(0o022 & !sys::umask());
        }
        let is_distinct = parent.is_none_or(Self::names_stay_distinct);
        let made = match is_distinct && !may_be_short_name(entry.name.to_bytes()) {
            true => entry.make_directory(initial.mode),
            false => sys::make_directory(entry.at().0, entry.name, initial.mode),
        };
        made.map_err(failed)?;
        turn.release();
        let (open, made) = engine.dirs.open_unlisted(entry, false).map_err(failed)?;
        // The umask or a default ACL may have taken the owner's own rights. If they cannot be had,
        // creating the contents says so.
        let missing = 0o700 & !made.mode;
        if missing != 0 && Inode::Open(open.fd()).set_mode(made.mode | missing).is_ok() {
            initial.temporary |= missing;
        }
        let mut output = Self::found(open.dir, &made);
        (output.facts.created, output.is_append_only) = (Some(initial), false.into());
        if let Some(&inherited) = parent.and_then(|parent| parent.passes_on_acl.get()) {
            output.passes_on_acl = inherited.into();
        }
        Ok((output, made))
    }

    pub fn facts(&self) -> DirectoryFacts {
        DirectoryFacts { names_stay_distinct: self.names_stay_distinct(), ..self.facts }
    }

    /// Whether this job made it, so that nothing in it can be in the way.
    pub fn is_new(&self) -> bool {
        self.facts.created.is_some()
    }

    pub fn filesystem(&self) -> Filesystem {
        self.dir.mount().map_or(Filesystem::Unknown, |mount| mount.filesystem)
    }

    pub fn names_stay_distinct(&self) -> bool {
        self.names_stay_distinct.load(Relaxed)
    }

    /// Says that no filesystem could take two of the names that it is to get for one.
    pub fn set_names_stay_distinct(&self) {
        self.names_stay_distinct.store(true, Relaxed);
    }

    /// Whether nobody else can reach into it until all in it is finished.
    pub(super) fn is_private(&self) -> bool {
        self.is_new() && self.facts.mode & 0o077 == 0
    }

    /// Whether a name in it stays free until its own entry takes it: the job made it, no other
    /// user can write there, and no two of its names can turn out to be one.
    pub(super) fn keeps_names_free(&self) -> bool {
        self.is_new() && self.facts.mode & 0o022 == 0 && self.names_stay_distinct()
    }

    /// Whether entries that are made in it inherit an ACL. `open` is the directory itself.
    pub fn passes_on_acl(&self, open: &OpenDir) -> bool {
        *self.passes_on_acl.get_or_init(|| passes_on_acl(Inode::Open(open.fd())))
    }

    pub(super) fn is_append_only(&self, open: &OpenDir) -> bool {
        *self.is_append_only.get_or_init(|| sys::is_append_only(open.fd(), c""))
    }

    /// Whether `found` can be a file that has just been made here with `mode`.
    pub(super) fn has_just_made(&self, found: &Metadata, mode: u32) -> bool {
        (found.kind, found.size, found.links) == (Kind::File, 0, 1)
            && (!self.is_new() || found.uid == self.facts.uid && found.mode & 0o7022 & !mode == 0)
    }

    /// The directory itself, to be given attributes.
    pub fn subject<'a>(&self, open: &'a OpenDir, attributes: &Attributes) -> Subject<'a> {
        let keeps_mode = attributes.preserve.mode != Keep::No;
        Subject {
            entry: open.itself(),
            inode: Inode::Open(open.fd()),
            initial: self.facts.created.unwrap_or_default(),
            may_have_acl: keeps_mode && (!self.is_new() || self.passes_on_acl(open)),
        }
    }

    /// Makes its names and attributes durable, by the time that the job's flusher has finished.
    pub fn flush(&self, engine: &Engine<'_>, open: &OpenDir) -> Result<()> {
        let device = self.dir.identity().map_or(u64::MAX, |identity| identity.device);
        let flushed = engine.flusher.flush_directory(&engine.run.mounts, (open.fd(), device));
        flushed.map_err(|errno| self.dir.error(Operation::Flush, errno))
    }
}
