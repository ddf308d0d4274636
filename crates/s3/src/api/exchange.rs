//! What the connection, the body and the handler tell each other about one request, past s3s.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use http::{Extensions, HeaderMap};
use s3s::{S3Error, S3Result, s3_error};
use tokio::sync::OwnedSemaphorePermit;

use super::host::Address;
use crate::access::Caller;

#[derive(Default)]
pub struct Exchange {
    pub operation: OnceLock<String>,
    /// Set once the signature has been checked.
    pub caller: OnceLock<Caller>,
    pub received: AtomicU64,
    pub is_body_read: AtomicBool,
    /// Set if the body is XML, with its share of the memory for that unless it is small.
    pub(super) xml_allowance: OnceLock<Option<OwnedSemaphorePermit>>,
    /// The XML, once all of it has arrived.
    pub(super) xml: OnceLock<Bytes>,
    pub(super) trailers: OnceLock<HeaderMap>,
    /// Why the body could not be read. s3s would report that as an internal error.
    pub(super) body_error: Mutex<Option<S3Error>>,
}

/// Travels with a request whose signature has been checked.
#[derive(Clone)]
pub struct Context {
    pub caller: Caller,
    pub address: Address,
    pub exchange: Arc<Exchange>,
}

impl Context {
    pub fn of(extensions: &Extensions) -> S3Result<&Self> {
        extensions.get().ok_or_else(|| s3_error!(InternalError, "The request has no caller."))
    }
}
