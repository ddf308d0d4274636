//! The third step: having the kernel or the server copy, with `copy_file_range`.
//!
//! A network client that cannot ask its server reads and writes instead, and reports the same
//! success. That leaves dirty pages on the calling thread's account, which tells the two apart.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Result, Transfer, fault};
use crate::error::Operation;
use crate::run::Step;
use crate::storage::Filesystem;
use crate::sys::{self, Errno};

/// The first call's length. Slow storage must finish it in about a second, for Ctrl-C's sake.
const FIRST_CALL: u64 = 8 << 20;
/// FUSE and some C libraries cut the count to 32 bits.
const LONGEST_CALL: u64 = 1 << 30;
/// What a call should take. Longer calls save round trips and commits, and delay Ctrl-C.
const PACE: Duration = Duration::from_millis(700);

impl Transfer<'_> {
    pub(super) fn may_offload(&self) -> bool {
        !self.offload_refused.load(Relaxed) && !self.files.route.offload_refused.load(Relaxed)
    }

    /// Offloads as much of a range as the kernel will. Returns where it ended.
    pub(super) fn offload(&self, range: Range<u64>) -> Result<u64> {
        let route = self.files.route;
        let longest = self.options.longest_call.unwrap_or(LONGEST_CALL).min(LONGEST_CALL);
        let mut call = FIRST_CALL;
        let mut at = range.start;
        // An NFS client locks the destination for each request, so more at once would gain nothing.
        let asks_server = route.destination.is_remote() && self.may_offload();
        let _slot = asks_server.then(|| self.flow.lone_request(self.run));
        while at < range.end && self.may_offload() {
            // Never past the known size: SMB answers EIO to that.
            let len = self.flow.allowance((range.end - at).min(call).min(longest));
            let began = (at + len < range.end).then(Instant::now);
            match self.metered(len, || self.offload_once(at, len))? {
                // Not the end of the file until `read` says so.
                Ok(0) => self.offload_refused.store(true, Relaxed),
                Ok(copied) => {
                    at += copied;
                    call = began.map_or(call, |began| next_call(call, began.elapsed()));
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

    /// Makes one call, and counts its bytes for whoever copied them.
    pub(super) fn offload_once(&self, at: u64, len: u64) -> sys::Result<u64> {
        let route = self.files.route;
        // Other clients write without the page cache or leave the work to a daemon, unseen.
        let observable = matches!(route.destination, Filesystem::Ceph | Filesystem::Nfs)
            && self.flow.sees_writes();
        let dirtied = observable.then(sys::blocks_dirtied).flatten();
        let (from, to) = ((self.files.source, at), (self.files.destination, self.to(at)));
        let copied = sys::offload(from, to, len as usize)? as u64;
        if copied == 0 {
            return Ok(0);
        }
        self.written_to.fetch_max(at + copied, Relaxed);
        let on_server = dirtied.map(|before| sys::blocks_dirtied() == Some(before));
        self.count(if on_server == Some(true) { Step::Server } else { Step::Offload }, copied);
        // This server has no COPY, and streams in parallel are quicker than the kernel's one.
        // Between two servers, the client splices whatever is short.
        if on_server == Some(false) && route.destination == Filesystem::Nfs {
            match route.is_within_one_filesystem() {
                true => route.offload_refused.store(true, Relaxed),
                false => self.offload_refused.store(true, Relaxed),
            }
        }
        Ok(copied)
    }
}

/// Lengths stay powers of two, and so aligned.
fn next_call(call: u64, took: Duration) -> u64 {
    match took {
        took if took < PACE / 4 => (call * 4).min(LONGEST_CALL),
        took if took < PACE / 2 => (call * 2).min(LONGEST_CALL),
        took if took > PACE => (call / 2).max(FIRST_CALL / 8),
        _ => call,
    }
}
