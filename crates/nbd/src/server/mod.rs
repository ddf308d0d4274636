//! An NBD server for one file or block device.
//!
//! Every connection uses the same open file, so a flush on one covers the writes of all. What a
//! client can make the server hold is bounded by its threads, each with one piece of a request.

mod accept;
mod handler;
mod handshake;
mod image;
mod reading;
mod session;

pub use accept::{Server, ServerOptions};
