//! Warnings, of which only the first few are shown: one cause may hold for every file.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offcopy_core::{Cause, Error};

use crate::console::units::count;
use crate::console::{Console, describe};

const MOST_SHOWN: u64 = 10;

#[derive(Default)]
pub struct Warnings(AtomicU64);

impl Warnings {
    /// Entries that have vanished are counted apart, and were asked to be passed over.
    pub fn add(&self, console: &Console, warning: &Error) {
        if *warning.cause() != Cause::Vanished && self.0.fetch_add(1, Relaxed) < MOST_SHOWN {
            console.complain(&format!("warning: {}", describe(warning)));
        }
    }

    /// Returns how many there were. With `reports`, it says how many were not shown.
    pub fn finish(self, console: &Console, reports: bool) -> u64 {
        let own = self.0.into_inner();
        let [all, unsaid] = console.sum([own, own.saturating_sub(MOST_SHOWN)]);
        if unsaid > 0 && reports {
            let more = count(unsaid, "more attribute was", "more attributes were");
            console.complain(&format!("warning: {more} not kept"));
        }
        all
    }
}
