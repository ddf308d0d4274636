//! Where an entry is: a directory that can be closed and reopened, and a name in it.
//!
//! Calls are relative to directory descriptors, so neither a path's length nor a link that appears
//! meanwhile can send them elsewhere. Paths are put together only to be shown.

mod address;
mod dir;
mod entry;
mod free_name;
mod listing;
mod overlap;

pub(crate) use address::{Address, Trail, refresh, refresh_path};
pub(crate) use dir::{Dir, Dirs, OpenDir};
pub use entry::Entry;
pub(crate) use entry::{c_path, split_last, temporary_name, with_one_slash};
pub(crate) use free_name::{Guard, rename_to_free_name};
pub(crate) use listing::{Cursor, Listing, Order};
pub(crate) use overlap::{is_below_mount_of, is_inside, is_same};
