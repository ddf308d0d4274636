//! One version of an object, as its headers describe it.

use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use http::{HeaderMap, HeaderValue, Method};

use crate::attributes::Recorded;
use crate::checksum::{Expected, base64};
use crate::client::{Client, Request, header, number};
use crate::failure::{Failure, Result};

/// What a copy takes over from its source, besides the user's metadata.
const DESCRIBING: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];
/// What an object loses when it is copied onto itself, unless the request repeats it.
const STORING: [&str; 4] = [
    "x-amz-storage-class",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-website-redirect-location",
];

/// What a listing knows a version by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version {
    pub size: u64,
    /// A hash of the ETag.
    pub etag: u64,
    /// Milliseconds since 1970, by the server's clock.
    pub uploaded: i64,
}

impl Version {
    pub fn new(size: u64, etag: &str, uploaded: i64) -> Self {
        Self {
            size,
            etag: twox_hash::XxHash3_64::oneshot(etag.trim_matches('"').as_bytes()),
            uploaded,
        }
    }

    /// Whether this is still the version that was `seen`. A copy onto itself changes only the time,
    /// of which headers give whole seconds.
    pub fn is_still(&self, seen: &Self) -> bool {
        (self.size, self.etag) == (seen.size, seen.etag)
            && self.uploaded / 1000 <= seen.uploaded / 1000
    }
}

/// A date in a header, in milliseconds since 1970.
pub(crate) fn date(headers: &HeaderMap, name: &str) -> Option<i64> {
    let time = httpdate::parse_http_date(header(headers, name)?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64)
}

pub(crate) struct Head {
    pub client: Arc<Client>,
    pub key: String,
    pub size: u64,
    pub etag: String,
    pub headers: HeaderMap,
    expected: OnceLock<Option<Expected>>,
}

/// A request for an object and its checksum.
pub(crate) fn request(method: Method, key: &str) -> Request<'_> {
    Request::new(method, key).header("x-amz-checksum-mode", "ENABLED")
}

impl Head {
    pub fn new(client: &Arc<Client>, key: &str, headers: HeaderMap) -> Result<Self> {
        let size = number(&headers, "content-length").filter(|&size| i64::try_from(size).is_ok());
        let size = size.ok_or_else(|| Failure::garbled("an object has no size"))?;
        let etag = header(&headers, "etag").unwrap_or_default().into();
        Ok(Self {
            client: Arc::clone(client),
            key: key.into(),
            size,
            etag,
            headers,
            expected: OnceLock::new(),
        })
    }

    pub fn fetch(client: &Arc<Client>, key: &str) -> Result<Self> {
        client.call(&request(Method::HEAD, key), |response| {
            Self::new(client, key, response.into_parts().0.headers)
        })
    }

    pub fn version(&self) -> Version {
        Version::new(self.size, &self.etag, date(&self.headers, "last-modified").unwrap_or(0))
    }

    pub fn recorded(&self) -> Recorded {
        Recorded::read(&self.headers, self.key.ends_with('/'))
    }

    /// Makes a request hold for this version alone. `name` is the header for that.
    pub fn pin<'r>(&self, request: Request<'r>, name: &'static str) -> Request<'r> {
        if self.etag.is_empty() { request } else { request.header(name, &self.etag) }
    }

    /// The headers of its first part. Any data is left unread.
    pub fn first_part(&self, method: Method) -> Option<HeaderMap> {
        let request = self.pin(Request::new(method, &self.key).query("partNumber", 1), "if-match");
        self.client.call(&request, |response| Ok(response.into_parts().0.headers)).ok()
    }

    /// Its checksum, if the server has one that can be worked out here.
    pub fn expected(&self) -> Option<&Expected> {
        self.expected.get_or_init(|| self.sum_in(&self.headers)).as_ref()
    }

    /// A checksum that is proof enough to leave data unsent, which one of 32 bits is not.
    pub fn strong_sum(&self) -> Option<Expected> {
        let mut headers = self.headers.clone();
        headers.remove("x-amz-checksum-crc32");
        headers.remove("x-amz-checksum-crc32c");
        self.sum_in(&headers)
    }

    fn sum_in(&self, headers: &HeaderMap) -> Option<Expected> {
        // Some servers give the whole size in answer to HEAD.
        let first_part = || {
            let size = |method| number(&self.first_part(method)?, "content-length");
            size(Method::HEAD).filter(|&size| size < self.size).or_else(|| size(Method::GET))
        };
        Expected::of(headers, self.size, first_part)
    }

    /// The headers that a copy is to have. `is_same_key` says that it replaces this very object.
    pub fn headers_of_copy(&self, is_same_key: bool) -> HeaderMap {
        let is_kept = |name: &str| {
            name.starts_with("x-amz-meta-")
                || DESCRIBING.contains(&name)
                || is_same_key && STORING.contains(&name)
        };
        // Only ASCII can be signed. S3 decodes the form of RFC 2047.
        let encoded = |value: &HeaderValue| match value.to_str() {
            Ok(_) => value.clone(),
            Err(_) => {
                format!("=?UTF-8?B?{}?=", base64(value.as_bytes())).try_into().expect("it is ASCII")
            }
        };
        let kept = self.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
        kept.map(|(name, value)| (name.clone(), encoded(value))).collect()
    }
}
