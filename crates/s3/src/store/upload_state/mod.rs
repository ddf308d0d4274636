//! What is known about multipart uploads, on disk and in memory. The operations are in `upload`.

mod index;
pub mod log;
mod open;
mod placement;

pub use index::{Index, Indexes};
pub use log::Checksumming;
pub use open::{ReservedRange, Shared, State, Uploads};
pub use placement::Lengths;
