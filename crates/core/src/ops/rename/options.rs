//! What a move is asked to do.

/// How to move. By default, by a copy where a rename cannot work.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MoveOptions {
    pub(super) rename_only: bool,
    pub(super) exchange: bool,
    pub(super) verify: bool,
    pub(super) drops_context: bool,
}

impl MoveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails with `EXDEV` instead of copying to another filesystem.
    pub fn rename_only(self, rename_only: bool) -> Self {
        Self { rename_only, ..self }
    }

    /// Where a move has to copy, reads each file back from storage before its source is removed.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Where a move has to copy, leaves the SELinux label to the destination's policy.
    #[doc(hidden)]
    pub fn drop_context(self, drops_context: bool) -> Self {
        Self { drops_context, ..self }
    }

    /// Swaps the source and the destination atomically. Both must exist, on one filesystem.
    pub fn exchange(self, exchange: bool) -> Self {
        Self { exchange, ..self }
    }
}
