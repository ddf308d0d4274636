//! The client: connections to one export, each with many requests in flight.

mod connection;
mod handshake;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use connection::Connection;
pub use handshake::Terms;
use offcopy_core::{Cancel, Error};

use crate::fault::Result;
use crate::net::{self, Limit, Stream, tls};
use crate::uri::Uri;

/// What the connections to one export share.
pub struct Remote {
    uri: Uri,
    tls: Option<tls::Client>,
    /// How long the server may be silent while it owes an answer.
    pub timeout: Option<Duration>,
    pub cancel: Cancel,
    /// A server that does one thing at a time is alive while any connection hears from it.
    last_heard: Mutex<Instant>,
    /// When a connection first noticed the cancellation.
    cancelled_at: OnceLock<Instant>,
}

impl Remote {
    pub fn new(
        uri: &Uri,
        certificates: Option<&Path>,
        timeout: Option<Duration>,
        cancel: &Cancel,
    ) -> std::result::Result<Arc<Self>, Error> {
        let tls = uri.tls.as_ref().map(|tls| tls::Client::new(tls, certificates)).transpose()?;
        let (uri, cancel, last_heard) = (uri.clone(), cancel.clone(), Instant::now().into());
        Ok(Arc::new(Self { uri, tls, timeout, cancel, last_heard, cancelled_at: OnceLock::new() }))
    }

    /// Connects and negotiates, all within `patience`.
    pub fn connect(self: &Arc<Self>, patience: Option<Duration>) -> Result<Connection> {
        let limit = Limit::new(&self.cancel, patience);
        self.negotiate(net::connect(&self.uri.address, limit)?, limit)
    }

    pub fn negotiate(self: &Arc<Self>, mut stream: Stream, limit: Limit<'_>) -> Result<Connection> {
        let terms = handshake::negotiate(&mut stream, &self.uri.export, self.tls.as_ref(), limit)?;
        Ok(Connection::new(self.clone(), stream, terms))
    }
}
