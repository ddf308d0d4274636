//! An upload in parts, which a later run can go on with.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use http::Method;
use offcopy_core::unstable::bucket::Step;
use offcopy_core::unstable::lock;
use quick_xml::escape::escape;

use super::Upload;
use super::copy::copying;
use super::data::ranges;
use super::record::{Plan, Record, abort};
use crate::attributes::Recorded;
use crate::checksum::{Algorithm, CRC_HEADER, Sum, base64};
use crate::client::documents::{Begun, ListedPart, Parts, Stored};
use crate::client::{Request, header};
use crate::failure::{Failure, Result};
use crate::object::{Head, Version};

/// Smaller parts lose less to an interruption; larger ones cost fewer requests.
const PART: u64 = 8 << 20;
const COPIED_PART: u64 = 64 << 20;
const MOST_PARTS: u64 = 10_000;

struct Part {
    etag: String,
    /// Empty if the server has copied it.
    crc: Sum,
    len: u64,
}

impl Upload<'_> {
    /// With `source`, the server copies the parts from there.
    pub(super) fn in_parts(self, source: Option<&Head>) -> Result<Version> {
        let least = if source.is_some() { COPIED_PART } else { PART };
        let part_size = self.data.size().div_ceil(MOST_PARTS).next_multiple_of(1 << 20).max(least);
        let record = Record::lock(self.bucket, self.key);
        let wanted = Plan::new(self, part_size);
        let (plan, present) = match self.resume(record.as_ref().and_then(Record::read), &wanted)? {
            Some(resumed) => resumed,
            None => (self.begin(wanted, source.is_none())?, HashMap::new()),
        };
        let is_recorded = record.as_ref().is_some_and(|record| record.write(&plan).is_ok());
        let stored = self.finish(&plan, source, &present);
        let is_worth_resuming = |failure: &Failure| {
            is_recorded
                && (failure.is_transient()
                    || failure.ends_job()
                    || matches!(failure, Failure::Stopped))
        };
        let is_over = match &stored {
            Ok(_) => true,
            Err(failure) => {
                !is_worth_resuming(failure) && abort(&self.bucket.client, &plan).is_ok()
            }
        };
        record.into_iter().filter(|_| is_over).for_each(Record::remove);
        stored
    }

    /// The earlier upload and its parts, if it is of the same source. Any other is aborted.
    fn resume(
        self,
        earlier: Option<Plan>,
        wanted: &Plan,
    ) -> Result<Option<(Plan, HashMap<u64, ListedPart>)>> {
        let (Some(plan), client) = (earlier, &self.bucket.client) else { return Ok(None) };
        if (&plan.source, plan.part_size) != (&wanted.source, wanted.part_size) {
            return abort(client, &plan).map(|()| None);
        }
        let (mut parts, mut last) = (HashMap::new(), 0);
        loop {
            let request = Request::new(Method::GET, self.key).query("uploadId", &plan.upload_id);
            let page =
                match client.document::<Parts>(&request.query("part-number-marker", last), &[]) {
                    Ok((_, page)) => page,
                    Err(failure) if failure.is_missing() => return Ok(None),
                    // The right to list parts is one of its own.
                    Err(failure) if failure.status() == 403 && !failure.ends_job() => break,
                    Err(failure) => return Err(failure),
                };
            let numbered = page.part.into_iter().map(|part| (part.part_number, part));
            parts.extend(numbered.filter(|(number, _)| *number <= MOST_PARTS));
            let before = std::mem::replace(&mut last, parts.keys().copied().max().unwrap_or(0));
            if !page.is_truncated || last == before {
                break;
            }
        }
        Ok(Some((plan, parts)))
    }

    fn begin(self, mut plan: Plan, may_use_crc: bool) -> Result<Plan> {
        let request =
            Request::new(Method::POST, self.key).query("uploads", "").with_headers(self.headers);
        let begin = |request: &Request<'_>| self.bucket.client.document::<Begun>(request, &[]);
        let with_crc = request
            .clone()
            .header("x-amz-checksum-algorithm", "CRC64NVME")
            .header("x-amz-checksum-type", "FULL_OBJECT");
        let asks_for_crc = may_use_crc && self.bucket.learnt.checks_crc.get() != Some(&false);
        let (answer, Begun { upload_id }) = match asks_for_crc.then(|| begin(&with_crc)) {
            Some(Err(failure)) if failure.may_be_unsupported() => begin(&request),
            Some(begun) => begun,
            None => begin(&request),
        }?;
        let has_crc =
            may_use_crc && header(&answer, "x-amz-checksum-algorithm") == Some("CRC64NVME");
        (plan.upload_id, plan.has_crc) = (upload_id, has_crc);
        Ok(plan)
    }

    fn finish(
        self,
        plan: &Plan,
        source: Option<&Head>,
        present: &HashMap<u64, ListedPart>,
    ) -> Result<Version> {
        let ((count, range), parts) =
            (ranges(self.data.size(), plan.part_size), Mutex::new(Vec::new()));
        self.bucket.running.each_part(count, |index| {
            let (number, range) = (index + 1, range(index));
            let old = present.get(&number).filter(|part| part.size == range.end - range.start);
            let request =
                source.map_or(Request::new(Method::PUT, self.key), |it| copying(self.key, it));
            let request = request.query("partNumber", number).query("uploadId", &plan.upload_id);
            let part = match source {
                Some(source) => self.copy_part((request, source), range, old),
                None => self.send_part((request, plan.has_crc), range, old),
            };
            part.map(|part| lock(&parts).push((number, part)))
        })?;
        let mut parts = std::mem::take(&mut *lock(&parts));
        parts.sort_unstable_by_key(|(number, _)| *number);
        let crc = Algorithm::Crc64Nvme
            .join(parts.iter().map(|(_, part)| (&part.crc, part.len)))
            .expect("it is a CRC");
        self.check_source(&crc)?;
        self.complete(plan, &parts, &crc)
    }

    fn copy_part(
        self,
        (request, source): (Request<'_>, &Head),
        range: Range<u64>,
        old: Option<&ListedPart>,
    ) -> Result<Part> {
        let len = range.end - range.start;
        let etag = match old {
            Some(old) => {
                self.count(Step::Skip, len);
                old.etag.clone()
            }
            None => {
                let request = request.header(
                    "x-amz-copy-source-range",
                    format!("bytes={}-{}", range.start, range.end - 1),
                );
                let (_, Stored { etag }) = self.bucket.client.document(&request, &[])?;
                self.count_copied(source, len);
                etag
            }
        };
        Ok(Part { etag, crc: Sum::new(), len })
    }

    fn send_part(
        self,
        (request, has_crc): (Request<'_>, bool),
        range: Range<u64>,
        old: Option<&ListedPart>,
    ) -> Result<Part> {
        let (len, sums) = (range.end - range.start, self.sums(range.clone(), !has_crc)?);
        // The server checked a part when it arrived, and the file is as it was then.
        if let Some(old) = old.filter(|old| {
            old.crc.as_ref().is_none_or(|crc| crc.is_empty() || *crc == base64(&sums.crc))
        }) {
            self.count(Step::Skip, len);
            return Ok(Part { etag: old.etag.clone(), crc: sums.crc, len });
        }
        let answer = self.send(sums.add_to(request, has_crc), range, &Cell::new(0))?;
        let etag = header(&answer, "etag").ok_or_else(|| Failure::garbled("a part has no ETag"))?;
        Ok(Part { etag: etag.into(), crc: sums.crc, len })
    }

    fn complete(self, plan: &Plan, parts: &[(u64, Part)], crc: &Sum) -> Result<Version> {
        let mut body = String::from(
            "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">",
        );
        for (number, Part { etag, crc, .. }) in parts {
            body +=
                &format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag>", escape(etag));
            if plan.has_crc {
                body += &format!("<ChecksumCRC64NVME>{}</ChecksumCRC64NVME>", base64(crc));
            }
            body += "</Part>";
        }
        body += "</CompleteMultipartUpload>";
        let mut request = Request::new(Method::POST, self.key).query("uploadId", &plan.upload_id);
        request = request.header("content-type", "application/xml");
        if plan.has_crc {
            request = request
                .header(CRC_HEADER, base64(crc))
                .header("x-amz-checksum-type", "FULL_OBJECT");
        }
        match self.bucket.client.document::<Stored>(&request, body.as_bytes()) {
            Ok((answer, stored)) => Ok(self.version(&stored.etag, &answer)),
            // A try whose answer was lost may have completed it.
            Err(failure) if failure.is_missing() => {
                let wanted = Recorded::read(self.headers, false);
                let is_ours = |head: &Head| {
                    head.size == self.data.size()
                        && wanted.modified.is_some()
                        && head.recorded() == wanted
                        && header(&head.headers, CRC_HEADER)
                            .is_none_or(|own| !plan.has_crc || own == base64(crc))
                };
                Head::fetch(&self.bucket.client, self.key)
                    .ok()
                    .filter(is_ours)
                    .map(|it| it.version())
                    .ok_or(failure)
            }
            Err(failure) => Err(failure),
        }
    }
}
