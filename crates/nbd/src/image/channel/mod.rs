//! One thread's way to an image, whatever holds it.

mod local;
mod pipe;
mod remote;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

pub use local::Local;
pub use pipe::{Inflow, Outflow};
pub use remote::Nbd;

use super::run::Result;
use crate::disk::Extent;

/// The bytes in a read or a write. Servers overlap requests, not the parts of one, and this much
/// stays in the processor's cache.
pub const REQUEST: u64 = 256 << 10;
/// The most that is mapped, planned or zeroed at once. It bounds the size of a map.
pub const WINDOW: u64 = 2 << 30;

/// What an image can do.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// `None` for a destination that grows as it is written.
    pub size: Option<u64>,
    /// Offsets and lengths are multiples of this, except at the image's end.
    pub block: u64,
    pub longest_read: u64,
    /// Whether reads make progress between their start and their finish.
    pub reads_ahead: bool,
    pub zeroes: bool,
    pub zeroes_fast: bool,
    /// The part of a request's time that other requests can overlap for certain.
    pub round_trip: Duration,
}

/// A read that has been started.
pub struct Ticket {
    pub range: Range<u64>,
    cookie: Option<u64>,
}

pub type BoxedChannel<'a> = Box<dyn Channel<'a> + 'a>;

/// Writes and zeroes may still be on their way when a call returns, in any order, and a later call
/// reports their failure.
pub trait Channel<'a>: Send + Sync {
    fn name(&self) -> &Path;

    fn abilities(&self) -> Abilities;

    /// A further channel to the same image, if that is allowed and works.
    fn another(&self) -> Option<BoxedChannel<'a>>;

    /// Limits the requests in flight.
    fn set_depth(&mut self, _requests: usize) {}

    /// At least one extent from the start of `range`. The last may end before or after it.
    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>>;

    fn start_read(&mut self, range: Range<u64>) -> Result<Ticket> {
        Ok(Ticket { range, cookie: None })
    }

    /// The bytes stay until the next read.
    fn finish_read(&mut self, ticket: Ticket) -> Result<&[u8]>;

    fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let ticket = self.start_read(range)?;
        self.finish_read(ticket)
    }

    fn write(&mut self, data: &[u8], offset: u64) -> Result<()>;

    /// Zeroes as much of the start of `range` as suits one request, and returns where that ends.
    fn zero(&mut self, range: Range<u64>) -> Result<u64>;

    /// Zeroes `range` and waits for it, or says `false` if that would be no faster than writing.
    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool>;

    /// Sets the size of a destination that grows, if it has one.
    fn resize(&mut self, _size: u64) -> Result<()> {
        Ok(())
    }

    /// Waits for everything that is on its way.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes durable what has settled on any channel to the image.
    fn flush(&mut self) -> Result<()>;
}

/// How much to zero in one request. Large requests cost nothing where zeroing takes constant time;
/// elsewhere they would keep progress, Ctrl-C and the server's other threads waiting.
#[derive(Clone, Copy, Debug)]
struct Pace {
    len: u64,
}

impl Pace {
    const START: Self = Self { len: 32 << 20 };
    const QUICK: Duration = Duration::from_millis(100);
    const SLOW: Duration = Duration::from_secs(1);

    fn observe(&mut self, len: u64, took: Duration) {
        if took > Self::SLOW {
            self.len = (self.len / 4).max(REQUEST);
        } else if took < Self::QUICK && len >= self.len {
            self.len = (self.len * 4).min(WINDOW);
        }
    }
}
