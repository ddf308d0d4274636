//! What a move has copied, so that it removes that and nothing else.
//!
//! Each entry is kept as a keyed 64-bit hash of its path and state. A changed entry would pass for
//! a copied one about once in 10^13 moves of a million files.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::{Cause, Operation};
use crate::lock::lock;
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::copy::Observer;
use crate::policy::{Policy, Verdict};
use crate::sys::Errno;

pub(super) struct CopiedSources<'a> {
    engine: &'a Engine<'a>,
    keys: RandomState,
    copied: Mutex<HashSet<u64>>,
    /// Inodes that have lost a name to this move, which changed their `ctime`.
    unlinked: Mutex<HashSet<Identity>>,
    complete: Vec<AtomicBool>,
}

impl<'a> CopiedSources<'a> {
    pub fn new(engine: &'a Engine<'a>, operands: usize) -> Self {
        let complete = (0..operands).map(|_| AtomicBool::new(false)).collect();
        let (keys, copied, unlinked) = Default::default();
        Self { engine, keys, copied, unlinked, complete }
    }

    pub fn is_complete(&self, operand: usize) -> bool {
        self.complete[operand].load(Relaxed)
    }

    /// Whether a file keeps its inode number. Its mount was met when it was copied.
    fn has_lasting_inode(&self, metadata: &Metadata) -> bool {
        let mount = self.engine.dirs.mounts.known(metadata.identity.device);
        mount.is_some_and(|mount| mount.filesystem.has_lasting_inodes())
    }

    fn fingerprint(&self, entry: Entry<'_>, metadata: &Metadata, with_ctime: bool) -> u64 {
        let Metadata { kind, identity, mode, uid, gid, size, modified, changed, .. } = *metadata;
        // A directory's size and times are left out, since each entry in it is checked by itself.
        let contents =
            (kind != Kind::Directory).then_some((size, modified, with_ctime.then_some(changed)));
        let identity = self.has_lasting_inode(metadata).then_some(identity);
        self.keys.hash_one((entry.path_hash(), kind, identity, mode, uid, gid, contents))
    }
}

impl Observer for CopiedSources<'_> {
    fn reading(&self, metadata: &Metadata) {
        self.engine.run.wait_out_tick(metadata);
    }

    fn copied(&self, source: LocalEntry<'_>, metadata: &Metadata) {
        self.engine.dirs.mount_of(source, metadata);
        let loose =
            (metadata.links > 1).then(|| self.fingerprint(source.public(), metadata, false));
        let exact = self.fingerprint(source.public(), metadata, true);
        lock(&self.copied).extend(loose.into_iter().chain([exact]));
    }

    fn completed(&self, operand: usize) {
        self.complete[operand].store(true, Relaxed);
    }
}

impl Policy for CopiedSources<'_> {
    fn filter(&self, entry: &Entry<'_>, _: Kind) -> Verdict {
        let now = match entry.latest_metadata() {
            Ok(now) => now,
            Err(Errno::NOENT) => return Verdict::Proceed,
            Err(errno) => return Verdict::Fail(entry.error(Operation::Remove, errno)),
        };
        // Without lasting numbers, any file with several names may be one that has lost a name.
        let may_have_lost_name =
            !self.has_lasting_inode(&now) || lock(&self.unlinked).contains(&now.identity);
        let was_copied = |with_ctime| {
            let fingerprint = self.fingerprint(*entry, &now, with_ctime);
            lock(&self.copied).contains(&fingerprint)
        };
        if !(was_copied(true) || may_have_lost_name && was_copied(false)) {
            return Verdict::Fail(entry.error(Operation::Remove, Cause::Changed));
        }
        if now.links > 1 && !now.is_dir() {
            lock(&self.unlinked).insert(now.identity);
        }
        Verdict::Proceed
    }
}
