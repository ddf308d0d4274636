//! Removing files and trees.
//!
//! Each level is opened from its parent without following links, so nothing outside a tree is
//! removed whatever is swapped meanwhile.

mod options;
mod remover;

pub use options::RemoveOptions;
pub(crate) use remover::remove;
pub(super) use remover::{discard_trees, remove_paths};
