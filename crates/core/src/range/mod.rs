//! Bytes from one open file to another, by the cheapest step that works: skip, share, offload,
//! stream.
//!
//! Invariants:
//! - A refused step falls back from the offset that it reached.
//! - Only `read` may declare the end of a file early, and every pass advances or stops.
//! - The last bytes are written last, so a file that has its final size has all its data.

mod buffer;
mod compare;
mod copy;
mod fault;
mod flow;
mod helpers;
mod holes;
mod objects;
mod offload;
mod options;
mod resume;
mod share;
mod stream;
mod transfer;
mod window;

pub use buffer::Buffer;
pub(crate) use compare::{Compared, Comparison};
pub use fault::Fault;
pub(crate) use fault::{Result, fault};
pub(crate) use flow::Flow;
pub(crate) use holes::runs;
pub(crate) use options::BLOCK;
pub use options::{DataOptions, Reflink, Sparse};
pub(crate) use share::wait_for_zfs;
pub use transfer::{CopyPiece, Helpers};
pub(crate) use transfer::{FilePair, Transfer};
