//! What a join is asked to do.

use crate::range::{DataOptions, Reflink, Sparse};

/// How [`Job::concat`](crate::Job::concat) joins.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConcatOptions {
    pub(super) consume: bool,
    pub(super) durable: bool,
    pub(super) data: DataOptions,
}

impl ConcatOptions {
    /// Keeps the parts, shares their blocks where the storage can, and keeps their holes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes the parts once the result is durable. They must be regular files, and the result
    /// must not be one of them. On ScoutFS their extents are moved instead of copied.
    ///
    /// If such a join fails or is killed, nothing is lost, and the same call completes it.
    pub fn consume(self, consume: bool) -> Self {
        Self { consume, ..self }
    }

    /// Flushes the result and its name to stable storage. [`Self::consume`] always does.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Whether the result shares the parts' blocks. Only a part that starts on a block boundary
    /// of the result can be shared.
    pub fn reflink(mut self, reflink: Reflink) -> Self {
        self.data.reflink = reflink;
        self
    }

    /// Where the result gets holes.
    pub fn sparse(mut self, sparse: Sparse) -> Self {
        self.data.sparse = sparse;
        self
    }
}
