//! A bucket's uploads in the order of their keys. An upload's key never changes, so its log is read
//! once, however many pages are listed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::log::Checksumming;
use crate::store::locks::lock;

/// The indexes of the buckets that were listed last are kept.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Index {
    /// It has every upload that existed at this time, and perhaps some that have ended.
    pub read_at: Option<Instant>,
    /// By key and id.
    pub uploads: BTreeMap<(String, String), Option<Checksumming>>,
}

#[derive(Default)]
pub struct Indexes(Mutex<VecDeque<(String, Arc<Mutex<Index>>)>>);

impl Indexes {
    pub fn get(&self, bucket: &str) -> Arc<Mutex<Index>> {
        let mut kept = lock(&self.0);
        let known = kept.iter().position(|(name, _)| name == bucket).and_then(|at| kept.remove(at));
        let index = known.map_or_else(Arc::default, |(_, index)| index);
        kept.truncate(KEPT - 1);
        kept.push_front((bucket.into(), Arc::clone(&index)));
        index
    }

    /// Adds an upload for the sake of the listings that have begun. A new listing finds it anyway.
    pub fn note(&self, bucket: &str, (key, id): (&str, &str), how: Option<Checksumming>) {
        /// Only a new listing removes uploads that have ended, and none may ever come.
        const LONGEST_LISTING_SECONDS: u64 = 600;
        let known = lock(&self.0).iter().find(|(name, _)| name == bucket).cloned();
        let Some((_, index)) = known else { return };
        let mut index = lock(&index);
        match index.read_at.is_some_and(|at| at.elapsed().as_secs() < LONGEST_LISTING_SECONDS) {
            true => _ = index.uploads.insert((key.into(), id.into()), how),
            false => index.read_at = None,
        }
    }
}
