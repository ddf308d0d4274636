//! The S3 protocol over the store.
//!
//! `service` takes each request through these steps: find its bucket (`host`), check its signature
//! (`signature`), let s3s work out the operation, check the caller's rights (`authorize`), and run
//! the handler (`operations`). s3s also reads and writes the XML.
//!
//! Every connection has a thread of its own, so handlers call the store directly and may block.

mod authorize;
mod body;
mod buckets;
mod chunks;
mod configuration;
mod cors;
mod errors;
mod exchange;
mod fields;
mod form;
mod form_policy;
mod gate;
mod host;
mod list;
mod multipart;
mod operations;
mod read;
mod reply;
mod request;
mod screen;
mod service;
mod signature;
mod write;

pub use cors::{Cors, check_origin};
pub use exchange::Exchange;
pub use host::check_domain;
pub use read::Download;
pub use service::{Api, Config};

pub use buckets::DEFAULT_REGION;
