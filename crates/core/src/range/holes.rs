//! The first step: finding what need not be copied.
//!
//! The map comes from `SEEK_DATA` and `SEEK_HOLE`. FIEMAP misses data that is still in the cache.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::{BLOCK, Result, Sparse, Transfer, fault};
use crate::error::{Cause, Operation};
use crate::storage::Filesystem;
use crate::sys::{self, Errno};

impl Transfer<'_> {
    /// Few blocks may also mean compression, so they only say that the map is worth asking for.
    pub(super) fn may_have_holes(&self) -> bool {
        let source = self.files.source_metadata;
        matches!(self.options.sparse, Sparse::Auto | Sparse::Always)
            && source.size > BLOCK
            && source.allocated < source.size
    }

    /// The first stretch of data in `range`; empty, at its end, if there is none.
    pub(super) fn next_data(&self, range: Range<u64>, has_map: &mut bool) -> Result<Range<u64>> {
        self.checkpoint()?;
        let source = self.files.source;
        let found = match self.files.route.hides_holes {
            true => Err(Errno::OPNOTSUPP),
            false => sys::next_data(source, range.start)
                .and_then(|start| Ok(start..sys::next_hole(source, start)?)),
        };
        match found {
            Ok(data) if data.start >= range.end => Ok(range.end..range.end),
            Ok(data) if data.start >= range.start && data.end > data.start => {
                self.avoid_preallocation(&range, &data);
                Ok(data.start..data.end.min(range.end))
            }
            // No more data, which is also what a file that was cut short answers.
            Err(Errno::NXIO) => match sys::stat(source) {
                Ok(now) if now.size >= range.end => Ok(range.end..range.end),
                Ok(_) => Err(fault(Operation::Read, Cause::Changed)),
                Err(errno) => Err(fault(Operation::Read, errno)),
            },
            // No map, or one that makes no sense. Reading will tell whether anything is wrong.
            _ => {
                *has_map = false;
                self.find_zeros.store(true, Relaxed);
                self.offload_refused.store(true, Relaxed);
                Ok(range)
            }
        }
    }

    /// XFS allocates ahead of a growing file and so fills its holes, but not inside its size.
    fn avoid_preallocation(&self, range: &Range<u64>, data: &Range<u64>) {
        let is_first = self.bytes.get().total() == 0;
        if self.files.route.destination == Filesystem::Xfs && is_first && data.end < range.end {
            let size = self.to(range.end.saturating_sub(BLOCK).max(range.start));
            if self.destination_size().is_ok_and(|now| now == 0) && self.shift == 0 {
                // A failure costs only space, and the writes will meet its cause.
                let _ = sys::resize(self.files.destination, size);
            }
        }
    }
}

/// Splits `data`, which starts at `offset` in a file, into runs of blocks that are all zeros
/// (`true`) and runs that are not.
pub(crate) fn runs(mut data: &[u8], mut offset: u64) -> impl Iterator<Item = (bool, &[u8])> {
    static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
    std::iter::from_fn(move || {
        let first = data.len().min((BLOCK - offset % BLOCK) as usize);
        let is_zero = |block: &[u8]| block == &ZEROS[..block.len()];
        let zero = is_zero(&data[..first]);
        let alike = data[first..].chunks(ZEROS.len()).take_while(|block| is_zero(block) == zero);
        let (run, rest) = data.split_at(first + alike.map(<[u8]>::len).sum::<usize>());
        data = rest;
        offset += run.len() as u64;
        (!run.is_empty()).then_some((zero, run))
    })
}
