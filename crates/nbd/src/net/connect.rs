//! Making sockets and connecting them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::stream::Stream;
use super::wait::{Deadline, POLL_INTERVAL};
use crate::fault::{Fault, Result};
use crate::uri::Address;

pub fn new_socket(family: AddressFamily) -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}

pub fn unix_address(path: &Path) -> Result<SocketAddrUnix> {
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

pub fn connect(address: &Address, deadline: Deadline<'_>) -> Result<Stream> {
    let (host, port) = match address {
        Address::Unix(path) => {
            return connect_to(AddressFamily::UNIX, &unix_address(path)?, deadline);
        }
        Address::Tcp(host, port) => (host.as_str(), *port),
    };
    let unknown = |why: String| Fault::new(Errno::HOSTUNREACH, why);
    let found: Vec<_> =
        (host, port).to_socket_addrs().map_err(|e| unknown(e.to_string()))?.collect();
    // An address that never answers must leave time for the others.
    let share = deadline.timeout.map(|timeout| timeout / found.len().max(1) as u32);
    let mut outcome = Err(unknown("the host has no address".into()));
    for address in found {
        outcome =
            outcome.or_else(|_| connect_to_peer(address, Deadline::new(deadline.cancel, share)));
    }
    outcome
}

pub fn connect_to_peer(peer: SocketAddr, deadline: Deadline<'_>) -> Result<Stream> {
    let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    connect_to(family, &peer, deadline)
}

fn connect_to(
    family: AddressFamily,
    to: &impl SocketAddrArg,
    deadline: Deadline<'_>,
) -> Result<Stream> {
    let socket = new_socket(family)?;
    loop {
        deadline.check()?;
        match net::connect(&socket, to) {
            // The backlog of a Unix socket is full.
            Err(Errno::AGAIN) => std::thread::sleep(POLL_INTERVAL / 10),
            Err(Errno::INPROGRESS) => {
                deadline.wait(&socket, PollFlags::OUT)?;
                break sockopt::socket_error(&socket)??;
            }
            outcome => break outcome?,
        }
    }
    Ok(Stream::new(socket))
}
