//! Accepting connections, expiring uploads, and stopping cleanly.

mod connection;
mod inbound;
mod metrics;
mod outbound;
mod socket;
mod tls;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, Scope};
use std::time::{Duration, Instant, SystemTime};

use offcopy_core::Cancel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::watch;

use crate::store::{Code, Store};
use crate::{Error, Event, Options, api};
use connection::Connection;

/// How often a wait looks whether it is time to stop.
const TICK: Duration = Duration::from_millis(50);
/// How long the requests in progress get to finish.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_BETWEEN_EXPIRIES: Duration = Duration::from_secs(600);

type Listener<'a> = &'a (dyn Fn(&Event<'_>) + Sync);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    /// No new request is taken.
    Draining,
    /// Those in progress are dropped.
    Ending,
}

pub struct Server {
    store: Arc<Store>,
    service: s3s::service::S3Service,
    tls: Option<tokio_rustls::TlsAcceptor>,
    idle: Duration,
    most_connections: usize,
    expiry: Option<Duration>,
    metrics: metrics::Metrics,
    stand_ins: bytes::Bytes,
    next_id: AtomicU64,
    phase: watch::Sender<Phase>,
}

/// Counts a connection as open, also through a panic.
struct Open<'a>(&'a Server);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.metrics.connections.fetch_sub(1, Relaxed);
    }
}

impl Server {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let tls = options.tls.as_ref().map(|(certificate, key)| tls::acceptor(certificate, key));
        let tls = tls.transpose()?;
        let store = Store::open(&options.root, options.settings.clone());
        let store = Arc::new(store.map_err(|error| Error::root(&options.root, &error))?);
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            service: api::service(&store, &options.region, (&options.access, &options.secret)),
            store,
            tls,
            idle: options.idle_timeout,
            most_connections: options.max_connections.get(),
            expiry: options.expire_uploads.filter(|_| !options.settings.read_only),
            metrics: Default::default(),
            stand_ins: outbound::stand_ins(),
            // Ids do not repeat across restarts, as no request takes under a nanosecond.
            next_id: AtomicU64::new(started.as_nanos() as u64),
            phase: watch::Sender::new(Phase::Serving),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn run(&self, socket: TcpListener, stop: &Cancel, listener: Listener<'_>) {
        thread::scope(|scope| {
            if let Some(age) = self.expiry {
                scope.spawn(move || self.expire_uploads(age, stop, listener));
            }
            while !stop.is_cancelled() {
                if let Err(error) = self.accept(&socket, scope, listener) {
                    listener(&Event::Warning(&Error::io("accept a connection", &error).0));
                    // Descriptors or threads have run out; give others time to end.
                    thread::sleep(10 * TICK);
                }
            }
            drop(socket);
            self.phase.send_replace(Phase::Draining);
            let deadline = Instant::now() + GRACE;
            while self.metrics.connections.load(Relaxed) > 0 && Instant::now() < deadline {
                thread::sleep(TICK / 10);
            }
            self.phase.send_replace(Phase::Ending);
            self.store.cancel.cancel();
        });
    }

    fn accept<'scope>(
        &'scope self,
        socket: &TcpListener,
        scope: &'scope Scope<'scope, '_>,
        listener: Listener<'scope>,
    ) -> io::Result<()> {
        let (stream, client) = match socket.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
                // A signal ends the wait early, which is as it should be.
                let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&tick));
                return Ok(());
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => return Ok(()),
            accepted => accepted?,
        };
        if self.metrics.connections.load(Relaxed) >= self.most_connections {
            self.refuse(stream);
            return Ok(());
        }
        self.metrics.connections.fetch_add(1, Relaxed);
        let open = Open(self);
        let serve = move || open.serve(stream, client, listener);
        thread::Builder::new().spawn_scoped(scope, serve).map(drop)
    }

    fn refuse(&self, mut stream: TcpStream) {
        self.metrics.connections_refused.fetch_add(1, Relaxed);
        let xml = "<Error><Code>SlowDown</Code><Message>Too many connections.</Message></Error>";
        let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length";
        if self.tls.is_none() {
            // A new socket's buffer is empty, so this does not wait.
            let _ = stream.write_all(format!("{head}: {}\r\n\r\n{xml}", xml.len()).as_bytes());
        }
    }

    fn expire_uploads(&self, age: Duration, stop: &Cancel, listener: Listener<'_>) {
        while !stop.is_cancelled() {
            for name in self.store.bucket_names().unwrap_or_default() {
                match self.store.bucket(&name).and_then(|bucket| bucket.expire_uploads(age)) {
                    Err(error) if !error.is(Code::NoSuchBucket) => {
                        listener(&Event::Warning(&format!("expiring uploads in {name}: {error}")));
                    }
                    _ => {}
                }
            }
            let next = Instant::now() + (age / 4).clamp(TICK, LONGEST_BETWEEN_EXPIRIES);
            while !stop.is_cancelled() && Instant::now() < next {
                thread::sleep(TICK);
            }
        }
    }
}

impl Open<'_> {
    fn serve(self, stream: TcpStream, client: SocketAddr, listener: Listener<'_>) {
        if let Err(error) = (Connection { server: self.0, listener, client }).run(stream) {
            listener(&Event::Warning(&Error::io(format!("serve {client}"), &error).0));
        }
    }
}
