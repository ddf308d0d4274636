//! Comparing files and trees, of any two ends. Nothing is written.

mod comparer;
mod entries;
mod options;
mod walk;

pub use options::{CompareOptions, CompareReport};
pub(crate) use walk::{compare, compare_ends};
