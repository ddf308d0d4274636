//! Accepting connections, expiring uploads, watching files, and stopping cleanly.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use offcopy_core::Cancel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::connection::Connection;
use super::state::{Listener, Phase, Server};
use crate::error::Error;
use crate::event::Event;
use crate::store::{Code, lock};

/// How often a wait looks whether it is time to stop.
const TICK: Duration = Duration::from_millis(50);
/// How long the requests in progress get to finish.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_BETWEEN_EXPIRIES: Duration = Duration::from_secs(600);
/// How often the files of keys and certificates are looked at.
const BETWEEN_LOOKS: Duration = Duration::from_millis(400);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// Counts a connection as open, also through a panic.
struct Open<'a>(&'a Server);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.metrics.connections.fetch_sub(1, Relaxed);
    }
}

impl Server {
    pub fn run(
        &self,
        socket: TcpListener,
        stop: &Cancel,
        listener: Listener<'_>,
    ) -> Result<(), Error> {
        thread::scope(|scope| {
            let started = self.start_helpers(scope, listener);
            let mut spare = None;
            while started.is_ok() && !stop.is_cancelled() {
                spare = spare.or_else(|| socket.try_clone().ok());
                let Err(error) = self.accept(&socket, scope, listener) else { continue };
                self.warn_of_shortage(&error, listener);
                // With a descriptor set free, the client can be told instead of left waiting.
                spare = None;
                match socket.accept() {
                    Ok((stream, _)) => self.refuse(&stream),
                    Err(_) => thread::sleep(TICK),
                }
            }
            drop(spare);
            drop(socket);
            self.phase.send_replace(Phase::Draining);
            let deadline = Instant::now() + GRACE;
            while self.metrics.connections.load(Relaxed) > 0 && Instant::now() < deadline {
                thread::sleep(TICK / 10);
            }
            self.phase.send_replace(Phase::Ending);
            self.api.store.cancel.cancel();
            started
        })
    }

    fn start_helpers<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        listener: Listener<'scope>,
    ) -> Result<(), Error> {
        if let Some(age) = self.expiry {
            let expire = move || self.expire_uploads(age, listener);
            let started = thread::Builder::new().spawn_scoped(scope, expire);
            started.map_err(|error| Error::io("start the thread that expires uploads", &error))?;
        }
        if self.watches_files() {
            let started =
                thread::Builder::new().spawn_scoped(scope, move || self.watch_files(listener));
            started.map_err(|error| Error::io("start the thread that watches files", &error))?;
        }
        Ok(())
    }

    fn is_serving(&self) -> bool {
        *self.phase.borrow() == Phase::Serving
    }

    fn watch_files(&self, listener: Listener<'_>) {
        let mut last_look = Instant::now();
        while self.is_serving() {
            let is_asked_for = self.reload.take();
            if is_asked_for || last_look.elapsed() >= BETWEEN_LOOKS {
                self.reload_files(is_asked_for, listener);
                last_look = Instant::now();
            }
            thread::sleep(TICK);
        }
    }

    fn accept<'scope>(
        &'scope self,
        socket: &TcpListener,
        scope: &'scope Scope<'scope, '_>,
        listener: Listener<'scope>,
    ) -> io::Result<()> {
        // Without descriptors `accept` fails even when nobody is waiting.
        if !wait_for_client(socket) {
            return Ok(());
        }
        let (stream, client) = match socket.accept() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => return Ok(()),
            accepted => accepted?,
        };
        if self.metrics.connections.load(Relaxed) >= self.most_connections {
            self.refuse(&stream);
            return Ok(());
        }
        self.metrics.connections.fetch_add(1, Relaxed);
        let open = Open(self);
        // A thread that cannot start drops what it was given, so this thread keeps a handle on the
        // stream.
        let stream = Arc::new(Mutex::new(Some(stream)));
        let handed_over = Arc::clone(&stream);
        let serve = move || {
            let stream = lock(&handed_over).take();
            stream.into_iter().for_each(|stream| open.serve(stream, client, listener));
        };
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, serve) {
            self.warn_of_shortage(&error, listener);
            lock(&stream).iter().for_each(|stream| self.refuse(stream));
        }
        Ok(())
    }

    /// Says that descriptors or threads have run out, but not for every client that finds them so.
    fn warn_of_shortage(&self, error: &io::Error, listener: Listener<'_>) {
        let mut last = lock(&self.last_shortage);
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            listener(&Event::Warning(&Error::io("take a connection", error).to_string()));
        }
    }

    fn refuse(&self, mut stream: &TcpStream) {
        self.metrics.connections_refused.fetch_add(1, Relaxed);
        let xml = "<Error><Code>SlowDown</Code><Message>Too many connections.</Message></Error>";
        let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length";
        if self.tls.is_none() {
            // A new socket's buffer is empty, so this does not wait.
            let _ = stream.write_all(format!("{head}: {}\r\n\r\n{xml}", xml.len()).as_bytes());
        }
    }

    fn expire_uploads(&self, age: Duration, listener: Listener<'_>) {
        while self.is_serving() {
            for name in self.api.store.bucket_names().unwrap_or_default() {
                match self.api.store.bucket(&name).and_then(|bucket| bucket.expire_uploads(age)) {
                    Err(error) if !error.is(Code::NoSuchBucket) => {
                        listener(&Event::Warning(&format!("expiring uploads in {name}: {error}")));
                    }
                    _ => {}
                }
            }
            let next = Instant::now() + (age / 4).clamp(TICK, LONGEST_BETWEEN_EXPIRIES);
            while self.is_serving() && Instant::now() < next {
                thread::sleep(TICK);
            }
        }
    }
}

impl Open<'_> {
    fn serve(&self, stream: TcpStream, client: SocketAddr, listener: Listener<'_>) {
        let server = self.0;
        // The runtime takes descriptors of its own.
        let served = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .inspect_err(|_| server.refuse(&stream))
            .and_then(|runtime| Connection { server, listener, client }.run(&runtime, stream));
        if let Err(error) = served {
            server.warn_of_shortage(&error, listener);
        }
    }
}

/// Waits for a tick at most, and says whether a client is there.
fn wait_for_client(socket: &TcpListener) -> bool {
    let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
    // A signal ends the wait early, which is as it should be. After any other failure `accept` tells.
    !matches!(
        poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&tick)),
        Ok(0) | Err(Errno::INTR)
    )
}
