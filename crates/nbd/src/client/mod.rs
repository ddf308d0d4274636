//! The client: connections to one export, each with many requests in flight.

mod connection;
mod handshake;
mod remote;

pub use connection::Connection;
pub use remote::Remote;
