//! The operations on single files.

use std::ops::Range;
use std::path::Path;

use super::Job;
use crate::error::Error;
use crate::ops::{self, ConcatOptions, CopyOptions, OpenFile};
use crate::report::{Bytes, Report};

impl Job<'_> {
    /// Joins `parts`, in order, into the file `destination`, which appears whole or not at all.
    ///
    /// A file that has the name is replaced and passes on its permissions; it may be one of the
    /// parts. Symbolic links are followed, and a pipe or a device is written into. A part that
    /// cannot be read or that changes meanwhile fails the whole join, whatever the policy says.
    /// The report counts the parts as its files.
    pub fn concat(
        &self,
        parts: &[impl AsRef<Path>],
        destination: impl AsRef<Path>,
        options: &ConcatOptions,
    ) -> Report {
        let paths: Vec<&Path> = parts.iter().map(AsRef::as_ref).collect();
        ops::concat(&self.settings, &paths, destination.as_ref(), options)
    }

    /// Writes `parts`, in order, at the position of an open file, pipe or device, and moves the
    /// position on. At the end of a regular file that is not in append mode, blocks are shared and
    /// holes kept. [`ConcatOptions::consume`] is refused.
    pub fn concat_into(
        &self,
        parts: &[impl AsRef<Path>],
        destination: OpenFile<'_>,
        options: &ConcatOptions,
    ) -> Report {
        let paths: Vec<&Path> = parts.iter().map(AsRef::as_ref).collect();
        ops::concat_into(&self.settings, &paths, destination, options)
    }

    /// Copies `range` of `source` to `offset` in `destination`, and says how the bytes got there.
    ///
    /// Holes are skipped, so that part of the destination must read as zeros, unless the options
    /// say [`Sparse::Never`](crate::Sparse::Never). The destination grows to the end of the range
    /// and must not be in append mode. The source's file position may move. Of the options, only
    /// those about data apply; flushing and closing are left to the caller.
    ///
    /// Before copying several ranges into one file at the same time, give it its size.
    ///
    /// A source that ends before the range does fails with [`Cause::Changed`](crate::Cause::Changed).
    pub fn copy_range(
        &self,
        source: OpenFile<'_>,
        range: Range<u64>,
        destination: OpenFile<'_>,
        offset: u64,
        options: &CopyOptions,
    ) -> Result<Bytes, Error> {
        ops::copy_range(&self.settings, (source, range), (destination, offset), options.data)
    }
}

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
) -> Result<Bytes, Error> {
    ops::move_range(&job.settings, (source, range), (destination, offset))
}
