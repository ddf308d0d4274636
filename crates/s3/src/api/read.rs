//! GetObject, HeadObject and GetObjectAttributes.

use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use s3s::dto::{self, GetObjectAttributesInput, GetObjectAttributesOutput};
use s3s::dto::{GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput};
use s3s::dto::{StorageClass, TimestampFormat};
use s3s::{S3Error, S3Request, S3Response, S3Result, s3_error};

use super::fields::{header, query};
use super::reply::{self, Reply, STANDARD, set, set_checksum, with_checksum};
use super::request::conditions;
use crate::store::{Checksum, Code, HEADERS, Key, Object, Store, Summary};

/// An object, the bytes of it that were asked for, and the headers that describe them.
struct Selection {
    object: Object,
    range: Range<u64>,
    content_range: Option<String>,
    headers: HeaderMap,
}

fn validators(summary: &Summary) -> HeaderMap {
    let (mut headers, mut date) = (HeaderMap::new(), Vec::new());
    set(&mut headers, "etag", &format!("\"{}\"", summary.etag));
    if let Some(time) = reply::time(summary.modified.seconds)
        && time.format(TimestampFormat::HttpDate, &mut date).is_ok()
    {
        set(&mut headers, "last-modified", &String::from_utf8_lossy(&date));
    }
    headers
}

fn part_checksum(object: &Object, index: usize) -> Option<Checksum> {
    let value = object.details.parts.as_ref()?.checksums.get(index)?.clone();
    Some(Checksum { algorithm: object.summary.checksum.as_ref()?.algorithm, value })
}

/// The bytes and the checksum of a part. An object that was not joined is its own only part.
fn part(object: &Object, number: i32) -> S3Result<(Range<u64>, Option<Checksum>)> {
    let missing = || s3_error!(InvalidPart, "The object has no part {number}.");
    let index = usize::try_from(number.saturating_sub(1)).map_err(|_| missing())?;
    match &object.details.parts {
        Some(parts) => {
            let len = parts.each_size().nth(index).ok_or_else(missing)?;
            let start = parts.each_size().take(index).sum();
            Ok((start..start + len, part_checksum(object, index)))
        }
        None if index == 0 => Ok((0..object.summary.size, object.summary.checksum.clone())),
        None => Err(missing()),
    }
}

fn select<T>(
    object: Object,
    request: &S3Request<T>,
    range: Option<dto::Range>,
    part_number: Option<i32>,
) -> S3Result<Selection> {
    let (summary, labels) = (&object.summary, &object.details.labels);
    let mut headers = validators(summary);
    let overrides = query(&request.uri);
    let describe = |headers: &mut HeaderMap, name: &'static str| {
        let asked =
            overrides.iter().find(|(asked, _)| asked.strip_prefix("response-") == Some(name));
        let value = asked.map(|(_, value)| value).or(labels.headers.get(name));
        value.inspect(|value| set(headers, name, value));
    };
    if let Err(error) = conditions(&request.headers, "").check_read(summary) {
        if error.is(Code::NotModified) {
            // A cache renews what it has from these (RFC 9110, section 15.4.5).
            ["cache-control", "expires"].into_iter().for_each(|name| describe(&mut headers, name));
        }
        let mut error = S3Error::from(error);
        error.set_headers(headers);
        return Err(error);
    }
    // A client that resumes the download of an object since replaced must get all of the new one.
    let is_current = |seen: &str| headers.values().any(|validator| validator == seen);
    let range = range.filter(|_| header(&request.headers, "if-range").is_none_or(is_current));
    let (bytes, checksum) = match (range, part_number) {
        (None, None) => (0..summary.size, summary.checksum.clone()),
        (None, Some(number)) => part(&object, number)?,
        (Some(range), None) => {
            let bytes = range.check(summary.size).ok().filter(|bytes| !bytes.is_empty());
            (bytes.ok_or_else(|| s3_error!(InvalidRange, "The range is not in the object."))?, None)
        }
        _ => return Err(s3_error!(InvalidRequest, "Ask for a range or for a part, not both.")),
    };
    let is_partial = (range.is_some() || part_number.is_some()) && !bytes.is_empty();
    let content_range =
        is_partial.then(|| format!("bytes {}-{}/{}", bytes.start, bytes.end - 1, summary.size));

    set(&mut headers, "accept-ranges", "bytes");
    set(&mut headers, "content-length", &(bytes.end - bytes.start).to_string());
    set(&mut headers, "content-type", "binary/octet-stream");
    HEADERS.into_iter().for_each(|name| describe(&mut headers, name));
    if !labels.tags.is_empty() {
        set(&mut headers, "x-amz-tagging-count", &labels.tags.len().to_string());
    }
    if let Some(parts) = object.details.parts.as_ref().filter(|_| part_number.is_some()) {
        set(&mut headers, "x-amz-mp-parts-count", &parts.each_size().count().to_string());
    }
    if header(&request.headers, "x-amz-checksum-mode") == Some("ENABLED")
        && let Some((checksum, kind)) = checksum.zip(reply::checksum_type_of(summary))
    {
        set_checksum(&mut headers, &checksum);
        set(&mut headers, "x-amz-checksum-type", kind.as_str());
    }
    Ok(Selection { object, range: bytes, content_range, headers })
}

/// The user metadata whose names can be sent as headers.
fn metadata(object: &Object) -> Option<dto::Metadata> {
    let items = object.details.labels.metadata.clone().into_iter();
    Some(items.filter(|(name, _)| HeaderName::from_bytes(name.as_bytes()).is_ok()).collect())
}

pub fn get(store: &Store, request: S3Request<GetObjectInput>) -> Reply<GetObjectOutput> {
    let input = &request.input;
    let object = store.bucket(&input.bucket)?.open(Key::new(&input.key)?)?;
    let Selection { object, range, content_range, headers } =
        select(object, &request, input.range, input.part_number)?;
    let output =
        GetObjectOutput { content_range, metadata: metadata(&object), ..Default::default() };
    let mut response = S3Response::with_headers(output, headers);
    response.extensions.insert(Arc::new(Download { object, range }));
    Ok(response)
}

/// The body of a reply. It travels beside it, so that the connection can choose how to send it.
pub struct Download {
    pub object: Object,
    pub range: Range<u64>,
}

pub fn head(store: &Store, request: S3Request<HeadObjectInput>) -> Reply<HeadObjectOutput> {
    let input = &request.input;
    let object = store.bucket(&input.bucket)?.open(Key::new(&input.key)?)?;
    let Selection { object, content_range, headers, .. } =
        select(object, &request, input.range, input.part_number)?;
    let output =
        HeadObjectOutput { content_range, metadata: metadata(&object), ..Default::default() };
    Ok(S3Response::with_headers(output, headers))
}

fn object_parts(
    object: &Object,
    input: &GetObjectAttributesInput,
) -> S3Result<Option<dto::GetObjectAttributesParts>> {
    let Some(table) = &object.details.parts else { return Ok(None) };
    let (limit, total) = (reply::page_size(input.max_parts)?, table.each_size().count());
    let after = input.part_number_marker.unwrap_or(0).max(0) as usize;
    let parts = table.each_size().enumerate().skip(after).take(limit).map(|(index, size)| {
        let (part_number, size) = (Some(index as i32 + 1), Some(size as i64));
        let part = dto::ObjectPart { part_number, size, ..Default::default() };
        with_checksum!(part, part_checksum(object, index))
    });
    let parts: Vec<_> = parts.collect();
    Ok(Some(dto::GetObjectAttributesParts {
        is_truncated: Some(after + parts.len() < total),
        max_parts: Some(limit as i32),
        part_number_marker: Some(after as i32),
        next_part_number_marker: parts.last().and_then(|part| part.part_number),
        total_parts_count: Some(total as i32),
        parts: Some(parts),
    }))
}

pub fn attributes(
    store: &Store,
    input: GetObjectAttributesInput,
) -> Reply<GetObjectAttributesOutput> {
    let object = store.bucket(&input.bucket)?.open(Key::new(&input.key)?)?;
    let summary = &object.summary;
    let last_modified = reply::time(summary.modified.seconds);
    let mut output = GetObjectAttributesOutput { last_modified, ..Default::default() };
    for name in input.object_attributes.iter().flat_map(|names| names.as_str().split(',')) {
        match name.trim() {
            "ETag" => output.e_tag = reply::etag(&summary.etag),
            "ObjectSize" => output.object_size = Some(summary.size as i64),
            "StorageClass" => output.storage_class = Some(StorageClass::from_static(STANDARD)),
            "ObjectParts" => output.object_parts = object_parts(&object, &input)?,
            "Checksum" if summary.checksum.is_none() => {}
            "Checksum" => {
                let checksum_type = reply::checksum_type_of(summary);
                let checksum = dto::Checksum { checksum_type, ..Default::default() };
                output.checksum = Some(with_checksum!(checksum, &summary.checksum));
            }
            _ => return Err(s3_error!(InvalidArgument, "There is no such object attribute.")),
        }
    }
    Ok(S3Response::new(output))
}
