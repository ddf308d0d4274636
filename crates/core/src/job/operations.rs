//! The operations, each a method of [`Job`].

use std::ops::Range;
use std::path::Path;

use super::Job;
use crate::error::Error;
use crate::ops::{
    self, CompareOptions, CompareReport, ConcatOptions, CopyOptions, MoveOptions, OpenFile,
    ProbeOptions, ProbeReport, RemoveOptions, SourceTree, SyncOptions, SyncReport,
};
use crate::report::{Bytes, Report};

impl Job<'_> {
    /// Compares two files or two trees, reading every byte.
    ///
    /// The two operands are followed if they are symbolic links, and read if they are pipes or
    /// devices. Inside a tree neither happens.
    pub fn compare(
        &self,
        first: impl AsRef<Path>,
        second: impl AsRef<Path>,
        options: &CompareOptions,
    ) -> CompareReport {
        let (paths, mut found) = ([first.as_ref(), second.as_ref()], CompareReport::default());
        let report =
            self.alone().run(|coordinator| found = ops::compare(coordinator, paths, options));
        CompareReport { report, ..found }
    }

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

    /// Copies `source` so that the copy is named `destination`.
    ///
    /// A directory is merged into one that exists, and a file is overwritten in place, unless the
    /// [policy](crate::Policy::conflict) says otherwise. A file has its final size only once all its data
    /// is there.
    pub fn copy(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &CopyOptions,
    ) -> Report {
        self.copy_all([(source, destination)], options)
    }

    /// Copies several sources in one job, which keeps hard links among them. Pairs whose paths
    /// collide go in order.
    pub fn copy_all(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
        options: &CopyOptions,
    ) -> Report {
        self.run(|coordinator| ops::copy(coordinator, pairs, options))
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

    /// Tries each step of a copy from `source` to `destination`, with scratch files that it removes.
    ///
    /// Each may be a directory or a file, and the destination need not exist yet. A source that
    /// is a file, or that cannot be written to, is only read.
    pub fn probe(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &ProbeOptions,
    ) -> Result<ProbeReport, Error> {
        ops::probe(&self.settings, [source.as_ref(), destination.as_ref()], options)
    }

    /// Removes a file, a link or, if the options say so, a tree.
    ///
    /// Links are never followed. The root directory, `.` and `..` are refused.
    pub fn remove(&self, path: impl AsRef<Path>, options: &RemoveOptions) -> Report {
        self.remove_all([path], options)
    }

    /// Removes several paths in one job. If one lies inside another they go in order.
    pub fn remove_all(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &RemoveOptions,
    ) -> Report {
        self.run(|coordinator| ops::remove(coordinator, paths, options))
    }

    /// Moves `source` so that it is named `destination`.
    ///
    /// Across filesystems it is copied under a hidden name with all that can be kept, made
    /// durable and renamed into place. Only then are the entries removed that were copied and have
    /// not changed since; the others stay, and are reported. A policy's filter is asked about the
    /// source alone, not about what is in it.
    pub fn move_to(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &MoveOptions,
    ) -> Report {
        self.move_all([(source, destination)], options)
    }

    /// Moves several sources in one job, which keeps hard links among them.
    pub fn move_all(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
        options: &MoveOptions,
    ) -> Report {
        self.alone().run(|coordinator| ops::rename(coordinator, pairs, options))
    }

    /// Makes `destination` equal to `source`, with [everything](crate::Preserve::all) kept.
    ///
    /// Both are directories, or neither is; the destination need not exist. Files whose size and
    /// time match keep their data, and the others are replaced atomically. After an interruption,
    /// running it again finishes the job. Trees that overlap are refused.
    ///
    /// A [policy](crate::Policy)'s filter is asked about entries of the source and about those to
    /// be deleted, and its `conflict` about those to be replaced. Each change is an
    /// [`Event::Changed`](crate::Event::Changed).
    ///
    /// ```
    /// use offcopy_core::{CompareOptions, Job, SyncOptions};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let (old, new) = (scratch.path().join("old"), scratch.path().join("new"));
    /// # std::fs::create_dir(&old)?;
    /// # std::fs::write(old.join("notes"), "text")?;
    /// let synced = Job::new().sync(&old, &new, &SyncOptions::new().delete(true));
    /// assert_eq!((synced.created, synced.report.is_success()), (2, true));
    /// assert!(Job::new().compare(&old, &new, &CompareOptions::new().metadata(true)).is_equal());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sync(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &SyncOptions,
    ) -> SyncReport {
        let (paths, mut synced) = ([source.as_ref(), destination.as_ref()], SyncReport::default());
        let report = self.run(|coordinator| synced = ops::sync(coordinator, paths, options));
        SyncReport { report, ..synced }
    }

    /// Syncs paths of several directories into the directory `destination`, as rsync does with its
    /// operands. [`SyncOptions::only`] does not apply.
    ///
    /// Directories of one name are merged, and otherwise the first source that has a name wins.
    /// Entries are deleted only in directories that are taken with all their contents. A single
    /// file gets the name `destination` itself, unless that is a directory or ends in a slash.
    ///
    /// ```
    /// use offcopy_core::{Job, Selection, SourceTree, SyncOptions};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let (home, backup) = (scratch.path().join("home"), scratch.path().join("backup"));
    /// # std::fs::create_dir_all(home.join("ann/mail"))?;
    /// let mail = SourceTree::new(&home, Selection::new(["ann/mail"])?.recursive(true));
    /// Job::new().sync_all(&[mail], &backup, &SyncOptions::new()).report.into_result()?;
    /// assert!(backup.join("ann/mail").is_dir());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sync_all(
        &self,
        sources: &[SourceTree],
        destination: impl AsRef<Path>,
        options: &SyncOptions,
    ) -> SyncReport {
        let (operands, mut synced) = ((sources, destination.as_ref()), SyncReport::default());
        let options = options.clone().only(None);
        let report = self.alone().run(|it| synced = ops::sync_all(it, operands, &options));
        SyncReport { report, ..synced }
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
