//! Accepting clients, each on a thread of its own, and shutting down.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Cause, Error, Operation};
use rustix::io::Errno;

use super::handler::{Handler, LONGEST_STALL, Log, Shutdown};
use super::image::Image;
use super::{handshake, session};
use crate::fault::{self, During, Fault};
use crate::net::{Accepted, Deadline, Listener, POLL_INTERVAL, Stream, tls};

/// Clients beyond this many are turned away.
const MOST_CONNECTIONS: usize = 128;
/// How long a client may take over its whole handshake, so that idle sockets free their places.
const HANDSHAKE: Duration = Duration::from_secs(30);
/// How long slow clients can delay a shutdown. systemd kills a service after 90 s.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(30);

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

    /// Requires TLS, with `server-cert.pem` and `server-key.pem` from this directory.
    pub fn tls_certificates(mut self, folder: Option<PathBuf>) -> Self {
        self.tls_certificates = folder;
        self
    }

    /// Admits only clients with a certificate from the directory's `ca-cert.pem`.
    pub fn tls_verify_peer(mut self, verify: bool) -> Self {
        self.tls_verify_peer = verify;
        self
    }
}

/// An open image, ready for clients.
pub struct Server {
    image: Image,
    tls: Option<Arc<rustls::ServerConfig>>,
}

impl Server {
    /// Opens and locks the image at `path`.
    pub fn open(path: impl AsRef<Path>, options: &ServerOptions) -> Result<Self, Error> {
        let (path, directory) = (path.as_ref(), options.tls_certificates.as_deref());
        if options.tls_verify_peer && directory.is_none() {
            let cause = Cause::Invalid("clients cannot be verified without certificates");
            return Err(Error::new(Operation::Serve, path, cause));
        }
        let tls = directory
            .map(|directory| tls::server(directory, options.tls_verify_peer))
            .transpose()?;
        Ok(Self { image: Image::open(path, options.read_only)?, tls })
    }

    /// Serves until `cancel` is set, then flushes and closes the image.
    ///
    /// Requests that have begun by then are finished and answered, which a client can delay by up
    /// to 30 s. `log` hears of what ends a connection or fails a request, while the server goes on.
    pub fn serve(
        self,
        listener: &Listener,
        cancel: &Cancel,
        log: &(dyn Fn(&Error) + Sync),
    ) -> Result<(), Error> {
        let (connections, shutdown) = (AtomicUsize::new(0), Shutdown::default());
        let path = self.image.path.clone();
        let accepted = std::thread::scope(|scope| {
            let mut has_logged_delay = false;
            let outcome = loop {
                let (stream, client) = match listener.accept() {
                    _ if cancel.is_cancelled() => break Ok(()),
                    Ok(Accepted::Client(stream, client)) => (*stream, client),
                    Ok(Accepted::Delayed(errno)) if !has_logged_delay => {
                        has_logged_delay = true;
                        log(&Fault::new(errno, "clients wait").on(Operation::Serve, &path));
                        continue;
                    }
                    Ok(_) => continue,
                    Err(fault) => break Err(fault),
                };
                has_logged_delay = false;
                let (server, connections, shutdown) = (&self, &connections, &shutdown);
                let name = PathBuf::from(&client);
                let serve_client = move || {
                    let outcome = server.serve_client(stream, shutdown, log);
                    connections.fetch_sub(1, Relaxed);
                    let is_unexpected = |fault: &Fault| {
                        fault.cause != Cause::Stopped && !fault.is(Errno::CONNRESET)
                    };
                    if let Some(fault) = outcome.err().filter(is_unexpected) {
                        log(&fault.on(Operation::Serve, Path::new(&client)));
                    }
                };
                let refusal = match connections.fetch_add(1, Relaxed) {
                    MOST_CONNECTIONS.. => Some("there are too many connections"),
                    _ => sys::spawn(scope, serve_client).err().map(|_| "no thread can be started"),
                };
                if let Some(why) = refusal {
                    connections.fetch_sub(1, Relaxed);
                    log(&Fault::new(Errno::AGAIN, why).on(Operation::Serve, &name));
                }
            };
            shutdown.begun.cancel();
            let since = Instant::now();
            while connections.load(Relaxed) > 0 && since.elapsed() < LONGEST_SHUTDOWN {
                std::thread::sleep(POLL_INTERVAL / 10);
            }
            shutdown.overdue.cancel();
            outcome
        });
        self.image.close()?;
        accepted.during(Operation::Serve, &path)
    }

    fn serve_client(
        &self,
        mut stream: Stream,
        shutdown: &Shutdown,
        log: Log<'_>,
    ) -> fault::Result<()> {
        let deadline = Deadline::new(&shutdown.begun, Some(HANDSHAKE));
        let negotiated =
            handshake::negotiate(self.image.export, self.tls.as_ref(), &mut stream, deadline);
        let outcome = negotiated.and_then(|negotiated| match negotiated {
            Some(negotiated) => {
                session::run(&Handler::new(&self.image, &stream, negotiated, shutdown, log))
            }
            None => Ok(()),
        });
        if outcome.is_ok() && shutdown.begun.is_cancelled() {
            stream.linger(&shutdown.overdue, LONGEST_STALL);
        }
        stream.shut_down();
        outcome
    }
}
