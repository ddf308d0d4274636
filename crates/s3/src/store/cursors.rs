//! Telling the later pages of a listing from the first page of a new one.
//!
//! A listing must show every key that existed when it began. So its pages may use any names that
//! were read since then, even of a directory that keeps changing. Without that, each page would
//! read the whole directory again.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::locks::lock;

/// How long after a page the next one is recognised.
const LIFETIME: Duration = Duration::from_secs(60);
const MOST_CURSORS: usize = 1024;

struct Cursor {
    began: Instant,
    last_used: Instant,
}

/// By whatever identifies a listing's next page.
#[derive(Default)]
pub struct Cursors(Mutex<HashMap<String, Cursor>>);

impl Cursors {
    /// When the listing began, or for one that is not known, now.
    pub fn take(&self, page: &str) -> Instant {
        let cursor = lock(&self.0).remove(page).filter(|c| c.last_used.elapsed() < LIFETIME);
        cursor.map_or_else(Instant::now, |cursor| cursor.began)
    }

    pub fn expect(&self, page: String, began: Instant) {
        let (mut cursors, last_used) = (lock(&self.0), Instant::now());
        if cursors.len() >= MOST_CURSORS {
            let oldest = cursors.values().map(|cursor| cursor.last_used).min();
            cursors.retain(|_, cursor| Some(cursor.last_used) != oldest);
        }
        // Of two listings that have got to the same place, the later asks for more.
        let began = cursors.get(&page).map_or(began, |other| other.began.max(began));
        cursors.insert(page, Cursor { began, last_used });
    }
}
