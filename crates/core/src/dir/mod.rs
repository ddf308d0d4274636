//! Open directories within a budget of descriptors, and the names in them.
//!
//! Calls are relative to directory descriptors, so neither a path's length nor a link that appears
//! meanwhile can send them elsewhere. Paths are put together only to be shown.

mod changes;
mod cursor;
mod dirs;
mod entry;
mod extra;
mod flush;
mod identity;
mod open;
mod overlap;
mod turn;

pub(crate) use changes::Guard;
pub(crate) use cursor::{Cursor, Order};
pub(crate) use dirs::Dirs;
pub use entry::LocalEntry;
pub(crate) use entry::c_path;
pub use extra::ExtraMounts;
pub(crate) use flush::Flusher;
pub use identity::FileId;
pub use open::{Dir, OpenDir};
pub(crate) use overlap::{Overlap, Sameness};
pub use turn::Turn;
pub(crate) use turn::queue_limit;
