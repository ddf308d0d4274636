//! What every kind of channel offers.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use crate::disk::Extent;
use crate::image::run::Result;

/// The bytes in a read or a write. Servers overlap requests, not the parts of one, and this much
/// stays in the processor's cache.
pub const REQUEST: u64 = 256 << 10;
/// The most that is mapped, planned or zeroed at once. It bounds the size of a map.
pub const REGION: u64 = 2 << 30;
/// No server gains from more connections, and they would crowd out its other clients.
pub const MOST_CONNECTIONS: usize = 16;

/// What an image can do.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// `None` for a destination that grows as it is written.
    pub size: Option<u64>,
    /// Offsets and lengths are multiples of this, except at the image's end.
    pub block: u64,
    pub longest_read: u64,
    /// Whether reads make progress between their start and their finish.
    pub reads_ahead: bool,
    /// Whether writes may come in any order at no cost.
    pub takes_any_order: bool,
    /// Whether it is a server on this host, whose threads compete with the copy for the cores.
    pub shares_cores: bool,
    pub zeroes: bool,
    pub zeroes_fast: bool,
    /// The time of a request that needs no storage. Requests in flight together share it.
    pub round_trip: Duration,
}

/// A read that has been started.
pub struct PendingRead {
    pub range: Range<u64>,
    pub(super) cookie: Option<u64>,
}

pub type BoxedChannel<'a> = Box<dyn Channel<'a> + 'a>;

/// Writes and zeroes may still be in flight when a call returns, in any order, and a later call
/// reports their failure.
pub trait Channel<'a>: Send + Sync {
    fn name(&self) -> &Path;

    fn capabilities(&self) -> Capabilities;

    /// A further channel to the same image, if that is allowed and works.
    fn another(&self) -> Option<BoxedChannel<'a>>;

    /// Limits the requests in flight.
    fn set_depth(&mut self, _requests: usize) {}

    /// At least one extent from the start of `range`. The last may end before or after it.
    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>>;

    fn start_read(&mut self, range: Range<u64>) -> Result<PendingRead> {
        Ok(PendingRead { range, cookie: None })
    }

    /// Waits until one of the reads that have been started is complete, and returns its offset.
    fn wait_for_any_read(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The bytes stay until the next read.
    fn finish_read(&mut self, read: PendingRead) -> Result<&[u8]>;

    fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let read = self.start_read(range)?;
        self.finish_read(read)
    }

    fn write(&mut self, data: &[u8], offset: u64) -> Result<()>;

    /// Zeroes as much of the start of `range` as suits one request, and returns where that ends.
    fn zero(&mut self, range: Range<u64>) -> Result<u64>;

    /// Zeroes `range` and waits for it, or says `false` if that would be no faster than writing.
    fn zero_fast(&mut self, range: Range<u64>) -> Result<bool>;

    /// Extends a destination that grows to `size`, unless it is larger already.
    fn extend(&mut self, _size: u64) -> Result<()> {
        Ok(())
    }

    /// Sets the size of a destination that grows, if it has one.
    fn resize(&mut self, _size: u64) -> Result<()> {
        Ok(())
    }

    /// Waits for everything that is in flight.
    fn drain(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes durable the finished writes of every channel to the image.
    fn flush(&mut self) -> Result<()>;
}
