//! The entries of one directory, packed so that a million take about fifty megabytes.

use std::collections::HashMap;
use std::ffi::CStr;

use indexmap::IndexSet;

use crate::attributes::{Recorded, Shape};
use crate::object::Version;

/// What rclone appends to the key of a symbolic link.
pub(super) const LINK_SUFFIX: &str = ".rclonelink";
/// Stands for a time that the object does not record.
const NO_TIME: i64 = i64::MIN;

/// How a name is stored. Of two keys that come to one name, the earlier form wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    Directory,
    Object,
    Link,
    /// It has been found missing, or removed.
    Gone,
}

impl Form {
    /// What follows the name in the key.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Directory => "/",
            Self::Link => LINK_SUFFIX,
            _ => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Found {
    pub form: Form,
    pub version: Version,
    /// `None` if only a listing has shown it.
    pub recorded: Option<Recorded>,
}

impl Found {
    pub fn bare(form: Form) -> Self {
        Self { form, version: Version::default(), recorded: None }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    size: u64,
    etag: u64,
    modified: i64,
    /// Where its name begins.
    name: u32,
    /// The index of its shape, plus one; 0 if its attributes are not known.
    shape: u32,
    seconds: u32,
    millis: u16,
    form: Form,
}

/// The empty name stands for the directory's own object.
#[derive(Default)]
pub(super) struct Table {
    /// Each ends in a NUL.
    names: Vec<u8>,
    slots: Vec<Slot>,
    /// The first so many slots are in the order of their names.
    sorted: usize,
    /// Those of the others that can be found again.
    later: HashMap<Box<str>, usize>,
    shapes: IndexSet<Shape>,
}

fn name_at(names: &[u8], start: u32) -> &CStr {
    CStr::from_bytes_until_nul(&names[start as usize..]).expect("every name ends in a NUL")
}

impl Table {
    /// With more entries or bytes of names, a listing is taken to be endless.
    pub fn is_overfull(&self) -> bool {
        self.slots.len() > 50_000_000 || self.names.len() > 2 << 30
    }

    fn pack(&mut self, name: u32, Found { form, version, recorded }: Found) -> Slot {
        let fits = |time: Option<i128>| {
            time.map_or(Some(NO_TIME), |it| i64::try_from(it).ok().filter(|&it| it != NO_TIME))
        };
        let known = recorded.and_then(|it| {
            Some((fits(it.modified)?, self.shapes.insert_full(it.shape).0 as u32 + 1))
        });
        let ((modified, shape), Version { size, etag, uploaded }) =
            (known.unwrap_or_default(), version);
        let uploaded = uploaded.clamp(0, i64::from(u32::MAX) * 1000);
        Slot {
            size,
            etag,
            modified,
            name,
            shape,
            seconds: (uploaded / 1000) as u32,
            millis: (uploaded % 1000) as u16,
            form,
        }
    }

    fn unpack(&self, slot: &Slot) -> Found {
        let uploaded = i64::from(slot.seconds) * 1000 + i64::from(slot.millis);
        let recorded = slot.shape.checked_sub(1).map(|index| Recorded {
            modified: (slot.modified != NO_TIME).then_some(slot.modified.into()),
            shape: self.shapes[index as usize].clone(),
        });
        Found {
            form: slot.form,
            version: Version { size: slot.size, etag: slot.etag, uploaded },
            recorded,
        }
    }

    /// Adds an entry, which cannot be found until the table is sorted.
    pub fn push(&mut self, name: &str, found: Found) {
        let slot = self.pack(self.names.len() as u32, found);
        self.slots.push(slot);
        self.names.extend(name.bytes().chain([0]));
    }

    /// Orders the entries, and shows `hidden` those whose name another has.
    pub fn sort(&mut self, mut hidden: impl FnMut(&CStr, Form)) {
        let name = |slot: &Slot| name_at(&self.names, slot.name);
        self.slots.sort_unstable_by(|a, b| (name(a), a.form).cmp(&(name(b), b.form)));
        self.slots.dedup_by(|next, kept| {
            let is_twin = name(next) == name(kept);
            if is_twin && next.form != kept.form {
                hidden(name(next), next.form);
            }
            is_twin
        });
        self.sorted = self.slots.len();
        self.slots.shrink_to_fit();
        self.names.shrink_to_fit();
    }

    fn position(&self, name: &str) -> Option<usize> {
        let compare = |slot: &Slot| name_at(&self.names, slot.name).to_bytes().cmp(name.as_bytes());
        self.slots[..self.sorted]
            .binary_search_by(compare)
            .ok()
            .or_else(|| self.later.get(name).copied())
    }

    pub fn get(&self, name: &str) -> Option<Found> {
        self.position(name).map(|index| self.unpack(&self.slots[index]))
    }

    /// A new name is found again only if it `is_wanted_again`, which costs more memory.
    pub fn set(&mut self, name: &str, found: Found, is_wanted_again: bool) {
        if let Some(index) = self.position(name) {
            self.slots[index] = self.pack(self.slots[index].name, found);
            return;
        }
        if is_wanted_again {
            self.later.insert(name.into(), self.slots.len());
        }
        self.push(name, found);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CStr, Found)> {
        let present = self.slots.iter().filter(|slot| slot.form != Form::Gone);
        present.map(|slot| (name_at(&self.names, slot.name), self.unpack(slot)))
    }
}
