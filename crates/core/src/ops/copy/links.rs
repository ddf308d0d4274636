//! Hard links: where the first name of each inode was copied to.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::Engine;
use crate::metadata::{Identity, Timestamp};
use crate::place::{Dir, Entry};
use crate::run::lock;
use crate::team::{Claimed, Ownership};

/// An inode and, where that matters, its size and time of modification.
pub(in crate::ops) type Key = (Identity, Option<(u64, Timestamp)>);

/// An entry, without a descriptor.
#[derive(Clone)]
pub(in crate::ops) struct Location {
    pub dir: Arc<Dir>,
    pub name: CString,
    pub final_name: Option<CString>,
}

enum Slot {
    /// A worker is copying it, and other names wait.
    Claimed,
    Copied {
        location: Location,
        names_left: u64,
    },
}

#[derive(Default)]
pub(in crate::ops) struct Links {
    slots: Mutex<HashMap<Key, Slot>>,
    settled: Condvar,
}

pub(in crate::ops) enum Claim<'a> {
    /// This is the first name, or the first whose copy did not fail.
    First(First<'a>),
    Later(Location),
}

/// The right to copy an inode. Dropped without [`First::copied`], it passes to the next name.
pub(in crate::ops) enum First<'a> {
    Here(Right<'a>),
    InTeam(Ownership<'a>),
}

pub(in crate::ops) struct Right<'a> {
    links: &'a Links,
    key: Key,
    outcome: Option<Slot>,
}

impl Links {
    /// Whether an earlier name of this inode has been copied.
    pub(in crate::ops) fn knows(&self, key: Key) -> bool {
        lock(&self.slots).contains_key(&key)
    }

    /// Claims the inode of `source`, and waits if another name of it is being copied.
    pub(in crate::ops) fn claim<'a>(
        &'a self,
        engine: &Engine<'a>,
        source: Entry<'_>,
        key: Key,
    ) -> Result<Claim<'a>> {
        let Some(team) = engine.run.job.team else { return Ok(self.claim_here(key)) };
        match team.claim(engine, (source, key.0), key.1) {
            None => Err(source.error(Operation::Copy, Cause::Stopped)),
            Some(Claimed::First(ownership)) => Ok(Claim::First(First::InTeam(ownership))),
            Some(Claimed::Later(copy)) => match copy.reach(engine) {
                Ok(open) => {
                    Ok(Claim::Later(Location { dir: open.dir, name: copy.name, final_name: None }))
                }
                Err(errno) => Err(Error::new(Operation::Stat, copy.path(), errno.into_cause())
                    .with_detail("it is the copy of another name of a hard link")),
            },
        }
    }

    fn claim_here(&self, key: Key) -> Claim<'_> {
        let is_claimed = |slots: &mut HashMap<_, _>| matches!(slots.get(&key), Some(Slot::Claimed));
        let slots = self.settled.wait_while(lock(&self.slots), is_claimed);
        let mut slots = slots.unwrap_or_else(PoisonError::into_inner);
        let Some(Slot::Copied { location, names_left }) = slots.get_mut(&key) else {
            slots.insert(key, Slot::Claimed);
            return Claim::First(First::Here(Right { links: self, key, outcome: None }));
        };
        let location = location.clone();
        *names_left -= 1;
        if *names_left == 0 {
            slots.remove(&key);
        }
        Claim::Later(location)
    }
}

impl First<'_> {
    /// Records the copy. The record is dropped after `names_left` more names.
    pub fn copied(self, entry: Entry<'_>, names_left: u64) {
        let mut right = match self {
            First::Here(right) => right,
            First::InTeam(ownership) => return ownership.settle(entry, names_left),
        };
        let location = Location {
            dir: Arc::clone(&entry.parent.dir),
            name: entry.name.into(),
            final_name: entry.final_name.map(Into::into),
        };
        right.outcome = Some(Slot::Copied { location, names_left: names_left.max(1) });
    }
}

impl Drop for Right<'_> {
    fn drop(&mut self) {
        let mut slots = lock(&self.links.slots);
        match self.outcome.take() {
            Some(slot) => slots.insert(self.key, slot),
            None => slots.remove(&self.key),
        };
        self.links.settled.notify_all();
    }
}
