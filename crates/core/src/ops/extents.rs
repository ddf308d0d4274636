//! Moving extents from one file to another, which only ScoutFS can do. It empties the source.
//!
//! Whenever a move is cut short, each block is in one of the two files and a hole in the other. So
//! doing it again finishes it, and so does copying the source's blocks that are not all zeros.

use std::ops::Range;

use super::{OpenFile, copy_range};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::range::{DataOptions, Sparse};
use crate::report::Bytes;
use crate::run::Settings;
use crate::sys::{self, Errno};

/// Extents move only between offsets that are multiples of this.
pub const MOVE_BLOCK: u64 = 4096;
/// Keeps a call short enough for Ctrl-C when a file has many extents.
const LONGEST_CALL: u64 = 1 << 30;

/// Does the work of `unstable::extents::move_range`, which describes it.
pub(crate) fn move_range(
    settings: &Settings<'_>,
    (source, range): (OpenFile<'_>, Range<u64>),
    (destination, offset): (OpenFile<'_>, u64),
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
        if settings.cancel.is_cancelled() {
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
    let (rest, nonzero) = (
        range.start + moved..range.end,
        DataOptions { sparse: Sparse::Scan, ..DataOptions::default() },
    );
    let copied = copy_range(settings, (source, rest), (destination, offset + moved), nonzero)?;
    Ok(Bytes { shared: moved, ..copied })
}
