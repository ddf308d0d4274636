//! Which steps a copy may take.

/// The unit of holes and of shared ranges on nearly every filesystem.
pub(crate) const BLOCK: u64 = 4096;

/// Whether a copy shares its source's blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reflink {
    /// Share where the storage can.
    #[default]
    Auto,
    /// Share, or fail with the cause.
    Always,
    /// Never share. This also turns offload off, because the kernel may share when it copies.
    Never,
}

/// Where a copy gets holes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sparse {
    /// Where the source has them.
    #[default]
    Auto,
    /// Also wherever a block is all zeros.
    Always,
    /// Nowhere: every byte is read and written.
    Never,
    /// Wherever a block is all zeros, found by reading every byte. This is for filesystems whose
    /// map of holes cannot be trusted.
    Scan,
}

/// How the data of a file may be copied.
#[derive(Clone, Copy, Debug, Default)]
pub struct DataOptions {
    /// Whether blocks are shared.
    pub reflink: Reflink,
    /// Where the copy gets holes.
    pub sparse: Sparse,
    /// The most bytes in one call, for sources whose writers wait while a call lasts.
    pub longest_call: Option<u64>,
    /// The destination is open through an extra mount, where a refusal to share would say nothing
    /// about the user's.
    pub is_across_mounts: bool,
}
