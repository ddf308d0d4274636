//! The standard streams, without two faults of Rust's own: it hides that standard output is closed,
//! and it waits for a stalled reader whatever signal arrives.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::signals::{self, Ticker};

/// How often a call that waits looks for a signal.
const TICK: Duration = Duration::from_millis(50);
/// After a signal, a stream may keep the process waiting for this many ticks in all. More gives a
/// slow reader a better chance of the summary, and makes the end later.
const PATIENCE: u32 = 5;

/// If standard output is closed, puts a descriptor there to which every write fails. That keeps
/// the failure, and keeps the next file that is opened from receiving the output.
pub extern "C" fn keep_stdout_closed() {
    if rustix::io::fcntl_getfd(rustix::stdio::stdout()) == Err(Errno::BADF)
        && let Ok(null) = rustix::fs::open(c"/dev/null", OFlags::RDONLY, Mode::empty())
    {
        match null.as_raw_fd() {
            libc::STDOUT_FILENO => _ = null.into_raw_fd(),
            _ => _ = rustix::stdio::dup2_stdout(&null),
        }
    }
}

/// Fails if standard output is closed. For output that a library writes.
pub fn check_stdout() -> io::Result<()> {
    match rustix::fs::fcntl_getfl(io::stdout())? & OFlags::RWMODE {
        OFlags::RDONLY => Err(Errno::BADF.into()),
        _ => Ok(()),
    }
}

/// Writes to standard output, without a buffer.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    static STDOUT: Stream = Stream::new();
    STDOUT.write_all(io::stdout().as_fd(), bytes)
}

/// Writes to standard error. If that fails, there is nowhere left to complain.
pub fn say(text: &str) {
    static STDERR: Stream = Stream::new();
    let _ = STDERR.write_all(io::stderr().as_fd(), text.as_bytes());
}

/// Prints the address of a server whose port the system has picked. The error is a warning that has
/// the address too, since nobody could find the server without it.
#[cfg(any(feature = "nbd", feature = "s3"))]
pub fn announce(uri: &str) -> Result<(), String> {
    print(format!("{uri}\n").as_bytes()).map_err(|error| {
        format!("warning: cannot print the address {uri}: {}", crate::console::describe_io(&error))
    })
}

/// The next byte of standard input, or `None` at its end or after a signal.
pub fn read_byte() -> Option<u8> {
    static STDIN: Stream = Stream::new();
    let (stdin, mut byte) = (io::stdin(), [0]);
    let _ticker = STDIN.ticker(stdin.as_fd());
    while !signals::was_caught() {
        match rustix::io::read(&stdin, &mut byte) {
            Err(Errno::INTR) => {}
            read => return (read == Ok(1)).then_some(byte[0]),
        }
    }
    None
}

struct Stream {
    is_file: OnceLock<bool>,
    /// The ticks that were spent waiting for it since a signal.
    waited: AtomicU32,
}

impl Stream {
    const fn new() -> Self {
        Self { is_file: OnceLock::new(), waited: AtomicU32::new(0) }
    }

    /// A file has no other end to wait for, and on FUSE a tick would abort a call that is just slow.
    fn ticker(&self, fd: BorrowedFd<'_>) -> Option<Ticker> {
        let is_file = || {
            rustix::fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
        };
        if *self.is_file.get_or_init(is_file) { None } else { Ticker::start(TICK) }
    }

    /// After a signal, it drops what the reader does not take in time.
    fn write_all(&self, fd: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
        let is_given_up = || self.waited.load(Relaxed) >= PATIENCE;
        if bytes.is_empty() || is_given_up() {
            return Ok(());
        }
        let _ticker = self.ticker(fd);
        while !bytes.is_empty() && !is_given_up() {
            match rustix::io::write(fd, bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if !bytes.is_empty() && signals::was_caught() {
                self.waited.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }
}
