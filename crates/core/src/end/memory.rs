//! A tree in memory, for tests: the smallest end, with no descriptor and no system call. It counts
//! the requests that it would send if it were on another host.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::{At, Destination, Flaws, NewEntry, Removal, Source, TimeMatch, User};
use crate::dir::{FileId, Turn};
use crate::entry::{Entry, Parent};

use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{Attributes, Claim, Contents, Keep, Links, Scratch};
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::{Kind, Metadata, Timestamp};
use crate::run::Counter;
use crate::storage::Spelling;
use crate::sys::{self, Errno};
use crate::xattrs::Xattrs;

#[derive(Clone)]
struct Stored {
    metadata: Metadata,
    xattrs: Xattrs,
    /// A file's contents, or a link's target.
    data: Vec<u8>,
}

type Entries = Mutex<BTreeMap<PathBuf, Stored>>;

pub(crate) struct MemoryDir {
    entries: Arc<Entries>,
    path: PathBuf,
}

impl MemoryDir {
    fn get(&self, name: &CStr) -> Option<Stored> {
        lock(&self.entries).get(&self.path_of(name)).cloned()
    }

    fn below(&self, name: &CStr) -> Self {
        Self { entries: Arc::clone(&self.entries), path: self.path_of(name) }
    }

    fn listing(&self) -> Listing {
        let (entries, mut listing) = (lock(&self.entries), Listing::default());
        for (path, stored) in entries.iter().filter(|(it, _)| it.parent() == Some(&self.path)) {
            let name = CString::new(path.file_name().unwrap().as_bytes()).unwrap();
            listing.push(&name, Some(stored.metadata.kind));
        }
        listing
    }
}

impl Parent for MemoryDir {
    fn path_of(&self, name: &CStr) -> PathBuf {
        self.path.join(OsStr::from_bytes(name.to_bytes())).components().collect()
    }

    fn depth(&self) -> usize {
        self.path.components().count()
    }

    fn metadata_of(&self, name: &CStr, _: bool) -> sys::Result<Metadata> {
        self.get(name).map(|stored| stored.metadata).ok_or(Errno::NOENT)
    }

    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> sys::Result<()> {
        self.below(name).listing().iter().all(|(name, _)| each(name));
        Ok(())
    }
}

struct MemoryFile<'a>(Entry<'a>, Stored);

impl Contents for MemoryFile<'_> {
    fn entry(&self) -> Entry<'_> {
        self.0
    }

    fn metadata(&self) -> &Metadata {
        &self.1.metadata
    }

    fn xattrs(&self) -> Result<Xattrs> {
        Ok(self.1.xattrs.clone())
    }

    /// Its pieces have an odd size, as a network's may.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let rest = self.1.data.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len()).min(70_001);
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }
}

/// Like a bucket, it keeps no hard links.
pub(crate) struct MemoryEnd {
    root: MemoryDir,
    user: User,
    links: Links<CString>,
    /// Listings, reads and changes. What a listing would have brought along is free.
    pub requests: Counter,
}

impl MemoryEnd {
    pub fn new() -> Self {
        let (entries, path, links, requests) = Default::default();
        let user = User { uid: 0, groups: Vec::new() };
        Self { root: MemoryDir { entries, path }, user, links, requests }
    }

    fn get(&self, at: At<'_, MemoryDir>) -> Result<Stored> {
        at.dir.get(at.name).ok_or_else(|| at.entry().error(Operation::Stat, Errno::NOENT))
    }

    fn store(&self, at: At<'_, MemoryDir>, attributes: &Attributes, data: Vec<u8>) -> Result<bool> {
        assert_ne!(attributes.preserve.times, Keep::No, "it has said that it keeps times");
        self.requests.add(1);
        let (metadata, xattrs) =
            (Metadata { links: 1, ..attributes.metadata }, attributes.xattrs.clone());
        lock(&at.dir.entries).insert(at.dir.path_of(at.name), Stored { metadata, xattrs, data });
        Ok(true)
    }
}

impl Source for MemoryEnd {
    type Dir = MemoryDir;

    fn top(&self) -> At<'_, MemoryDir> {
        At { dir: &self.root, name: c"memory" }
    }

    fn is_remote(&self, _: &MemoryDir) -> bool {
        true
    }

    fn enter(&self, at: At<'_, MemoryDir>) -> Result<(MemoryDir, Metadata)> {
        Ok((at.dir.below(at.name), self.get(at)?.metadata))
    }

    fn list(&self, dir: &MemoryDir, _: &mut dyn FnMut()) -> Result<Listing> {
        self.requests.add(1);
        Ok(dir.listing())
    }

    fn leave(&self, _: &MemoryDir) {}

    fn metadata(&self, at: At<'_, MemoryDir>) -> Result<Option<Metadata>> {
        Ok(at.dir.get(at.name).map(|stored| stored.metadata))
    }

    fn xattrs(&self, at: At<'_, MemoryDir>) -> Result<Xattrs> {
        Ok(self.get(at)?.xattrs)
    }

    fn link_target(&self, at: At<'_, MemoryDir>) -> Result<CString> {
        Ok(CString::new(self.get(at)?.data).unwrap())
    }

    fn file_id(&self, _: At<'_, MemoryDir>, metadata: &Metadata) -> FileId {
        FileId::by_inode(metadata)
    }

    fn read<T>(
        &self,
        at: At<'_, MemoryDir>,
        _: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T> {
        self.requests.add(1);
        read(&MemoryFile(at.entry(), self.get(at)?))
    }

    fn read_rules(&self, dir: &MemoryDir, name: &CStr) -> Result<Vec<u8>> {
        Ok(dir.get(name).map(|stored| stored.data).unwrap_or_default())
    }

    fn consume(&self, at: At<'_, MemoryDir>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<()> {
        match is_copied(&self.get(at)?.metadata) {
            true => self.remove(at, Kind::File, &mut Turn::alone()).map(drop),
            false => Err(at.entry().error(Operation::Remove, Cause::Changed)),
        }
    }
}

impl Destination for MemoryEnd {
    type Link = CString;

    fn user(&self) -> &User {
        &self.user
    }

    fn keeps(&self, _: At<'_, MemoryDir>, feature: Feature) -> bool {
        !matches!(feature, Feature::HardLinks | Feature::VisibleLinks)
    }

    fn allows_links(&self, _: At<'_, MemoryDir>, names: u64) -> bool {
        names == 1
    }

    fn holds_time(&self, _: At<'_, MemoryDir>, _: Timestamp) -> bool {
        true
    }

    fn match_time(&self, _: At<'_, MemoryDir>, found: &Metadata, source: Timestamp) -> TimeMatch {
        if found.modified == source { TimeMatch::Same } else { TimeMatch::Different }
    }

    fn spelling(&self, _: &MemoryDir, _: &CStr, _: &CStr) -> Spelling {
        Spelling::Distinct
    }

    fn enter_to_change(
        &self,
        at: At<'_, MemoryDir>,
        _: &Metadata,
        _: bool,
    ) -> Result<(MemoryDir, Metadata)> {
        self.enter(at)
    }

    fn is_other_filesystem(&self, _: &MemoryDir) -> bool {
        false
    }

    fn make_directory(
        &self,
        at: At<'_, MemoryDir>,
        attributes: &Attributes,
        _: &mut Turn<'_>,
    ) -> Result<Option<(MemoryDir, Metadata)>> {
        self.store(at, attributes, Vec::new())?;
        self.enter(at).map(Some)
    }

    /// A directory has its attributes from the start, and a change of its names leaves them alone.
    fn has_changed(&self, _: &MemoryDir) -> bool {
        false
    }

    fn finish_directory(
        &self,
        dir: &MemoryDir,
        attributes: &Attributes,
        _: Option<&Flaws>,
    ) -> Result<bool> {
        self.store(At::itself(dir), attributes, Vec::new())
    }

    fn put(
        &self,
        (at, _): (At<'_, MemoryDir>, Option<&Metadata>),
        (new, attributes): (NewEntry<'_>, &Attributes),
        _: &mut Turn<'_>,
        _: &mut Scratch,
    ) -> Result<bool> {
        let (mut data, mut piece) = (Vec::new(), vec![0; 1 << 16]);
        match new {
            NewEntry::File(file, _) => {
                while let len @ 1.. = file.read_at(&mut piece, data.len() as u64)? {
                    data.extend(&piece[..len]);
                }
            }
            NewEntry::Symlink(target) => data.extend(target.to_bytes()),
            NewEntry::Special => {}
        }
        self.store(at, attributes, data)
    }

    fn set_attributes(
        &self,
        at: At<'_, MemoryDir>,
        attributes: &Attributes,
        _: &Flaws,
    ) -> Result<bool> {
        self.store(at, attributes, self.get(at)?.data)
    }

    fn claim(&self, id: &FileId) -> Result<Claim<'_, CString>> {
        Ok(self.links.claim(id))
    }

    fn locate(&self, at: At<'_, MemoryDir>) -> CString {
        CString::new(at.dir.path_of(at.name).as_os_str().as_bytes()).unwrap()
    }

    fn at_link<T>(
        &self,
        name: &CString,
        work: impl FnOnce(At<'_, MemoryDir>) -> Result<T>,
    ) -> Result<T> {
        work(At { dir: &self.root, name })
    }

    fn link(
        &self,
        _: (At<'_, MemoryDir>, &Metadata),
        _: (At<'_, MemoryDir>, Option<&Metadata>),
    ) -> Result<()> {
        unreachable!("it has said that it keeps no hard links")
    }

    /// Memory has nothing to wait for.
    fn flush(&self, _: At<'_, MemoryDir>) -> Result<()> {
        Ok(())
    }

    fn finish_flushing(&self) -> Result<()> {
        Ok(())
    }

    fn rename(&self, at: At<'_, MemoryDir>, _: &Metadata, name: &[u8]) -> Result<()> {
        self.requests.add(1);
        let (from, to) = (at.dir.path_of(at.name), at.dir.path.join(OsStr::from_bytes(name)));
        let moved = |(path, stored): (PathBuf, Stored)| {
            (path.strip_prefix(&from).map_or(path.clone(), |rest| to.join(rest)), stored)
        };
        let entries = &mut *lock(&at.dir.entries);
        *entries = std::mem::take(entries).into_iter().map(moved).collect();
        Ok(())
    }

    fn remove(&self, at: At<'_, MemoryDir>, _: Kind, _: &mut Turn<'_>) -> Result<Removal> {
        self.requests.add(1);
        if !at.dir.below(at.name).listing().is_empty() {
            return Ok(Removal::NotEmpty);
        }
        lock(&at.dir.entries).remove(&at.dir.path_of(at.name));
        Ok(Removal::Done)
    }
}
