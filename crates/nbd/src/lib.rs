//! Disk images for offcopy: an NBD client and server, and a copy that picks the cheapest correct
//! way to make its destination's zeros.
//!
//! An [`ImageCopy`] goes from one [`Location`] to another. A [`Server`] exports a file or a block
//! device on a [`Listener`].
//!
//! ```
//! use offcopy_core::Cancel;
//! use offcopy_nbd::{ImageCopy, Listener, Location, Server, ServerOptions};
//!
//! # let directory = tempfile::tempdir()?;
//! # let (guest, backup) = (directory.path().join("guest.raw"), directory.path().join("backup.raw"));
//! # std::fs::write(&guest, [7; 4096])?;
//! let server = Server::open(&guest, &ServerOptions::new().read_only(true))?;
//! let listener = Listener::bind(&"127.0.0.1:0".parse()?)?;
//! let export = Location::uri(&format!("nbd://{}", listener.tcp_address().unwrap()))?;
//! let copy = ImageCopy::new(export, Location::path(&backup)).verify(true);
//!
//! let stop = Cancel::new();
//! let outcome = std::thread::scope(|scope| {
//!     let serving = scope.spawn(|| server.serve(&listener, &stop, &|error| eprintln!("{error}")));
//!     let outcome = copy.run(&Cancel::new(), &|_event| {});
//!     stop.cancel();
//!     serving.join().unwrap().map(|()| outcome)
//! })?;
//! assert!(outcome.report.is_success());
//! assert_eq!(std::fs::read(&backup)?, std::fs::read(&guest)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The modules, each using only those before it: `mutex` and `sys`; `wire`, the protocol without
//! I/O; `uri`; `fault`; `disk` and `net`; `client` and `server`; `image`.
//!
//! The process must ignore `SIGPIPE`, as Rust programs do by default.

#![deny(missing_docs)]

mod client;
#[cfg(test)]
mod codec_tests;
mod disk;
mod fault;
mod image;
mod net;
mod server;
mod sys;
mod uri;
mod wire;

pub use image::{Format, ImageCopy, Location, Outcome, Plan, Zeroing, Zeros};
pub use net::Listener;
pub use server::{Server, ServerOptions};
pub use uri::{Address, ParseError};
