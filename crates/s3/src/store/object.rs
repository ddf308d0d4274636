//! Opening and relabelling objects.

use std::os::fd::AsFd;
use std::sync::Arc;

use offcopy_core::Metadata;
use rustix::io::Errno;

use super::bucket::Bucket;
use super::condition::no_such_key;
use super::disk::File;
use super::error::{Code, Doing, Result};
use super::key::Key;
use super::lookup::Found;
use super::record::{Details, Map, Record, Summary, stamp};

/// An open object. It stays the same when its key is given to another.
pub struct Object {
    pub file: Arc<File>,
    pub summary: Summary,
    pub details: Details,
    pub(super) stat: Metadata,
    pub(super) overflow: Option<String>,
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
    pub fn open(&self, key: Key<'_>) -> Result<Object> {
        match self.open_as_it_is(key) {
            // An NFS client replaces a file that is being read by two renames, and between them
            // other hosts find nothing there. Its gateway holds the key's lock all the while.
            Err(error) if error.is(Code::NoSuchKey) && self.dir.is_on_nfs => {
                let _key = self.lock_key(key)?;
                self.open_as_it_is(key)
            }
            opened => opened,
        }
    }

    /// Takes no lock, so the caller may hold the key's.
    pub(super) fn open_as_it_is(&self, key: Key<'_>) -> Result<Object> {
        let mut missing = None;
        loop {
            let lookup = self.lookup(key)?;
            let overflow = lookup.overflow();
            let found = lookup.object.ok_or_else(no_such_key)?;
            let (summary, Found { file, stat, record }) = (found.summary(), found);
            let file = Arc::new(file.ok_or(Errno::ACCESS).doing("open the object")?);
            let details = match record.map(|record| self.details(&record, &stat)).transpose()? {
                // The object was replaced just now, unless the same details are missing twice.
                Some(None) if missing != overflow => {
                    missing = overflow;
                    let _ = self.dir.refresh();
                    continue;
                }
                details => details.flatten().unwrap_or_default(),
            };
            return Ok(Object { file, summary, details, stat, overflow });
        }
    }

    pub fn set_tags(&self, key: Key<'_>, tags: Map) -> Result<()> {
        let _key = self.lock_key(key)?;
        let Object { file, summary, mut details, stat, overflow } = self.open_as_it_is(key)?;
        details.labels.tags = tags;
        let mut record = Record::new(&stat, summary.content(), details);
        record.foreign_etag = record.content.is_none().then_some(summary.etag);
        self.write_record((key, file.as_fd()), record)?;
        self.store.flush(&file).doing("flush the object")?;
        self.drop_overflow(key, overflow.as_deref());
        Ok(())
    }
}
