//! An S3 gateway over a directory. Buckets are directories, objects are plain files, and a multipart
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

mod access;
mod api;
mod error;
mod event;
mod gateway;
mod options;
mod server;
mod store;

pub use error::{Error, ErrorKind};
pub use event::{Event, Request};
pub use gateway::Gateway;
pub use options::{GatewayOptions, Reload};
