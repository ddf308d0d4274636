//! A client's TCP stream, which times out when it stalls and can send files.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::outbound::Splice;

/// How long a closing connection keeps reading.
const LINGER: Duration = Duration::from_secs(2);

/// Runs from the first attempt that has to wait until one succeeds, so time spent on the disk does
/// not count against the client.
struct IdleTimer {
    limit: Duration,
    timer: Pin<Box<Sleep>>,
    is_running: bool,
}

impl IdleTimer {
    fn new(limit: Duration) -> Self {
        Self { limit, timer: Box::pin(sleep(limit)), is_running: false }
    }

    fn watch<T>(
        &mut self,
        context: &mut Context<'_>,
        attempt: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if attempt.is_ready() {
            self.is_running = false;
            return attempt;
        }
        if !std::mem::replace(&mut self.is_running, true) {
            self.timer.as_mut().reset(Instant::now() + self.limit);
        }
        self.timer.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

pub struct Socket {
    stream: TcpStream,
    splice: Arc<Splice>,
    reading: IdleTimer,
    writing: IdleTimer,
}

impl Socket {
    pub fn new(stream: TcpStream, splice: Arc<Splice>, idle: Duration) -> Self {
        Self { stream, splice, reading: IdleTimer::new(idle), writing: IdleTimer::new(idle) }
    }

    /// Reads what the client still sends, for a moment. To close with unread input would reset the
    /// connection, and the client would lose the reply that says why.
    pub async fn linger(self) {
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Write);
        let mut discarded = vec![0; 32 << 10];
        let until = Instant::now() + LINGER;
        while let Some(left) = until.checked_duration_since(Instant::now())
            && let Ok(Ok(())) = timeout(left, self.stream.readable()).await
        {
            match self.stream.try_read(&mut discarded) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
    }

    fn poll_send_file(&self, context: &mut Context<'_>, len: usize) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            let send = || self.splice.send(self.stream.as_fd(), len);
            match self.stream.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let attempt = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.reading.watch(context, attempt)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(buffer)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let real = buffers.iter().take_while(|buffer| !self.splice.is_placeholder(buffer)).count();
        let attempt = match buffers.get(real) {
            Some(placeholder) if buffers[..real].iter().all(|buffer| buffer.is_empty()) => {
                self.poll_send_file(context, placeholder.len())
            }
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, &buffers[..real]),
        };
        // A reply gives the client a new reason to send, and so a new allowance of time.
        self.reading.is_running &= attempt.is_pending();
        self.writing.watch(context, attempt)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
