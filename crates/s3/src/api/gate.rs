//! What every request must pass between being routed and being handled.

use std::sync::Arc;
use std::time::Duration;

use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{S3Auth, SecretKey};
use s3s::dto::CopySource;
use s3s::{S3Result, s3_error};
use tokio::sync::Semaphore;

use super::authorize::{Action, permit, permit_upload};
use super::body::LONGEST_XML;
use super::exchange::{Context, Exchange};
use super::fields::{header, query, values};
use super::{configuration, screen};
use crate::store::Store;

/// The XML of all requests together. Parsed, it takes a few times as much memory.
const ALL_XML: usize = 32 << 20;
/// Less is not counted, so that a few stalled clients cannot hold up ordinary requests.
const SMALL_XML: usize = 32 << 10;
/// How long a request waits for its share, before its client is told to try again.
const XML_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Gate {
    store: Arc<Store>,
    xml_bytes: Arc<Semaphore>,
}

impl Gate {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), xml_bytes: Arc::new(Semaphore::new(ALL_XML)) }
    }

    pub fn admit(&self, context: &Context, action: &Action<'_>) -> S3Result<()> {
        permit(&context.caller, action)?;
        if self.store.settings.read_only && !action.is_reading() {
            return Err(s3_error!(AccessDenied, "The gateway is read-only."));
        }
        // After the rights, since it tells that the buckets exist.
        if let Some(label) = &context.address.unknown_label
            && label != action.bucket
            && self.store.has_bucket(label)
            && self.store.has_bucket(action.bucket)
        {
            return Err(s3_error!(
                InvalidRequest,
                "The host name and the path begin with two different buckets. Give the gateway's \
                 own host name to --domain, or have the client use its IP address."
            ));
        }
        Ok(())
    }

    async fn make_room_for_xml(&self, len: usize, exchange: &Exchange) -> S3Result<()> {
        if len > LONGEST_XML {
            return Err(s3_error!(MaxMessageLengthExceeded, "The XML exceeds 4 MiB."));
        }
        let mut share = None;
        if len > SMALL_XML {
            let wanted = Arc::clone(&self.xml_bytes).acquire_many_owned(len as u32);
            let Ok(Ok(granted)) = tokio::time::timeout(XML_WAIT, wanted).await else {
                return Err(s3_error!(SlowDown, "Too much XML is arriving at once."));
            };
            share = Some(granted);
        }
        exchange.xml_allowance.get_or_init(|| share);
        Ok(())
    }
}

/// s3s consults the gate only if it has a source of keys. It never asks for one, as signatures are
/// checked and removed before it sees a request.
#[async_trait::async_trait]
impl S3Auth for Gate {
    async fn get_secret_key(&self, _: &str) -> S3Result<SecretKey> {
        Err(s3_error!(AccessDenied, "This kind of signature is not supported."))
    }
}

#[async_trait::async_trait]
impl S3Access for Gate {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result<()> {
        let context = Context::of(request.extensions_mut())?.clone();
        let (operation, headers) = (request.s3_op().name(), request.headers());
        context.exchange.operation.get_or_init(|| operation.into());
        let (path, query) = (request.s3_path(), query(request.uri()));
        // What is checked here must be what the handler gets.
        if headers.get_all("x-amz-copy-source").iter().count() > 1
            || ["prefix", "uploadId"].iter().any(|name| values(&query, name).count() > 1)
        {
            return Err(s3_error!(InvalidRequest, "A header or a parameter appears twice."));
        }
        let source = match operation {
            "CopyObject" | "UploadPartCopy" => Some(copy_source(headers)?),
            _ => None,
        };
        let action = Action {
            operation,
            bucket: path.get_bucket_name().unwrap_or_default(),
            key: path.get_object_key(),
            prefix: values(&query, "prefix").next().unwrap_or_default(),
            source: source.as_ref().map(|(bucket, key)| (&**bucket, &**key)),
        };
        self.admit(&context, &action)?;
        screen::check_supported(operation, headers, &query)?;
        // Or anyone could have a public text file served as a page of this origin.
        if context.caller.key.is_none() && query.iter().any(|p| p.0.starts_with("response-")) {
            return Err(s3_error!(InvalidRequest, "Only a signed request may override headers."));
        }
        if let Some(id) = values(&query, "uploadId").next() {
            permit_upload(&context.caller, &action, id, &self.store)?;
        }
        configuration::refuse_if_never_set(&self.store, &action)?;
        if action.is_reading() || matches!(operation, "PutObject" | "UploadPart") {
            return Ok(());
        }
        let len = header(headers, "content-length").and_then(|len| len.parse().ok());
        self.make_room_for_xml(len.unwrap_or(0), &context.exchange).await
    }
}

fn copy_source(headers: &http::HeaderMap) -> S3Result<(Box<str>, Box<str>)> {
    match CopySource::parse(header(headers, "x-amz-copy-source").unwrap_or_default()) {
        Ok(CopySource::Bucket { bucket, key, .. }) => Ok((bucket, key)),
        Ok(_) => Err(s3_error!(NotImplemented, "Access points are not implemented.")),
        Err(_) => Err(s3_error!(InvalidArgument, "x-amz-copy-source must be BUCKET/KEY.")),
    }
}
