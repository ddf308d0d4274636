//! What a move has copied, so that it removes that and nothing else.
//!
//! Each entry is kept as a keyed 64-bit hash of its path and state. A changed entry would pass for
//! a copied one about once in 10^13 moves of a million files.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::{Cause, Operation};
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::copy::Witness;
use crate::place::Entry;
use crate::policy::{Policy, Verdict};
use crate::run::{Run, lock};
use crate::sys::{self, Errno};

/// Longer than a tick of the clock that stamps files.
const FINE_TICK: Duration = Duration::from_millis(20);
/// The same, on filesystems that keep whole seconds or, like FAT, even ones.
const COARSE_TICK: Duration = Duration::from_millis(2020);

pub(super) struct Ledger<'a> {
    run: &'a Run<'a>,
    keys: RandomState,
    copied: Mutex<HashSet<u64>>,
    /// Inodes that have lost a name to this move, which changed their `ctime`.
    unlinked: Mutex<HashSet<Identity>>,
    complete: Vec<AtomicBool>,
}

impl<'a> Ledger<'a> {
    pub fn new(run: &'a Run<'a>, operands: usize) -> Self {
        let complete = (0..operands).map(|_| AtomicBool::new(false)).collect();
        let (keys, copied, unlinked) = Default::default();
        Self { run, keys, copied, unlinked, complete }
    }

    pub fn is_complete(&self, operand: usize) -> bool {
        self.complete[operand].load(Relaxed)
    }

    fn fingerprint(&self, entry: Entry<'_>, metadata: &Metadata, with_ctime: bool) -> u64 {
        let Metadata { kind, identity, mode, uid, gid, size, modified, changed, .. } = *metadata;
        // A directory's contents answer for themselves.
        let contents =
            (kind != Kind::Directory).then_some((size, modified, with_ctime.then_some(changed)));
        self.keys.hash_one((entry.path(), kind, identity, mode, uid, gid, contents))
    }
}

impl Witness for Ledger<'_> {
    /// A write in the same tick as the last one would not show in the times, so this waits it out.
    fn reading(&self, metadata: &Metadata) {
        let changed = metadata.changed;
        let tick = if changed.nanos == 0 { COARSE_TICK } else { FINE_TICK };
        let stamp = Duration::new(changed.seconds.try_into().unwrap_or(0), changed.nanos);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // A stamp far ahead comes from a server's clock, of which nothing is known.
        if metadata.kind == Kind::File && now.abs_diff(stamp) < tick {
            self.run.pause((stamp + tick).saturating_sub(now));
        }
    }

    fn copied(&self, source: Entry<'_>, metadata: &Metadata) {
        let loose = (metadata.links > 1).then(|| self.fingerprint(source, metadata, false));
        let exact = self.fingerprint(source, metadata, true);
        lock(&self.copied).extend(loose.into_iter().chain([exact]));
    }

    fn completed(&self, operand: usize) {
        self.complete[operand].store(true, Relaxed);
    }
}

impl Policy for Ledger<'_> {
    fn filter(&self, entry: &Entry<'_>, _: Kind) -> Verdict {
        let now = match sys::stat_uncached(entry.at().0, entry.name, false) {
            Ok(now) => now,
            Err(Errno::NOENT) => return Verdict::Proceed,
            Err(errno) => return Verdict::Fail(entry.error(Operation::Remove, errno)),
        };
        let with_ctime = !lock(&self.unlinked).contains(&now.identity);
        let fingerprint = self.fingerprint(*entry, &now, with_ctime);
        if !lock(&self.copied).contains(&fingerprint) {
            return Verdict::Fail(entry.error(Operation::Remove, Cause::Changed));
        }
        if now.links > 1 && !now.is_dir() {
            lock(&self.unlinked).insert(now.identity);
        }
        Verdict::Proceed
    }
}
