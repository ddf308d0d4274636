//! An S3 gateway over a folder. Buckets are folders, objects are plain files, and a multipart
//! upload is written once on any filesystem.
//!
//! ```no_run
//! use offcopy_core::Cancel;
//! use offcopy_s3::{Gateway, Options};
//!
//! # let root = tempfile::tempdir()?;
//! let options = Options::new(root.path(), "access", "secret").listen("127.0.0.1:0".parse()?);
//! let gateway = Gateway::bind(&options)?;
//! assert_ne!(gateway.address().port(), 0);
//!
//! let stop = Cancel::new();
//! std::thread::scope(|scope| {
//!     scope.spawn(|| gateway.serve(&stop, &|event| println!("{event:?}")));
//!     stop.cancel();
//! });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The process must ignore `SIGPIPE`, as Rust programs do by default.

#![deny(missing_docs)]

mod api;
mod options;
mod server;
mod store;

use std::fmt::{self, Display};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, SystemTime};

use offcopy_core::Cancel;
use offcopy_core::unstable::sys;

pub use options::Options;

const DEFAULT_REGION: &str = "us-east-1";

/// Why a gateway could not start.
#[derive(Clone, Debug)]
pub struct Error(String);

impl Error {
    fn io(action: impl Display, error: &io::Error) -> Self {
        let cause = error.raw_os_error().map_or_else(|| error.to_string(), sys::errno_text);
        Self(format!("cannot {action}: {cause}"))
    }

    fn root(root: &Path, error: &store::Error) -> Self {
        Self(format!("cannot serve {root:?}: {error}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Something that a running gateway reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A reply is about to be sent.
    Answered(Request<'a>),
    /// Something that the operator should know.
    Warning(&'a str),
}

/// A request and its outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The `x-amz-request-id` of the reply.
    pub id: &'a str,
    /// When its headers had arrived.
    pub time: SystemTime,
    /// Where it came from.
    pub client: SocketAddr,
    /// Its HTTP method.
    pub method: &'a str,
    /// Its path, still URL-encoded. The query is left out, since it may hold a signature.
    pub path: &'a str,
    /// Its S3 operation, unless it was refused before that was known.
    pub operation: Option<&'a str>,
    /// The HTTP status.
    pub status: u16,
    /// The S3 error code, such as `NoSuchKey`.
    pub error: Option<&'a str>,
    /// The words that went with the error.
    pub message: Option<&'a str>,
    /// The bytes of its body that were read.
    pub received: u64,
    /// The length of the reply's body.
    pub sent: u64,
    /// The time from its headers to those of the reply.
    pub duration: Duration,
}

/// A gateway that holds its root and its port.
pub struct Gateway {
    server: server::Server,
    socket: TcpListener,
    address: SocketAddr,
    warnings: Vec<String>,
}

impl Gateway {
    /// Takes the port and the root, and clears away what a crash has left there.
    pub fn bind(options: &Options) -> Result<Self, Error> {
        options.check()?;
        let listening = TcpListener::bind(options.address).and_then(|socket| {
            // The standard backlog of 128 drops connections when many clients start at once.
            rustix::net::listen(&socket, i32::MAX)?;
            socket.set_nonblocking(true)?;
            Ok((socket.local_addr()?, socket))
        });
        let cannot_listen = |error| Error::io(format!("listen on {}", options.address), &error);
        let (address, socket) = listening.map_err(cannot_listen)?;
        let server = server::Server::new(options)?;
        let warnings = server.store().recover().map_err(|e| Error::root(&options.root, &e))?;
        Ok(Self { server, socket, address, warnings })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is set, and then gives the requests in progress ten seconds to finish.
    /// It leaves no thread behind. `listener` is called from many threads.
    pub fn serve(self, stop: &Cancel, listener: &(dyn Fn(&Event<'_>) + Sync)) {
        self.warnings.iter().for_each(|warning| listener(&Event::Warning(warning)));
        self.server.run(self.socket, stop, listener);
    }
}
