//! What all of the gateway's stored data has in common.

use std::time::{Duration, SystemTime};

use serde::Serialize;

/// The version of everything that the gateway stores.
pub const FORMAT: u32 = 1;

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every map has strings for keys")
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
