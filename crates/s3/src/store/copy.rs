//! Copying objects through the engine, which shares or offloads where the storage can.

use std::ops::Range;

use offcopy_core::{CopyOptions, OpenFile, Sparse};

use super::bucket::Bucket;
use super::condition::Conditions;
use super::digest::{Algorithm, Digester, Digests};
use super::disk::File;
use super::error::{Doing, Result};
use super::key::Key;
use super::object::Object;
use super::record::{Content, Details, Labels, Summary};
use super::root::Store;

pub(super) fn digest(
    file: &File,
    offset: u64,
    len: u64,
    sum: Option<Algorithm>,
) -> Result<Digests> {
    let mut digester = Digester::new(sum);
    file.scan(offset, len, |piece| digester.update(piece)).doing("read the data")?;
    Ok(digester.finish())
}

impl Store {
    /// Copies a range to where the destination reads as zeros.
    pub(super) fn copy(&self, from: &File, range: Range<u64>, to: &File, at: u64) -> Result<()> {
        self.copy_with(from, range, (to, at), Sparse::Auto)
    }

    /// Copies a range over whatever a broken or replaced part has left.
    pub(super) fn overwrite(
        &self,
        from: &File,
        range: Range<u64>,
        to: &File,
        at: u64,
    ) -> Result<()> {
        let is_clear = to.punch(at, range.end - range.start);
        self.copy_with(from, range, (to, at), if is_clear { Sparse::Auto } else { Sparse::Never })
    }

    fn copy_with(
        &self,
        from: &File,
        range: Range<u64>,
        (to, at): (&File, u64),
        sparse: Sparse,
    ) -> Result<()> {
        if !range.is_empty() {
            let (from, to) = (OpenFile::new(from, "the data"), OpenFile::new(to, "the data"));
            let options = CopyOptions::new().sparse(sparse);
            self.counters.count_copy(self.job().copy_range(from, range, to, at, &options)?);
        }
        Ok(())
    }
}

impl Bucket<'_> {
    /// Copies an object, also onto itself. It is read only if a digest is missing.
    pub fn copy_object(
        &self,
        source: &Object,
        key: Key<'_>,
        (labels, algorithm): (Labels, Option<Algorithm>),
        conditions: &Conditions,
    ) -> Result<Summary> {
        let size = source.summary.size;
        let (staged, file) = self.begin_write(key, Some(size), conditions)?;
        self.store.copy(&source.file, 0..size, &file, 0)?;
        source.check_unchanged()?;
        // Whoever asks for a checksum gets one of the bytes, and not of the source's parts.
        let had = source.summary.checksum.as_ref().filter(|checksum| !checksum.is_composite());
        let had = had.map(|checksum| checksum.algorithm);
        let (content, parts) = match source.summary.content() {
            Some(content) if algorithm.is_none() || algorithm == had => {
                let mut parts = source.details.parts.clone();
                // Only the original may answer for a Complete that is sent again.
                parts.iter_mut().for_each(|parts| parts.upload.clear());
                (content, parts)
            }
            _ => {
                let Digests { md5, checksum } = digest(&file, 0, size, algorithm)?;
                (Content { etag: md5, checksum }, None)
            }
        };
        self.install(key, (staged, file), (content, Details { labels, parts }), conditions)
    }
}
