//! Making what a job wrote durable.
//!
//! A few entries are flushed one by one, which does not wait for other programs' data. Many are
//! left to one `syncfs` for each filesystem, which is far quicker than a journal commit each.
//! Where `syncfs` may be ignored or may hide a failure, every entry is flushed.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::LocalEntry;
use crate::lock::lock;
use crate::storage::{Filesystem, Mounts, OnDevice};
use crate::sys::{self, Errno, OFlags};

/// How many entries are flushed one by one before the rest are left to `syncfs`.
const ONE_BY_ONE: usize = 32;

#[derive(Default)]
pub(crate) struct Flusher {
    flushed: AtomicUsize,
    /// For each filesystem, a descriptor older than the writes whose errors it must report.
    deferred: Mutex<Vec<(u64, OwnedFd)>>,
}

impl Flusher {
    /// Flushes an open file or directory, now or in [`Self::finish`].
    pub fn flush(&self, mounts: &Mounts, (fd, device): OnDevice<'_>) -> sys::Result<()> {
        let filesystem = mounts.filesystem((fd, device));
        if self.flushed.fetch_add(1, Relaxed) >= ONE_BY_ONE && filesystem.has_truthful_syncfs() {
            let mut deferred = lock(&self.deferred);
            if deferred.iter().any(|(known, _)| *known == device) {
                return Ok(());
            }
            // Before Linux 5.8 `syncfs` did not report failed writes.
            if sys::kernel_version() >= (5, 8)
                && let Ok(fd) = fd.try_clone_to_owned()
            {
                // This also proves that the descriptor is one that can flush.
                sys::sync(fd.as_fd())?;
                deferred.push((device, fd));
                return Ok(());
            }
        }
        sys::sync(fd)
    }

    /// Flushes a directory's names and attributes.
    pub fn flush_directory(&self, mounts: &Mounts, dir: OnDevice<'_>) -> sys::Result<()> {
        match self.flush(mounts, dir) {
            // Some network filesystems cannot flush a directory; their changes are synchronous.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP)
                if !Filesystem::of(dir.0).is_ordinary() =>
            {
                Ok(())
            }
            // An `O_PATH` descriptor, of a directory that may be written but not read.
            Err(Errno::BADF) => sys::sync_everything(),
            result => result,
        }
    }

    /// Flushes the directory that holds `entry`, so that its name lasts.
    pub fn flush_parent(&self, mounts: &Mounts, entry: LocalEntry<'_>) -> sys::Result<()> {
        match sys::open(entry.parent.fd(), &entry.sibling(b".")?, OFlags::DIRECTORY) {
            Ok(dir) => {
                self.flush_directory(mounts, (dir.as_fd(), sys::stat(dir.as_fd())?.identity.device))
            }
            Err(Errno::ACCESS) => sys::sync_everything(),
            Err(errno) => Err(errno),
        }
    }

    /// Flushes everything that was deferred.
    pub fn finish(&self) -> sys::Result<()> {
        let deferred = std::mem::take(&mut *lock(&self.deferred));
        self.flushed.store(0, Relaxed);
        // Before Linux 5.17 `syncfs` did not report a failed journal, which `fsync` does.
        let flush = |fd| sys::sync_filesystem(fd).and_then(|()| sys::sync(fd));
        deferred.iter().try_for_each(|(_, fd)| flush(fd.as_fd()))
    }
}
