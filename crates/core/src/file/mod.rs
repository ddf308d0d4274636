//! The one writer: an entry from create to close, whether fresh, in place or staged.

mod attributes;
mod contents;
mod directory;
mod far;
mod fill;
mod finish;
mod input;
mod links;
mod modes;
mod original;
mod output;
mod patch;
mod placement;
mod preserve;
mod receiver;
mod resume;
mod special;
mod staging;
mod writer;

pub use attributes::Attributes;
pub(crate) use attributes::{Subject, read_xattrs, xattrs_to_keep};
pub(crate) use contents::{first_difference, first_difference_in_data, stream};
pub(crate) use directory::{DirectoryFacts, OutputDir};
pub use fill::FindHelpers;
pub(crate) use input::link_target;
pub(crate) use input::next_data;
pub use input::read_fully;
pub use input::{Contents, Input, Scratch};
pub use input::{FarFile, Piece, Wanted};
pub use links::{Claim, FirstName, Links, Location};
pub(crate) use modes::InitialMode;
pub use output::Output;
pub(crate) use placement::{Placement, Target};
pub use preserve::{Keep, Preserve};
pub(crate) use staging::Staged;
pub(crate) use writer::Writer;
