//! Copying a file in stretches, after each of which everything before it has been written.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::Release};
use std::time::{Duration, Instant};

use super::flow::REQUESTS_START;
use super::{Buffer, Result, Transfer, fault};
use crate::error::{Cause, Operation};
use crate::report::Bytes;
use crate::run::Step;

/// Threads idle at the end of each stretch, and an interruption loses the one in progress. So
/// stretches grow and shrink to take about a second or two.
const FIRST_STRETCH: u64 = 16 << 20;
const SHORTEST_STRETCH: u64 = 1 << 20;
const QUICK: Duration = Duration::from_millis(500);
const SLOW: Duration = Duration::from_secs(4);

impl Transfer<'_> {
    /// Completes the copy of a regular file, of which the destination has the first `reached`
    /// bytes and nothing more. Raises `reached` as it goes.
    pub fn resume(self, reached: &AtomicU64, buffer: &mut Buffer) -> Result<Bytes> {
        let (size, mut at) = (self.files.source_metadata.size, reached.load(Relaxed));
        self.run.tally.bytes_found.add(size);
        if at == 0 && self.share_whole(size)? {
            return Ok(self.bytes.get());
        }
        self.count(Step::Skip, at);
        self.written_to.store(at, Relaxed);
        // On CephFS a stretch is made of whole objects, and of enough to fill the window.
        let (shortest, first) = match self.prepare_objects() {
            Some(object) => (object, object * REQUESTS_START as u64),
            None => (SHORTEST_STRETCH, FIRST_STRETCH),
        };
        let under_limit = (self.flow.allowance(first) * 16).div_ceil(shortest).next_power_of_two();
        let mut stretch = (under_limit * shortest).min(first);
        at = self.copy_with_helpers(at, buffer, |gapless| reached.store(gapless, Release))?;
        while at < size {
            let (began, end) = (Instant::now(), (at + 1).next_multiple_of(stretch).min(size));
            if self.copy(at..end, buffer)? < end {
                return Err(fault(Operation::Read, Cause::Changed));
            }
            self.extend_to(end)?;
            at = end;
            reached.store(at, Release);
            stretch = match began.elapsed() {
                took if took < QUICK && stretch < size => stretch.saturating_mul(4).min(1 << 62),
                took if took > SLOW => (stretch / 2).max(shortest),
                _ => stretch,
            };
        }
        Ok(self.bytes.get())
    }
}
