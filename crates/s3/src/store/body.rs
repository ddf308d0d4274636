//! Taking in a body: counting it, digesting it and writing it where it belongs.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::digest::{Algorithm, Claims, Digester, Digests};
use super::disk::File;
use super::error::{Code, Doing, Result};
use super::root::Store;

/// The most that one request may carry, as in S3.
const LARGEST_BODY: u64 = 5 << 30;
/// How much is written before write-back is started, when a flush will follow.
const WRITEBACK_EVERY: u64 = 8 << 20;
/// A shorter body is digested sooner than a thread is started.
const HASHING_THREAD_FROM: u64 = 256 << 10;

/// Where the pieces of a body go.
pub trait Sink: Send {
    fn write(&mut self, piece: &Bytes) -> Result<()>;
}

/// Counts a body among those that are arriving.
struct Arriving<'a>(&'a Store);

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.bodies_arriving.fetch_sub(1, Relaxed);
    }
}

pub(super) struct BodyWriter<'a> {
    arriving: Arriving<'a>,
    digester: Digester,
    start: u64,
    announced: Option<u64>,
    len: u64,
    written_back: u64,
}

pub(super) fn check_length(len: Option<u64>) -> Result<()> {
    match len {
        Some(len) if len > LARGEST_BODY => {
            Err(Code::EntityTooLarge.because("One request may carry 5 GiB; send more in parts."))
        }
        _ => Ok(()),
    }
}

impl<'a> BodyWriter<'a> {
    pub fn new(store: &'a Store, start: u64, len: Option<u64>, sum: Option<Algorithm>) -> Self {
        store.bodies_arriving.fetch_add(1, Relaxed);
        let (arriving, digester) = (Arriving(store), Digester::new(sum));
        Self { arriving, digester, start, announced: len, len: 0, written_back: 0 }
    }

    /// Never writes past the announced length, where another part may begin.
    pub fn write(&mut self, file: &File, piece: &Bytes) -> Result<()> {
        let (store, end) = (self.arriving.0, self.len + piece.len() as u64);
        if self.announced.is_some_and(|announced| end > announced) {
            return Err(Code::IncompleteBody.because("The body is longer than announced."));
        }
        check_length(Some(end))?;
        match store.bodies_arriving.load(Relaxed) {
            bodies if bodies > store.cores => self.digester.hash_inline(),
            bodies
                if bodies < store.cores && self.announced.unwrap_or(end) >= HASHING_THREAD_FROM =>
            {
                self.digester.hash_on_thread();
            }
            _ => {}
        }
        self.digester.update_shared(piece);
        file.write_all_at(piece, self.start + self.len).doing("write the data")?;
        self.len = end;
        if store.settings.durable && end - self.written_back >= WRITEBACK_EVERY {
            // Up to a boundary that no page straddles, or that page would be written twice.
            let boundary = (self.start + end) / (2 << 20) * (2 << 20) - self.start;
            file.start_writeback(self.start + self.written_back, boundary - self.written_back);
            self.written_back = boundary;
        }
        Ok(())
    }

    /// The length and the digests of a body that is whole and is what the client claims.
    pub fn finish(self, claims: &Claims) -> Result<(u64, Digests)> {
        if self.announced.is_some_and(|announced| announced != self.len) {
            return Err(Code::IncompleteBody.because("The body is shorter than announced."));
        }
        let digests = self.digester.finish();
        digests.verify(claims).map(|()| (self.len, digests))
    }
}
