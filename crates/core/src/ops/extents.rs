//! Moving extents from one file to another, which only ScoutFS can do. It empties the source.
//!
//! Whenever a move is cut short, each block is in one of the two files and a hole in the other. So
//! doing it again finishes it, and so does copying the source's blocks that are not all zeros.

use std::ops::Range;

use super::{CopyOptions, OpenFile};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::job::Job;
use crate::range::Sparse;
use crate::report::Bytes;
use crate::sys::{self, Errno};

/// Extents move only between offsets that are multiples of this.
pub const MOVE_BLOCK: u64 = 4096;
/// Keeps a call short enough for Ctrl-C when a file has many extents.
const LONGEST_CALL: u64 = 1 << 30;

/// Moves `range` of `source` to `offset` in `destination`, or finishes doing so. What cannot be
/// moved is copied. Moved bytes count as shared.
///
/// The destination must have read as zeros there before the first attempt, and must already reach
/// the range's end. The caller records its intent durably before, and flushes afterwards.
pub fn move_range(
    job: &Job<'_>,
    source: OpenFile<'_>,
    range: Range<u64>,
    destination: OpenFile<'_>,
    offset: u64,
) -> Result<Bytes> {
    let failed = |cause| {
        Error::new(Operation::Rename, source.path, cause).with_destination(destination.path)
    };
    let len = range.end - range.start;
    // A last, partial block is copied: the rest of it may belong to what follows.
    let movable = match (range.start | offset).is_multiple_of(MOVE_BLOCK) {
        true if sys::is_scoutfs(destination.fd) => len / MOVE_BLOCK * MOVE_BLOCK,
        _ => 0,
    };
    let mut moved = 0;
    while moved < movable {
        if job.cancel.is_cancelled() {
            return Err(failed(Cause::Stopped));
        }
        let len = (movable - moved).min(LONGEST_CALL);
        let (from, to) = ((source.fd, range.start + moved), (destination.fd, offset + moved));
        match sys::move_blocks(from, to, len) {
            Ok(()) => moved += len,
            Err(errno @ (Errno::IO | Errno::NOMEM | Errno::NOSPC | Errno::DQUOT)) => {
                return Err(failed(errno.into_cause()));
            }
            // An extent in the way, one that is offline, or no right to write to the source.
            Err(_) => break,
        }
    }
    let (rest, nonzero) = (range.start + moved..range.end, CopyOptions::new().sparse(Sparse::Scan));
    let copied = job.copy_range(source, rest, destination, offset + moved, &nonzero)?;
    Ok(Bytes { shared: moved, ..copied })
}
