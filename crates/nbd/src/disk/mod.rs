//! A regular file or a block device that holds an image, for the copy and for the server.

mod buffer;
mod file;
mod filesystem;
mod locks;
mod loops;
mod map;
mod zero;

pub use buffer::Buffer;
pub use file::Disk;
pub use filesystem::is_local;
pub use locks::Access;
pub use loops::is_behind;
pub use map::Extent;
pub use zero::{ZEROS, is_zero, pieces};
