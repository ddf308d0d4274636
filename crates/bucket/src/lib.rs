//! An S3 bucket as one end of a sync or a comparison. The rules are those of `offcopy-core`.
//!
//! This API serves offcopy's own binaries, and may change in any release.

mod attributes;
mod bucket;
mod cache;
mod checksum;
mod client;
mod failure;
mod job;
mod object;
mod transfer;
mod tree;
mod url;

pub use client::Settings;
pub use job::{Operands, compare, sync};
pub use url::Url;
