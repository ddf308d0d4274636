//! The socket that a server listens on: its own, or one that it was started with.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use offcopy_core::{Error, Operation};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, sockopt};

use super::connect::{new_socket, unix_address};
use super::stream::Stream;
use super::wait::{POLL_INTERVAL, ready};
use crate::fault::{During, Fault, Result};
use crate::sys;
use crate::uri::Address;

const BACKLOG: i32 = 128;

/// A socket that accepts clients.
#[derive(Debug)]
pub struct Listener {
    socket: OwnedFd,
    /// The socket's file and its inode, if it was made here.
    made: Option<(PathBuf, u64)>,
}

pub enum Accepted {
    Nobody,
    /// A connection, and what the log calls its client.
    Client(Box<Stream>, String),
    /// A client has to wait, because descriptors or memory have run out.
    Delayed(Errno),
}

impl Listener {
    /// Listens at `address`. A socket's file that no server listens on is replaced.
    pub fn bind(address: &Address) -> std::result::Result<Self, Error> {
        match address {
            Address::Unix(path) => Self::bind_unix(path).during(Operation::Listen, path),
            Address::Tcp(host, port) => TcpListener::bind((host.as_str(), *port))
                .map_err(Fault::from)
                .and_then(|listener| Self::adopt(listener.into()))
                .during(Operation::Listen, Path::new(&format!("{host}:{port}"))),
        }
    }

    fn bind_unix(path: &Path) -> Result<Self> {
        let (socket, address) = (new_socket(AddressFamily::UNIX)?, unix_address(path)?);
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(Fault::new(Errno::EXIST, "it is not a socket"));
            }
            Ok(_) => match net::connect(new_socket(AddressFamily::UNIX)?, &address) {
                Err(Errno::CONNREFUSED) => fs::remove_file(path)?,
                _ => return Err(Errno::ADDRINUSE.into()),
            },
            Err(_) => {}
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        let made = fs::symlink_metadata(path).ok().map(|made| (path.into(), made.ino()));
        Ok(Self { socket, made })
    }

    /// The socket that this process was started with by systemd's convention, if there is one.
    pub fn activated() -> Option<std::result::Result<Self, Error>> {
        env::var("LISTEN_PID").ok().filter(|pid| pid.parse() == Ok(std::process::id()))?;
        let adopted = match env::var("LISTEN_FDS").as_deref() {
            Ok("1") => sys::first_passed_descriptor().map_err(Fault::from).and_then(Self::adopt),
            _ => Err(Fault::new(Errno::INVAL, "LISTEN_FDS must be 1")),
        };
        Some(adopted.during(Operation::Listen, Path::new("descriptor 3")))
    }

    fn adopt(socket: OwnedFd) -> Result<Self> {
        if !sockopt::socket_acceptconn(&socket)? {
            return Err(Fault::new(Errno::INVAL, "it is not a listening socket"));
        }
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self { socket, made: None })
    }

    /// The address and port, unless it is a Unix socket.
    pub fn tcp_address(&self) -> Option<SocketAddr> {
        net::getsockname(&self.socket).ok()?.try_into().ok()
    }

    /// Waits briefly for a client.
    pub(crate) fn accept(&self) -> Result<Accepted> {
        if ready(&self.socket, PollFlags::IN)?.is_empty() {
            return Ok(Accepted::Nobody);
        }
        match net::acceptfrom_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok((socket, from)) => {
                let name = match from.and_then(|from| SocketAddr::try_from(from).ok()) {
                    Some(address) => address.to_string(),
                    None => "a local client".into(),
                };
                Ok(Accepted::Client(Stream::new(socket).into(), name))
            }
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) => {
                std::thread::sleep(POLL_INTERVAL);
                Ok(Accepted::Delayed(errno))
            }
            Err(errno @ (Errno::BADF | Errno::INVAL | Errno::NOTSOCK)) => Err(errno.into()),
            // The client has left before it was accepted.
            Err(_) => Ok(Accepted::Nobody),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((path, inode)) = &self.made
            && fs::symlink_metadata(path).is_ok_and(|now| now.ino() == *inode)
        {
            // If this fails, the next server replaces the file.
            let _ = fs::remove_file(path);
        }
    }
}
