//! The S3 protocol over the store. s3s routes, checks signatures, and reads and writes XML.
//!
//! Every connection has a thread of its own, so handlers call the store directly and may block.
//! An operation that is not listed here answers NotImplemented.

mod buckets;
mod errors;
mod guard;
mod list;
mod multipart;
mod read;
mod reply;
mod request;
mod write;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{S3, S3Error, S3Request, S3Response, S3Result, dto, s3_error};

pub use guard::{LONGEST_XML, query, screen};
pub use read::{Download, unquote_etag};
pub use request::{header, is_framed};

use crate::store::Store;

type Reply<T> = S3Result<S3Response<T>>;

/// What the connection and the handlers tell each other about one request, past s3s.
#[derive(Default)]
pub struct Exchange {
    pub operation: OnceLock<String>,
    /// The body, if it is XML whose digests are to be compared.
    pub xml: Mutex<Vec<Bytes>>,
    pub received: AtomicU64,
    pub is_body_read: AtomicBool,
}

fn no_such_version() -> S3Error {
    s3_error!(InvalidArgument, "Buckets are not versioned; the only version id is null.")
}

struct Api {
    store: Arc<Store>,
    region: String,
}

pub fn service(store: &Arc<Store>, region: &str, (access, secret): (&str, &str)) -> S3Service {
    let mut config = S3Config::default();
    config.xml_max_body_size = LONGEST_XML;
    let read_only = store.settings.read_only;
    let gate = guard::Gate { access: access.into(), secret: secret.into(), read_only };
    let mut builder =
        S3ServiceBuilder::new(Api { store: Arc::clone(store), region: region.into() });
    builder.set_config(Arc::new(StaticConfigProvider::new(Arc::new(config))));
    builder.set_auth(gate.clone());
    builder.set_access(gate);
    builder.build()
}

#[async_trait::async_trait]
impl S3 for Api {
    async fn list_buckets(
        &self,
        request: S3Request<dto::ListBucketsInput>,
    ) -> Reply<dto::ListBucketsOutput> {
        list::buckets(&self.store, &self.region, request.input)
    }

    async fn create_bucket(
        &self,
        request: S3Request<dto::CreateBucketInput>,
    ) -> Reply<dto::CreateBucketOutput> {
        buckets::create(&self.store, &self.region, request.input)
    }

    async fn head_bucket(
        &self,
        request: S3Request<dto::HeadBucketInput>,
    ) -> Reply<dto::HeadBucketOutput> {
        buckets::head(&self.store, &self.region, request.input)
    }

    async fn get_bucket_location(
        &self,
        request: S3Request<dto::GetBucketLocationInput>,
    ) -> Reply<dto::GetBucketLocationOutput> {
        buckets::locate(&self.store, &self.region, request.input)
    }

    async fn delete_bucket(
        &self,
        request: S3Request<dto::DeleteBucketInput>,
    ) -> Reply<dto::DeleteBucketOutput> {
        buckets::delete(&self.store, request.input)
    }

    async fn list_objects(
        &self,
        request: S3Request<dto::ListObjectsInput>,
    ) -> Reply<dto::ListObjectsOutput> {
        list::objects(&self.store, request.input)
    }

    async fn list_objects_v2(
        &self,
        request: S3Request<dto::ListObjectsV2Input>,
    ) -> Reply<dto::ListObjectsV2Output> {
        list::objects_v2(&self.store, request.input)
    }

    async fn list_object_versions(
        &self,
        request: S3Request<dto::ListObjectVersionsInput>,
    ) -> Reply<dto::ListObjectVersionsOutput> {
        list::versions(&self.store, request.input)
    }

    async fn get_object(
        &self,
        request: S3Request<dto::GetObjectInput>,
    ) -> Reply<dto::GetObjectOutput> {
        read::get(&self.store, request)
    }

    async fn head_object(
        &self,
        request: S3Request<dto::HeadObjectInput>,
    ) -> Reply<dto::HeadObjectOutput> {
        read::head(&self.store, request)
    }

    async fn get_object_attributes(
        &self,
        request: S3Request<dto::GetObjectAttributesInput>,
    ) -> Reply<dto::GetObjectAttributesOutput> {
        read::attributes(&self.store, request.input)
    }

    async fn put_object(
        &self,
        request: S3Request<dto::PutObjectInput>,
    ) -> Reply<dto::PutObjectOutput> {
        write::put(&self.store, request).await
    }

    async fn copy_object(
        &self,
        request: S3Request<dto::CopyObjectInput>,
    ) -> Reply<dto::CopyObjectOutput> {
        write::copy(&self.store, request)
    }

    async fn delete_object(
        &self,
        request: S3Request<dto::DeleteObjectInput>,
    ) -> Reply<dto::DeleteObjectOutput> {
        write::delete(&self.store, request)
    }

    async fn delete_objects(
        &self,
        request: S3Request<dto::DeleteObjectsInput>,
    ) -> Reply<dto::DeleteObjectsOutput> {
        write::delete_many(&self.store, request)
    }

    async fn get_object_tagging(
        &self,
        request: S3Request<dto::GetObjectTaggingInput>,
    ) -> Reply<dto::GetObjectTaggingOutput> {
        write::get_tags(&self.store, request.input)
    }

    async fn put_object_tagging(
        &self,
        request: S3Request<dto::PutObjectTaggingInput>,
    ) -> Reply<dto::PutObjectTaggingOutput> {
        write::put_tags(&self.store, request)
    }

    async fn delete_object_tagging(
        &self,
        request: S3Request<dto::DeleteObjectTaggingInput>,
    ) -> Reply<dto::DeleteObjectTaggingOutput> {
        write::delete_tags(&self.store, request.input)
    }

    async fn create_multipart_upload(
        &self,
        request: S3Request<dto::CreateMultipartUploadInput>,
    ) -> Reply<dto::CreateMultipartUploadOutput> {
        multipart::create(&self.store, request)
    }

    async fn upload_part(
        &self,
        request: S3Request<dto::UploadPartInput>,
    ) -> Reply<dto::UploadPartOutput> {
        multipart::put_part(&self.store, request).await
    }

    async fn upload_part_copy(
        &self,
        request: S3Request<dto::UploadPartCopyInput>,
    ) -> Reply<dto::UploadPartCopyOutput> {
        multipart::copy_part(&self.store, request)
    }

    async fn complete_multipart_upload(
        &self,
        request: S3Request<dto::CompleteMultipartUploadInput>,
    ) -> Reply<dto::CompleteMultipartUploadOutput> {
        multipart::complete(&self.store, request)
    }

    async fn abort_multipart_upload(
        &self,
        request: S3Request<dto::AbortMultipartUploadInput>,
    ) -> Reply<dto::AbortMultipartUploadOutput> {
        multipart::abort(&self.store, request.input)
    }

    async fn list_parts(
        &self,
        request: S3Request<dto::ListPartsInput>,
    ) -> Reply<dto::ListPartsOutput> {
        multipart::list_parts(&self.store, request.input)
    }

    async fn list_multipart_uploads(
        &self,
        request: S3Request<dto::ListMultipartUploadsInput>,
    ) -> Reply<dto::ListMultipartUploadsOutput> {
        list::uploads(&self.store, request.input)
    }
}
