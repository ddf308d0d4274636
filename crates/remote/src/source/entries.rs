//! The entries of one directory as another host has sent them, checked and sorted.

use std::ffi::{CStr, CString};

use offcopy_core::Metadata;
use offcopy_core::unstable::end::Listing;
use serde_bytes::Bytes;

use super::budget::{Budgets, Share};
use crate::wire::{Attributes, Entry, Failure};

/// The most bytes of one listing: some twenty million entries.
pub const MOST_LISTED: u64 = 1 << 30;
const LONGEST_NAME: usize = 4096;

/// Entries as they were sent, which takes a third of the memory that their values would.
pub struct Entries {
    bytes: Vec<u8>,
    /// Where each begins. When all are there, they are sorted by name.
    starts: Vec<u32>,
    pub has_directories: bool,
    share: Share,
}

impl Entries {
    pub fn new(budgets: &Budgets) -> Self {
        Self {
            bytes: Vec::new(),
            starts: Vec::new(),
            has_directories: false,
            share: budgets.entries.overdraw(0),
        }
    }

    /// The error says what is wrong with the page.
    pub fn add(&mut self, page: &[u8]) -> Result<(), &'static str> {
        if !self.share.grow(page.len() as u64) {
            return Err("over 2 GiB of listings");
        }
        let mut rest = page;
        while !rest.is_empty() {
            self.starts.push((self.bytes.len() + page.len() - rest.len()) as u32);
            let (name, found);
            ((name, found), rest) = postcard::take_from_bytes::<Entry<'_>>(rest)
                .map_err(|_| "an entry that makes no sense")?;
            let is_one_name = !matches!(&name[..], b"" | b"." | b"..")
                && !name.iter().any(|byte| b"/\0".contains(byte));
            if !is_one_name || name.len() > LONGEST_NAME {
                return Err("a name that is not one component of a path");
            } else if let Ok(found) = found {
                self.has_directories |=
                    found.stat.metadata().ok_or("attributes that no entry can have")?.is_dir();
            }
        }
        self.bytes.extend(page);
        Ok(())
    }

    pub fn finish(&mut self) -> Result<(), &'static str> {
        let mut starts = std::mem::take(&mut self.starts);
        starts.sort_unstable_by_key(|&start| self.name(start));
        let has_twins = starts.windows(2).any(|pair| self.name(pair[0]) == self.name(pair[1]));
        self.starts = starts;
        self.bytes.shrink_to_fit();
        if has_twins { Err("one name twice") } else { Ok(()) }
    }

    pub fn name_at(&self, position: u32) -> &[u8] {
        self.name(self.starts[position as usize])
    }

    fn name(&self, start: u32) -> &[u8] {
        postcard::from_bytes::<&Bytes>(&self.bytes[start as usize..]).map_or(&[], |name| name)
    }

    pub fn position(&self, name: &CStr) -> Option<usize> {
        self.starts.binary_search_by_key(&name.to_bytes(), |&start| self.name(start)).ok()
    }

    pub fn at(&self, position: usize) -> Result<(Attributes, Metadata), Failure> {
        self.found(self.starts[position])
    }

    fn found(&self, start: u32) -> Result<(Attributes, Metadata), Failure> {
        let (_, found) = postcard::from_bytes::<Entry<'_>>(&self.bytes[start as usize..])
            .expect("it was checked");
        found
            .map(|own| (own.stat.metadata().expect("it was checked"), own))
            .map(|(metadata, own)| (own, metadata))
    }

    pub fn each(&self, mut take: impl FnMut(&CStr, Option<Metadata>, usize)) {
        for (position, &start) in self.starts.iter().enumerate() {
            let name = CString::new(self.name(start)).unwrap_or_default();
            take(&name, self.found(start).ok().map(|(_, metadata)| metadata), position);
        }
    }

    pub fn listing(&self) -> Listing {
        let mut listing = Listing::default();
        self.each(|name, metadata, _| listing.push(name, metadata.map(|it| it.kind)));
        listing
    }
}
