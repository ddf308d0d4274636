//! Sockets, plain or under TLS.

mod connect;
mod listener;
mod stream;
pub mod tls;
mod wait;

pub use connect::{connect, connect_to_peer, is_same_server};
pub use listener::{Accepted, Listener};
pub use stream::Stream;
pub use wait::{Deadline, POLL_INTERVAL, ready, timed_out};
