//! One operation shared by several processes, or ranks, that see the same storage. This crate
//! serves offcopy's own commands, and anything in it may change in any release.
//!
//! Every rank runs the ordinary engine. Rank 0, the leader, starts with all the work, and the
//! others steal names and ranges of files from any rank that has some to spare. A thief reports
//! when it has finished, so the job is over when the leader's own work is.
//!
//! Invariants:
//! - Only the thread that calls [`Team::run`] touches the [`Transport`].
//! - No message holds a descriptor, or a device number that another rank would rely on.
//! - Starting the ranks, and ending them all when one dies, is the launcher's business.

#![deny(missing_docs)]

// What ranks say to each other.
mod address;
mod cache;
mod codec;
mod message;
mod mirrors;
mod shared_file;

// What a rank keeps.
mod devices;
mod neighbours;
mod registry;
mod team;

// What it does.
mod dispatcher;
mod links;
mod peers;
mod ranges;
mod router;
mod same_storage;
mod totals;

pub use codec::Payload;
pub use router::Transport;
pub use team::{Settings, Split, Team};
