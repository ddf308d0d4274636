//! The NBD protocol as values and bytes, for both ends. Nothing here does I/O or depends on
//! another module, and no input makes it panic or allocate without bound.
//!
//! The protocol is defined by `doc/proto.md` of <https://github.com/NetworkBlockDevice/nbd>.

mod fields;
pub mod handshake;
pub mod replies;
pub mod transmission;

pub use fields::{LONGEST_STRING, Malformed};
