//! The table from s3s's operations to their handlers. Any other answers NotImplemented.

use std::sync::Arc;

use s3s::{S3, S3Request, dto};

use super::reply::Reply;
use super::{buckets, configuration, list, multipart, read, write};
use crate::store::Store;

pub struct Operations {
    pub store: Arc<Store>,
    pub region: String,
}

#[async_trait::async_trait]
impl S3 for Operations {
    async fn list_buckets(
        &self,
        request: S3Request<dto::ListBucketsInput>,
    ) -> Reply<dto::ListBucketsOutput> {
        list::buckets(&self.store, &self.region, request)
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

    async fn get_bucket_acl(
        &self,
        request: S3Request<dto::GetBucketAclInput>,
    ) -> Reply<dto::GetBucketAclOutput> {
        configuration::bucket_acl(&self.store, request.input)
    }

    async fn get_object_acl(
        &self,
        request: S3Request<dto::GetObjectAclInput>,
    ) -> Reply<dto::GetObjectAclOutput> {
        configuration::object_acl(&self.store, request.input)
    }

    async fn get_bucket_request_payment(
        &self,
        request: S3Request<dto::GetBucketRequestPaymentInput>,
    ) -> Reply<dto::GetBucketRequestPaymentOutput> {
        configuration::payment(&self.store, request.input)
    }

    async fn get_bucket_versioning(
        &self,
        request: S3Request<dto::GetBucketVersioningInput>,
    ) -> Reply<dto::GetBucketVersioningOutput> {
        configuration::empty(&self.store, &request.input.bucket)
    }

    async fn get_bucket_logging(
        &self,
        request: S3Request<dto::GetBucketLoggingInput>,
    ) -> Reply<dto::GetBucketLoggingOutput> {
        configuration::empty(&self.store, &request.input.bucket)
    }

    async fn get_bucket_notification_configuration(
        &self,
        request: S3Request<dto::GetBucketNotificationConfigurationInput>,
    ) -> Reply<dto::GetBucketNotificationConfigurationOutput> {
        configuration::empty(&self.store, &request.input.bucket)
    }

    async fn get_bucket_accelerate_configuration(
        &self,
        request: S3Request<dto::GetBucketAccelerateConfigurationInput>,
    ) -> Reply<dto::GetBucketAccelerateConfigurationOutput> {
        configuration::empty(&self.store, &request.input.bucket)
    }
}
