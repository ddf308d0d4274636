//! The operations. `Job` has a method for each, which describes it.

mod backup;
mod choice;
mod compare;
mod concat;
mod copy;
mod extents;
mod operands;
mod pair;
mod part;
mod probe;
mod remove;
mod rename;
mod sync;

pub use compare::{CompareOptions, CompareReport};
pub(crate) use compare::{compare, compare_ends};
pub use concat::ConcatOptions;
pub(crate) use concat::{concat, concat_into};
pub(crate) use copy::copy;
pub use copy::{CopyOptions, Follow, Method};
pub use extents::MOVE_BLOCK;
pub(crate) use extents::move_range;
pub use part::OpenFile;
pub(crate) use part::copy_range;
pub(crate) use probe::probe;
pub use probe::{Answer, Finding, ProbeOptions, ProbeReport, Storage};
pub use remove::RemoveOptions;
pub(crate) use remove::remove;
pub use rename::MoveOptions;
pub(crate) use rename::rename;
pub use sync::{
    Described, FindMarker, Lock, Offer, OfferedDir, SourceTree, SyncOptions, SyncReport,
};
pub(crate) use sync::{receive, send, sync, sync_all};
