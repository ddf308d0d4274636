//! Finding, reading and relabelling objects.

use std::os::fd::AsFd;
use std::sync::Arc;

use offcopy_core::unstable::sys::{self, Errno};
use offcopy_core::{Kind, Metadata};

use super::bucket::Bucket;
use super::disk::{self, Dir, File, found};
use super::error::{Code, Doing, Error, Result};
use super::key::Key;
use super::record::{self, Details, Map, Record, Summary, stamp};
use super::versity;

/// An open object. It stays the same when its key is given to another.
pub struct Object {
    pub file: Arc<File>,
    pub summary: Summary,
    pub details: Details,
    pub(super) stat: Metadata,
    pub(super) overflow: Option<String>,
}

/// An object without its details.
pub(super) struct Found {
    pub file: Option<File>,
    pub stat: Metadata,
    pub record: Option<Record>,
}

pub(super) fn no_such_key() -> Error {
    Code::NoSuchKey.because("The specified key does not exist.")
}

/// Whether a folder is an object too, and so stays when it is empty.
pub(super) fn is_marked(folder: &Dir) -> sys::Result<bool> {
    Ok(disk::xattr(folder, record::ATTRIBUTE)?.is_some()
        || disk::xattr(folder, versity::ETAG)?.is_some())
}

impl Found {
    pub fn summary(&self) -> Summary {
        let summary = self.record.as_ref().map(|record| record.summary(&self.stat));
        summary.unwrap_or_else(|| Summary::foreign(&self.stat))
    }

    pub fn overflow(&self) -> Option<&str> {
        self.record.as_ref()?.overflow.as_deref()
    }
}

impl Object {
    /// Fails if another program has written to the file since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        match stamp(&self.file.stat().doing("stat the object")?) == stamp(&self.stat) {
            true => Ok(()),
            false => Err(Code::OperationAborted.because("The file changed while it was read.")),
        }
    }
}

impl Bucket<'_> {
    /// Looks at a name in an open folder. A file that may not be read has no `file`.
    pub(super) fn find_in(&self, dir: &Dir, name: &str, folder: bool) -> Result<Option<Found>> {
        let kind = if folder { Kind::Directory } else { Kind::File };
        // Opening a device can have effects, so look first.
        let seen = found(dir.stat(name)).doing("stat the object")?;
        let Some(seen) = seen.filter(|seen| seen.kind == kind) else { return Ok(None) };
        let file = match found(dir.read(name)) {
            Ok(Some(file)) => file,
            Ok(None) => return Ok(None),
            Err(Errno::ACCESS) => {
                return Ok((!folder).then_some(Found { file: None, stat: seen, record: None }));
            }
            Err(errno) => return Err(errno).doing("open the object"),
        };
        let stat = file.stat().doing("stat the object")?;
        if stat.kind != kind {
            return Ok(None);
        }
        let record = self.record(file.as_fd(), &stat)?;
        Ok((!folder || record.is_some()).then_some(Found { file: Some(file), stat, record }))
    }

    /// The folder that holds a key, if there is one.
    pub(super) fn folder_of(&self, key: Key<'_>) -> Result<Option<Dir>> {
        found(self.dir.descend(key.split().0)).doing("open the object's folder")
    }

    pub(super) fn find(&self, key: Key<'_>) -> Result<Option<Found>> {
        let Some(dir) = self.folder_of(key)? else { return Ok(None) };
        self.find_in(&dir, key.split().1, key.is_folder())
    }

    pub fn open(&self, key: Key<'_>) -> Result<Object> {
        let mut missing = None;
        loop {
            let found = self.find(key)?.ok_or_else(no_such_key)?;
            let (summary, overflow) = (found.summary(), found.overflow().map(String::from));
            let Found { file, stat, record } = found;
            let file = Arc::new(file.ok_or(Errno::ACCESS).doing("open the object")?);
            let details = match record.map(|record| self.details(&record, &stat)).transpose()? {
                // The object was replaced just now, unless the same details are missing twice.
                Some(None) if missing != overflow => {
                    missing = overflow;
                    continue;
                }
                details => details.flatten().unwrap_or_default(),
            };
            return Ok(Object { file, summary, details, stat, overflow });
        }
    }

    pub fn set_tags(&self, key: Key<'_>, tags: Map) -> Result<()> {
        let _key = self.store.keys.lock(&self.name, key);
        let Object { file, summary, mut details, stat, overflow } = self.open(key)?;
        details.labels.tags = tags;
        self.write_record((key, file.as_fd()), &stat, summary.content(), details)?;
        self.store.flush(file.as_fd()).doing("flush the object")?;
        self.drop_overflow(key, overflow.as_deref());
        Ok(())
    }
}
