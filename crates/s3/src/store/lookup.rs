//! Following a key to whatever the filesystem has there.

use std::os::fd::AsFd;

use offcopy_core::{Kind, Metadata};
use rustix::io::{self, Errno};

use super::bucket::Bucket;
use super::disk::{Dir, File, found};
use super::error::{Doing, Result};
use super::key::Key;
use super::record::{self, Record, Summary};
use super::spelling::is_misspelled;
use super::{versity, xattr};

/// How often a file is looked up again after another NFS client has replaced it meanwhile.
const STALE_RETRIES: usize = 20;

/// An object without its details.
pub(super) struct Found {
    /// `None` if it may not be read.
    pub file: Option<File>,
    pub stat: Metadata,
    pub record: Option<Record>,
}

/// Where the path of a key ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// At an entry of this kind with the key's name.
    Entry(Kind),
    /// At a name that does not exist.
    Missing,
    /// At something that would have to be a directory.
    NotADirectory,
    /// At a name that the filesystem takes for another.
    Misspelled,
}

pub(super) struct Lookup<'a> {
    bucket: &'a Dir,
    deepest: Option<Dir>,
    pub end: End,
    pub object: Option<Found>,
}

impl Lookup<'_> {
    /// The directory that holds the key, or else the last one on the way there.
    pub fn directory(&self) -> &Dir {
        self.deepest.as_ref().unwrap_or(self.bucket)
    }

    pub fn summary(&self) -> Option<Summary> {
        self.object.as_ref().map(Found::summary)
    }

    pub fn overflow(&self) -> Option<String> {
        self.object.as_ref()?.record.as_ref()?.overflow.clone()
    }
}

impl Found {
    pub fn summary(&self) -> Summary {
        let summary = self.record.as_ref().map(|record| record.summary(&self.stat));
        summary.unwrap_or_else(|| Summary::foreign(&self.stat))
    }
}

/// Whether a directory is an object too, and so stays when it is empty.
pub(super) fn is_marked(directory: &Dir) -> io::Result<bool> {
    Ok(xattr::get(directory, record::ATTRIBUTE)?.is_some()
        || xattr::get(directory, versity::ETAG)?.is_some())
}

impl Bucket<'_> {
    pub(super) fn lookup(&self, key: Key<'_>) -> Result<Lookup<'_>> {
        let mut lookup =
            Lookup { bucket: &self.dir, deepest: None, end: End::Missing, object: None };
        let misspelled = |dir: &Dir, name| is_misspelled(dir, name).doing("look up the key");
        let (path, name) = key.split();
        for name in path.split_terminator('/') {
            let parent = lookup.directory();
            let end = match parent.dir(name) {
                Ok(_) if misspelled(parent, name)? => End::Misspelled,
                Ok(dir) => {
                    lookup.deepest = Some(dir);
                    continue;
                }
                Err(Errno::NOENT | Errno::NAMETOOLONG) => End::Missing,
                Err(Errno::NOTDIR | Errno::LOOP) => End::NotADirectory,
                Err(errno) => return Err(errno).doing("open the object's directory"),
            };
            return Ok(Lookup { end, ..lookup });
        }
        Ok(match self.find_in(lookup.directory(), name, key.is_directory())? {
            None => lookup,
            Some(_) if misspelled(lookup.directory(), name)? => {
                Lookup { end: End::Misspelled, ..lookup }
            }
            Some((kind, object)) => Lookup { end: End::Entry(kind), object, ..lookup },
        })
    }

    /// The kind of an entry, and the object that it is, if any. A directory's key ends in a slash.
    pub(super) fn find_in(
        &self,
        dir: &Dir,
        name: &str,
        has_slash: bool,
    ) -> Result<Option<(Kind, Option<Found>)>> {
        for _ in 0..STALE_RETRIES {
            match self.find_once(dir, name, has_slash) {
                Err(error) if error.errno() == Some(Errno::STALE) => {}
                result => return result,
            }
            if found(dir.refresh()).doing("stat the object's directory")?.is_none() {
                return Ok(None);
            }
        }
        self.find_once(dir, name, has_slash)
    }

    fn find_once(
        &self,
        dir: &Dir,
        name: &str,
        has_slash: bool,
    ) -> Result<Option<(Kind, Option<Found>)>> {
        let wanted = if has_slash { Kind::Directory } else { Kind::File };
        // Opening a device can have effects, so look first.
        let Some(seen) = found(dir.stat(name)).doing("stat the object")? else { return Ok(None) };
        if seen.kind != wanted {
            return Ok(Some((seen.kind, None)));
        }
        let file = match found(dir.read(name)) {
            Ok(Some(file)) => file,
            Ok(None) => return Ok(None),
            Err(Errno::ACCESS) => {
                let unreadable = Found { file: None, stat: seen, record: None };
                return Ok(Some((wanted, (!has_slash).then_some(unreadable))));
            }
            Err(errno) => return Err(errno).doing("open the object"),
        };
        let stat = file.stat().doing("stat the object")?;
        if stat.kind != wanted {
            return Ok(Some((stat.kind, None)));
        }
        let record = self.record(file.as_fd(), &stat)?;
        let is_object = !has_slash || record.is_some();
        Ok(Some((wanted, is_object.then_some(Found { file: Some(file), stat, record }))))
    }
}
