//! Reading what several operations share out of a request: labels, conditions, digests, the body.

use futures::StreamExt;
use http::HeaderMap;
use s3s::dto::{CopySource, Metadata, StreamingBlob, Tag, Tagging, Timestamp, TimestampFormat};
use s3s::{S3Request, S3Result, s3_error};

use super::authorize::is_append_only;
use super::chunks::broken;
use super::errors::no_such_version;
use super::exchange::Context;
use super::fields::{decode_pairs, header, is_framed, query};
use crate::store::{
    Algorithm, Checksum, Claims, Conditions, Digester, HEADERS, Key, Labels, Map, Object, Sink,
    Store, hex,
};

const MOST_METADATA: usize = 2048;
const MOST_TAGS: usize = 10;

pub fn seconds(time: Timestamp) -> i64 {
    time::OffsetDateTime::from(time).unix_timestamp()
}

/// The `If-*` headers, or with the prefix `x-amz-copy-source-` those about a copy's source.
pub fn conditions(headers: &HeaderMap, prefix: &str) -> Conditions {
    let text = |name| header(headers, &format!("{prefix}{name}"));
    let time = |name| Timestamp::parse(TimestampFormat::HttpDate, text(name)?).ok().map(seconds);
    Conditions {
        if_match: text("if-match").map(String::from),
        if_none_match: text("if-none-match").map(String::from),
        if_modified_since: time("if-modified-since"),
        if_unmodified_since: time("if-unmodified-since"),
        ..Conditions::default()
    }
}

/// The conditions on writing a key, those that come from the caller's rights included.
pub fn write_conditions<T>(
    request: &S3Request<T>,
    bucket: &str,
    key: &str,
) -> S3Result<Conditions> {
    let is_append_only = is_append_only(&Context::of(&request.extensions)?.caller, bucket, key);
    Ok(Conditions { is_append_only, ..conditions(&request.headers, "") })
}

pub fn check_metadata_size(metadata: &Map) -> S3Result<()> {
    match metadata.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() {
        0..=MOST_METADATA => Ok(()),
        _ => Err(s3_error!(MetadataTooLarge, "User metadata may have 2 KiB.")),
    }
}

pub fn tag_set(tagging: Tagging) -> S3Result<Map> {
    let pair = |tag: Tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default());
    tags(tagging.tag_set.into_iter().map(pair))
}

fn tags(pairs: impl IntoIterator<Item = (String, String)>) -> S3Result<Map> {
    let mut tags = Map::new();
    for (key, value) in pairs {
        if !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
            return Err(s3_error!(
                InvalidTag,
                "A tag's key has 1 to 128 characters, its value 256."
            ));
        }
        if tags.insert(key, value).is_some() || tags.len() > MOST_TAGS {
            return Err(s3_error!(InvalidTag, "An object may have 10 tags, with different keys."));
        }
    }
    Ok(tags)
}

pub fn labels<T>(request: &S3Request<T>, metadata: Option<&Metadata>) -> S3Result<Labels> {
    let mut labels = Labels::default();
    for name in HEADERS {
        let mut value = header(&request.headers, name).unwrap_or_default().to_owned();
        if name == "content-encoding" && value.contains("aws-chunked") {
            // That one describes the request, not the object.
            let others = value.split(',').map(str::trim).filter(|item| *item != "aws-chunked");
            value = others.collect::<Vec<_>>().join(", ");
        }
        labels.headers.extend((!value.is_empty()).then(|| (name.into(), value)));
    }
    labels.metadata.extend(metadata.into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
    let mut tagging = header(&request.headers, "x-amz-tagging").unwrap_or_default().to_owned();
    // A presigned URL may carry headers in its query.
    for (name, value) in query(&request.uri) {
        match name.to_ascii_lowercase().as_str() {
            "x-amz-tagging" => tagging = value,
            name => {
                labels.metadata.extend(name.strip_prefix("x-amz-meta-").map(|n| (n.into(), value)))
            }
        }
    }
    check_metadata_size(&labels.metadata)?;
    labels.tags = tags(decode_pairs(&tagging))?;
    Ok(labels)
}

pub fn checksum_header(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::Crc32 => "x-amz-checksum-crc32",
        Algorithm::Crc32c => "x-amz-checksum-crc32c",
        Algorithm::Crc64nvme => "x-amz-checksum-crc64nvme",
        Algorithm::Sha1 => "x-amz-checksum-sha1",
        Algorithm::Sha256 => "x-amz-checksum-sha256",
    }
}

pub fn algorithm(name: Option<&str>) -> S3Result<Option<Algorithm>> {
    let unknown = || s3_error!(NotImplemented, "This checksum algorithm is not implemented.");
    name.map(|name| Algorithm::named(name).ok_or_else(unknown)).transpose()
}

/// The checksum among headers or trailers.
pub fn checksum(headers: &HeaderMap) -> S3Result<Option<Checksum>> {
    let mut sent = Algorithm::ALL.into_iter().filter_map(|algorithm| {
        Some(Checksum { algorithm, value: header(headers, checksum_header(algorithm))?.into() })
    });
    match (sent.next(), sent.next()) {
        (first, None) => Ok(first),
        _ => Err(s3_error!(InvalidRequest, "Only one x-amz-checksum- header is allowed.")),
    }
}

/// What the headers say about a body that has yet to arrive.
pub struct Expected {
    pub len: Option<u64>,
    pub algorithm: Option<Algorithm>,
    /// Those that are not in a trailer.
    pub claims: Claims,
    in_trailer: bool,
}

impl Expected {
    pub fn new(headers: &HeaderMap) -> S3Result<Self> {
        let md5 = headers.get("content-md5").map(|text| {
            let md5 = base64_simd::STANDARD.decode_to_vec(text).ok().filter(|md5| md5.len() == 16);
            md5.map(|md5| hex(&md5)).ok_or_else(|| s3_error!(InvalidDigest, "Bad Content-MD5."))
        });
        let claims = Claims { md5: md5.transpose()?, checksum: checksum(headers)? };
        let trailer = header(headers, "x-amz-trailer").map(str::to_ascii_lowercase);
        let trailer = trailer.as_ref().map(|name| name.trim_start_matches("x-amz-checksum-"));
        let named = header(headers, "x-amz-sdk-checksum-algorithm");
        let algorithm = match (&claims.checksum, trailer) {
            (Some(checksum), None) => Some(checksum.algorithm),
            (None, trailer) => algorithm(trailer.or(named))?,
            _ => return Err(s3_error!(InvalidRequest, "Send a checksum header or a trailer.")),
        };
        if !is_framed(headers) && headers.contains_key("x-amz-decoded-content-length") {
            // The framing would be stored as if it were data.
            let encoding = header(headers, "content-encoding").unwrap_or_default();
            if encoding.contains("aws-chunked") {
                let need = "An aws-chunked body needs a STREAMING x-amz-content-sha256.";
                return Err(s3_error!(InvalidRequest, "{need}"));
            }
        }
        let len = header(headers, "content-length").and_then(|len| len.parse().ok());
        Ok(Self { len, algorithm, claims, in_trailer: trailer.is_some() })
    }

    /// The claims, once the body has been read to its end.
    pub fn claims<T>(mut self, request: &S3Request<T>) -> S3Result<Claims> {
        if self.in_trailer {
            let trailers = Context::of(&request.extensions)?.exchange.trailers.get();
            self.claims.checksum = trailers.map(checksum).transpose()?.flatten();
            if self.claims.checksum.is_none() {
                return Err(s3_error!(IncompleteBody, "The announced trailer is missing."));
            }
        }
        Ok(self.claims)
    }
}

pub async fn receive(body: Option<StreamingBlob>, sink: &mut impl Sink) -> S3Result<()> {
    let Some(mut body) = body else { return Ok(()) };
    while let Some(piece) = body.next().await {
        sink.write(&piece.map_err(broken)?)?;
    }
    Ok(())
}

/// Compares the digests of an XML body that s3s has parsed.
pub fn verify_xml<T>(request: &S3Request<T>) -> S3Result<()> {
    let expected = Expected::new(&request.headers)?;
    let mut digester = Digester::new(expected.algorithm);
    Context::of(&request.extensions)?.exchange.xml.get().inspect(|xml| digester.update(xml));
    Ok(digester.finish().verify(&expected.claims(request)?)?)
}

/// Opens the source of a copy, if its conditions hold.
pub fn source(store: &Store, source: &CopySource, headers: &HeaderMap) -> S3Result<Object> {
    let CopySource::Bucket { bucket, key, version_id } = source else {
        return Err(s3_error!(NotImplemented, "Access points are not implemented."));
    };
    if version_id.as_deref().is_some_and(|id| id != "null") {
        return Err(no_such_version());
    }
    let object = store.bucket(bucket)?.open(Key::new(key)?)?;
    conditions(headers, "x-amz-copy-source-").check(Some(&object.summary))?;
    Ok(object)
}
