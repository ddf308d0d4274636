//! Putting, copying, tagging and deleting objects.

use s3s::dto::{self, CopyObjectInput, CopyObjectOutput, CopySource, PutObjectInput};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::authorize::{Action, permit};
use super::errors::no_such_version;
use super::exchange::Context;
use super::reply::{self, Reply, with_checksum};
use super::request::{self, Expected, conditions, labels, receive, seconds};
use super::request::{verify_xml, write_conditions};
use crate::store::{Conditions, Key, Removal, Store};

const MOST_DELETES: usize = 1000;

pub async fn put(
    store: &Store,
    mut request: S3Request<PutObjectInput>,
) -> Reply<dto::PutObjectOutput> {
    let body = request.input.body.take();
    let input = &request.input;
    let (bucket, key) = (store.bucket(&input.bucket)?, Key::new(&input.key)?);
    let labels = labels(&request, input.metadata.as_ref())?;
    let expected = Expected::new(&request.headers)?;
    let conditions = write_conditions(&request, &input.bucket, &input.key)?;
    let mut put = bucket.put(key, expected.len, expected.algorithm, &conditions)?;
    receive(body, &mut put).await?;
    let summary = put.finish(&expected.claims(&request)?, labels)?;
    let (e_tag, checksum_type) = (reply::etag(&summary.etag), reply::checksum_type_of(&summary));
    let output = dto::PutObjectOutput { e_tag, checksum_type, ..Default::default() };
    Ok(S3Response::new(with_checksum!(output, &summary.checksum)))
}

/// Whether a directive says to take the request's values instead of the source's.
fn replaces(directive: Option<&str>) -> S3Result<bool> {
    match directive {
        None | Some("COPY") => Ok(false),
        Some("REPLACE") => Ok(true),
        Some(_) => Err(s3_error!(InvalidArgument, "A directive is COPY or REPLACE.")),
    }
}

pub fn copy(store: &Store, request: S3Request<CopyObjectInput>) -> Reply<CopyObjectOutput> {
    let input = &request.input;
    let (bucket, key) = (store.bucket(&input.bucket)?, Key::new(&input.key)?);
    let source = request::source(store, &input.copy_source, &request.headers)?;
    let new_metadata = replaces(input.metadata_directive.as_ref().map(|value| value.as_str()))?;
    let new_tags = replaces(input.tagging_directive.as_ref().map(|value| value.as_str()))?;
    let algorithm = request::algorithm(input.checksum_algorithm.as_ref().map(|a| a.as_str()))?;
    let is_onto_itself = matches!(&input.copy_source,
        CopySource::Bucket { bucket, key, .. } if **bucket == input.bucket && **key == input.key);
    if is_onto_itself && !new_metadata && !new_tags && algorithm.is_none() {
        return Err(s3_error!(InvalidRequest, "A copy onto itself must change the metadata."));
    }
    let (sent, mut kept) =
        (labels(&request, input.metadata.as_ref())?, source.details.labels.clone());
    if new_metadata {
        (kept.headers, kept.metadata) = (sent.headers, sent.metadata);
    }
    if new_tags {
        kept.tags = sent.tags;
    }
    let conditions = write_conditions(&request, &input.bucket, &input.key)?;
    let summary = bucket.copy_object(&source, key, (kept, algorithm), &conditions)?;
    let result = dto::CopyObjectResult {
        e_tag: reply::etag(&summary.etag),
        last_modified: reply::time(summary.modified.seconds),
        checksum_type: reply::checksum_type_of(&summary),
        ..Default::default()
    };
    let copy_object_result = Some(with_checksum!(result, &summary.checksum));
    Ok(S3Response::new(CopyObjectOutput { copy_object_result, ..Default::default() }))
}

pub fn delete(
    store: &Store,
    request: S3Request<dto::DeleteObjectInput>,
) -> Reply<dto::DeleteObjectOutput> {
    let input = request.input;
    let conditions = Conditions {
        if_modified_at: input.if_match_last_modified_time.map(seconds),
        if_size: input.if_match_size.map(|size| size as u64),
        ..conditions(&request.headers, "")
    };
    store.bucket(&input.bucket)?.delete_object(Key::new(&input.key)?, &conditions)?;
    Ok(S3Response::new(Default::default()))
}

fn delete_one<'a>(removal: &mut Removal<'a>, object: &'a dto::ObjectIdentifier) -> S3Result<()> {
    if object.version_id.as_deref().is_some_and(|id| id != "null") {
        return Err(no_such_version());
    }
    let conditions = Conditions {
        if_match: object.e_tag.as_ref().map(|etag| etag.value().into()),
        if_modified_at: object.last_modified_time.clone().map(seconds),
        if_size: object.size.map(|size| size as u64),
        ..Conditions::default()
    };
    Ok(removal.add(Key::new(&object.key)?, &conditions)?)
}

pub fn delete_many(
    store: &Store,
    request: S3Request<dto::DeleteObjectsInput>,
) -> Reply<dto::DeleteObjectsOutput> {
    verify_xml(&request)?;
    let (caller, name) = (&Context::of(&request.extensions)?.caller, &request.input.bucket);
    let (bucket, list) = (store.bucket(name)?, request.input.delete);
    if list.objects.len() > MOST_DELETES {
        return Err(s3_error!(MalformedXML, "One request may delete 1000 objects."));
    }
    let mut removal = bucket.removal();
    let outcomes = Vec::from_iter(list.objects.iter().map(|one| {
        permit(caller, &Action::on_key("DeleteObject", name, &one.key))?;
        delete_one(&mut removal, one)
    }));
    removal.finish()?;
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for (object, outcome) in list.objects.into_iter().zip(outcomes) {
        let (key, version_id) = (Some(object.key), object.version_id);
        match outcome {
            Ok(()) if list.quiet == Some(true) => {}
            Ok(()) => deleted.push(dto::DeletedObject { key, version_id, ..Default::default() }),
            Err(error) => {
                let (code, message) =
                    (error.code().as_str().into(), error.message().map(Into::into));
                errors.push(dto::Error { code: Some(code), key, message, version_id });
            }
        }
    }
    let (deleted, errors) = (Some(deleted), Some(errors));
    Ok(S3Response::new(dto::DeleteObjectsOutput { deleted, errors, ..Default::default() }))
}

pub fn get_tags(
    store: &Store,
    input: dto::GetObjectTaggingInput,
) -> Reply<dto::GetObjectTaggingOutput> {
    let tags = store.bucket(&input.bucket)?.open(Key::new(&input.key)?)?.details.labels.tags;
    let tags = tags.into_iter().map(|(key, value)| dto::Tag { key: Some(key), value: Some(value) });
    Ok(S3Response::new(dto::GetObjectTaggingOutput { tag_set: tags.collect(), version_id: None }))
}

pub fn put_tags(
    store: &Store,
    request: S3Request<dto::PutObjectTaggingInput>,
) -> Reply<dto::PutObjectTaggingOutput> {
    verify_xml(&request)?;
    let input = request.input;
    let tags = request::tag_set(input.tagging)?;
    store.bucket(&input.bucket)?.set_tags(Key::new(&input.key)?, tags)?;
    Ok(S3Response::new(Default::default()))
}

pub fn delete_tags(
    store: &Store,
    input: dto::DeleteObjectTaggingInput,
) -> Reply<dto::DeleteObjectTaggingOutput> {
    store.bucket(&input.bucket)?.set_tags(Key::new(&input.key)?, Default::default())?;
    Ok(S3Response::new(Default::default()))
}
