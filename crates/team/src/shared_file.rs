//! A large file that is being copied, as other ranks find it and as its ranges are shared out.

use std::ops::Range;
use std::sync::Mutex;

use offcopy_core::Metadata;
use offcopy_core::unstable::peers::DataOptions;
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::mirrors::DataOptionsDef;

/// A copy in progress.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedFile {
    pub source: Address,
    pub source_version: Version,
    pub destination: Address,
    pub destination_inode: u64,
    #[serde(with = "DataOptionsDef")]
    pub options: DataOptions,
}

/// One file in one state, in terms that hold on every host.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    inode: u64,
    size: u64,
    modified: (i64, u32),
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        let modified = (file.modified.seconds, file.modified.nanos);
        Self { inode: file.identity.inode, size: file.size, modified }
    }
}

/// The part of a file that this rank has to copy and has not begun.
pub struct Remainder {
    pub file: SharedFile,
    /// The id that thieves reply to.
    pub request: u64,
    /// The bytes, and how many ranges have been stolen from their end.
    pub left: Mutex<(Range<u64>, usize)>,
}
