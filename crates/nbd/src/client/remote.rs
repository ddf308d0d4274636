//! An export as its client knows it: where it is, and what all connections to it share.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use offcopy_core::{Cancel, Error};

use crate::fault::Result;
use crate::net::{self, Deadline, Stream, tls};
use crate::uri::{Address, Uri};

pub struct Remote {
    pub(super) uri: Uri,
    /// Where the first connection went. A name can stand for several hosts, each with its own data.
    reached: OnceLock<SocketAddr>,
    pub(super) tls: Option<tls::Client>,
    /// How long the server may be silent while it owes an answer.
    pub timeout: Option<Duration>,
    pub cancel: Cancel,
    /// Whether to ask for the size constraints, which is a promise to obey them.
    pub asks_block_sizes: bool,
    /// When any connection last got a reply. A server that does one request at a time may leave
    /// the other connections waiting, which is no reason to time out.
    pub(super) last_heard: Mutex<Instant>,
    /// When a connection first noticed the cancellation.
    pub(super) cancelled_at: OnceLock<Instant>,
}

impl Remote {
    pub fn new(
        uri: &Uri,
        certificates: Option<&Path>,
        timeout: Option<Duration>,
        cancel: &Cancel,
    ) -> std::result::Result<Self, Error> {
        let tls = uri.tls.as_ref().map(|tls| tls::Client::new(tls, certificates)).transpose()?;
        let (uri, cancel, last_heard) = (uri.clone(), cancel.clone(), Instant::now().into());
        let (reached, cancelled_at) = (OnceLock::new(), OnceLock::new());
        let asks_block_sizes = true;
        Ok(Self { uri, reached, tls, timeout, cancel, asks_block_sizes, last_heard, cancelled_at })
    }

    pub fn is_on_this_host(&self) -> bool {
        matches!(self.uri.address, Address::Unix(_))
    }

    /// Opens a socket to the server.
    pub(super) fn connect(&self, deadline: Deadline<'_>) -> Result<Stream> {
        let stream = match self.reached.get() {
            Some(peer) => net::connect_to_peer(*peer, deadline)?,
            None => net::connect(&self.uri.address, deadline)?,
        };
        if let Address::Tcp(..) = self.uri.address {
            let peer = stream.peer()?;
            self.reached.get_or_init(|| peer);
        }
        Ok(stream)
    }
}
