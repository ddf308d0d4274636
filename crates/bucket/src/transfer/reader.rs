//! A range of one version of an object, read across as many connections as it takes.

use std::io::Read;
use std::ops::Range;

use http::Method;
use ureq::BodyReader;

use crate::client::{Request, Response, Retry, header};
use crate::failure::{Failure, Result};
use crate::object::Head;

pub(super) struct Reader {
    /// What has yet to be read.
    pub left: Range<u64>,
    /// An answer that goes on from there.
    pub body: Option<BodyReader<'static>>,
    /// See [`Request::is_nested`].
    pub is_nested: bool,
    retry: Retry,
}

impl Reader {
    pub fn new(left: Range<u64>) -> Self {
        Self { left, body: None, is_nested: false, retry: Retry::default() }
    }

    fn connect(&self, head: &Head) -> Result<BodyReader<'static>> {
        let Range { start, end } = self.left;
        let request = Request::new(Method::GET, &head.key)
            .header("range", format!("bytes={start}-{}", end - 1));
        let mut request = head.pin(request, "if-match");
        request.is_nested = self.is_nested;
        let accept = |response: Response| {
            let headers = response.headers();
            // Not every server heeds the condition.
            if header(headers, "etag").is_some_and(|etag| etag != head.etag) {
                return Err(Failure::Changed);
            }
            match header(headers, "content-range") {
                Some(range) if range == format!("bytes {start}-{}/{}", end - 1, head.size) => {}
                None if start == 0 => {}
                _ => return Err(Failure::garbled("it has another range than was asked for")),
            }
            Ok(response.into_body().into_reader())
        };
        head.client
            .call(&request, accept)
            .map_err(|it| if it.status() == 416 { Failure::Changed } else { it })
    }

    /// Fills `buffer`, as far as the range goes.
    pub fn read(&mut self, head: &Head, buffer: &mut [u8]) -> Result<usize> {
        let (len, mut filled) =
            ((self.left.end - self.left.start).min(buffer.len() as u64) as usize, 0);
        while filled < len {
            let mut body = self.body.take().map_or_else(|| self.connect(head), Ok)?;
            match body.read(&mut buffer[filled..len]) {
                Ok(0) => {
                    head.client.retry(&mut self.retry, Failure::garbled("an object ends early"))?
                }
                Ok(more) => {
                    (filled, self.left.start) = (filled + more, self.left.start + more as u64);
                    (self.body, self.retry) = (Some(body), Retry::default());
                }
                Err(error) => head.client.retry(&mut self.retry, error.into())?,
            }
        }
        // The connection can be used again only once its answer has been seen to end.
        if let Some(mut body) = self.body.take_if(|_| self.left.is_empty()) {
            let _ = body.read(&mut [0]);
        }
        Ok(len)
    }
}
