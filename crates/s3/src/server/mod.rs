//! HTTP and TLS on threads: accepting connections, and the work between requests.

mod accept;
mod connection;
mod metrics;
mod outbound;
mod socket;
mod state;
mod tls;
mod watch;

pub use state::Server;
