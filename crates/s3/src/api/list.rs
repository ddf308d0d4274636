//! The listings of buckets, objects, versions and uploads.

use base64_simd::URL_SAFE_NO_PAD as TOKEN;
use s3s::dto::{self, CommonPrefix, EncodingType};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::authorize::may_see_bucket;
use super::exchange::Context;
use super::fields::encode_path;
use super::reply::{self, Reply, STANDARD, page_size};
use crate::store::{Page, Query, Store, Summary};

const MOST_BUCKETS: i32 = 10_000;
const LONGEST_LISTING_ID: usize = 64;

/// Whether names are URL-encoded, for the sake of those that XML cannot carry.
#[derive(Clone, Copy)]
struct Encoding(bool);

impl Encoding {
    fn new(asked: Option<&EncodingType>) -> S3Result<Self> {
        match asked.map(EncodingType::as_str) {
            None | Some("url") => Ok(Self(asked.is_some())),
            Some(_) => Err(s3_error!(InvalidArgument, "The only encoding type is url.")),
        }
    }

    fn name(self, name: &str) -> Option<String> {
        Some(if self.0 { encode_path(name) } else { name.into() })
    }

    fn unless_empty(self, name: &str) -> Option<String> {
        self.name(name).filter(|name| !name.is_empty())
    }

    fn next<T>(self, page: &Page<T>) -> Option<String> {
        self.name(page.next_after()?)
    }

    fn prefixes<T>(self, page: &Page<T>) -> Option<Vec<CommonPrefix>> {
        Some(page.prefixes.iter().map(|name| CommonPrefix { prefix: self.name(name) }).collect())
    }
}

fn query<'a>(
    [prefix, delimiter, after]: [&'a Option<String>; 3],
    limit: Option<i32>,
) -> S3Result<Query<'a>> {
    let [prefix, delimiter, after] = [prefix, delimiter, after].map(|s| s.as_deref().unwrap_or(""));
    Ok(Query { prefix, delimiter, after, limit: page_size(limit)?, listing_id: None })
}

fn algorithms(summary: &Summary) -> Option<Vec<dto::ChecksumAlgorithm>> {
    let name = summary.checksum.as_ref()?.algorithm.name();
    Some(vec![dto::ChecksumAlgorithm::from_static(name)])
}

fn contents(page: &Page<Summary>, encoding: Encoding, owned: bool) -> Option<Vec<dto::Object>> {
    let objects = page.items.iter().map(|(key, summary)| dto::Object {
        key: encoding.name(key),
        size: Some(summary.size as i64),
        e_tag: reply::etag(&summary.etag),
        last_modified: reply::time(summary.modified.seconds),
        checksum_algorithm: algorithms(summary),
        checksum_type: reply::checksum_type_of(summary),
        storage_class: Some(dto::ObjectStorageClass::from_static(STANDARD)),
        owner: reply::owner().filter(|_| owned),
        restore_status: None,
    });
    Some(objects.collect())
}

pub fn objects(store: &Store, input: dto::ListObjectsInput) -> Reply<dto::ListObjectsOutput> {
    let encoding = Encoding::new(input.encoding_type.as_ref())?;
    let query = query([&input.prefix, &input.delimiter, &input.marker], input.max_keys)?;
    let page = store.bucket(&input.bucket)?.list(query)?;
    // Clients do not decode this one field, as S3 does not encode it; XML cannot hold all, though.
    let is_plain = !query.prefix.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'));
    Ok(S3Response::new(dto::ListObjectsOutput {
        prefix: if is_plain { Some(query.prefix.into()) } else { encoding.name(query.prefix) },
        delimiter: encoding.unless_empty(query.delimiter),
        marker: encoding.name(query.after),
        max_keys: Some(query.limit as i32),
        is_truncated: Some(page.is_truncated),
        next_marker: encoding.next(&page),
        contents: contents(&page, encoding, true),
        common_prefixes: encoding.prefixes(&page),
        name: Some(input.bucket),
        encoding_type: input.encoding_type,
        ..Default::default()
    }))
}

fn read_token(token: Option<&str>) -> S3Result<Option<String>> {
    let read = |token| String::from_utf8(TOKEN.decode_to_vec(token).ok()?).ok();
    let invalid = || s3_error!(InvalidArgument, "The continuation token is not valid.");
    token.filter(|token| !token.is_empty()).map(|token| read(token).ok_or_else(invalid)).transpose()
}

pub fn objects_v2(
    store: &Store,
    input: dto::ListObjectsV2Input,
) -> Reply<dto::ListObjectsV2Output> {
    let encoding = Encoding::new(input.encoding_type.as_ref())?;
    // A token is the last key, and after a NUL an id that all pages of the listing share.
    let token = read_token(input.continuation_token.as_deref())?;
    let token = token.as_deref().map(|token| token.split_once('\0').unwrap_or((token, "")));
    let after = token.map(|(after, _)| after.into()).or(input.start_after.clone());
    let id = token.map(|(_, id)| id).filter(|id| (1..=LONGEST_LISTING_ID).contains(&id.len()));
    let id = id.map_or_else(|| store.new_listing_id(), String::from);
    let query = query([&input.prefix, &input.delimiter, &after], input.max_keys)?;
    let page = store.bucket(&input.bucket)?.list(Query { listing_id: Some(&id), ..query })?;
    let next_token = page.next_after().map(|key| TOKEN.encode_to_string(format!("{key}\0{id}")));
    Ok(S3Response::new(dto::ListObjectsV2Output {
        prefix: encoding.name(query.prefix),
        delimiter: encoding.unless_empty(query.delimiter),
        start_after: input.start_after.and_then(|key| encoding.name(&key)),
        max_keys: Some(query.limit as i32),
        key_count: Some((page.items.len() + page.prefixes.len()) as i32),
        is_truncated: Some(page.is_truncated),
        next_continuation_token: next_token,
        contents: contents(&page, encoding, input.fetch_owner == Some(true)),
        common_prefixes: encoding.prefixes(&page),
        name: Some(input.bucket),
        continuation_token: input.continuation_token,
        encoding_type: input.encoding_type,
        ..Default::default()
    }))
}

/// Each object has the one version that an unversioned bucket gives it.
pub fn versions(
    store: &Store,
    input: dto::ListObjectVersionsInput,
) -> Reply<dto::ListObjectVersionsOutput> {
    let encoding = Encoding::new(input.encoding_type.as_ref())?;
    let query = query([&input.prefix, &input.delimiter, &input.key_marker], input.max_keys)?;
    let page = store.bucket(&input.bucket)?.list(query)?;
    let versions = contents(&page, encoding, true).into_iter().flatten();
    let versions = versions.map(|object| dto::ObjectVersion {
        version_id: Some("null".into()),
        is_latest: Some(true),
        storage_class: Some(dto::ObjectVersionStorageClass::from_static(STANDARD)),
        key: object.key,
        size: object.size,
        e_tag: object.e_tag,
        last_modified: object.last_modified,
        checksum_algorithm: object.checksum_algorithm,
        checksum_type: object.checksum_type,
        owner: object.owner,
        restore_status: None,
    });
    Ok(S3Response::new(dto::ListObjectVersionsOutput {
        prefix: encoding.name(query.prefix),
        delimiter: encoding.unless_empty(query.delimiter),
        key_marker: encoding.name(query.after),
        max_keys: Some(query.limit as i32),
        is_truncated: Some(page.is_truncated),
        next_key_marker: encoding.next(&page),
        next_version_id_marker: page.is_truncated.then(|| "null".into()),
        versions: Some(versions.collect()),
        common_prefixes: encoding.prefixes(&page),
        name: Some(input.bucket),
        version_id_marker: input.version_id_marker.or(Some(String::new())),
        encoding_type: input.encoding_type,
        ..Default::default()
    }))
}

pub fn uploads(
    store: &Store,
    input: dto::ListMultipartUploadsInput,
) -> Reply<dto::ListMultipartUploadsOutput> {
    let encoding = Encoding::new(input.encoding_type.as_ref())?;
    let query = query([&input.prefix, &input.delimiter, &input.key_marker], input.max_uploads)?;
    let after_id = input.upload_id_marker.unwrap_or_default();
    let page = store.bucket(&input.bucket)?.list_uploads(query, &after_id)?;
    let uploads = page.items.iter().map(|(key, upload)| dto::MultipartUpload {
        key: encoding.name(key),
        upload_id: Some(upload.id.clone()),
        initiated: reply::time(upload.initiated.as_secs() as i64),
        checksum_algorithm: upload.checksumming.map(|how| how.algorithm.name().to_owned().into()),
        checksum_type: upload.checksumming.map(|how| reply::checksum_type(how.composite)),
        storage_class: Some(dto::StorageClass::from_static(STANDARD)),
        initiator: super::multipart::initiator(),
        owner: reply::owner(),
    });
    let last = page.items.last().filter(|(key, _)| Some(key) == page.next_after());
    Ok(S3Response::new(dto::ListMultipartUploadsOutput {
        prefix: encoding.unless_empty(query.prefix),
        delimiter: encoding.unless_empty(query.delimiter),
        key_marker: encoding.name(query.after),
        max_uploads: Some(query.limit as i32),
        is_truncated: Some(page.is_truncated),
        next_key_marker: encoding.next(&page),
        next_upload_id_marker: last.map(|(_, upload)| upload.id.clone()),
        uploads: Some(uploads.collect()),
        common_prefixes: encoding.prefixes(&page),
        bucket: Some(input.bucket),
        upload_id_marker: Some(after_id),
        encoding_type: input.encoding_type,
        ..Default::default()
    }))
}

pub fn buckets(
    store: &Store,
    region: &str,
    request: S3Request<dto::ListBucketsInput>,
) -> Reply<dto::ListBucketsOutput> {
    let (caller, input) = (&Context::of(&request.extensions)?.caller, request.input);
    let limit = input.max_buckets.unwrap_or(i32::MAX);
    if input.max_buckets.is_some() && !(1..=MOST_BUCKETS).contains(&limit) {
        return Err(s3_error!(InvalidArgument, "max-buckets must be from 1 to {MOST_BUCKETS}."));
    }
    let after = read_token(input.continuation_token.as_deref())?.unwrap_or_default();
    let mut names = store.bucket_names()?;
    names.retain(|name| {
        *name > after
            && may_see_bucket(caller, name)
            && name.starts_with(input.prefix.as_deref().unwrap_or_default())
            && input.bucket_region.as_ref().is_none_or(|asked| asked == region)
    });
    let is_truncated = names.len() > limit as usize;
    names.truncate(limit as usize);
    let last = names.last().filter(|_| is_truncated);
    let continuation_token = last.map(|name| TOKEN.encode_to_string(name));
    let buckets = names.into_iter().map(|name| {
        let created = store.bucket(&name).ok().and_then(|bucket| bucket.created());
        let creation_date = reply::time(created.unwrap_or(0));
        dto::Bucket { name: Some(name), creation_date, bucket_region: Some(region.into()) }
    });
    Ok(S3Response::new(dto::ListBucketsOutput {
        buckets: Some(buckets.collect()),
        continuation_token,
        owner: reply::owner(),
        prefix: input.prefix,
    }))
}
