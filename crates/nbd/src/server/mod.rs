//! An NBD server for one file or block device.
//!
//! Every connection uses the same open file, so a flush on one covers the writes of all. What a
//! client can make the server hold is bounded by its threads, each with one piece of a request.

mod handshake;
mod reading;
mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Cause, Error, Operation};
use rustix::io::Errno;

use crate::disk::{Access, Disk};
use crate::fault::{self, During, Fault};
use crate::net::{Arrival, Limit, Listener, Stream, tls};
use crate::wire::handshake::{BlockSizes, Export, offers};

/// Clients beyond this many are turned away.
const MOST_CONNECTIONS: usize = 128;
/// How long a client may take over its whole handshake, so that idle sockets free their places.
const HANDSHAKE: Duration = Duration::from_secs(30);
const SIZES: BlockSizes = BlockSizes { minimum: 1, ..BlockSizes::PORTABLE };

/// How to serve. By default: writable, and without TLS.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerOptions {
    read_only: bool,
    tls_certificates: Option<PathBuf>,
    tls_verify_peer: bool,
}

impl ServerOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses every change.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Requires TLS, with `server-cert.pem` and `server-key.pem` from this folder.
    pub fn tls_certificates(mut self, folder: Option<PathBuf>) -> Self {
        self.tls_certificates = folder;
        self
    }

    /// Admits only clients with a certificate from the folder's `ca-cert.pem`.
    pub fn tls_verify_peer(mut self, verify: bool) -> Self {
        self.tls_verify_peer = verify;
        self
    }
}

/// An open image, ready for clients.
pub struct Server {
    path: PathBuf,
    disk: Disk,
    export: Export,
    tls: Option<Arc<rustls::ServerConfig>>,
}

type Log<'a> = &'a (dyn Fn(&Error) + Sync);

impl Server {
    /// Opens and locks the image at `path`.
    pub fn open(path: impl AsRef<Path>, options: &ServerOptions) -> Result<Self, Error> {
        let (path, folder) = (path.as_ref(), options.tls_certificates.as_deref());
        if options.tls_verify_peer && folder.is_none() {
            let cause = Cause::Invalid("clients cannot be verified without certificates");
            return Err(Error::new(Operation::Serve, path, cause));
        }
        let tls = folder.map(|folder| tls::server(folder, options.tls_verify_peer)).transpose()?;
        let (access, flags) = match options.read_only {
            true => (Access::Read, offers::READ_ONLY),
            false => (Access::Write, offers::TRIM | offers::WRITE_ZEROES | offers::FAST_ZERO),
        };
        let always = offers::FLAGS | offers::FLUSH | offers::FUA | offers::MULTI_CONN;
        let disk = Disk::open(path, access).during(Operation::Open, path)?;
        let export = Export { size: disk.size, flags: flags | always | offers::CACHE };
        Ok(Self { path: path.into(), disk, export, tls })
    }

    /// Serves until `cancel` is set, then flushes and closes the image.
    ///
    /// `log` hears of what ends a connection or fails a request, while the server goes on.
    pub fn serve(
        self,
        listener: &Listener,
        cancel: &Cancel,
        log: &(dyn Fn(&Error) + Sync),
    ) -> Result<(), Error> {
        let (connections, ending) = (AtomicUsize::new(0), Cancel::new());
        let accepted = std::thread::scope(|scope| {
            let mut has_told_of_delay = false;
            let outcome = loop {
                let (stream, client) = match listener.accept() {
                    _ if cancel.is_cancelled() => break Ok(()),
                    Ok(Arrival::Client(stream, client)) => (*stream, client),
                    Ok(Arrival::Delayed(errno)) if !has_told_of_delay => {
                        has_told_of_delay = true;
                        log(&Fault::new(errno, "clients wait").on(Operation::Serve, &self.path));
                        continue;
                    }
                    Ok(_) => continue,
                    Err(fault) => break Err(fault),
                };
                has_told_of_delay = false;
                let (server, connections, ending) = (&self, &connections, &ending);
                let name = PathBuf::from(&client);
                let attend = move || {
                    let outcome = server.attend(stream, ending, log);
                    connections.fetch_sub(1, Relaxed);
                    let is_news = |fault: &Fault| {
                        fault.cause != Cause::Stopped && !fault.is(Errno::CONNRESET)
                    };
                    if let Some(fault) = outcome.err().filter(is_news) {
                        log(&fault.on(Operation::Serve, Path::new(&client)));
                    }
                };
                let refusal = match connections.fetch_add(1, Relaxed) {
                    MOST_CONNECTIONS.. => Some("there are too many connections"),
                    _ => sys::spawn(scope, attend).err().map(|_| "no thread can be started"),
                };
                if let Some(why) = refusal {
                    connections.fetch_sub(1, Relaxed);
                    log(&Fault::new(Errno::AGAIN, why).on(Operation::Serve, &name));
                }
            };
            ending.cancel();
            outcome
        });
        if !self.export.offers(offers::READ_ONLY) {
            self.disk.flush().during(Operation::Flush, &self.path)?;
        }
        self.disk.close().during(Operation::Close, &self.path)?;
        accepted.during(Operation::Serve, &self.path)
    }

    fn attend(&self, mut stream: Stream, ending: &Cancel, log: Log<'_>) -> fault::Result<()> {
        let agreed = handshake::negotiate(self, &mut stream, Limit::new(ending, Some(HANDSHAKE)));
        let outcome = agreed.and_then(|agreed| match agreed {
            Some(agreed) => session::run(self, &stream, agreed, ending, log),
            None => Ok(()),
        });
        stream.shut_down();
        outcome
    }
}
