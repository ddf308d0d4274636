//! The protocol, without any I/O: its messages, and how they are framed.
//!
//! Every later release has to talk to this one. So no type here changes, and an enum only gains
//! variants at its end, which are sent to a peer that has named their feature.

mod frame;
mod messages;
mod values;

pub use frame::{
    Compressor, Decompressor, HEADER, LONGEST_FRAME, body_length, decode, pack, unpack,
};
pub use messages::*;
pub use values::*;
