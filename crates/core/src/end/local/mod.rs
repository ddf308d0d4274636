//! This host's filesystems as an end.

mod destination;
mod directory;
mod end;
mod lock;
mod operands;
mod source;

pub(crate) use directory::LocalDir;
pub(crate) use end::LocalEnd;
pub(crate) use lock::RunLock;
pub(crate) use operands::{Nesting, Operands};
