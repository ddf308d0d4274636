//! Making one tree equal to another. These are the rules, written once for any two ends.
//!
//! Each pair of directories is listed whole on both sides, then pruned, then filled, and last given
//! its attributes. Pruning first makes room, and keeps a filesystem that ignores case from deleting
//! a name that it has just taken for the source's.
//!
//! Invariants:
//! - A name in the destination has its old entry or its complete new one. Only a change between a
//!   directory and something else leaves it free for a moment.
//! - An entry is deleted only if the source's directory was listed to its end, and the source was
//!   then asked for that very name.
//! - What the destination cannot keep at all earns a notice, and is no difference.
//! - No state outlives a run but staged files, which the next run resumes or removes.

mod attributes;
mod backups;
mod directory;
mod earlier;
mod itemize;
mod leaf;
mod links;
mod local;
mod names;
mod offer;
mod options;
mod portable;
mod prune;
mod receive;
mod send;
mod several;
mod sources;
mod syncer;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use local::sync;
pub use offer::{Described, Offer, OfferedDir};
pub use options::{Lock, SyncOptions, SyncReport};
pub use receive::FindMarker;
pub(crate) use receive::receive;
pub(crate) use send::send;
pub use several::SourceTree;
pub(crate) use several::sync_all;
