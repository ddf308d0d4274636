//! Reading headers and queries.

use http::{HeaderMap, Uri};

/// A header's value, unless it is missing, empty or not UTF-8.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
}

pub type Pairs = Vec<(String, String)>;

/// A query's names and values, decoded.
pub fn query(uri: &Uri) -> Pairs {
    decode_pairs(uri.query().unwrap_or_default())
}

pub fn decode_pairs(text: &str) -> Pairs {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

pub fn values<'a>(pairs: &'a Pairs, wanted: &'a str) -> impl Iterator<Item = &'a str> {
    pairs.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

/// The one item, if there is exactly one. Of several, two parsers might each believe another.
pub fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// URL-encodes all but the slashes.
pub fn encode_path(path: &str) -> String {
    urlencoding::encode(path).replace("%2F", "/")
}

/// Whether the body is in `aws-chunked` framing.
pub fn is_framed(headers: &HeaderMap) -> bool {
    header(headers, "x-amz-content-sha256").is_some_and(|kind| kind.starts_with("STREAMING-"))
}
