//! Checking signatures of version 4, in a header or in a presigned URL.
//!
//! s3s can do this too, but refuses regions such as s3cmd's `US`, honours `x-amz-*` headers that are
//! not signed, and holds each chunk of a body in memory. So it is only given checked requests.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use s3s::{S3Error, S3Result, s3_error};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use time::macros::format_description;
use time::{Duration, OffsetDateTime, PrimitiveDateTime};

use super::fields::{Pairs, encode_path, header, only, values};
use crate::access::{AccessKey, Keyring};
use crate::store::hex;

pub const ALGORITHM: &str = "AWS4-HMAC-SHA256";
pub const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
pub const SIGNATURE_PARAMETER: &str = "X-Amz-Signature";
const LONGEST_PRESIGNED: Duration = Duration::days(7);
/// How far a client's clock may be off.
const CLOCK_SKEW: Duration = Duration::minutes(15);

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

fn hmac(key: &[u8], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

/// Compares in a time that does not tell how much of a guess was right.
pub fn is_same(computed: &str, sent: &str) -> bool {
    computed.as_bytes().ct_eq(sent.as_bytes()).into()
}

pub fn mismatch() -> S3Error {
    s3_error!(SignatureDoesNotMatch, "The signature is wrong. Check the secret key.")
}

fn malformed(what: &str) -> S3Error {
    s3_error!(AuthorizationHeaderMalformed, "{what}")
}

pub fn find_key(keys: &Keyring, access: &str) -> S3Result<Arc<AccessKey>> {
    keys.find(access)
        .ok_or_else(|| s3_error!(InvalidAccessKeyId, "The access key is not this gateway's."))
}

/// Computes the signatures of one access key for one time and region.
pub struct Signer {
    pub key: Arc<AccessKey>,
    time: OffsetDateTime,
    /// The lines of the time and the scope, which are in every text that is signed.
    context: String,
    signing_key: [u8; 32],
}

impl Signer {
    /// `credential` is `ACCESS/DAY/REGION/s3/aws4_request`, with any region.
    pub fn new(keys: &Keyring, credential: &str, date: &str) -> S3Result<Self> {
        let (access, scope) = credential.split_once('/').unwrap_or_default();
        let [day, _region, service, "aws4_request"] = Vec::from_iter(scope.split('/'))[..] else {
            return Err(malformed("The credential must be KEY/DAY/REGION/s3/aws4_request."));
        };
        if service != "s3" {
            return Err(s3_error!(NotImplemented, "The only service here is s3."));
        }
        let format = format_description!("[year][month][day]T[hour][minute][second]Z");
        let time = PrimitiveDateTime::parse(date, format)
            .map_err(|_| s3_error!(InvalidRequest, "X-Amz-Date is missing or not valid."))?;
        if date.get(..8) != Some(day) {
            return Err(s3_error!(SignatureDoesNotMatch, "The credential is for another day."));
        }
        let key = find_key(keys, access)?;
        let first = hmac(format!("AWS4{}", key.secret).as_bytes(), day);
        let signing_key = scope.split('/').skip(1).fold(first, |key, part| hmac(&key, part));
        Ok(Self { key, time: time.assume_utc(), context: format!("{date}\n{scope}"), signing_key })
    }

    /// The signature of a text as it is, such as a form's policy.
    pub fn sign_text(&self, text: &str) -> String {
        hex(&hmac(&self.signing_key, text))
    }

    /// The signature of a request, a chunk or trailers, which `kind` tells apart.
    pub fn sign(&self, kind: &str, lines: &[&str]) -> String {
        self.sign_text(&format!("{kind}\n{}\n{}", self.context, lines.join("\n")))
    }
}

/// A request's signature, which is right. Those of its chunks build on it.
pub struct Verified {
    pub signer: Signer,
    pub signature: String,
}

/// What a request says about its signature.
struct Claim<'a> {
    credential: &'a str,
    date: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
    payload: &'a str,
    /// For a presigned URL.
    lifetime: Option<Duration>,
}

impl<'a> Claim<'a> {
    fn in_header(authorization: &'a str, headers: &'a HeaderMap) -> S3Result<Self> {
        let Some(items) = authorization.strip_prefix(ALGORITHM) else {
            return Err(s3_error!(InvalidRequest, "The only signing algorithm is {ALGORITHM}."));
        };
        let item = |name: &str| {
            let all = items.split(',').filter_map(|item| item.trim().split_once('='));
            only(all.filter(|item| item.0 == name).map(|item| item.1))
                .ok_or_else(|| malformed(&format!("{name} must appear once.")))
        };
        let payload = header(headers, "x-amz-content-sha256")
            .ok_or_else(|| s3_error!(InvalidRequest, "x-amz-content-sha256 is missing."));
        Ok(Self {
            credential: item("Credential")?,
            date: header(headers, "x-amz-date").unwrap_or_default(),
            signed_headers: item("SignedHeaders")?,
            signature: item("Signature")?,
            payload: payload?,
            lifetime: None,
        })
    }

    fn in_query(query: &'a Pairs) -> S3Result<Self> {
        let invalid = |what: &str| s3_error!(AuthorizationQueryParametersError, "{what}");
        let item = |name| {
            only(values(query, name)).ok_or_else(|| invalid(&format!("{name} must appear once.")))
        };
        if item("X-Amz-Algorithm")? != ALGORITHM {
            return Err(s3_error!(NotImplemented, "The only signing algorithm is {ALGORITHM}."));
        }
        let lifetime = item("X-Amz-Expires")?.parse::<i32>().ok();
        let lifetime = lifetime.map(|seconds| Duration::seconds(seconds.into()));
        if lifetime.is_none_or(|lifetime| lifetime > LONGEST_PRESIGNED) {
            return Err(invalid("X-Amz-Expires must be at most 604800 seconds, which is a week."));
        }
        Ok(Self {
            credential: item("X-Amz-Credential")?,
            date: item("X-Amz-Date")?,
            signed_headers: item("X-Amz-SignedHeaders")?,
            signature: item(SIGNATURE_PARAMETER)?,
            payload: UNSIGNED_PAYLOAD,
            lifetime,
        })
    }

    /// One unsigned `x-amz-copy-source` would turn a presigned PUT into a copy of any object.
    fn check_coverage(&self, headers: &HeaderMap) -> S3Result<()> {
        // The digest of the body is part of a header signature whether or not it is listed.
        let must_be_signed =
            |name: &&str| name.starts_with("x-amz-") && *name != "x-amz-content-sha256";
        let mut names = headers.keys().map(|n| n.as_str()).filter(must_be_signed).chain(["host"]);
        match names.find(|name| !self.signed_headers.split(';').any(|signed| signed == *name)) {
            Some(name) => Err(s3_error!(AccessDenied, "The header {name} is not signed.")),
            None => Ok(()),
        }
    }

    fn check_time(&self, signed_at: OffsetDateTime) -> S3Result<()> {
        let age = OffsetDateTime::now_utc() - signed_at;
        match self.lifetime {
            Some(lifetime) if age > lifetime || lifetime.is_negative() => {
                Err(s3_error!(AccessDenied, "Request has expired"))
            }
            Some(_) if age >= -CLOCK_SKEW => Ok(()),
            None if age.abs() <= CLOCK_SKEW => Ok(()),
            _ => Err(s3_error!(RequestTimeTooSkewed, "The clocks differ by over 15 minutes.")),
        }
    }

    /// The canonical request from its query on.
    fn canonical_rest(&self, headers: &HeaderMap, query: &Pairs) -> String {
        let pairs = query.iter().filter(|(name, _)| name != SIGNATURE_PARAMETER);
        let encode = urlencoding::encode;
        let mut pairs: Vec<_> = pairs.map(|(name, value)| (encode(name), encode(value))).collect();
        pairs.sort_unstable();
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut text = pairs.join("&") + "\n";
        let mut names: Vec<_> = self.signed_headers.split(';').collect();
        names.sort_unstable();
        // Or a short request that names one long header many times would make a huge text.
        names.dedup();
        for name in &names {
            let values = headers.get_all(*name).iter().map(|value| {
                Vec::from_iter(String::from_utf8_lossy(value.as_bytes()).split_whitespace())
                    .join(" ")
            });
            text.extend([name, ":", &Vec::from_iter(values).join(","), "\n"]);
        }
        format!("{text}\n{}\n{}", names.join(";"), self.payload)
    }
}

/// Checks a request's signature. `None` is a request that has none.
pub fn verify(head: &Parts, query: &Pairs, keys: &Keyring) -> S3Result<Option<Verified>> {
    let headers = &head.headers;
    let authorization = only(headers.get_all(AUTHORIZATION).iter()).and_then(|a| a.to_str().ok());
    let has = |name| values(query, name).next().is_some();
    if has("Signature") || authorization.is_some_and(|text| text.starts_with("AWS ")) {
        let advice = "Please use AWS4-HMAC-SHA256 (in boto3, signature_version='s3v4').";
        return Err(s3_error!(InvalidRequest, "Signature Version 2 is not supported. {advice}"));
    }
    let claim = match (headers.contains_key(AUTHORIZATION), has(SIGNATURE_PARAMETER)) {
        (false, false) => return Ok(None),
        (true, true) => return Err(s3_error!(InvalidArgument, "Only one signature is allowed.")),
        (true, false) => Claim::in_header(authorization.unwrap_or_default(), headers)?,
        (false, true) => Claim::in_query(query)?,
    };
    claim.check_coverage(headers)?;
    let signer = Signer::new(keys, claim.credential, claim.date)?;
    claim.check_time(signer.time)?;
    let rest = claim.canonical_rest(headers, query);
    let is_signed = |path: &str| {
        let digest = sha256_hex(format!("{}\n{path}\n{rest}", head.method));
        is_same(&signer.sign(ALGORITHM, &[&digest]), claim.signature)
    };
    let path = urlencoding::decode(head.uri.path()).map_err(|_| s3_error!(InvalidURI))?;
    // Some clients sign the path as they send it, with characters such as `=` not encoded.
    match is_signed(&encode_path(&path)) || is_signed(head.uri.path()) {
        true => Ok(Some(Verified { signer, signature: claim.signature.into() })),
        false => Err(mismatch()),
    }
}
