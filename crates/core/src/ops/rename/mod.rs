//! Moving files and trees: by a rename where that works, and otherwise by a copy.

mod across;
mod copied;
mod mover;
mod operands;
mod options;

pub(crate) use operands::rename;
pub use options::MoveOptions;
