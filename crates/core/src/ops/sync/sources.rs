//! Removing the sources that have been synced.
//!
//! The sync notes each one's path and state, as keyed hashes, and has its copy flushed. When all
//! flushing has succeeded, a walk of its own removes those that are still in that state.

use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::dir::{Turn, queue_limit};
use crate::end::{At, Mention, Source};
use crate::error::{Cause, Operation, Result};
use crate::file::Scratch;
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::ops::pair::TreePath;
use crate::policy::Event;
use crate::run::{Counter, Run};
use crate::tree::{Leave, Listed, Visit, Visitor};

/// Stands for a directory, where a file has the hash of its state.
const DIRECTORY: u64 = 0;

#[derive(Default)]
pub(super) struct SyncedSources {
    keys: RandomState,
    states: Mutex<HashMap<u64, u64>>,
    /// A directory's names could not be made durable, so no copy is known to be safe.
    pub is_in_doubt: AtomicBool,
    pub removed: Counter,
}

impl SyncedSources {
    /// Removing one name of a file changes the `ctime` of the others, so theirs does not count.
    fn state(&self, metadata: &Metadata, with_ctime: bool) -> u64 {
        let Metadata { kind, mode, uid, gid, size, modified, changed, .. } = *metadata;
        self.keys.hash_one((kind, mode, uid, gid, size, modified, with_ctime.then_some(changed)))
            | 1
    }

    /// Notes a file whose copy is complete and is being flushed, or a directory that holds some.
    pub fn add(&self, path: &Path, metadata: &Metadata) {
        let state =
            if metadata.is_dir() { DIRECTORY } else { self.state(metadata, metadata.links < 2) };
        lock(&self.states).insert(self.keys.hash_one(path), state);
    }

    pub fn are_safe(&self) -> bool {
        !self.is_in_doubt.load(Relaxed) && !lock(&self.states).is_empty()
    }
}

pub(super) struct Remover<'a, S> {
    pub run: &'a Run<'a>,
    pub source: &'a S,
    pub synced: &'a SyncedSources,
}

type Visited<S> = Visit<(<S as Source>::Dir, TreePath)>;

impl<S: Source> Remover<'_, S> {
    fn visit(
        &self,
        at: At<'_, S::Dir>,
        path: &Path,
        below: impl FnOnce() -> TreePath,
    ) -> Result<Visited<S>> {
        let synced = self.synced;
        let state = lock(&synced.states).get(&synced.keys.hash_one(path)).copied();
        match state {
            None => {}
            Some(DIRECTORY) => {
                let is_found = at.entry().depth() > 0 && self.source.mention(at) == Mention::None;
                if is_found && at.entry().metadata(false).is_ok_and(|own| own.is_symlink()) {
                    let why =
                        Cause::Invalid("it is a link, and what it leads to is outside the source");
                    return Err(at.entry().error(Operation::Remove, why));
                }
                let (dir, _) = self.source.enter(at)?;
                let queue_limit = queue_limit(false, self.source.is_remote(&dir));
                return Ok(Visit::Descend { directory: (dir, below()), queue_limit });
            }
            Some(state) => {
                let kind = std::cell::Cell::new(Kind::File);
                self.source.consume(at, &|now| {
                    kind.set(now.kind);
                    [true, false].iter().any(|&with_ctime| synced.state(now, with_ctime) == state)
                })?;
                synced.removed.add(1);
                self.run.emit(Event::Removed { entry: at.entry(), kind: kind.get() });
            }
        }
        Ok(Visit::Done)
    }
}

impl<S: Source> Visitor for Remover<'_, S> {
    type Directory = (S::Dir, TreePath);

    fn operand(&self, _: usize, _: &mut Turn<'_>, _: &mut Scratch) -> Visited<S> {
        Visit::or_report(self.run, self.visit(self.source.top(), ".".as_ref(), TreePath::default))
    }

    fn entry(
        &self,
        (dir, path): &Self::Directory,
        (name, _): (&CStr, Option<Kind>),
        _: &mut Turn<'_>,
        _: &mut Scratch,
    ) -> Visited<S> {
        self.run.tally.entries_aside.sub(1);
        Visit::or_report(self.run, self.visit(At { dir, name }, &path.of(name), || path.join(name)))
    }

    fn list(&self, (dir, _): &Self::Directory) -> Listed {
        let listed =
            Listed::or_report(self.run, self.source.list(dir, &mut || ()).map(Listed::whole));
        self.run.tally.entries_aside.add(listed.names.len() as u64);
        listed
    }

    fn leave(&self, (dir, _): &Self::Directory, _: bool) -> Leave {
        self.source.leave(dir);
        Leave::Done
    }
}
