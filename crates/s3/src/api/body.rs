//! A request's body on its way to its handler: counted, unframed, and compared with its signature.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::Stream;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, StatusCode};
use hyper::body::{Body, Frame, Incoming};
use s3s::{S3Result, s3_error};
use sha2::{Digest, Sha256};

use super::chunks::{Chunks, broken};
use super::errors::custom;
use super::exchange::Exchange;
use super::fields::header;
use super::signature::{UNSIGNED_PAYLOAD, Verified};
use crate::store::{hex, lock};

/// Room for a list of 10,000 parts with their checksums.
pub const LONGEST_XML: usize = 4 << 20;

/// How a body is tied to its request's signature.
pub enum Payload {
    Unsigned,
    /// The digest so far, and what it must come to.
    Hashed(Box<Sha256>, String),
    Framed(Box<Chunks>),
}

impl Payload {
    /// A framed body gets the `Content-Length` of its data.
    pub fn new(headers: &mut HeaderMap, verified: Option<Verified>) -> S3Result<Self> {
        let signed = match header(headers, "x-amz-content-sha256").unwrap_or(UNSIGNED_PAYLOAD) {
            UNSIGNED_PAYLOAD => return Ok(Self::Unsigned),
            "STREAMING-UNSIGNED-PAYLOAD-TRAILER" => None,
            "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" | "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER" => {
                verified
            }
            digest if digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                return Ok(Self::Hashed(Box::default(), digest.to_ascii_lowercase()));
            }
            _ => return Err(s3_error!(InvalidArgument, "x-amz-content-sha256 is not valid.")),
        };
        let len = header(headers, "x-amz-decoded-content-length").and_then(|len| len.parse().ok());
        let need = "An aws-chunked body needs x-amz-decoded-content-length.";
        let len: u64 = len.ok_or_else(|| s3_error!(MissingContentLength, "{need}"))?;
        headers.insert(CONTENT_LENGTH, len.into());
        Ok(Self::Framed(Box::new(Chunks::new(signed))))
    }

    /// Checks a body that has ended, and returns its trailers.
    pub fn finish(self) -> S3Result<HeaderMap> {
        match self {
            Self::Framed(chunks) => chunks.finish(),
            Self::Hashed(digest, claimed) if hex(&digest.clone().finalize()) != claimed => {
                let message = "The x-amz-content-sha256 does not match the body.".into();
                Err(custom("XAmzContentSHA256Mismatch", StatusCode::BAD_REQUEST, message))
            }
            _ => Ok(HeaderMap::new()),
        }
    }
}

pub struct Inbound {
    incoming: Incoming,
    exchange: Arc<Exchange>,
    /// `None` once the body has ended.
    payload: Option<Payload>,
    /// The `Content-Length` of the data.
    len: Option<usize>,
    ready: VecDeque<Bytes>,
    /// XML is copied here and passed on whole. Its pieces would each keep a receive buffer alive.
    xml: Vec<u8>,
}

impl Inbound {
    pub fn new(
        incoming: Incoming,
        headers: &HeaderMap,
        payload: Payload,
        exchange: &Arc<Exchange>,
    ) -> Self {
        let len = header(headers, "content-length").and_then(|len| len.parse().ok());
        let (exchange, payload) = (Arc::clone(exchange), Some(payload));
        Self { incoming, exchange, payload, len, ready: VecDeque::new(), xml: Vec::new() }
    }

    fn take(&mut self, piece: Bytes) -> S3Result<()> {
        self.exchange.received.fetch_add(piece.len() as u64, Relaxed);
        match &mut self.payload {
            Some(Payload::Framed(chunks)) => chunks.feed(piece, &mut self.ready)?,
            Some(Payload::Hashed(digest, _)) => {
                digest.update(&piece);
                self.ready.push_back(piece);
            }
            _ => self.ready.push_back(piece),
        }
        if self.exchange.xml_allowance.get().is_some() {
            self.ready.drain(..).for_each(|piece| self.xml.extend_from_slice(&piece));
            match self.len {
                None => return Err(s3_error!(MissingContentLength, "XML needs a Content-Length.")),
                Some(len) if self.xml.len() > len => return Err(broken("it is too long")),
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn end(&mut self, payload: Payload) -> S3Result<()> {
        self.exchange.is_body_read.store(true, Relaxed);
        let trailers = payload.finish()?;
        self.exchange.trailers.get_or_init(|| trailers);
        if !self.xml.is_empty() {
            let xml = self.exchange.xml.get_or_init(|| std::mem::take(&mut self.xml).into());
            self.ready.push_back(xml.clone());
        }
        Ok(())
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<S3Result<Option<Bytes>>> {
        while self.ready.is_empty() && self.payload.is_some() {
            match ready!(Pin::new(&mut self.incoming).poll_frame(context)) {
                Some(frame) => {
                    let data = frame.map_err(broken)?.into_data();
                    data.map_or(Ok(()), |piece| self.take(piece))?;
                }
                None => self.payload.take().map_or(Ok(()), |payload| self.end(payload))?,
            }
        }
        Poll::Ready(Ok(self.ready.pop_front()))
    }
}

impl Stream for Inbound {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let piece = ready!(self.poll_piece(context)).map_err(|error| {
            lock(&self.exchange.body_error).get_or_insert(error);
            io::ErrorKind::InvalidData.into()
        });
        Poll::Ready(piece.transpose())
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.poll_next(context).map_ok(Frame::data)
    }
}
