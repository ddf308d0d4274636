//! An S3 gateway over a folder. Buckets are folders, objects are plain files, and a multipart
//! upload is written once on any filesystem.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use offcopy_core::Cancel;
//! use offcopy_s3::{Event, Gateway, GatewayOptions};
//!
//! # let root = tempfile::tempdir()?;
//! let options = GatewayOptions::new(root.path(), "access", "secret")
//!     .listen("127.0.0.1:0".parse()?)
//!     .read_only(true);
//! let gateway = Gateway::bind(&options)?;
//! let (address, stop) = (gateway.address(), Cancel::new());
//!
//! let server = std::thread::spawn({
//!     let stop = stop.clone();
//!     move || {
//!         gateway.serve(&stop, |event| match event {
//!             Event::Answered(request) => println!("{} {}", request.status, request.path),
//!             other => eprintln!("{other:?}"),
//!         })
//!     }
//! });
//!
//! // Any S3 client would do. The health check needs no signature.
//! let (mut client, mut reply) = (std::net::TcpStream::connect(address)?, String::new());
//! client.write_all(b"GET /_health HTTP/1.0\r\n\r\n")?;
//! client.read_to_string(&mut reply)?;
//! assert!(reply.starts_with("HTTP/1.0 200 OK"));
//!
//! stop.cancel();
//! server.join().unwrap()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The process must ignore `SIGPIPE`, as Rust programs do by default.

#![deny(missing_docs)]

mod api;
mod error;
mod options;
mod server;
mod store;

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, SystemTime};

use offcopy_core::Cancel;

pub use error::{Error, ErrorKind};
pub use options::GatewayOptions;

const DEFAULT_REGION: &str = "us-east-1";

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

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Gateway {
    /// Takes the port and the root, and clears away what a crash has left there.
    pub fn bind(options: &GatewayOptions) -> Result<Self, Error> {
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
    /// It leaves no thread behind. `listener` is called from many threads. It fails only at its start.
    pub fn serve(self, stop: &Cancel, listener: impl Fn(&Event<'_>) + Sync) -> Result<(), Error> {
        self.warnings.iter().for_each(|warning| listener(&Event::Warning(warning)));
        self.server.run(self.socket, stop, &listener)
    }
}
