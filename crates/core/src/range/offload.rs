//! The third step: having the kernel or the server copy, with `copy_file_range`.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Result, Transfer, fault};
use crate::error::Operation;
use crate::report::Step;
use crate::sys::{self, Errno};

/// The first call's length. Slow storage must finish it in about a second, for Ctrl-C's sake.
const FIRST_CALL: u64 = 8 << 20;
/// FUSE and some C libraries cut the count to 32 bits.
const LONGEST_CALL: u64 = 1 << 30;
/// A call quicker than this is followed by a longer one, which saves round trips.
const QUICK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_millis(600);

impl Transfer<'_> {
    /// Offloads as much of a range as the kernel will. Returns where it ended.
    pub(super) fn offload(&self, range: Range<u64>) -> Result<u64> {
        let route = self.ends.route;
        let longest = self.options.longest_call.unwrap_or(LONGEST_CALL).min(LONGEST_CALL);
        let mut call = FIRST_CALL;
        let mut at = range.start;
        while at < range.end
            && !self.offload_refused.load(Relaxed)
            && !route.offload_refused.load(Relaxed)
        {
            self.checkpoint()?;
            // Never past the known size: SMB answers EIO to that.
            let len = self.flow.allowance((range.end - at).min(call).min(longest));
            let began = (at + len < range.end).then(Instant::now);
            let (from, to) = ((self.ends.source, at), (self.ends.destination, self.to(at)));
            match sys::offload(from, to, len as usize) {
                // Not the end of the file until `read` says so.
                Ok(0) => self.offload_refused.store(true, Relaxed),
                Ok(copied) => {
                    at += copied as u64;
                    self.written_to.fetch_max(at, Relaxed);
                    self.count(Step::Offload, copied as u64);
                    call = began.map_or(call, |began| next_call(call, began.elapsed()));
                    self.flow.pay(self.run, copied as u64);
                }
                Err(errno @ (Errno::NOSPC | Errno::DQUOT)) => {
                    return Err(fault(Operation::Write, errno));
                }
                Err(Errno::XDEV | Errno::NOSYS | Errno::OPNOTSUPP | Errno::NOTTY) => {
                    route.offload_refused.store(true, Relaxed);
                }
                // "Unsupported" has many errnos, EIO and ENOENT among them. Streaming rewrites
                // the same range, and so either succeeds or names the side that is at fault.
                Err(_) => self.offload_refused.store(true, Relaxed),
            }
        }
        Ok(at)
    }
}

fn next_call(call: u64, took: Duration) -> u64 {
    match took {
        took if took < QUICK => (call * 4).min(LONGEST_CALL),
        took if took > SLOW => (call / 2).max(FIRST_CALL / 8),
        _ => call,
    }
}
