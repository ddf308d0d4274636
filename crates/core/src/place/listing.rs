//! The names in a directory, packed so that a million take about twenty megabytes.

use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use crate::metadata::Kind;
use crate::run::lock;
use crate::sys;

/// The order in which a listing gives its names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// As the filesystem gave them, which is what a network client prefetches for.
    Listed,
    /// By inode number, which is the order on a local disk.
    Inode,
    /// By inode number if there are enough names for the order to matter.
    InodeIfMany,
}

#[derive(Clone, Copy)]
struct Item {
    start: u32,
    len: u16,
    kind: Option<Kind>,
}

#[derive(Default)]
pub(crate) struct Listing {
    /// The names, each with its NUL.
    text: Vec<u8>,
    items: Vec<Item>,
}

impl Listing {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn memory(&self) -> usize {
        self.text.len() + self.items.len() * size_of::<Item>()
    }

    pub fn push(&mut self, name: &CStr, kind: Option<Kind>) {
        let name = name.to_bytes_with_nul();
        self.items.push(Item { start: self.text.len() as u32, len: name.len() as u16, kind });
        self.text.extend_from_slice(name);
    }

    pub fn get(&self, index: usize) -> (&CStr, Option<Kind>) {
        let Item { start, len, kind } = self.items[index];
        let name = &self.text[start as usize..][..len.into()];
        (CStr::from_bytes_with_nul(name).unwrap_or_default(), kind)
    }

    pub fn kind(&self, index: usize) -> Option<Kind> {
        self.items[index].kind
    }

    /// Whether no filesystem could take two of these names for one, whatever it does about case,
    /// Unicode, short names and trailing dots.
    pub fn stays_distinct_anywhere(&self) -> bool {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+=,@ ".contains(byte);
        let mut folded = std::collections::HashSet::with_capacity(self.len());
        (0..self.len()).map(|index| self.get(index).0.to_bytes()).all(|name| {
            name.iter().all(is_plain)
                && !matches!(name.last(), Some(b'.' | b' '))
                && folded.insert(name.to_ascii_lowercase())
        })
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

/// How far a directory has been listed.
#[derive(Default)]
pub(crate) struct Cursor(Mutex<Option<u64>>);

impl Cursor {
    /// Lists from the start next time.
    pub fn rewind(&self) {
        *lock(&self.0) = Some(0);
    }

    /// Lists about `most_memory` bytes' worth of names, and says whether more may follow.
    pub fn read(
        &self,
        dir: BorrowedFd<'_>,
        most_memory: usize,
        order: Order,
    ) -> sys::Result<(Listing, bool)> {
        let mut position = lock(&self.0);
        // The directory may have been closed and reopened since the last part.
        if let Some(position) = *position {
            sys::seek_listing(dir, position)?;
        }
        let mut listing = Listing::default();
        let mut inodes = Vec::new();
        let more = loop {
            let reached = sys::list(dir, |listed| {
                listing.push(listed.name, listed.kind);
                if order != Order::Listed {
                    inodes.push((listed.inode, inodes.len() as u32));
                }
            })?;
            *position = reached.or(*position);
            if reached.is_none() || listing.memory() >= most_memory {
                break reached.is_some();
            }
        };
        if order == Order::Inode || (order == Order::InodeIfMany && listing.len() > 1000) {
            inodes.sort_unstable();
            listing.items = inodes.iter().map(|&(_, at)| listing.items[at as usize]).collect();
        }
        Ok((listing, more))
    }
}
