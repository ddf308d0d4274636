//! A tree as a source or a destination: the traits that `sync` and `cmp` are written against, and
//! their implementation for this host's filesystems.
//!
//! An end works in entries and batches, never in system calls, so that one on another host needs no
//! round trip for each call:
//! - [`Source::list`] is the one request for a directory. A far end fetches the attributes with the
//!   names, and answers the questions about single entries from that. The local end looks at each
//!   entry when asked, because its workers overlap those calls.
//! - [`Destination::put`] is the one request for an entry, with its data and all its attributes.
//! - Hundreds of workers call an end at once, so it can send their requests together.

mod destination;
mod local;
#[cfg(test)]
mod memory;
mod merged;
mod source;

pub use destination::{Destination, Flaws, NewEntry, Removal, TimeMatch, User, Writing};
pub(crate) use local::{LocalDir, LocalEnd, Nesting, Operands, RunLock};
#[cfg(test)]
pub(crate) use memory::MemoryEnd;
pub(crate) use merged::{Merged, MergedDir, Tree};
pub use source::{At, Mention, Source};
