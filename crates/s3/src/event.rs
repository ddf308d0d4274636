//! What a running gateway reports.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Something that a running gateway reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A reply is about to be sent.
    Answered(Request<'a>),
    /// Something that the operator should know.
    Warning(&'a str),
    /// The file of access keys, or the certificate, has been read again and is now in use.
    Reloaded(&'a Path),
}

/// A request and its outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The `x-amz-request-id` of the reply.
    pub id: &'a str,
    /// When its headers had arrived.
    pub time: SystemTime,
    /// Where it came from.
    pub client: SocketAddr,
    /// Its HTTP method.
    pub method: &'a str,
    /// Its path, still URL-encoded. The query is left out, since it may hold a signature.
    pub path: &'a str,
    /// Its S3 operation, unless it was refused before that was known.
    pub operation: Option<&'a str>,
    /// The HTTP status.
    pub status: u16,
    /// The S3 error code, such as `NoSuchKey`.
    pub error: Option<&'a str>,
    /// The words that went with the error.
    pub message: Option<&'a str>,
    /// The bytes of its body that were read.
    pub received: u64,
    /// The length of the reply's body.
    pub sent: u64,
    /// The time from its headers to those of the reply.
    pub duration: Duration,
    /// The access key that signed it, if its signature was right.
    pub access_key: Option<&'a str>,
    /// Its `Host` header, which may hold the bucket that the path then lacks.
    pub host: Option<&'a str>,
}
