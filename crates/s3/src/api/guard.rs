//! What a request must pass before s3s sees it, and again once it is known who asks for what.
//!
//! s3s 0.14 would honour unsigned `x-amz-*` headers, take SigV2, hold a form upload in memory, let
//! a presigned URL live for ever, and ignore what it does not know.

use std::sync::Arc;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, Uri};
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{S3Auth, SecretKey};
use s3s::{S3Result, s3_error};

use super::{Exchange, header};

/// The most bytes in a request's line and headers together.
const LONGEST_HEAD: usize = 16 << 10;
/// Room for a list of 10,000 parts with their checksums.
pub const LONGEST_XML: usize = 4 << 20;
const LONGEST_PRESIGNED_SECONDS: u64 = 7 * 24 * 3600;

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

/// A query's names and values, decoded.
pub fn query(uri: &Uri) -> Vec<(String, String)> {
    decode_pairs(uri.query().unwrap_or_default())
}

pub fn decode_pairs(text: &str) -> Vec<(String, String)> {
    let decode = |text: &str| {
        String::from_utf8_lossy(&urlencoding::decode_binary(text.replace('+', " ").as_bytes()))
            .into_owned()
    };
    let pairs = text.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (decode(name), decode(value))).collect()
}

/// The one item, if there is exactly one. Two parsers might each believe another.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The `;`-separated names of the headers that the signature covers.
fn signed_headers<'a>(headers: &'a HeaderMap, query: &'a [(String, String)]) -> S3Result<&'a str> {
    let all = |wanted| query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value);
    let authorization = only(headers.get_all(AUTHORIZATION).iter()).and_then(|a| a.to_str().ok());
    if all("Signature").next().is_some() || authorization.is_some_and(|a| a.starts_with("AWS ")) {
        let advice = "Please use AWS4-HMAC-SHA256 (in boto3, signature_version='s3v4').";
        return Err(s3_error!(InvalidRequest, "Signature Version 2 is not supported. {advice}"));
    }
    let signed = match (headers.contains_key(AUTHORIZATION), all("X-Amz-Signature").next()) {
        (false, None) => return Err(s3_error!(AccessDenied, "Requests must be signed.")),
        (true, Some(_)) => {
            return Err(s3_error!(InvalidArgument, "Only one signature is allowed."));
        }
        (true, None) => authorization
            .and_then(|text| only(text.split("SignedHeaders=").skip(1)))
            .and_then(|rest| rest.split(',').next()),
        (false, Some(_)) => {
            let lifetime = only(all("X-Amz-Expires")).and_then(|text| text.parse::<u64>().ok());
            if lifetime.is_none_or(|seconds| seconds > LONGEST_PRESIGNED_SECONDS) {
                let limit = "X-Amz-Expires must be at most 604800 seconds, which is a week.";
                return Err(s3_error!(AuthorizationQueryParametersError, "{limit}"));
            }
            only(all("X-Amz-SignedHeaders")).map(String::as_str)
        }
    };
    signed.ok_or_else(|| s3_error!(AuthorizationHeaderMalformed, "SignedHeaders must appear once."))
}

/// Refuses what s3s must not be given.
pub fn screen(method: &Method, uri: &Uri, headers: &HeaderMap) -> S3Result<()> {
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    let target = uri.path_and_query().map_or(0, |target| target.as_str().len());
    if target + fields.sum::<usize>() > LONGEST_HEAD {
        return Err(s3_error!(RequestHeaderSectionTooLarge, "The headers exceed 16 KiB."));
    }
    if method == Method::POST {
        let is_form = |value: &[u8]| value.to_ascii_lowercase().starts_with(b"multipart/form-data");
        if headers.get_all(CONTENT_TYPE).iter().any(|value| is_form(value.as_bytes())) {
            return Err(s3_error!(NotImplemented, "Uploads by HTML form are not implemented."));
        }
    }
    let query = query(uri);
    let signed = signed_headers(headers, &query)?;
    // The digest of the body is part of a header signature whether or not it is listed.
    let must_be_signed =
        |name: &&str| name.starts_with("x-amz-") && *name != "x-amz-content-sha256";
    let mut names = headers.keys().map(|name| name.as_str()).filter(must_be_signed).chain(["host"]);
    match names.find(|name| !signed.split(';').any(|signed| signed == *name)) {
        Some(name) => Err(s3_error!(AccessDenied, "The header {name} is not signed.")),
        None => Ok(()),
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

#[derive(Clone)]
pub struct Gate {
    pub access: String,
    pub secret: SecretKey,
    pub read_only: bool,
}

#[async_trait::async_trait]
impl S3Auth for Gate {
    async fn get_secret_key(&self, access: &str) -> S3Result<SecretKey> {
        match access == self.access {
            true => Ok(self.secret.clone()),
            false => Err(s3_error!(InvalidAccessKeyId, "The access key is not this gateway's.")),
        }
    }
}

#[async_trait::async_trait]
impl S3Access for Gate {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result<()> {
        let operation = request.s3_op().name().to_owned();
        if let Some(exchange) = request.extensions_mut().get::<Arc<Exchange>>() {
            exchange.operation.get_or_init(|| operation.clone());
        }
        if request.credentials().is_none() {
            return Err(s3_error!(AccessDenied, "Requests must be signed."));
        }
        if self.read_only && !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(s3_error!(AccessDenied, "The gateway is read-only."));
        }
        let len = header(request.headers(), "content-length").and_then(|len| len.parse().ok());
        if len.is_some_and(|len: u64| len > LONGEST_XML as u64)
            && !matches!(operation.as_str(), "PutObject" | "UploadPart")
        {
            return Err(s3_error!(MaxMessageLengthExceeded, "The XML exceeds 4 MiB."));
        }
        let mut query = query(request.uri());
        if let Some(known) = parameters(&operation)
            && let Some((name, _)) = query.iter().find(|(name, _)| {
                !known.contains(&name.as_str())
                    && !name.starts_with("x-")
                    && !name.starts_with("X-")
            })
        {
            return Err(s3_error!(NotImplemented, "{operation} with ?{name} is not implemented."));
        }
        if query.iter().any(|(name, id)| name == "versionId" && id != "null") {
            return Err(super::no_such_version());
        }
        // A presigned URL may carry headers in its query.
        query.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        if query.iter().any(|(name, _)| name.starts_with("x-amz-copy-source")) {
            return Err(s3_error!(NotImplemented, "A copy's source must be sent as a header."));
        }
        let headers = request.headers().iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap_or("?")));
        for (name, value) in headers.chain(query.iter().map(|(n, v)| (n.as_str(), v.as_str()))) {
            if let Some((_, harmless)) = UNSUPPORTED.iter().find(|(n, _)| name.starts_with(n))
                && !value.is_empty()
                && !harmless.contains(&value)
            {
                return Err(s3_error!(NotImplemented, "This use of {name} is not implemented."));
            }
        }
        Ok(())
    }
}
