//! What this gateway remembers of the uploads that it is using.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock};

use super::log::{Head, Part};
use super::placement::Lengths;
use crate::store::disk::File;
use crate::store::locks::lock;

/// Idle uploads beyond this many are forgotten, and read from their logs when next used.
const REMEMBERED: usize = 256;

/// A range of `data` that a request is writing. It is locked, which all gateways can see.
pub struct ReservedRange {
    pub range: Range<u64>,
    /// Shares its locks with the writer's descriptor.
    pub file: File,
}

impl Drop for ReservedRange {
    fn drop(&mut self) {
        // If this fails, the lock ends when the writer closes the file.
        let _ = self.file.unlock(&self.range);
    }
}

#[derive(Default)]
pub struct State {
    /// False until the log has been read, and again when a failure leaves it in doubt.
    pub is_loaded: bool,
    pub head: Head,
    pub parts: BTreeMap<u32, Part>,
    /// How much of the log has been read. Other gateways may have added to it since.
    pub log_len: u64,
    pub data_len: u64,
    pub lengths: Lengths,
    pub reserved: Vec<ReservedRange>,
    /// Whether a part has waited in vain for the lengths before it. Later ones then do not wait.
    pub has_stopped_waiting: bool,
}

#[derive(Default)]
pub struct Shared {
    pub state: Mutex<State>,
    /// A writer holds this for each write, and stops if it has changed since the writer began.
    pub generation: RwLock<u64>,
}

/// The uploads in use, by bucket and id. One is never forgotten while a request has it: with two
/// states for one upload, neither would stop the other's writers.
#[derive(Default)]
pub struct Uploads(Mutex<HashMap<(String, String), Arc<Shared>>>);

impl Uploads {
    pub fn get(&self, bucket: &str, id: &str) -> Arc<Shared> {
        let mut known = lock(&self.0);
        if known.len() >= REMEMBERED {
            known.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        Arc::clone(known.entry((bucket.into(), id.into())).or_default())
    }
}
