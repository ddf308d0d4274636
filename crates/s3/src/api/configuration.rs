//! Questions about settings that the gateway does not have. Tools ask them in passing, so each gets
//! S3's answer for a bucket where nothing has been configured.

use http::StatusCode;
use s3s::{S3Response, S3Result, dto, s3_error};

use super::authorize::Action;
use super::errors::custom;
use super::reply::{self, ACCOUNT, Reply};
use crate::store::{Key, Store};

/// The operations that S3 answers with a 404, and the code of each.
const NOT_FOUND: [(&str, &str); 11] = [
    ("GetBucketCors", "NoSuchCORSConfiguration"),
    ("GetBucketEncryption", "ServerSideEncryptionConfigurationNotFoundError"),
    ("GetBucketLifecycleConfiguration", "NoSuchLifecycleConfiguration"),
    ("GetBucketOwnershipControls", "OwnershipControlsNotFoundError"),
    ("GetBucketPolicy", "NoSuchBucketPolicy"),
    ("GetBucketPolicyStatus", "NoSuchBucketPolicy"),
    ("GetBucketReplication", "ReplicationConfigurationNotFoundError"),
    ("GetBucketTagging", "NoSuchTagSet"),
    ("GetBucketWebsite", "NoSuchWebsiteConfiguration"),
    ("GetObjectLockConfiguration", "ObjectLockConfigurationNotFoundError"),
    ("GetPublicAccessBlock", "NoSuchPublicAccessBlockConfiguration"),
];

/// s3s would first read and validate the XML of these.
fn sets_configuration(operation: &str) -> bool {
    operation.starts_with("Put") && !matches!(operation, "PutObject" | "PutObjectTagging")
}

/// Gives the answers that are errors.
pub fn refuse_if_never_set(store: &Store, action: &Action<'_>) -> S3Result<()> {
    let error = match NOT_FOUND.iter().find(|(operation, _)| *operation == action.operation) {
        Some((_, code)) => {
            custom(code, StatusCode::NOT_FOUND, "The bucket has no such configuration.".into())
        }
        None if matches!(action.operation, "GetObjectRetention" | "GetObjectLegalHold") => {
            // Clients look for S3's own words.
            s3_error!(InvalidRequest, "Bucket is missing Object Lock Configuration")
        }
        None if sets_configuration(action.operation) => {
            return Err(s3_error!(NotImplemented, "{} is not implemented.", action.operation));
        }
        None => return Ok(()),
    };
    store.bucket(action.bucket)?;
    Err(error)
}

pub fn empty<T: Default>(store: &Store, bucket: &str) -> Reply<T> {
    store.bucket(bucket)?;
    Ok(S3Response::new(T::default()))
}

pub fn payment(
    store: &Store,
    input: dto::GetBucketRequestPaymentInput,
) -> Reply<dto::GetBucketRequestPaymentOutput> {
    store.bucket(&input.bucket)?;
    let payer = Some(dto::Payer::from_static(dto::Payer::BUCKET_OWNER));
    Ok(S3Response::new(dto::GetBucketRequestPaymentOutput { payer }))
}

/// The ACL `private`.
fn grants() -> Option<Vec<dto::Grant>> {
    let grantee = Some(dto::Grantee {
        id: Some(ACCOUNT.into()),
        display_name: Some(ACCOUNT.into()),
        type_: dto::Type::from_static(dto::Type::CANONICAL_USER),
        email_address: None,
        uri: None,
    });
    let permission = Some(dto::Permission::from_static(dto::Permission::FULL_CONTROL));
    Some(vec![dto::Grant { grantee, permission }])
}

pub fn bucket_acl(store: &Store, input: dto::GetBucketAclInput) -> Reply<dto::GetBucketAclOutput> {
    store.bucket(&input.bucket)?;
    Ok(S3Response::new(dto::GetBucketAclOutput { grants: grants(), owner: reply::owner() }))
}

pub fn object_acl(store: &Store, input: dto::GetObjectAclInput) -> Reply<dto::GetObjectAclOutput> {
    store.bucket(&input.bucket)?.open(Key::new(&input.key)?)?;
    let (grants, owner) = (grants(), reply::owner());
    Ok(S3Response::new(dto::GetObjectAclOutput { grants, owner, request_charged: None }))
}
