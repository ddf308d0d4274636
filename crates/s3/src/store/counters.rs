//! How well placing and copying work, for the metrics.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use offcopy_core::Bytes;

use super::locks::lock;

#[derive(Default)]
pub struct Counters {
    pub parts_placed: AtomicU64,
    pub parts_spilled: AtomicU64,
    pub uploads_expired: AtomicU64,
    pub copied: Mutex<Bytes>,
}

impl Counters {
    pub(super) fn count_copy(&self, bytes: Bytes) {
        *lock(&self.copied) += bytes;
    }
}
