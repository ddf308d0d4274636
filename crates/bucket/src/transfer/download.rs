//! An object that is open for reading. Whatever is read from its start to its end is checked.

use std::any::Any;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderMap, Method};
use offcopy_core::unstable::bucket::{Object, Sink};
use offcopy_core::unstable::end::{Contents, Xattrs};
use offcopy_core::unstable::lock;
use offcopy_core::{Entry, Error, Kind, Metadata, Operation};

use super::data::{CHUNK, ranges};
use super::reader::Reader;
use crate::bucket::Bucket;
use crate::checksum::{Algorithm, Expected, InOrder, Sum};
use crate::client::Retry;
use crate::failure::{Failure, Result};
use crate::object::{self, Head};

/// What one request fetches of a large object. Smaller evens out the end; larger costs fewer requests.
const RANGE: u64 = 8 << 20;
/// A download that keeps arriving damaged is not tried as often as a single request.
const MOST_DOWNLOADS: u32 = 3;

/// Where reading in order has come to.
struct Cursor {
    reader: Reader,
    /// `None` once it is checked, or if it cannot be.
    sum: Option<InOrder>,
}

pub(crate) struct Opened<'a> {
    bucket: &'a Bucket<'a>,
    entry: Entry<'a>,
    pub head: Head,
    /// For the caller to fill in.
    pub metadata: Metadata,
    /// All of a small object, already checked.
    whole: Option<Vec<u8>>,
    cursor: Mutex<Cursor>,
}

impl<'a> Opened<'a> {
    /// With `size`, as listed, its data is going to be read, so that one request may do for both.
    pub fn open(
        bucket: &'a Bucket<'a>,
        (key, entry): (&str, Entry<'a>),
        size: Option<u64>,
    ) -> Result<Self> {
        let (client, mut retry) = (&bucket.client, Retry::default());
        loop {
            let (head, body) = match size.is_some_and(|size| size <= RANGE) {
                true => client.call(&object::request(Method::GET, key), |response| {
                    let (parts, body) = response.into_parts();
                    Ok((Head::new(client, key, parts.headers)?, Some(body.into_reader())))
                })?,
                false => (Head::fetch(client, key)?, None),
            };
            let (mut reader, is_small) =
                (Reader::new(0..head.size), head.size <= CHUNK && body.is_some());
            reader.body = body;
            let (cursor, metadata) = (
                Cursor { reader, sum: None }.into(),
                offcopy_core::unstable::remote::metadata(Kind::File),
            );
            let mut opened = Self { bucket, entry, head, metadata, whole: None, cursor };
            if !is_small {
                return Ok(opened);
            }
            let mut whole = vec![0; opened.head.size as usize];
            match opened.read_in_order(&mut whole, 0) {
                Ok(_) => opened.whole = Some(whole),
                Err(Failure::Corrupt) if retry.failures + 1 < MOST_DOWNLOADS => {
                    client.retry(&mut retry, Failure::Corrupt)?;
                    continue;
                }
                Err(failure) => return Err(failure),
            }
            return Ok(opened);
        }
    }

    fn is_marked(&self, expected: &Expected) -> bool {
        expected.algorithm == Algorithm::Md5 && self.head.etag.ends_with("-1\"")
    }

    fn expected(&self) -> Option<&Expected> {
        let is_marked = |it: &&Expected| {
            self.is_marked(it) && self.bucket.learnt.marks_other_etags.load(Relaxed)
        };
        let expected = self.head.expected().filter(|it| !is_marked(it));
        if expected.is_none() && self.head.size > 0 {
            let words = "some objects have no checksum that can be checked, so only their size is";
            self.bucket.running.notice("checksums", words, || self.entry.path());
        }
        expected
    }

    pub fn read_in_order(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        if let Some(whole) = &self.whole {
            let rest = whole.get(offset as usize..).unwrap_or_default();
            let len = rest.len().min(buffer.len());
            buffer[..len].copy_from_slice(&rest[..len]);
            return Ok(len);
        }
        let (cursor, size) = (&mut *lock(&self.cursor), self.head.size);
        if cursor.reader.left.start != offset {
            *cursor = Cursor { reader: Reader::new(offset.min(size)..size), sum: None };
        }
        if offset == 0 {
            cursor.sum = self.expected().map(Expected::in_order);
        }
        let len = cursor.reader.read(&self.head, buffer)?;
        cursor.sum.iter_mut().for_each(|sum| sum.update(&buffer[..len]));
        let finished = cursor.sum.take_if(|_| cursor.reader.left.is_empty() && size > 0);
        finished.map_or(Ok(()), |sum| self.check(sum.finish())).map(|()| len)
    }

    /// Fails unless `sum` is that of the object.
    fn check(&self, sum: Sum) -> Result<()> {
        let Some(expected) = self.head.expected() else { return Ok(()) };
        let has_md5_etags = &self.bucket.learnt.has_md5_etags;
        let is_plain_etag =
            !expected.is_certain && self.head.etag.trim_matches('"') == hex::encode(&expected.sum);
        if sum == expected.sum {
            has_md5_etags.fetch_or(is_plain_etag, Relaxed);
            return Ok(());
        } else if expected.is_certain || is_plain_etag && has_md5_etags.load(Relaxed) {
            return Err(Failure::Corrupt);
        }
        let has_no_parts = |headers: HeaderMap| !headers.contains_key("x-amz-mp-parts-count");
        if self.is_marked(expected) && self.head.first_part(Method::HEAD).is_some_and(has_no_parts)
        {
            self.bucket.learnt.marks_other_etags.store(true, Relaxed);
            return self.expected().map_or(Ok(()), |_| Err(Failure::Corrupt));
        }
        // The ETag may be no MD5. Damage on the way would not repeat itself in other requests.
        let (mut again, size) = (expected.in_order(), self.head.size);
        for range in [0..size / 3, size / 3..size] {
            self.fetch(Reader::new(range), |data, _| {
                self.bucket.running.pace(data.len() as u64);
                again.update(data);
                Ok(())
            })?;
        }
        if again.finish() != sum {
            return Err(Failure::Corrupt);
        }
        let words = "some ETags are not the MD5 of their objects, so those are checked by reading them twice";
        self.bucket.running.notice("checksums", words, || self.entry.path());
        Ok(())
    }

    /// Shows `each` the pieces of a range, and their offsets.
    fn fetch(
        &self,
        mut reader: Reader,
        mut each: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; CHUNK as usize];
        while let (offset, len @ 1..) = (reader.left.start, reader.read(&self.head, &mut buffer)?) {
            each(&buffer[..len], offset)?;
        }
        Ok(())
    }

    /// Writes the ranges that `file` lacks, and checks the whole.
    fn download_once(&self, file: &dyn Sink, present: u64) -> Result<()> {
        let (size, expected) = (self.head.size, self.expected());
        let range_size =
            expected.and_then(|it| it.part_size).unwrap_or(RANGE.max(size.div_ceil(1 << 16)));
        let (count, range) = ranges(size, range_size);
        let by_range = expected.filter(|it| it.adds_up() || count == 1);
        let read_back = |range: Range<u64>, each: &mut dyn FnMut(&[u8])| {
            let mut buffer = vec![0; CHUNK as usize];
            range.clone().step_by(CHUNK as usize).try_for_each(|offset| {
                let data = &mut buffer[..CHUNK.min(range.end - offset) as usize];
                self.head.client.service.check_running()?;
                file.read_at(data, offset).map(|()| each(data)).map_err(Failure::from)
            })
        };
        // The sum and length of each range that is complete, and how many have no gap before them.
        let done = Mutex::new((vec![None; count as usize], 0));
        self.bucket.running.each_part(count, |index| {
            let Range { start, end } = range(index);
            let (split, mut hasher) =
                (present.clamp(start, end), by_range.map(|it| it.algorithm.hasher()));
            if let Some(hasher) = &mut hasher {
                read_back(start..split, &mut |data| hasher.update(data))?;
            }
            let mut reader = Reader::new(split..end);
            let mut cursor = lock(&self.cursor);
            let is_there = cursor.reader.left == reader.left;
            reader.body = cursor.reader.body.take_if(|_| is_there);
            drop(cursor);
            self.fetch(reader, |data, offset| {
                hasher.iter_mut().for_each(|hasher| hasher.update(data));
                Ok(file.write_at(data, offset)?)
            })?;
            let (sums, reached) = &mut *lock(&done);
            sums[index as usize] =
                Some((hasher.map(|mut it| it.take()).unwrap_or_default(), end - start));
            *reached += sums[*reached..].iter().take_while(|sum| sum.is_some()).count();
            file.reach((*reached as u64 * range_size).clamp(present, size));
            Ok::<_, Failure>(())
        })?;
        let Some(expected) = expected else { return Ok(()) };
        let sums: Vec<_> = lock(&done).0.drain(..).flatten().collect();
        self.check(match by_range.and_then(|it| it.total(&sums)) {
            Some(sum) => sum,
            None => {
                let mut sum = expected.in_order();
                read_back(0..size, &mut |data| sum.update(data))?;
                sum.finish()
            }
        })
    }

    fn error(&self, failure: Failure) -> Error {
        self.bucket.error(failure, Operation::Read, self.entry.path())
    }
}

impl Contents for Opened<'_> {
    fn entry(&self) -> Entry<'_> {
        self.entry
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn xattrs(&self) -> Result<Xattrs, Error> {
        Ok(Xattrs::default())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Error> {
        self.read_in_order(buffer, offset).map_err(|failure| self.error(failure))
    }

    /// Every request is for this one version.
    fn check_unchanged(&self) -> Result<(), Error> {
        Ok(())
    }

    fn object(&self) -> Option<&dyn Object> {
        Some(self)
    }
}

impl Object for Opened<'_> {
    fn address(&self) -> &dyn Any {
        &self.head
    }

    fn download(&self, file: &dyn Sink, present: u64) -> Result<(), Error> {
        let mut outcome = self.download_once(file, present);
        for _ in 1..MOST_DOWNLOADS {
            if matches!(outcome, Err(Failure::Corrupt)) {
                file.clear()?;
                outcome = self.download_once(file, 0);
            }
        }
        outcome.map_err(|failure| self.error(failure))
    }
}
