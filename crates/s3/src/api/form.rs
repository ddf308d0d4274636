//! Uploads by HTML form (PostObject). s3s would hold the whole file in memory.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use multer::{Field, Multipart};
use s3s::xml::{Deserialize, Deserializer, Serializer};
use s3s::{HttpResponse, S3Error, S3Result, dto, s3_error};

use super::authorize::{Action, act_for, is_append_only};
use super::body::Inbound;
use super::exchange::{Context, Exchange};
use super::fields::encode_path;
use super::form_policy::{Fields, authenticate, enforce, required};
use super::gate::Gate;
use super::host::Address;
use super::reply::{set, set_checksum};
use super::request::{Expected, check_metadata_size, tag_set};
use super::screen::check_field;

use crate::access::Keyring;
use crate::store::{Conditions, HEADERS, Key, Labels, Sink, Store, Summary};

const OPERATION: &str = "PostObject";
/// The names and values of all fields before the file.
const LONGEST_FIELDS: usize = 64 << 10;
/// How much is read in search of the file. It allows for the framing, and for one read that already
/// holds some of the file.
const LONGEST_PREAMBLE: u64 = 1 << 20;

/// A form that is being sent to a bucket.
pub struct Form<'a> {
    pub bucket: &'a str,
    pub content_type: &'a str,
    pub address: Address,
    pub exchange: &'a Arc<Exchange>,
}

fn fields_too_long() -> S3Error {
    s3_error!(MaxPostPreDataLengthExceededError, "The fields before the file exceed 64 KiB.")
}

fn malformed(error: multer::Error) -> S3Error {
    match error {
        multer::Error::StreamReadFailed(_) => fields_too_long(),
        _ => s3_error!(MalformedPOSTRequest, "The form is not valid: {error}"),
    }
}

/// Reads up to the file. As in S3, whatever comes after that is ignored.
async fn read_fields(parts: &mut Multipart<'static>) -> S3Result<(Fields, Field<'static>)> {
    let (mut fields, mut len) = (Fields::new(), 0);
    while let Some(field) = parts.next_field().await.map_err(malformed)? {
        let name = field.name().unwrap_or_default().to_ascii_lowercase();
        if name == "file" {
            return Ok((fields, field));
        }
        let value = field.bytes().await.map_err(malformed)?;
        len += name.len() + value.len();
        if len > LONGEST_FIELDS {
            return Err(fields_too_long());
        }
        let invalid = |what| s3_error!(InvalidArgument, "The field {name} {what}.");
        let value = String::from_utf8(value.into()).map_err(|_| invalid("is not UTF-8"))?;
        if fields.insert(name.clone(), value).is_some() {
            return Err(invalid("appears twice"));
        }
    }
    Err(s3_error!(InvalidArgument, "The form has no field named file."))
}

fn labels(fields: &Fields) -> S3Result<Labels> {
    let mut labels = Labels::default();
    for (name, value) in fields {
        check_field(if name == "acl" { "x-amz-acl" } else { name }, value)?;
        if let Some(name) = name.strip_prefix("x-amz-meta-") {
            labels.metadata.insert(name.into(), value.clone());
        } else if HEADERS.contains(&name.as_str()) && !value.is_empty() {
            labels.headers.insert(name.clone(), value.clone());
        } else if name == "tagging" && !value.is_empty() {
            let tagging = dto::Tagging::deserialize(&mut Deserializer::new(value.as_bytes()));
            labels.tags = tag_set(tagging.map_err(|_| s3_error!(MalformedXML, "Bad tagging."))?)?;
        }
    }
    check_metadata_size(&labels.metadata).map(|()| labels)
}

/// The digests that the form claims, read like those in headers.
fn expected(fields: &Fields) -> S3Result<Expected> {
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        if name == "content-md5" || name.starts_with("x-amz-checksum-") {
            let header = name.parse::<HeaderName>().ok().zip(HeaderValue::from_str(value).ok());
            let (name, value) = header.ok_or_else(|| s3_error!(InvalidDigest, "Bad {name}."))?;
            headers.insert(name, value);
        }
    }
    Expected::new(&headers)
}

async fn receive(
    mut file: Field<'_>,
    sizes: RangeInclusive<u64>,
    sink: &mut impl Sink,
) -> S3Result<()> {
    let mut len = 0;
    while let Some(piece) = file.chunk().await.map_err(malformed)? {
        len += piece.len() as u64;
        if len > *sizes.end() {
            return Err(s3_error!(EntityTooLarge, "The policy allows {} bytes.", sizes.end()));
        }
        sink.write(&piece)?;
    }
    match len < *sizes.start() {
        true => Err(s3_error!(EntityTooSmall, "The policy demands {} bytes.", sizes.start())),
        false => Ok(()),
    }
}

impl Form<'_> {
    pub async fn upload(
        self,
        body: Inbound,
        (store, keys, gate): (&Store, &Keyring, &Gate),
    ) -> S3Result<HttpResponse> {
        self.exchange.operation.get_or_init(|| OPERATION.into());
        // The parser keeps whatever it has not yet found the end of, and the sender is not yet known.
        let limit = Arc::new(AtomicU64::new(LONGEST_PREAMBLE));
        let (exchange, most) = (Arc::clone(self.exchange), Arc::clone(&limit));
        let body =
            body.map(move |piece| match exchange.received.load(Relaxed) > most.load(Relaxed) {
                true => Err(io::ErrorKind::FileTooLarge.into()),
                false => piece,
            });
        let boundary = multer::parse_boundary(self.content_type).map_err(malformed)?;
        let mut parts = Multipart::new(body, boundary);
        let (mut fields, file) = read_fields(&mut parts).await?;

        // Old browsers send the file's whole path.
        let file_name = file.file_name().and_then(|path| path.rsplit(['/', '\\']).next());
        let key = required(&fields, "key")?.replace("${filename}", file_name.unwrap_or_default());
        fields.insert("key".into(), key.clone());
        let caller = keys.caller(authenticate(&fields, keys)?);
        self.exchange.caller.get_or_init(|| caller.clone());
        let is_append_only = is_append_only(&caller, self.bucket, &key);
        let context =
            Context { caller, address: self.address, exchange: Arc::clone(self.exchange) };
        gate.admit(&context, &Action::on_key(OPERATION, self.bucket, &key))?;
        if fields.insert("bucket".into(), self.bucket.into()).is_some_and(|b| b != self.bucket) {
            return Err(s3_error!(AccessDenied, "The field bucket names another bucket."));
        }
        let (sizes, labels, expected) = (enforce(&fields)?, labels(&fields)?, expected(&fields)?);

        limit.store(u64::MAX, Relaxed);
        let _acting = act_for(&context.caller)?;
        let bucket = store.bucket(self.bucket)?;
        let conditions = Conditions { is_append_only, ..Conditions::default() };
        let mut put = bucket.put(Key::new(&key)?, None, expected.algorithm, &conditions)?;
        receive(file, sizes, &mut put).await?;
        let summary = put.finish(&expected.claims, labels)?;
        success(&fields, &context.address.url, &summary)
    }
}

/// The reply that the form asks for.
fn success(fields: &Fields, bucket_url: &str, summary: &Summary) -> S3Result<HttpResponse> {
    let (bucket, key, etag) = (&fields["bucket"], &fields["key"], format!("\"{}\"", summary.etag));
    let mut location = format!("{}/{}", bucket_url.trim_end_matches('/'), encode_path(key));
    let mut response = HttpResponse::default();
    let redirect = fields.get("success_action_redirect").or(fields.get("redirect"));
    let redirect = redirect.filter(|url| url.contains("://") && HeaderValue::from_str(url).is_ok());
    *response.status_mut() = match (redirect, fields.get("success_action_status")) {
        (Some(url), _) => {
            let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
            let [key, etag] = [key, &etag].map(|text| urlencoding::encode(text));
            let joint = if url.contains('?') { '&' } else { '?' };
            location = format!("{url}{joint}bucket={bucket}&key={key}&etag={etag}{fragment}");
            StatusCode::SEE_OTHER
        }
        (None, Some(status)) if status == "200" => StatusCode::OK,
        (None, Some(status)) if status == "201" => {
            let elements =
                [("Location", &location), ("Bucket", bucket), ("Key", key), ("ETag", &etag)];
            let mut xml = Vec::new();
            let mut writer = Serializer::new(&mut xml);
            let written = writer.decl().and_then(|()| {
                writer.element("PostResponse", |writer| {
                    elements.iter().try_for_each(|(name, text)| writer.content(name, *text))
                })
            });
            written.map_err(S3Error::internal_error)?;
            *response.body_mut() = xml.into();
            set(response.headers_mut(), "content-type", "application/xml");
            StatusCode::CREATED
        }
        (None, _) => StatusCode::NO_CONTENT,
    };
    let headers = response.headers_mut();
    set(headers, "etag", &etag);
    set(headers, "location", &location);
    summary.checksum.iter().for_each(|checksum| set_checksum(headers, checksum));
    Ok(response)
}
