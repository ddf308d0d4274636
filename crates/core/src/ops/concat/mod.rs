//! Joining files into one.
//!
//! Invariants:
//! - Every part is looked at before anything is written.
//! - The result gets its name by one rename, after its last byte, where the storage can rename.
//! - A part is removed only when the result is durable, and only if it has not changed.

mod consume;
mod failure;
mod gather;
mod intent;
mod join;
mod joiner;
mod moves;
mod options;
mod resume;
mod staging;
mod target;

pub(crate) use join::{concat, concat_into};
pub use options::ConcatOptions;
