//! The names in a directory, packed so that a million take about twenty megabytes.

use std::ffi::CStr;

use crate::metadata::Kind;

#[derive(Clone, Copy)]
struct Item {
    start: u32,
    len: u16,
    kind: Option<Kind>,
}

/// The names in a directory, each with its kind if the filesystem gave one.
#[derive(Default)]
pub struct Listing {
    /// The names, each with its NUL.
    text: Vec<u8>,
    items: Vec<Item>,
}

impl Listing {
    /// How many names there are.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there is no name.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The bytes of memory that the names take.
    pub fn memory(&self) -> usize {
        self.text.len() + self.items.len() * size_of::<Item>()
    }

    /// Adds a name at the end.
    pub fn push(&mut self, name: &CStr, kind: Option<Kind>) {
        let name = name.to_bytes_with_nul();
        self.items.push(Item { start: self.text.len() as u32, len: name.len() as u16, kind });
        self.text.extend_from_slice(name);
    }

    /// The name at `index`, and its kind.
    pub fn get(&self, index: usize) -> (&CStr, Option<Kind>) {
        let Item { start, len, kind } = self.items[index];
        let name = &self.text[start as usize..][..len.into()];
        (CStr::from_bytes_with_nul(name).unwrap_or_default(), kind)
    }

    /// The kind of the name at `index`.
    pub fn kind(&self, index: usize) -> Option<Kind> {
        self.items[index].kind
    }

    /// The names and their kinds, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&CStr, Option<Kind>)> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Makes the kind of those names unknown that have this one.
    pub(crate) fn forget_kind(&mut self, kind: Kind) {
        self.items.iter_mut().for_each(|item| _ = item.kind.take_if(|own| *own == kind));
    }

    /// Puts the names in the order of these indexes.
    pub fn reorder(&mut self, order: impl Iterator<Item = usize>) {
        self.items = order.map(|index| self.items[index]).collect();
    }

    /// Moves the directories from `from` onward in front of the other names there, keeping the
    /// order within each group. Returns where the other names begin.
    pub fn directories_first(&mut self, from: usize) -> usize {
        let is_other = |item: &Item| item.kind != Some(Kind::Directory);
        let rest = &mut self.items[from..];
        rest.sort_by_key(is_other);
        from + rest.partition_point(|item| !is_other(item))
    }
}

impl<'a> FromIterator<(&'a CStr, Option<Kind>)> for Listing {
    fn from_iter<I: IntoIterator<Item = (&'a CStr, Option<Kind>)>>(names: I) -> Self {
        let mut listing = Self::default();
        names.into_iter().for_each(|(name, kind)| listing.push(name, kind));
        listing
    }
}
