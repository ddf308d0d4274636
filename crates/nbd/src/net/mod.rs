//! Sockets, plain or under TLS. No wait outlasts a cancellation by more than [`TICK`].

mod listener;
mod stream;
pub mod tls;

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub use listener::{Arrival, Listener};
use offcopy_core::{Cancel, Cause};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
pub use stream::Stream;

use crate::fault::{Fault, Result};
use crate::uri::Address;

pub const TICK: Duration = Duration::from_millis(100);

/// When to stop waiting.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    pub cancel: &'a Cancel,
    deadline: Option<(Instant, Duration)>,
}

impl<'a> Limit<'a> {
    pub fn new(cancel: &'a Cancel, patience: Option<Duration>) -> Self {
        Self { cancel, deadline: patience.map(|patience| (Instant::now(), patience)) }
    }

    pub fn check(&self) -> Result<()> {
        match self.deadline {
            _ if self.cancel.is_cancelled() => Err(Cause::Stopped.into()),
            Some((since, patience)) if since.elapsed() >= patience => Err(silence(patience)),
            _ => Ok(()),
        }
    }

    /// Waits until `fd` is ready for one of `events`.
    pub fn wait(&self, fd: impl AsFd, events: PollFlags) -> Result<()> {
        loop {
            self.check()?;
            if !ready(&fd, events)?.is_empty() {
                return Ok(());
            }
        }
    }
}

pub fn silence(patience: Duration) -> Fault {
    Fault::new(Errno::TIMEDOUT, format!("no answer for {:.0} s", patience.as_secs_f64()))
}

/// Waits for at most a [`TICK`], and returns what `fd` is ready for.
pub fn ready(fd: impl AsFd, events: PollFlags) -> Result<PollFlags> {
    let mut fds = [PollFd::new(&fd, events)];
    match poll(&mut fds, TICK.try_into().ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(fds[0].revents()),
        Err(errno) => Err(errno.into()),
    }
}

fn new_socket(family: AddressFamily) -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}

fn unix_address(path: &Path) -> Result<SocketAddrUnix> {
    let address = match path.as_os_str().as_bytes() {
        [0, name @ ..] => SocketAddrUnix::new_abstract_name(name),
        _ => SocketAddrUnix::new(path),
    };
    address.map_err(|errno| Fault::new(errno, "a socket's path can have up to 108 bytes"))
}

/// Whether two addresses can be seen to lead to one socket.
pub fn is_same_server(a: &Address, b: &Address) -> bool {
    match (a, b) {
        _ if a == b => true,
        (Address::Unix(a), Address::Unix(b)) => {
            let identity = |path| std::fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
            identity(a).is_some_and(|a| Some(a) == identity(b))
        }
        (Address::Tcp(a, port), Address::Tcp(b, other_port)) if port == other_port => {
            let peers = |host: &str| (host, *port).to_socket_addrs().into_iter().flatten();
            let of_a: Vec<_> = peers(a).collect();
            peers(b).any(|peer| of_a.contains(&peer))
        }
        _ => false,
    }
}

pub fn connect(address: &Address, limit: Limit<'_>) -> Result<Stream> {
    let (host, port) = match address {
        Address::Unix(path) => return connect_to(AddressFamily::UNIX, &unix_address(path)?, limit),
        Address::Tcp(host, port) => (host.as_str(), *port),
    };
    let unknown = |why: String| Fault::new(Errno::HOSTUNREACH, why);
    let found: Vec<_> =
        (host, port).to_socket_addrs().map_err(|e| unknown(e.to_string()))?.collect();
    // An address that swallows packets must leave time for the others.
    let share = limit.deadline.map(|(_, patience)| patience / found.len().max(1) as u32);
    let mut outcome = Err(unknown("the host has no address".into()));
    for address in found {
        outcome = outcome.or_else(|_| connect_to_peer(address, Limit::new(limit.cancel, share)));
    }
    outcome
}

pub fn connect_to_peer(peer: SocketAddr, limit: Limit<'_>) -> Result<Stream> {
    let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    connect_to(family, &peer, limit)
}

fn connect_to(family: AddressFamily, to: &impl SocketAddrArg, limit: Limit<'_>) -> Result<Stream> {
    let socket = new_socket(family)?;
    loop {
        limit.check()?;
        match net::connect(&socket, to) {
            // The backlog of a Unix socket is full.
            Err(Errno::AGAIN) => std::thread::sleep(TICK / 10),
            Err(Errno::INPROGRESS) => {
                limit.wait(&socket, PollFlags::OUT)?;
                break sockopt::socket_error(&socket)??;
            }
            outcome => break outcome?,
        }
    }
    Ok(Stream::new(socket))
}
