//! Ending jobs early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A switch that ends jobs early. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A switch that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes jobs start no new work and end soon. Safe to call from a signal handler.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether it has been set.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}
