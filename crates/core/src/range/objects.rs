//! Offload on CephFS, whose storage nodes copy whole objects. The kernel asks them for one at a
//! time, so each object gets a call of its own and many threads make the calls.
//!
//! Invariants, each for a fault of the kernel's client:
//! - A call starts on an object boundary in both files. One that does not overwrites the wrong
//!   bytes when the stripe unit is smaller than the object.
//! - No call extends the destination while another may run. Each would set the size to its own
//!   end without a lock, and a slow one would cut off the work of the others.
//! - An object that was never written fails with `ENOENT`, which is no failure of the copy.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::window::last_piece;
use super::{Buffer, Result, Transfer, fault};
use crate::error::Operation;
use crate::storage::{Filesystem, ceph};
use crate::sys::{self, Errno};

impl Transfer<'_> {
    /// Copies a range up to the end of its last whole object. Returns where it ended.
    pub(super) fn offload_objects(&self, range: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        match self.object_size(&range) {
            Some(size) => self.copy_objects(range, size, buffer),
            None => Ok(range.start),
        }
    }

    /// Readies an empty destination for the whole source, and returns the size of the objects
    /// that will be offloaded. Whoever sizes the destination or copies in stretches asks first.
    pub fn prepare_objects(&self) -> Option<u64> {
        let on_ceph = self.files.route.destination == Filesystem::Ceph;
        on_ceph.then(|| self.object_size(&(0..self.files.source_metadata.size)))?
    }

    /// The size of the objects that both files have, once an empty destination has been given
    /// the source's layout if that lets some of `range` be offloaded.
    fn object_size(&self, range: &Range<u64>) -> Option<u64> {
        if !self.may_offload() || range.end - range.start < ceph::SMALLEST_OBJECT {
            return None;
        }
        let adopt = |size| {
            !self.whole_objects(range, size).is_empty()
                && self.destination_size().is_ok_and(|now| now == 0)
        };
        ceph::common_object_size(self.files.source, self.files.destination, adopt).ok()
    }

    /// The part of a range that is made of whole objects on both sides.
    fn whole_objects(&self, range: &Range<u64>, size: u64) -> Range<u64> {
        let start = range.start.next_multiple_of(size);
        let aligned = self.to(start).is_multiple_of(size);
        if aligned { start..range.end / size * size } else { 0..0 }
    }

    fn copy_objects(&self, range: Range<u64>, size: u64, buffer: &mut Buffer) -> Result<u64> {
        let objects = self.whole_objects(&range, size);
        if objects.is_empty() {
            return Ok(range.start);
        }
        let reached = self.stream(range.start..objects.start, buffer)?;
        if reached < objects.start {
            return Ok(reached);
        }
        let objects = self.make_room(objects, size)?;
        if objects.is_empty() {
            return Ok(reached);
        }
        // What is left over is written last, but can be read meanwhile.
        sys::read_ahead(self.files.source, objects.end, range.end - objects.end);
        let copy = |object, buffer: &mut Buffer| self.copy_object(object, buffer);
        self.flow.requests(self.run).spread(objects, size, buffer, copy)
    }

    /// Extends the destination over objects that are to be copied at once, but never to the size
    /// that the whole source has. Returns the objects that are then safe to copy.
    fn make_room(&self, objects: Range<u64>, size: u64) -> Result<Range<u64>> {
        if self.destination_size()? >= self.to(objects.end) {
            return Ok(objects);
        }
        let last = last_piece(&objects, size);
        if self.is_only_writer {
            // The last object's call is alone, so it may extend the file.
            if last.start > objects.start {
                self.extend_to(last.start)?;
            }
            return Ok(objects);
        }
        // Others may be extending the file too. Only a write never makes it shorter.
        let ends_source = objects.end == self.files.source_metadata.size;
        let objects = objects.start..if ends_source { last.start } else { objects.end };
        if !objects.is_empty() {
            self.write_all_at(&[0], objects.end - 1)?;
        }
        Ok(objects)
    }

    /// Copies one object, by reading and writing whatever the storage nodes do not.
    fn copy_object(&self, object: Range<u64>, buffer: &mut Buffer) -> Result<u64> {
        let mut at = object.start;
        if self.may_offload() {
            let len = object.end - at;
            match self.metered(len, || self.offload_once(at, len))? {
                Ok(copied) => at += copied,
                Err(errno @ (Errno::NOSPC | Errno::DQUOT)) => {
                    return Err(fault(Operation::Write, errno));
                }
                // Nothing else shows a hole on CephFS. Reading confirms it, and moves no data.
                Err(Errno::NOENT) => self.find_zeros.store(true, Relaxed),
                Err(_) => self.offload_refused.store(true, Relaxed),
            }
        }
        self.stream(at..object.end, buffer)
    }
}

#[cfg(test)]
mod tests;
