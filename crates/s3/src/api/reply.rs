//! The pieces that several replies share.

use http::{HeaderMap, HeaderValue};
use s3s::dto::{ChecksumType, ETag, Owner, Timestamp};
use s3s::{S3Response, S3Result, s3_error};

use super::request::checksum_header;
use crate::store::{Checksum, Summary};

pub type Reply<T> = S3Result<S3Response<T>>;

/// The most entries on a page of any listing.
const PAGE: i32 = 1000;
pub const STANDARD: &str = "STANDARD";
/// The one account. Its name is not the access key, so that changing keys changes no listing.
pub const ACCOUNT: &str = "offcopy";

/// Sets the one of a reply's five checksum fields that goes with an `Option<&Checksum>`.
macro_rules! with_checksum {
    ($reply:expr, $checksum:expr) => {{
        use $crate::store::Algorithm;
        let mut reply = $reply;
        if let Some(checksum) = $checksum {
            *match checksum.algorithm {
                Algorithm::Crc32 => &mut reply.checksum_crc32,
                Algorithm::Crc32c => &mut reply.checksum_crc32c,
                Algorithm::Crc64nvme => &mut reply.checksum_crc64nvme,
                Algorithm::Sha1 => &mut reply.checksum_sha1,
                Algorithm::Sha256 => &mut reply.checksum_sha256,
            } = Some(checksum.value.clone());
        }
        reply
    }};
}
pub(super) use with_checksum;

pub fn checksum_type(composite: bool) -> ChecksumType {
    ChecksumType::from_static(if composite { "COMPOSITE" } else { "FULL_OBJECT" })
}

pub fn checksum_type_of(summary: &Summary) -> Option<ChecksumType> {
    summary.checksum.as_ref().map(|checksum| checksum_type(checksum.is_composite()))
}

pub fn etag(etag: &str) -> Option<ETag> {
    Some(ETag::Strong(etag.into()))
}

/// A file's time can be any number, but a reply has four digits for the year.
pub fn time(seconds: i64) -> Option<Timestamp> {
    const END_OF_9999: i64 = 253_402_300_799;
    time::OffsetDateTime::from_unix_timestamp(seconds.clamp(0, END_OF_9999)).ok().map(Into::into)
}

pub fn owner() -> Option<Owner> {
    Some(Owner { id: Some(ACCOUNT.into()), display_name: Some(ACCOUNT.into()) })
}

/// Sets a header, unless another program has stored a value that cannot be one.
pub fn set(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}

pub fn set_checksum(headers: &mut HeaderMap, checksum: &Checksum) {
    set(headers, checksum_header(checksum.algorithm), &checksum.value);
}

/// The size of a page, from a `max-keys` or its like.
pub fn page_size(asked: Option<i32>) -> S3Result<usize> {
    usize::try_from(asked.unwrap_or(PAGE).min(PAGE))
        .map_err(|_| s3_error!(InvalidArgument, "The size of a page cannot be negative."))
}
