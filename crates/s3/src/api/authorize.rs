//! The one place where it is decided whether a caller may do something.
//!
//! [`permit`] looks only at names and rights, never at the storage, so a denial is the same whether
//! or not the bucket, the object or the upload exists.

use s3s::{S3Error, S3Result, s3_error};

use crate::access::{Caller, Right, Rights};
use crate::store::{Acting, Code, Key, Store, User, errno_text};

/// What a request asks for.
pub struct Action<'a> {
    /// As s3s names it.
    pub operation: &'a str,
    pub bucket: &'a str,
    /// `None` for an operation on a bucket.
    pub key: Option<&'a str>,
    /// Of a listing.
    pub prefix: &'a str,
    /// The bucket and the key that are copied from.
    pub source: Option<(&'a str, &'a str)>,
}

impl<'a> Action<'a> {
    pub fn on_key(operation: &'a str, bucket: &'a str, key: &'a str) -> Self {
        Self { operation, bucket, key: Some(key), prefix: "", source: None }
    }

    pub fn is_reading(&self) -> bool {
        ["Get", "Head", "List"].iter().any(|verb| self.operation.starts_with(verb))
    }

    /// Whether these rights allow it, leaving aside its source.
    fn is_allowed_by(&self, rights: &Rights) -> bool {
        let Self { operation, bucket, key, prefix, .. } = *self;
        let on_key = key.and_then(|key| rights.on(bucket, key));
        let (held, needed) = match operation {
            // It shows only the buckets in which the key has a right.
            "ListBuckets" => return true,
            // Every right includes reading, so no rule can hide a key below a readable prefix.
            "ListObjects" | "ListObjectsV2" | "ListObjectVersions" | "ListMultipartUploads" => {
                (rights.on(bucket, prefix), Right::Read)
            }
            // The store refuses these an existing key: see `is_append_only`.
            "PutObject"
            | "PostObject"
            | "CopyObject"
            | "CreateMultipartUpload"
            | "UploadPart"
            | "UploadPartCopy"
            | "CompleteMultipartUpload"
            | "AbortMultipartUpload" => (on_key, Right::Append),
            "CreateBucket" => (rights.on(bucket, ""), Right::Append),
            // Each of its keys then comes here as a DeleteObject.
            "DeleteObjects" => (rights.anywhere_in(bucket), Right::ReadWrite),
            _ => match (key, self.is_reading()) {
                (Some(_), true) => (on_key, Right::Read),
                (Some(_), false) => (on_key, Right::ReadWrite),
                (None, true) => (rights.anywhere_in(bucket), Right::Read),
                (None, false) => (rights.everywhere_in(bucket), Right::ReadWrite),
            },
        };
        held >= Some(needed)
    }
}

/// What `--public` opens. Unfinished uploads and a bucket's settings are not among it.
const PUBLIC_OPERATIONS: [&str; 9] = [
    "GetBucketLocation",
    "GetObject",
    "GetObjectAttributes",
    "GetObjectTagging",
    "HeadBucket",
    "HeadObject",
    "ListObjectVersions",
    "ListObjects",
    "ListObjectsV2",
];

pub fn denied(caller: &Caller) -> S3Error {
    match caller.key {
        Some(_) => s3_error!(AccessDenied, "The access key has no right to do this."),
        None => s3_error!(AccessDenied, "Requests must be signed."),
    }
}

pub fn permit(caller: &Caller, action: &Action<'_>) -> S3Result<()> {
    let by_key = caller.key.as_ref().is_some_and(|key| action.is_allowed_by(&key.rights));
    let by_public =
        || PUBLIC_OPERATIONS.contains(&action.operation) && action.is_allowed_by(&caller.public);
    match action.source {
        _ if !by_key && !by_public() => Err(denied(caller)),
        Some((bucket, key)) => permit(caller, &Action::on_key("GetObject", bucket, key)),
        None => Ok(()),
    }
}

/// Whether a write must not replace an object. The store decides that under the key's lock.
pub fn is_append_only(caller: &Caller, bucket: &str, key: &str) -> bool {
    caller.key.as_ref().and_then(|own| own.rights.on(bucket, key)) < Some(Right::ReadWrite)
}

pub fn may_see_bucket(caller: &Caller, bucket: &str) -> bool {
    caller.key.as_ref().is_some_and(|key| key.rights.anywhere_in(bucket).is_some())
}

/// A key that may only append must not change or abort what another key is uploading.
pub fn permit_upload(
    caller: &Caller,
    action: &Action<'_>,
    id: &str,
    store: &Store,
) -> S3Result<()> {
    let key = action.key.unwrap_or_default();
    if action.is_reading() || !is_append_only(caller, action.bucket, key) {
        return Ok(());
    }
    let bucket = store.bucket(action.bucket)?;
    match bucket.upload(Key::new(key)?, id).and_then(|upload| upload.initiator()) {
        Ok(initiator) if initiator.as_deref() != caller.access_key() => Err(denied(caller)),
        // A Complete that is sent again finds no upload, and must still get its answer.
        Err(error) if !error.is(Code::NoSuchUpload) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Makes this thread the caller's user, if its key names one, until the result is dropped.
pub fn act_for(caller: &Caller) -> S3Result<Option<Acting>> {
    let user = caller.key.as_ref().and_then(|key| key.user.as_ref());
    user.map(User::act_as).transpose().map_err(|errno| {
        s3_error!(
            InternalError,
            "cannot act as the key's user: {}",
            errno_text(errno.raw_os_error())
        )
    })
}
