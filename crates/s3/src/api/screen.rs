//! Refusing what is too large, and what asks for more than the gateway does. s3s would ignore
//! headers and parameters that it does not know.

use http::request::Parts;
use http::{HeaderMap, Uri};
use s3s::{S3Result, s3_error};

use super::errors::no_such_version;
use super::fields::Pairs;

/// The most bytes in a request's line and headers together.
const LONGEST_HEAD: usize = 16 << 10;

/// Headers that ask for what the gateway does not do: how their names begin, and the values that
/// ask for nothing. To ignore one would be to promise encryption or retention and not keep it.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("x-amz-acl", &["private", "bucket-owner-full-control", "bucket-owner-read"]),
    ("x-amz-bucket-object-lock-enabled", &["false", "False"]),
    ("x-amz-checksum-md5", &[]),
    ("x-amz-checksum-sha512", &[]),
    ("x-amz-checksum-xxhash", &[]),
    ("x-amz-copy-source-server-side-encryption", &[]),
    ("x-amz-grant-", &[]),
    ("x-amz-object-lock-", &[]),
    ("x-amz-rename-source", &[]),
    ("x-amz-server-side-encryption", &[]),
    ("x-amz-storage-class", &["STANDARD"]),
    ("x-amz-website-redirect-location", &[]),
    ("x-amz-write-offset-bytes", &[]),
];

pub fn check_size(Parts { uri, headers, .. }: &Parts) -> S3Result<()> {
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    let target = Uri::path_and_query(uri).map_or(0, |target| target.as_str().len());
    match target + fields.sum::<usize>() > LONGEST_HEAD {
        true => Err(s3_error!(RequestHeaderSectionTooLarge, "The headers exceed 16 KiB.")),
        false => Ok(()),
    }
}

/// The query parameters of the operations that s3s falls back on when it knows none of the others.
/// Without this, `PUT ?renameObject` would empty the object.
fn parameters(operation: &str) -> Option<&'static [&'static str]> {
    Some(match operation {
        "PutObject" | "CopyObject" | "CreateBucket" | "DeleteBucket" => &[],
        "DeleteObject" => &["versionId"],
        "ListObjects" => &["delimiter", "encoding-type", "marker", "max-keys", "prefix"],
        _ => return None,
    })
}

/// Checks a header, or a field that stands for one. Its name is in lowercase.
pub fn check_field(name: &str, value: &str) -> S3Result<()> {
    match UNSUPPORTED.iter().find(|(start, _)| name.starts_with(start)) {
        Some((_, harmless)) if !value.is_empty() && !harmless.contains(&value) => {
            Err(s3_error!(NotImplemented, "This use of {name} is not implemented."))
        }
        _ => Ok(()),
    }
}

pub fn check_supported(operation: &str, headers: &HeaderMap, query: &Pairs) -> S3Result<()> {
    for (name, value) in query {
        let lowercase = name.to_ascii_lowercase();
        let is_known = |known: &[&str]| known.contains(&name.as_str());
        if !lowercase.starts_with("x-") && !parameters(operation).is_none_or(is_known) {
            return Err(s3_error!(NotImplemented, "{operation} with ?{name} is not implemented."));
        }
        if name == "versionId" && value != "null" {
            return Err(no_such_version());
        }
        // A presigned URL may carry headers in its query.
        if lowercase.starts_with("x-amz-copy-source") {
            return Err(s3_error!(NotImplemented, "A copy's source must be sent as a header."));
        }
        check_field(&lowercase, value)?;
    }
    let mut headers = headers.iter();
    headers.try_for_each(|(name, value)| check_field(name.as_str(), value.to_str().unwrap_or("?")))
}
