//! Making one object, in the cheapest way. Every request with data carries a checksum, which is
//! worked out first, so that the server stores nothing else than what was read then.

use std::cell::Cell;
use std::ops::Range;

use http::{HeaderMap, Method};
use offcopy_core::unstable::bucket::Step;

use super::data::{CHUNK, Data};
use crate::bucket::Bucket;
use crate::checksum::{Algorithm, CRC_HEADER, Sum, base64};
use crate::client::{Body, Fill, Request, header};
use crate::failure::Result;
use crate::object::{Version, date};

/// A larger file goes in parts.
const LARGEST_SINGLE: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Upload<'a> {
    pub bucket: &'a Bucket<'a>,
    pub key: &'a str,
    /// The new object's metadata, and how it is to be stored.
    pub headers: &'a HeaderMap,
    pub data: Data<'a>,
    /// Whether its bytes are the job's work. Those of an object that only gets new attributes
    /// have been counted as kept.
    pub is_counted: bool,
}

/// The checksums of a range. The CRC is cheap, and always there.
pub(super) struct Sums {
    pub crc: Sum,
    pub md5: Option<Sum>,
}

impl Sums {
    /// Adds them to a request; the CRC only `with_crc`.
    pub fn add_to<'r>(&self, request: Request<'r>, with_crc: bool) -> Request<'r> {
        let request =
            if with_crc { request.header(CRC_HEADER, base64(&self.crc)) } else { request };
        self.md5.iter().fold(request, |request, md5| request.header("content-md5", base64(md5)))
    }
}

impl Upload<'_> {
    pub fn run(self) -> Result<Version> {
        let size = self.data.size();
        self.bucket.running.expect(if self.is_counted { size } else { 0 });
        match self.data {
            Data::Object(head) => self.copy(head),
            Data::File(_) if size <= CHUNK => {
                let mut bytes = vec![0; size as usize];
                self.data.open(0..size)(&mut bytes)?;
                let small = Upload { data: Data::Bytes(&bytes), ..self };
                let sums = small.sums(0..size, self.needs_md5())?;
                self.check_source(&sums.crc)?;
                small.put(&sums)
            }
            _ => self.stream(),
        }
    }

    pub(super) fn stream(self) -> Result<Version> {
        if self.data.size() > LARGEST_SINGLE {
            return self.in_parts(None);
        }
        let sums = self.sums(0..self.data.size(), self.needs_md5())?;
        self.check_source(&sums.crc)?;
        self.put(&sums)
    }

    pub(super) fn count(self, step: Step, bytes: u64) {
        self.bucket.running.count(step, if self.is_counted { bytes } else { 0 });
    }

    pub(super) fn needs_md5(self) -> bool {
        self.bucket.learnt.checks_crc.get() != Some(&true)
    }

    pub(super) fn sums(self, range: Range<u64>, with_md5: bool) -> Result<Sums> {
        let (mut crc, mut md5) =
            (Algorithm::Crc64Nvme.hasher(), with_md5.then(|| Algorithm::Md5.hasher()));
        self.data.read(range, |data| {
            md5.iter_mut().chain([&mut crc]).for_each(|hasher| hasher.update(data));
            self.bucket.client.service.check_running()
        })?;
        Ok(Sums { crc: crc.take(), md5: md5.map(|mut it| it.take()) })
    }

    /// Fails unless what was read, whose CRC this is, was one state of the file. As in a local sync,
    /// a file that was only appended to is taken as it was when it was opened.
    pub(super) fn check_source(self, crc: &Sum) -> Result<()> {
        let Data::File(file) = self.data else { return Ok(()) };
        let (Err(changed), size) = (file.check_unchanged(), self.data.size()) else {
            return Ok(());
        };
        if file.local().is_some_and(|it| it.grows_beyond(size))
            && self.sums(0..size, false)?.crc == *crc
        {
            self.bucket.running.notice_growth(file);
            return Ok(());
        }
        Err(changed.into())
    }

    fn put(self, sums: &Sums) -> Result<Version> {
        let (checks_crc, size) = (&self.bucket.learnt.checks_crc, self.data.size());
        let counted = Cell::new(0);
        let send = |with_crc| {
            let request = Request::new(Method::PUT, self.key).with_headers(self.headers);
            self.send(sums.add_to(request, with_crc), 0..size, &counted)
        };
        let with_crc = checks_crc.get() != Some(&false);
        let answer = match send(with_crc) {
            Err(failure) if with_crc && sums.md5.is_some() && failure.may_be_unsupported() => {
                send(false)
            }
            answer => answer,
        }?;
        // Some servers treat an empty object or a directory in a way of their own.
        if size > 0 {
            checks_crc.get_or_init(|| answer.contains_key(CRC_HEADER));
        }
        Ok(self.version(header(&answer, "etag").unwrap_or_default(), &answer))
    }

    /// The object that was stored no later than the date of `answer`.
    pub(super) fn version(self, etag: &str, answer: &HeaderMap) -> Version {
        Version::new(self.data.size(), etag, date(answer, "date").unwrap_or(0))
    }

    /// Sends a range as the body of `request`. `counted` is how much of it an earlier try has sent.
    pub(super) fn send(
        self,
        request: Request<'_>,
        range: Range<u64>,
        counted: &Cell<u64>,
    ) -> Result<HeaderMap> {
        let (running, len) = (self.bucket.running, range.end - range.start);
        let note = move |more: u64, sent: u64| {
            running.pace(more);
            self.count(Step::Stream, sent.saturating_sub(counted.replace(sent.max(counted.get()))));
        };
        let start = |is_retry: bool| -> Result<Fill<'_>> {
            // The server has refused the checksum of a file that changed, and would again.
            if let (Data::File(file), true) = (self.data, is_retry)
                && let Err(changed) = file.check_unchanged()
                && !file.local().is_some_and(|it| it.grows_beyond(self.data.size()))
            {
                return Err(changed.into());
            }
            let (mut fill, mut sent) = (self.data.open(range.clone()), 0);
            Ok(Box::new(move |buffer| {
                let more = fill(buffer)?;
                sent += more as u64;
                note(more as u64, sent);
                Ok(more)
            }))
        };
        let body = match self.data {
            Data::Bytes(bytes) => {
                note(len, len);
                Body::Bytes(bytes)
            }
            _ => Body::Stream(len, &start),
        };
        let client = &self.bucket.client;
        client.call_with((&request, body), |response| Ok(client.read_document(response)?.0))
    }
}
