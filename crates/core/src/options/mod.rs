//! The groups of options that a sync and a comparison share. Each has the meaning of rsync's option
//! for the same thing.

mod attributes;
mod chmod;
mod links;
mod transfer;

pub use attributes::{AttributeOptions, IdMap};
pub use chmod::Chmod;
pub use links::LinkOptions;
pub(crate) use links::is_unsafe_link;
pub use transfer::TransferRules;
