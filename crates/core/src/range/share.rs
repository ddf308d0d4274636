//! The second step: pointing the destination at the source's blocks.

use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use super::{BLOCK, Buffer, Fault, Reflink, Result, Sparse, Transfer, fault};
use crate::error::Operation;
use crate::run::Step;
use crate::storage::Filesystem;
use crate::sys::{self, Errno};

/// A smaller file is copied sooner than ZFS writes its pool out.
const WORTH_WAITING: u64 = 1 << 20;

/// Waits until ZFS can clone a file that was just written. That takes its blocks' being in their
/// final place, which `fsync` does not bring about and asking for a hole does.
pub(crate) fn wait_for_zfs(file: BorrowedFd<'_>) {
    // If this fails, so does the clone, which is then dealt with.
    let _ = sys::next_hole(file, 0);
}

impl Transfer<'_> {
    fn is_from_zfs(&self) -> bool {
        self.files.route.source == Filesystem::Zfs
    }

    /// The unit in which the source can be shared. On ZFS that is a record, of 128 KiB by default.
    fn share_block(&self) -> u64 {
        let record = self.is_from_zfs().then(|| sys::block_size(self.files.source).ok()).flatten();
        // The one record of a short file may have any size.
        record.filter(|&record| record > BLOCK && record.is_power_of_two()).unwrap_or(BLOCK)
    }

    /// Makes a call that clones, and makes it again if it came too early for ZFS.
    fn clone_when_ready(&self, clone: impl Fn() -> sys::Result<()>) -> sys::Result<()> {
        let is_worth_waiting = self.options.reflink == Reflink::Always
            || self.files.source_metadata.size >= WORTH_WAITING;
        match clone() {
            // It says EINVAL if only the start of the range was ready.
            Err(Errno::AGAIN | Errno::INVAL) if self.is_from_zfs() && is_worth_waiting => {
                wait_for_zfs(self.files.source);
                clone()
            }
            cloned => cloned,
        }
    }

    fn may_share(&self) -> bool {
        match self.options.reflink {
            Reflink::Always => true,
            Reflink::Never => false,
            Reflink::Auto => {
                !self.options.is_across_mounts
                    && matches!(self.options.sparse, Sparse::Auto | Sparse::Always)
                    && self.files.seekable
                    && !self.files.route.share_refused.load(Relaxed)
            }
        }
    }

    /// Shares a whole file, and says whether that worked.
    pub(super) fn share_whole(&self, size: u64) -> Result<bool> {
        if !self.may_share() || (size == 0 && self.options.reflink != Reflink::Always) {
            return Ok(false);
        }
        // Leading ranges go in short calls; one last call takes whatever the size is by then.
        if self.options.longest_call.is_some_and(|longest| size > longest) {
            return self.share_in_parts(size);
        }
        match self.clone_when_ready(|| sys::clone_file(self.files.source, self.files.destination)) {
            Ok(()) => {
                self.count(Step::Share, size);
                Ok(true)
            }
            Err(errno) => self.refused(errno).map(|()| false),
        }
    }

    fn share_in_parts(&self, size: u64) -> Result<bool> {
        let block = self.share_block();
        let reached = self.share_range(0..size / block * block)?;
        if reached == 0 {
            return Ok(false);
        }
        if self.copy(reached..size, &mut Buffer::default())? < size {
            self.check_not_shrunk(size)?;
        }
        self.extend_to(size).map(|()| true)
    }

    /// The part of a range that can be shared: whole blocks, at the same place in a block on
    /// both sides.
    pub(super) fn shareable(&self, range: &Range<u64>) -> Range<u64> {
        if self.options.reflink == Reflink::Always {
            return range.clone();
        }
        let block = self.share_block();
        if !self.may_share() || !self.shift.is_multiple_of(block) {
            return 0..0;
        }
        // A file's last, partial block can be shared if it also ends the destination.
        let ends_both = range.end == self.files.source_metadata.size
            && self.destination_size().is_ok_and(|size| size <= self.to(range.end));
        let end = if ends_both { range.end } else { range.end / block * block };
        range.start.next_multiple_of(block)..end
    }

    /// Shares as much of a range as the storage will. Returns where it ended.
    pub(super) fn share_range(&self, range: Range<u64>) -> Result<u64> {
        let whole_blocks = |len: u64| len.next_multiple_of(self.share_block());
        let longest = self.options.longest_call.map_or(u64::MAX, whole_blocks);
        let mut at = range.start;
        while let Some(len) = NonZeroU64::new((range.end - at).min(longest)) {
            self.checkpoint()?;
            let (from, to) = ((self.files.source, at), (self.files.destination, self.to(at)));
            if let Err(errno) = self.clone_when_ready(|| sys::clone_range(from, to, len)) {
                return self.refused(errno).map(|()| at);
            }
            at += len.get();
            self.written_to.fetch_max(at, Relaxed);
            self.count(Step::Share, len.get());
        }
        Ok(at)
    }

    /// Decides whether a failed clone lets the copy go on by other steps.
    fn refused(&self, errno: Errno) -> Result<()> {
        // These may come midway and leave the destination's contents undefined.
        let broke = matches!(errno, Errno::IO | Errno::NOMEM | Errno::NOSPC | Errno::DQUOT);
        if broke || self.options.reflink == Reflink::Always {
            return Err(Fault { detail: self.explain(errno), ..fault(Operation::Share, errno) });
        }
        // EINVAL is not among them: Btrfs says it of single files.
        if matches!(errno, Errno::XDEV | Errno::OPNOTSUPP | Errno::NOTTY | Errno::NOSYS) {
            self.files.route.share_refused.store(true, Relaxed);
        }
        Ok(())
    }

    fn explain(&self, errno: Errno) -> Option<&'static str> {
        Some(match (errno, self.files.route.destination) {
            (Errno::INVAL, Filesystem::Btrfs) => {
                "Btrfs shares nothing between files that differ in the no-COW flag, see lsattr"
            }
            (Errno::OPNOTSUPP, Filesystem::Xfs) => "this XFS was made without reflink=1",
            (Errno::OPNOTSUPP, Filesystem::Nfs) => "it takes NFS 4.2 and a server that can clone",
            (Errno::OPNOTSUPP, Filesystem::Zfs) => {
                "it takes zfs_bclone_enabled=1 and a pool with feature@block_cloning"
            }
            (Errno::AGAIN, Filesystem::Zfs) => "ZFS does not clone a file that was just written",
            (Errno::INVAL, Filesystem::Zfs) => "ZFS shares only whole records of one size",
            _ => return None,
        })
    }
}
