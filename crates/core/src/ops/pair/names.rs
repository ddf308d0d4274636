//! Whole listings, and finding the names of one in another.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::error::{Cause, Operation, Result};
use crate::file::Engine;
use crate::metadata::{Kind, Metadata};
use crate::place::{Cursor, Listing, OpenDir, Order};
use crate::sys;

/// Names that are listed between two looks at whether the job has stopped.
const PART: usize = 256 << 10;

/// FNV-1a. Stored names and records depend on it, so it cannot change.
pub(in crate::ops) fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// The order in which to visit the entries of two directories.
pub(in crate::ops) fn listing_order(engine: &Engine<'_>, dir: &OpenDir, own: &Metadata) -> Order {
    match engine.run.mounts.filesystem((dir.fd(), own.identity.device)).is_remote() {
        true => Order::Listed,
        false => Order::Inode,
    }
}

/// All the names in a directory, or none: a part would pass for the whole.
pub(in crate::ops) fn list_whole(
    engine: &Engine<'_>,
    dir: &OpenDir,
    order: Order,
) -> Result<Listing> {
    list_telling(engine, dir, order, || ())
}

/// Lists, and calls `is_large` if that is going to take a while.
fn list_telling(
    engine: &Engine<'_>,
    dir: &OpenDir,
    order: Order,
    is_large: impl FnOnce(),
) -> Result<Listing> {
    let cursor = Cursor::default();
    let read =
        || cursor.read(dir.fd(), PART, order).map_err(|e| dir.itself().error(Operation::List, e));
    let (mut names, mut more) = read()?;
    if more {
        is_large();
    }
    while more {
        engine.run.pulse();
        if engine.run.is_stopped() {
            return Err(dir.itself().error(Operation::List, Cause::Stopped));
        }
        let part;
        (part, more) = read()?;
        each(&part).for_each(|(name, kind)| names.push(name, kind));
    }
    Ok(names)
}

/// Lists two directories. Small ones overlap with other workers' work, large ones with each other.
pub(in crate::ops) fn list_both(
    engine: &Engine<'_>,
    (first, second): (&OpenDir, &OpenDir),
    order: Order,
) -> Result<(Listing, Listing)> {
    let list_second = || list_whole(engine, second, Order::Listed);
    let listed = OnceLock::new();
    let names = std::thread::scope(|scope| {
        list_telling(engine, first, order, || {
            if !engine.run.job.ordered {
                // Without a thread it is listed afterwards.
                let _ = sys::spawn(scope, || _ = listed.set(list_second()));
            }
        })
    })?;
    Ok((names, listed.into_inner().unwrap_or_else(list_second)?))
}

pub(in crate::ops) fn each(names: &Listing) -> impl Iterator<Item = (&CStr, Option<Kind>)> {
    (0..names.len()).map(|index| names.get(index))
}

/// `names`, and after them those of `others` that are not among them.
pub(in crate::ops) fn union(mut names: Listing, others: &Listing) -> Listing {
    if others.len() > 0 {
        let index = Index::of(&names);
        for (name, kind) in each(others) {
            if index.find(&names, name).is_none() {
                names.push(name, kind);
            }
        }
    }
    names
}

/// The hashes of a listing's names, each with its place there, in order.
#[derive(Default)]
pub(in crate::ops) struct Index(Vec<(u32, u32)>);

fn short_hash(name: &CStr) -> u32 {
    let hash = hash(name.to_bytes());
    (hash ^ hash >> 32) as u32
}

impl Index {
    pub fn of(names: &Listing) -> Self {
        let entry = |index| (short_hash(names.get(index).0), index as u32);
        let mut entries: Vec<_> = (0..names.len()).map(entry).collect();
        entries.sort_unstable();
        Self(entries)
    }

    fn candidates(&self, name: &CStr) -> impl Iterator<Item = usize> {
        let hash = short_hash(name);
        let from = &self.0[self.0.partition_point(|entry| entry.0 < hash)..];
        from.iter().take_while(move |entry| entry.0 == hash).map(|entry| entry.1 as usize)
    }

    /// The place of `name` in `names`, which this must be the index of.
    pub fn find(&self, names: &Listing, name: &CStr) -> Option<usize> {
        self.candidates(name).find(|&index| names.get(index).0 == name)
    }

    /// Whether the listing surely lacked `name`.
    pub fn lacks(&self, name: &CStr) -> bool {
        self.candidates(name).next().is_none()
    }
}
