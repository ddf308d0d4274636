//! Disk images for offcopy: an NBD client and server, and a copy that picks the cheapest correct
//! way to make its destination's zeros.
//!
//! `offcopy image` and `offcopy serve nbd` are the supported interface. This Rust API serves them
//! and may change in any release.

#![deny(missing_docs)]

mod client;
mod disk;
mod fault;
mod image;
mod net;
mod server;
mod sys;
mod uri;
mod wire;

#[cfg(test)]
#[path = "wire/exercise.rs"]
mod exercise;
#[cfg(test)]
#[path = "wire/properties.rs"]
mod properties;

/// For offcopy's own crates and tests. Anything here may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::image::{Format, ImageCopy, Location, Outcome, Plan, Zeroing, Zeros};
    pub use crate::net::Listener;
    pub use crate::server::{Server, ServerOptions};
    pub use crate::uri::{Address, Uri};
}

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. A panic elsewhere ends the work anyway, so poison carries no news.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
