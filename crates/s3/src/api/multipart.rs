//! The multipart family.

use std::ops::Range;

use s3s::dto::{self, CompletedPart};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::authorize::is_append_only;
use super::exchange::Context;
use super::reply::{self, ACCOUNT, Reply, STANDARD, with_checksum};
use super::request::{self, Expected, labels, receive, write_conditions};
use crate::store::{
    Algorithm, Checksum, Checksumming, Completion, Key, ListedPart, NewUpload, Store,
};

pub fn initiator() -> Option<dto::Initiator> {
    Some(dto::Initiator { id: Some(ACCOUNT.into()), display_name: Some(ACCOUNT.into()) })
}

fn checksumming(algorithm: Option<&str>, kind: Option<&str>) -> S3Result<Option<Checksumming>> {
    let Some(algorithm) = request::algorithm(algorithm)? else {
        let alone = || s3_error!(InvalidRequest, "A checksum type needs a checksum algorithm.");
        return kind.map_or(Ok(None), |_| Err(alone()));
    };
    let composite = match kind {
        None => algorithm != Algorithm::Crc64nvme,
        Some("COMPOSITE") if algorithm != Algorithm::Crc64nvme => true,
        Some("FULL_OBJECT") if algorithm.is_crc() => false,
        Some(_) => {
            return Err(s3_error!(
                InvalidRequest,
                "{} has no such checksum type.",
                algorithm.name()
            ));
        }
    };
    Ok(Some(Checksumming { algorithm, composite }))
}

pub fn create(
    store: &Store,
    request: S3Request<dto::CreateMultipartUploadInput>,
) -> Reply<dto::CreateMultipartUploadOutput> {
    let labels = labels(&request, request.input.metadata.as_ref())?;
    let (caller, input) = (&Context::of(&request.extensions)?.caller, request.input);
    let algorithm = input.checksum_algorithm.as_ref().map(|algorithm| algorithm.as_str());
    let how = checksumming(algorithm, input.checksum_type.as_ref().map(|kind| kind.as_str()))?;
    let new = NewUpload {
        labels,
        checksumming: how,
        initiator: caller.access_key().map(String::from),
        is_append_only: is_append_only(caller, &input.bucket, &input.key),
    };
    let id = store.bucket(&input.bucket)?.create_upload(Key::new(&input.key)?, new)?;
    Ok(S3Response::new(dto::CreateMultipartUploadOutput {
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(id),
        checksum_algorithm: input.checksum_algorithm,
        checksum_type: how.map(|how| reply::checksum_type(how.composite)),
        ..Default::default()
    }))
}

pub async fn put_part(
    store: &Store,
    mut request: S3Request<dto::UploadPartInput>,
) -> Reply<dto::UploadPartOutput> {
    let body = request.input.body.take();
    let (input, expected) = (&request.input, Expected::new(&request.headers)?);
    let bucket = store.bucket(&input.bucket)?;
    let upload = bucket.upload(Key::new(&input.key)?, &input.upload_id)?;
    let mut writer = upload.put_part(input.part_number as u32, expected.len, expected.algorithm)?;
    receive(body, &mut writer).await?;
    let part = writer.finish(&expected.claims(&request)?)?;
    let output = dto::UploadPartOutput { e_tag: reply::etag(&part.etag), ..Default::default() };
    Ok(S3Response::new(with_checksum!(output, &part.checksum)))
}

fn source_range(text: Option<&str>, size: u64) -> S3Result<Range<u64>> {
    match text.map(dto::Range::parse) {
        None => Ok(0..size),
        Some(Ok(dto::Range::Int { first, last: Some(last) })) if last < size => Ok(first..last + 1),
        Some(Ok(dto::Range::Int { last: Some(_), .. })) => {
            Err(s3_error!(InvalidRange, "The range is not in the source, which has {size} bytes."))
        }
        Some(_) => Err(s3_error!(InvalidArgument, "The range must be bytes=FIRST-LAST.")),
    }
}

pub fn copy_part(
    store: &Store,
    request: S3Request<dto::UploadPartCopyInput>,
) -> Reply<dto::UploadPartCopyOutput> {
    let input = &request.input;
    let bucket = store.bucket(&input.bucket)?;
    let upload = bucket.upload(Key::new(&input.key)?, &input.upload_id)?;
    let source = request::source(store, &input.copy_source, &request.headers)?;
    let range = source_range(input.copy_source_range.as_deref(), source.summary.size)?;
    let part = upload.copy_part(input.part_number as u32, &source, range)?;
    let (e_tag, last_modified) = (reply::etag(&part.etag), reply::time(part.modified as i64));
    let result = dto::CopyPartResult { e_tag, last_modified, ..Default::default() };
    let copy_part_result = Some(with_checksum!(result, &part.checksum));
    Ok(S3Response::new(dto::UploadPartCopyOutput { copy_part_result, ..Default::default() }))
}

fn listed_part(part: CompletedPart) -> S3Result<ListedPart> {
    let Some((number, etag)) = part.part_number.zip(part.e_tag) else {
        return Err(s3_error!(MalformedXML, "Each part needs a PartNumber and an ETag."));
    };
    let sums = [
        (Algorithm::Crc32, part.checksum_crc32),
        (Algorithm::Crc32c, part.checksum_crc32c),
        (Algorithm::Crc64nvme, part.checksum_crc64nvme),
        (Algorithm::Sha1, part.checksum_sha1),
        (Algorithm::Sha256, part.checksum_sha256),
    ];
    let checksum =
        sums.into_iter().find_map(|(algorithm, value)| Some(Checksum { algorithm, value: value? }));
    Ok(ListedPart { number: number as u32, etag: etag.into_value(), checksum })
}

/// Nothing is sent until the object is durable. A client that tires of waiting and asks again joins
/// the first attempt, so there is no need for S3's early 200.
pub fn complete(
    store: &Store,
    request: S3Request<dto::CompleteMultipartUploadInput>,
) -> Reply<dto::CompleteMultipartUploadOutput> {
    let conditions = write_conditions(&request, &request.input.bucket, &request.input.key)?;
    let (context, input) = (Context::of(&request.extensions)?, request.input);
    let parts = input.multipart_upload.and_then(|list| list.parts).unwrap_or_default();
    if parts.is_empty() {
        return Err(s3_error!(MalformedXML, "An upload needs at least one part."));
    }
    let completion = Completion {
        parts: parts.into_iter().map(listed_part).collect::<S3Result<_>>()?,
        size: input.mpu_object_size.map(|size| size as u64),
        checksum: request::checksum(&request.headers)?,
        conditions,
    };
    let (bucket, key) = (store.bucket(&input.bucket)?, Key::new(&input.key)?);
    let summary = bucket.complete_upload(key, &input.upload_id, &completion)?;
    let output = dto::CompleteMultipartUploadOutput {
        location: Some(context.address.url.clone()),
        bucket: Some(input.bucket),
        key: Some(input.key),
        e_tag: reply::etag(&summary.etag),
        checksum_type: reply::checksum_type_of(&summary),
        ..Default::default()
    };
    Ok(S3Response::new(with_checksum!(output, &summary.checksum)))
}

pub fn abort(
    store: &Store,
    input: dto::AbortMultipartUploadInput,
) -> Reply<dto::AbortMultipartUploadOutput> {
    store.bucket(&input.bucket)?.upload(Key::new(&input.key)?, &input.upload_id)?.abort()?;
    Ok(S3Response::new(Default::default()))
}

pub fn list_parts(store: &Store, input: dto::ListPartsInput) -> Reply<dto::ListPartsOutput> {
    let bucket = store.bucket(&input.bucket)?;
    let upload = bucket.upload(Key::new(&input.key)?, &input.upload_id)?;
    let after = input.part_number_marker.unwrap_or(0).max(0);
    let limit = reply::page_size(input.max_parts)?;
    let ((parts, has_more), how) = (upload.parts(after as u32, limit)?, upload.checksumming()?);
    let described = parts.iter().map(|part| {
        let described = dto::Part {
            part_number: Some(part.number as i32),
            size: Some(part.len as i64),
            e_tag: reply::etag(&part.etag),
            last_modified: reply::time(part.modified as i64),
            ..Default::default()
        };
        with_checksum!(described, &part.checksum)
    });
    Ok(S3Response::new(dto::ListPartsOutput {
        parts: Some(described.collect()),
        part_number_marker: Some(after),
        next_part_number_marker: parts.last().map(|part| part.number as i32),
        max_parts: Some(limit as i32),
        is_truncated: Some(has_more && limit > 0),
        checksum_algorithm: how.map(|how| how.algorithm.name().to_owned().into()),
        checksum_type: how.map(|how| reply::checksum_type(how.composite)),
        storage_class: Some(dto::StorageClass::from_static(STANDARD)),
        initiator: initiator(),
        owner: reply::owner(),
        bucket: Some(input.bucket),
        key: Some(input.key),
        upload_id: Some(input.upload_id),
        ..Default::default()
    }))
}
