//! Hard links: where the first name of each inode was copied to.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::metadata::Identity;
use crate::place::{Dir, Entry};
use crate::run::lock;

/// An entry, without a descriptor.
#[derive(Clone)]
pub(super) struct Location {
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
    slots: Mutex<HashMap<Identity, Slot>>,
    settled: Condvar,
}

pub(super) enum Claim<'a> {
    /// This is the first name, or the first whose copy did not fail.
    First(First<'a>),
    Later(Location),
}

/// The right to copy an inode. Dropped without [`First::copied`], it passes to the next name.
pub(super) struct First<'a> {
    links: &'a Links,
    identity: Identity,
    outcome: Option<Slot>,
}

impl Links {
    /// Whether an earlier name of this inode has been copied.
    pub(super) fn knows(&self, identity: Identity) -> bool {
        lock(&self.slots).contains_key(&identity)
    }

    pub(super) fn claim(&self, identity: Identity) -> Claim<'_> {
        let is_claimed =
            |slots: &mut HashMap<_, _>| matches!(slots.get(&identity), Some(Slot::Claimed));
        let slots = self.settled.wait_while(lock(&self.slots), is_claimed);
        let mut slots = slots.unwrap_or_else(PoisonError::into_inner);
        let Some(Slot::Copied { location, names_left }) = slots.get_mut(&identity) else {
            slots.insert(identity, Slot::Claimed);
            return Claim::First(First { links: self, identity, outcome: None });
        };
        let location = location.clone();
        *names_left -= 1;
        if *names_left == 0 {
            slots.remove(&identity);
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
            Some(slot) => slots.insert(self.identity, slot),
            None => slots.remove(&self.identity),
        };
        self.links.settled.notify_all();
    }
}
