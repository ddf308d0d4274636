//! A directory of another host, with the entries that it has sent.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use offcopy_core::Metadata;
use offcopy_core::unstable::end::{Listing, Parent};
use offcopy_core::unstable::sys::Errno;
use serde_bytes::Bytes;

use super::ahead::Expected;
use super::budget::{Budgets, Share};
use super::scout::Scout;
use crate::link::Link;
use crate::wire::{Attributes, Entry, Failure, Message};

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

pub struct FarDir {
    pub(super) number: u64,
    /// `None`, like `own`, for what is above the top.
    pub(super) link: Option<Link>,
    pub(super) own: Option<(Attributes, Metadata)>,
    /// What errors call it.
    pub(super) path: PathBuf,
    /// Its path from the top, where that matters.
    pub(super) within: PathBuf,
    pub(super) depth: usize,
    /// Whether `path` is that of the one file in it.
    pub(super) is_operand: bool,
    pub(super) is_whole: bool,
    pub(super) entries: Arc<Entries>,
    /// Why it could not be listed.
    pub(super) failure: Option<Failure>,
    pub(super) expected: OnceLock<Arc<Expected>>,
    /// What may bring its subdirectories.
    pub(super) scout: Option<Arc<Scout>>,
}

impl FarDir {
    pub(super) fn above(path: PathBuf, budgets: &Budgets) -> Self {
        let (number, link, own, within, depth, is_whole, failure, expected, scout) =
            Default::default();
        let entries = Entries::new(budgets).into();
        Self {
            number,
            link,
            own,
            path,
            within,
            depth,
            is_operand: true,
            is_whole,
            entries,
            failure,
            expected,
            scout,
        }
    }

    /// The empty name stands for the directory itself.
    pub(super) fn get(&self, name: &CStr) -> Result<Option<(Attributes, Metadata)>, Failure> {
        match (&self.failure, self.entries.position(name)) {
            _ if name.is_empty() => Ok(self.own.clone()),
            (Some(failure), _) => Err(failure.clone()),
            (None, position) => {
                position.map(|at| self.entries.found(self.entries.starts[at])).transpose()
            }
        }
    }
}

impl Drop for FarDir {
    fn drop(&mut self) {
        // A request about this directory that is still on its way would find it gone.
        self.expected.get().inspect(|expected| expected.finish());
        self.link.as_ref().inspect(|link| link.send(&Message::Leave(self.number)));
    }
}

impl Parent for FarDir {
    fn path_of(&self, name: &CStr) -> PathBuf {
        match self.is_operand || name.is_empty() {
            true => self.path.clone(),
            false => self.path.join(OsStr::from_bytes(name.to_bytes())),
        }
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn metadata_of(&self, name: &CStr, _: bool) -> Result<Metadata, Errno> {
        self.get(name).map_err(|_| Errno::IO)?.map(|(_, metadata)| metadata).ok_or(Errno::NOENT)
    }

    /// A directory is listed only by entering it.
    fn names_in(&self, _: &CStr, _: &mut dyn FnMut(&CStr) -> bool) -> Result<(), Errno> {
        Err(Errno::REMOTE)
    }
}
