//! The public API: a [`Job`] holds the settings, and each operation is one of its methods.

// First, so that the documentation starts with `Job::new`.
mod settings;

mod operations;

pub use operations::move_range;
pub use settings::Job;
