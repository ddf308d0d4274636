//! What a mount is, what it can do and keep, what its inode numbers are worth, and what it has
//! refused.
//!
//! A quirk that follows from a filesystem's type is a method of [`Filesystem`]. One that has to be
//! found out is a trial in `trials`. Operations ask a [`Mount`], and never look at the type's name.
//! What is learnt lasts for one operation.

pub(crate) mod ceph;
mod extra;
mod filesystem;
mod mount;
mod mounts;
mod route;
mod scratch;
mod trials;

pub(crate) use extra::{MountRecipe, NoExtraMounts};
pub use filesystem::Filesystem;
pub(crate) use mount::Mount;
pub(crate) use mounts::{Mounts, OnDevice};
pub(crate) use route::{NoOffload, Route, Side};
pub(crate) use scratch::with_scratch_file;
pub use trials::Spelling;
