//! Having the server copy, from another object or from the one that is there.

use http::Method;
use offcopy_core::unstable::bucket::Step;

use super::{Data, Upload};
use crate::client::Request;
use crate::client::documents::Stored;
use crate::failure::Result;
use crate::object::{Head, Version};

/// A larger object is copied in parts, which the server works on at once.
const WORTH_PARTS: u64 = 256 << 20;
/// The most that one request may copy.
const LARGEST_COPY: u64 = 5 << 30;

/// A request that copies this version of `source`.
pub(super) fn copying<'r>(key: &'r str, source: &Head) -> Request<'r> {
    let request = Request::new(Method::PUT, key)
        .header("x-amz-copy-source", source.client.copy_source(&source.key));
    source.pin(request, "x-amz-copy-source-if-match")
}

impl Upload<'_> {
    pub(super) fn replaces(self, source: &Head) -> bool {
        (&*source.client.bucket, &*source.key) == (&self.bucket.client.bucket, self.key)
    }

    /// Where the server cannot copy, the bytes pass through this host.
    pub(super) fn copy(self, source: &Head) -> Result<Version> {
        let worth_parts = if self.replaces(source) { LARGEST_COPY } else { WORTH_PARTS };
        if source.size > worth_parts {
            match self.in_parts(Some(source)) {
                Err(failure) if failure.may_be_unsupported() => {}
                copied => return copied,
            }
        }
        if source.size <= LARGEST_COPY {
            let request = copying(self.key, source).header("x-amz-metadata-directive", "REPLACE");
            match self.bucket.client.document::<Stored>(&request.with_headers(self.headers), &[]) {
                Err(failure) if failure.may_be_unsupported() => {}
                copied => {
                    let (answer, stored) = copied?;
                    self.count_copied(source, source.size);
                    return Ok(self.version(&stored.etag, &answer));
                }
            }
        }
        self.stream()
    }

    pub(super) fn count_copied(self, source: &Head, len: u64) {
        self.count(if self.replaces(source) { Step::Skip } else { Step::Server }, len);
    }

    /// Whether `old` has this upload's bytes, by its checksum.
    pub fn equals(self, old: &Head) -> Result<bool> {
        let size = self.data.size();
        let expected = old.strong_sum().filter(|_| old.size == size);
        let (Some(expected), Data::File(file)) = (expected, self.data) else { return Ok(false) };
        let mut sum = expected.in_order();
        self.data.read(0..size, |data| {
            sum.update(data);
            self.bucket.client.service.check_running()
        })?;
        Ok(sum.finish() == expected.sum && file.check_unchanged().is_ok())
    }
}
