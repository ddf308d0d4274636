//! Copying files and trees.
//!
//! In a directory that the job has just made nothing can be in the way, so a file there costs
//! `open`, `fstat`, `open`, one call for its data and two `close`. Everything else is examined on
//! both sides first. If the destination takes two of the source's names for one, the second is an
//! error and nothing is overwritten.

mod conflict;
mod copier;
mod directory;
mod leaf;
mod links;
mod options;
#[cfg(test)]
mod tests;
mod walk;

pub(super) use copier::{Copier, Observer};
pub use options::{CopyOptions, Follow, Method};
pub(crate) use walk::copy;
