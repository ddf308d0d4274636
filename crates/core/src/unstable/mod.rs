//! For offcopy's own crates and tests. Anything here may change in any release.

pub mod bucket;
pub mod peers;
pub mod remote;

pub use crate::storage::Filesystem;

/// The system calls of the engine.
pub mod sys {
    pub use crate::sys::*;
}

pub use crate::lock::lock;

/// Reading the lists that users save.
pub mod lines {
    pub use crate::filter::{decode, entries};
}

/// Moving blocks from one file to another, where the filesystem can.
pub mod extents {
    pub use crate::job::move_range;
    pub use crate::ops::MOVE_BLOCK;
}

/// A tree as a source or a destination, and the values that those traits speak of.
pub mod end {
    pub use crate::dir::{FileId, Turn};
    pub use crate::end::{At, Destination, Flaws, Mention, NewEntry, Removal, Source};
    pub use crate::end::{TimeMatch, User, Writing};
    pub use crate::entry::Parent;
    pub use crate::feature::Feature;
    pub use crate::file::{Attributes, Claim, Contents, FirstName, Links, Scratch, read_fully};
    pub use crate::listing::Listing;
    pub use crate::storage::Spelling;
    pub use crate::xattrs::Xattrs;
}

/// For a caller that runs a job on a new thread: makes room for the job's descriptors while that
/// is still cheap.
pub fn reserve_descriptors() {
    crate::dir::Dirs::new(Default::default(), crate::ExtraMounts::Never).reserve();
}
