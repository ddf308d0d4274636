//! Writing an object in one request.

use std::os::fd::AsFd;

use bytes::Bytes;

use super::body::{BodyWriter, Sink, check_length};
use super::bucket::Bucket;
use super::condition::Conditions;
use super::digest::{Algorithm, Claims, Digests};
use super::disk::{self, File};
use super::error::{Code, Doing, Error, Result};
use super::key::Key;
use super::record::{Content, Details, EMPTY_MD5, Labels, Record, Summary};
use super::staging::Staged;

/// An object whose body is arriving.
pub struct Put<'a> {
    bucket: &'a Bucket<'a>,
    key: Key<'a>,
    conditions: &'a Conditions,
    file: File,
    staged: Staged,
    body: BodyWriter<'a>,
}

pub(super) fn directory_with_data() -> Error {
    Code::KeyConflict.because("A key that ends in a slash is a directory and cannot hold data.")
}

impl Sink for Put<'_> {
    fn write(&mut self, piece: &Bytes) -> Result<()> {
        self.body.write(&self.file, piece)
    }
}

impl Put<'_> {
    pub fn finish(self, claims: &Claims, labels: Labels) -> Result<Summary> {
        let (_, Digests { md5, checksum }) = self.body.finish(claims)?;
        let described = (Content { etag: md5, checksum }, Details { labels, parts: None });
        self.bucket.install(self.key, (self.staged, self.file), described, self.conditions)
    }
}

impl<'a> Bucket<'a> {
    pub fn put(
        &'a self,
        key: Key<'a>,
        len: Option<u64>,
        algorithm: Option<Algorithm>,
        conditions: &'a Conditions,
    ) -> Result<Put<'a>> {
        check_length(len)?;
        let (staged, file) = self.begin_write(key, len, conditions)?;
        file.allocate(0, len.unwrap_or(0)).doing("make room for the object")?;
        let body = BodyWriter::new(self.store, 0, len, algorithm);
        Ok(Put { bucket: self, key, conditions, file, staged, body })
    }

    /// Stages a file for `key`, unless the write is bound to be refused in the end.
    pub(super) fn begin_write(
        &self,
        key: Key<'_>,
        len: Option<u64>,
        conditions: &Conditions,
    ) -> Result<(Staged, File)> {
        if key.is_directory() && len.is_some_and(|len| len > 0) {
            return Err(directory_with_data());
        }
        self.stage_file(self.check_write_early(key, conditions)?.directory())
    }

    /// Makes a staged file the object at `key`.
    pub(super) fn install(
        &self,
        key: Key<'_>,
        (mut staged, file): (Staged, File),
        (content, details): (Content, Details),
        conditions: &Conditions,
    ) -> Result<Summary> {
        if key.is_directory() {
            return match file.stat().doing("stat the object")?.size {
                0 => self.mark_directory(key, content, details.labels, conditions),
                _ => Err(directory_with_data()),
            };
        }
        // This waits for the disk, so it comes before the key's lock.
        let finished = self.finish_file(key, file, content, details)?;
        let lock = self.lock_for_write(key, conditions);
        let lock = lock.inspect_err(|_| self.drop_overflow(key, finished.overflow()))?;
        let published = self.publish(key, (&staged.dir, &staged.name), &finished, lock)?;
        staged.is_renamed = published.was_renamed;
        Ok(published.summary)
    }

    fn mark_directory(
        &self,
        key: Key<'_>,
        content: Content,
        labels: Labels,
        conditions: &Conditions,
    ) -> Result<Summary> {
        let lock = self.lock_for_write(key, conditions)?;
        let ((), directories) = self.with_directories(key.as_str(), |_| Ok(()))?;
        let directory = directories.last().unwrap_or(&self.dir).as_fd();
        let stat = disk::stat(directory).doing("stat the directory")?;
        let content = Content { etag: EMPTY_MD5.into(), ..content };
        let record = Record::new(&stat, Some(content), Details { labels, parts: None });
        let record = self.write_record((key, directory), record)?;
        self.commit(key, &directories, lock).map(|()| record.summary(&stat))
    }
}
