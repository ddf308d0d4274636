//! The public API: a [`Job`] holds the settings, and each operation is one of its methods.

mod files;
mod settings;
mod trees;

pub use files::move_range;
pub use settings::Job;
