//! Hard links: where the first name of each inode was copied to.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::metadata::{Identity, Timestamp};
use crate::place::{Dir, Entry};
use crate::run::lock;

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
pub(in crate::ops) struct First<'a> {
    links: &'a Links,
    key: Key,
    outcome: Option<Slot>,
}

impl Links {
    /// Whether an earlier name of this inode has been copied.
    pub(in crate::ops) fn knows(&self, key: Key) -> bool {
        lock(&self.slots).contains_key(&key)
    }

    pub(in crate::ops) fn claim(&self, key: Key) -> Claim<'_> {
        let is_claimed = |slots: &mut HashMap<_, _>| matches!(slots.get(&key), Some(Slot::Claimed));
        let slots = self.settled.wait_while(lock(&self.slots), is_claimed);
        let mut slots = slots.unwrap_or_else(PoisonError::into_inner);
        let Some(Slot::Copied { location, names_left }) = slots.get_mut(&key) else {
            slots.insert(key, Slot::Claimed);
            return Claim::First(First { links: self, key, outcome: None });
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
    pub fn copied(mut self, entry: Entry<'_>, names_left: u64) {
        let location = Location {
            dir: Arc::clone(&entry.parent.dir),
            name: entry.name.into(),
            final_name: entry.final_name.map(Into::into),
        };
        self.outcome = Some(Slot::Copied { location, names_left: names_left.max(1) });
    }
}

impl Drop for First<'_> {
    fn drop(&mut self) {
        let mut slots = lock(&self.links.slots);
        match self.outcome.take() {
            Some(slot) => slots.insert(self.key, slot),
            None => slots.remove(&self.key),
        };
        self.links.settled.notify_all();
    }
}
