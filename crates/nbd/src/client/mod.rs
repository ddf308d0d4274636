//! The client: connections to one export, each with many requests in flight.

mod connection;
mod handshake;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub use connection::Connection;
pub use handshake::Terms;
use offcopy_core::{Cancel, Error};

use crate::fault::Result;
use crate::net::{self, Limit, Stream, tls};
use crate::uri::{Address, Uri};

/// What the connections to one export share.
pub struct Remote {
    uri: Uri,
    /// Where the first connection went. A name can stand for several hosts, each with its own data.
    reached: OnceLock<SocketAddr>,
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
        let (reached, cancelled_at) = (OnceLock::new(), OnceLock::new());
        Ok(Arc::new(Self { uri, reached, tls, timeout, cancel, last_heard, cancelled_at }))
    }

    /// Connects and negotiates, all within `patience`.
    pub fn connect(self: &Arc<Self>, patience: Option<Duration>) -> Result<Connection> {
        let limit = Limit::new(&self.cancel, patience);
        let stream = match self.reached.get() {
            Some(peer) => net::connect_to_peer(*peer, limit)?,
            None => net::connect(&self.uri.address, limit)?,
        };
        if let Address::Tcp(..) = self.uri.address {
            let peer = stream.peer()?;
            self.reached.get_or_init(|| peer);
        }
        self.negotiate(stream, limit)
    }

    pub fn negotiate(self: &Arc<Self>, mut stream: Stream, limit: Limit<'_>) -> Result<Connection> {
        let terms = handshake::negotiate(&mut stream, &self.uri.export, self.tls.as_ref(), limit)?;
        Ok(Connection::new(self.clone(), stream, terms))
    }
}
