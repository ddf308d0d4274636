//! The operations on trees.

use std::path::Path;

use super::Job;
use crate::error::Error;
use crate::ops::{
    self, CompareOptions, CompareReport, CopyOptions, MoveOptions, ProbeOptions, ProbeReport,
    RemoveOptions, SyncOptions, SyncReport,
};
use crate::report::Report;

impl Job<'_> {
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
}
