//! A socket to a server, whose reads time out often so that a cancellation is noticed.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, UnixStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use super::parameters::Address;
use crate::error::{Error, ErrorKind, Result, bail, describe};
use crate::task::Task;

/// The longest that a read waits, and so the longest that Ctrl-C goes unnoticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// What ends a wait: the task's cancellation, or a deadline.
#[derive(Clone, Copy)]
pub(super) struct WaitLimit<'a> {
    pub task: &'a Task<'a>,
    pub deadline: Option<Instant>,
}

impl WaitLimit<'_> {
    /// Repeats a call for as long as it only times out.
    pub fn retry<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        loop {
            self.task.check()?;
            if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                bail!(Connection, "the server did not answer in time");
            }
            match call() {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                result => return result.map_err(connection_error),
            }
        }
    }
}

pub(super) fn connection_error(error: io::Error) -> Error {
    let denied = error.kind() == io::ErrorKind::PermissionDenied;
    Error::new(if denied { ErrorKind::Access } else { ErrorKind::Connection }, describe(&error))
}

impl Stream {
    pub fn connect(address: &Address, wait_limit: WaitLimit<'_>) -> Result<Self> {
        // Neither looking a name up nor connecting can be interrupted, so a thread waits for them.
        let (sender, receiver) = mpsc::channel();
        let address = address.clone();
        let thread = std::thread::Builder::new().spawn(move || sender.send(Self::open(&address)));
        thread.map_err(connection_error)?;
        let timed_out = |_| Err(io::ErrorKind::WouldBlock.into());
        wait_limit.retry(|| receiver.recv_timeout(POLL_INTERVAL).unwrap_or_else(timed_out))
    }

    fn open(address: &Address) -> io::Result<Self> {
        if let Some(socket) = address.socket() {
            let stream = match socket.as_os_str().as_bytes().strip_prefix(b"@") {
                Some(name) => UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?),
                None => UnixStream::connect(socket),
            }?;
            return stream.set_read_timeout(Some(POLL_INTERVAL)).map(|()| Self::Unix(stream));
        }
        let host = address.numeric.as_ref().unwrap_or(&address.host);
        let places: Vec<SocketAddr> = (host.as_str(), address.port).to_socket_addrs()?.collect();
        let stream = TcpStream::connect(&places[..])?;
        stream.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        stream.set_read_timeout(Some(POLL_INTERVAL)).map(|()| Self::Tcp(stream))
    }

    /// The very address that this is connected to, where a name may stand for several.
    pub fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Unix(_) => None,
            Self::Tcp(stream) => stream.peer_addr().ok(),
            Self::Tls(stream) => stream.sock.peer_addr().ok(),
        }
    }

    pub fn read(&mut self, buffer: &mut [u8], wait_limit: WaitLimit<'_>) -> Result<usize> {
        wait_limit.retry(|| match self {
            Self::Unix(stream) => stream.read(buffer),
            Self::Tcp(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        })
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Unix(stream) => stream,
            Self::Tcp(stream) => stream,
            Self::Tls(stream) => stream,
        };
        writer.write_all(bytes).and_then(|()| writer.flush()).map_err(connection_error)
    }
}
