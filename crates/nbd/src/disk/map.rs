//! Where a file has data and where it has holes.

use std::ops::Range;
use std::os::fd::AsFd;

use offcopy_core::Cause;
use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use rustix::io::Errno;

use super::file::Disk;
use crate::fault::Result;

/// A range of an image in one state. It begins where the one before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub end: u64,
    /// It has no storage, which says nothing about what it reads as.
    pub hole: bool,
    /// It reads as zeros.
    pub zero: bool,
}

impl Extent {
    /// An extent of data, which is a safe description of any range.
    pub fn data(end: u64) -> Self {
        Self { end, hole: false, zero: false }
    }
}

impl Disk {
    /// From one to `most` extents from the start of `range`. The last may end before or after it.
    pub fn extents(&self, range: Range<u64>, most: usize) -> Result<Vec<Extent>> {
        let (mut at, mut extents) = (range.start, Vec::new());
        while at < range.end && extents.len() < most {
            let extent = self.extent_at(at)?;
            at = extent.end;
            extents.push(extent);
        }
        Ok(extents)
    }

    fn extent_at(&self, at: u64) -> Result<Extent> {
        // SEEK_HOLE on tmpfs walks every page up to the hole, so asking again from each offset of a
        // long extent would take quadratic time. Calling a hole data is never wrong.
        let known = lock(&self.known_data).clone();
        if known.contains(&at) {
            return Ok(Extent::data(known.end));
        }
        let hole = |end: u64| Extent { end: end.min(self.size), hole: true, zero: true };
        let end = match sys::next_data(self.as_fd(), at) {
            Ok(start) if start > at => return Ok(hole(start)),
            Ok(_) => sys::next_hole(self.as_fd(), at).ok().filter(|end| *end > at),
            // No more data, which is also what a file that was cut short answers.
            Err(Errno::NXIO) if sys::stat(self.as_fd())?.size < self.size => {
                return Err(Cause::Changed.into());
            }
            Err(Errno::NXIO) => return Ok(hole(self.size)),
            // Block devices and some filesystems have no map.
            Err(_) => None,
        };
        let end = end.unwrap_or(self.size).min(self.size);
        *lock(&self.known_data) = at..end;
        Ok(Extent::data(end))
    }

    /// Notes that `range` may have become a hole.
    pub(super) fn forget_data(&self, range: &Range<u64>) {
        let mut known = lock(&self.known_data);
        if range.start < known.end && known.start < range.end {
            known.start = range.end;
        }
    }
}
