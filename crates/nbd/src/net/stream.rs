//! A connected socket that never blocks. One thread may read from it while another writes.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use offcopy_core::Cancel;
use offcopy_core::unstable::lock;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendAncillaryBuffer, SendFlags, Shutdown, sockopt};

use super::wait::{Deadline, POLL_INTERVAL};
use crate::fault::{Fault, Result};
use crate::sys;

/// A Unix socket does not grow its buffer as TCP does, and the default holds less than a request.
const UNIX_BUFFER: usize = 1 << 20;
/// When TCP starts asking whether an idle peer is still there.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub struct Stream {
    socket: OwnedFd,
    tls: Option<Mutex<rustls::Connection>>,
}

/// The socket underneath any TLS. A peer that has gone raises no signal.
struct RawSocket<'a>(BorrowedFd<'a>);

impl Read for RawSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(self.0, buffer)?)
    }
}

impl Write for RawSocket<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(net::sendmsg(self.0, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn hung_up() -> Fault {
    Fault::new(Errno::CONNRESET, "the connection was closed")
}

/// `None` means that the call would have had to wait.
fn attempt(outcome: io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Ok(0) => Err(hung_up()),
        Ok(len) => Ok(Some(len)),
        Err(error) => match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(None),
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                Err(hung_up())
            }
            _ => Err(error.into()),
        },
    }
}

impl Stream {
    /// Takes a socket that is in non-blocking mode.
    pub fn new(socket: OwnedFd) -> Self {
        // The connection works without these options, so their failures are ignored.
        if sockopt::socket_domain(&socket) == Ok(AddressFamily::UNIX) {
            let _ = sockopt::set_socket_send_buffer_size(&socket, UNIX_BUFFER);
        } else {
            let _ = sockopt::set_tcp_nodelay(&socket, true);
            let _ = sockopt::set_socket_keepalive(&socket, true);
            let _ = sockopt::set_tcp_keepidle(&socket, KEEPALIVE_AFTER);
        }
        Self { socket, tls: None }
    }

    /// The other end of a TCP connection.
    pub fn peer(&self) -> Result<SocketAddr> {
        Ok(net::getpeername(&self.socket)?.ok_or(Errno::NOTCONN)?.try_into()?)
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Does the TLS handshake. Nothing is read ahead before this, so no plain byte can pass as protected.
    pub fn start_tls(&mut self, mut tls: rustls::Connection, deadline: Deadline<'_>) -> Result<()> {
        while tls.is_handshaking() || tls.wants_write() {
            if !self.send_records(&mut tls)? {
                deadline.wait(&self.socket, PollFlags::OUT)?;
            } else if tls.is_handshaking() && !self.receive_records(&mut tls)? {
                deadline.wait(&self.socket, PollFlags::IN)?;
            }
            deadline.check()?;
        }
        self.tls = Some(Mutex::new(tls));
        Ok(())
    }

    /// Says whether all that was encrypted has left.
    fn send_records(&self, tls: &mut rustls::Connection) -> Result<bool> {
        while tls.wants_write() && attempt(tls.write_tls(&mut RawSocket(self.as_fd())))?.is_some() {
        }
        Ok(!tls.wants_write())
    }

    /// Says whether anything has come.
    fn receive_records(&self, tls: &mut rustls::Connection) -> Result<bool> {
        let came = attempt(tls.read_tls(&mut RawSocket(self.as_fd())))?.is_some();
        tls.process_new_packets().map(|_| came).map_err(|error| {
            // Sends the TLS alert if it can. The error is reported here either way.
            let _ = self.send_records(tls);
            Fault::new(Errno::PROTO, format!("TLS: {error}"))
        })
    }

    /// Reads what is there. Wait only after `None`: decrypted bytes do not show in `poll`.
    pub fn try_read(&self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let Some(tls) = &self.tls else { return attempt(RawSocket(self.as_fd()).read(buffer)) };
        let mut tls = lock(tls);
        loop {
            match attempt(tls.reader().read(buffer))? {
                None if self.receive_records(&mut tls)? => {}
                outcome => return Ok(outcome),
            }
        }
    }

    /// Writes what fits and removes it from `parts`. Says whether everything has left.
    pub fn try_write(&self, parts: &mut &mut [IoSlice<'_>]) -> Result<bool> {
        let mut tls = self.tls.as_ref().map(lock);
        IoSlice::advance_slices(parts, 0);
        loop {
            if let Some(tls) = &mut tls
                && !self.send_records(tls)?
            {
                return Ok(false);
            }
            let written = match &mut tls {
                _ if parts.is_empty() => return Ok(true),
                Some(tls) => tls.writer().write_vectored(parts),
                None => RawSocket(self.as_fd()).write_vectored(parts),
            };
            let Some(len) = attempt(written)? else { return Ok(false) };
            IoSlice::advance_slices(parts, len);
        }
    }

    /// Reads at least one byte.
    pub fn read(&self, buffer: &mut [u8], deadline: Deadline<'_>) -> Result<usize> {
        deadline.check()?;
        loop {
            match self.try_read(buffer)? {
                Some(len) => return Ok(len),
                None => deadline.wait(self, PollFlags::IN)?,
            }
        }
    }

    pub fn read_exact(&self, mut buffer: &mut [u8], deadline: Deadline<'_>) -> Result<()> {
        while !buffer.is_empty() {
            let len = self.read(buffer, deadline)?;
            buffer = &mut buffer[len..];
        }
        Ok(())
    }

    pub fn read_array<const N: usize>(&self, deadline: Deadline<'_>) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes, deadline).map(|()| bytes)
    }

    pub fn read_vec(&self, len: usize, deadline: Deadline<'_>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes, deadline).map(|()| bytes)
    }

    pub fn write_all(&self, head: &[u8], body: &[u8], deadline: Deadline<'_>) -> Result<()> {
        let mut parts = &mut [IoSlice::new(head), IoSlice::new(body)][..];
        while !self.try_write(&mut parts)? {
            deadline.wait(self, PollFlags::OUT)?;
        }
        Ok(())
    }

    /// Waits until a TCP peer has received all that was sent, or has taken nothing for `stall`.
    /// Closing a socket that has unread input resets the connection, and the kernel then drops
    /// what it has not sent yet.
    pub fn linger(&self, cancel: &Cancel, stall: Duration) {
        let (mut least, mut deadline) = (usize::MAX, Deadline::new(cancel, Some(stall)));
        while self.peer().is_ok()
            && deadline.check().is_ok()
            && let Ok(left @ 1..) = sys::unacknowledged_bytes(self.as_fd())
        {
            if left < least {
                (least, deadline) = (left, Deadline::new(cancel, Some(stall)));
            }
            std::thread::sleep(POLL_INTERVAL / 10);
        }
    }

    /// Shuts down both directions, which also wakes every thread that waits on it.
    pub fn shut_down(&self) {
        // The peer may have gone first, and nothing depends on its hearing this.
        if let Some(mut tls) = self.tls.as_ref().map(lock) {
            tls.send_close_notify();
            let _ = self.send_records(&mut tls);
        }
        let _ = net::shutdown(&self.socket, Shutdown::Both);
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
