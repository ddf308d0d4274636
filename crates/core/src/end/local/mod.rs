//! This host's filesystems as an end.

mod destination;
mod directory;
mod end;
mod operands;
mod source;

pub(crate) use directory::LocalDir;
pub(crate) use end::LocalEnd;
pub(crate) use operands::Operands;
