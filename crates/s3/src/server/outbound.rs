//! An object's bytes on their way to a client.
//!
//! hyper sends only buffers. To have the kernel send a file instead, the body yields slices of a
//! blank buffer as placeholders; the socket knows them by their address and calls `sendfile` for as
//! many bytes. The last piece is always read, and goes out only once every stand-in has been
//! replaced and the file is found unchanged. So whatever goes wrong, the client sees a short body
//! and never a wrong one.

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use crate::api::Download;
use crate::store::{File, lock};

/// How much is read at a time, and so the size from which `sendfile` is used.
const PIECE: u64 = 128 << 10;
/// The last piece after `sendfile`.
const TAIL: u64 = 4096;

/// The blank buffer. Its pages are never touched, so it takes no memory.
pub fn placeholders() -> Bytes {
    vec![0; 16 << 20].into()
}

struct Unsent {
    file: Arc<File>,
    offset: u64,
    len: u64,
    body: Option<Waker>,
}

/// What a connection's body and its socket share.
pub struct Splice {
    placeholders: Bytes,
    unsent: Mutex<Option<Unsent>>,
}

impl Splice {
    pub fn new(placeholders: Bytes) -> Self {
        Self { placeholders, unsent: Mutex::default() }
    }

    pub fn is_placeholder(&self, buffer: &[u8]) -> bool {
        !buffer.is_empty() && self.placeholders.as_ptr_range().contains(&buffer.as_ptr())
    }

    /// Sends the file's bytes in place of up to `len` placeholders.
    pub fn send(&self, socket: BorrowedFd<'_>, len: usize) -> io::Result<usize> {
        let mut slot = lock(&self.unsent);
        let unsent = slot.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
        let sent = rustix::fs::sendfile(socket, &unsent.file, Some(&mut unsent.offset), len)?;
        unsent.len -= sent as u64;
        if let Some(Unsent { body: Some(body), .. }) = slot.take_if(|unsent| unsent.len == 0) {
            body.wake();
        }
        // Nothing sent means that the file has been cut short.
        if sent == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(sent) }
    }
}

pub struct Outbound {
    download: Arc<Download>,
    at: u64,
    /// With the offset where the placeholders end.
    splice: Option<(Arc<Splice>, u64)>,
}

impl Outbound {
    pub fn new(download: Arc<Download>, splice: Option<&Arc<Splice>>) -> Self {
        let (at, end) = (download.range.start, download.range.end);
        let splice = splice.filter(|_| end - at > PIECE).map(|splice| {
            let (file, len) = (Arc::clone(&download.object.file), end - TAIL - at);
            *lock(&splice.unsent) = Some(Unsent { file, offset: at, len, body: None });
            (Arc::clone(splice), end - TAIL)
        });
        Self { download, at, splice }
    }

    fn read(&self) -> io::Result<Bytes> {
        let Download { object, range } = &*self.download;
        let mut piece = vec![0; (range.end - self.at).min(PIECE) as usize];
        object.file.read_exact_at(&mut piece, self.at)?;
        if self.at + piece.len() as u64 == range.end {
            object.check_unchanged().map_err(|error| io::Error::other(error.to_string()))?;
        }
        Ok(piece.into())
    }
}

impl Body for Outbound {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = match &self.splice {
            _ if self.is_end_stream() => return Poll::Ready(None),
            Some((splice, end)) if self.at < *end => splice
                .placeholders
                .slice(..(end - self.at).min(splice.placeholders.len() as u64) as usize),
            Some((splice, _)) if let Some(unsent) = lock(&splice.unsent).as_mut() => {
                unsent.body = Some(context.waker().clone());
                return Poll::Pending;
            }
            _ => self.read()?,
        };
        self.at += piece.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.at == self.download.range.end
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.download.range.end - self.at)
    }
}
