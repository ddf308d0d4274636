//! Reading the names of a directory, a part at a time.

use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use crate::listing::Listing;
use crate::lock::lock;
use crate::sys;

/// The order in which a listing gives its names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// As the filesystem gave them, which is what a network client prefetches for.
    Listed,
    /// By inode number, which is the order on a local disk.
    Inode,
    /// By inode number if there are enough names for the order to matter.
    InodeIfMany,
}

/// How far a directory has been listed.
#[derive(Default)]
pub(crate) struct Cursor(Mutex<Option<u64>>);

impl Cursor {
    pub fn is_at_start(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// Lists from the start next time.
    pub fn rewind(&self) {
        *lock(&self.0) = Some(0);
    }

    /// Reads the first names and goes back, so that the client keeps the listing that follows.
    ///
    /// A listing moves the directory's access time, which an NFS 4 server may count as a change.
    /// The client would notice that at the first removal, and then look each name up again. A
    /// second listing moves nothing.
    pub fn settle_access_time(&self, dir: BorrowedFd<'_>) -> sys::Result<()> {
        let mut names = 0;
        sys::list(dir, |_| names += 1)?;
        self.rewind();
        // This costs two requests, and saves one for each name.
        if names > 3 {
            sys::stat_uncached(dir, c"", true)?;
        }
        Ok(())
    }

    /// Lists about `most_memory` bytes' worth of names, and says whether more may follow.
    pub fn read(
        &self,
        dir: BorrowedFd<'_>,
        most_memory: usize,
        order: Order,
    ) -> sys::Result<(Listing, bool)> {
        let mut position = lock(&self.0);
        // The directory may have been closed and reopened since the last part.
        if let Some(position) = *position {
            sys::seek_listing(dir, position)?;
        }
        let mut listing = Listing::default();
        let mut inodes = Vec::new();
        let more = loop {
            let reached = sys::list(dir, |listed| {
                listing.push(listed.name, listed.kind);
                if order != Order::Listed {
                    inodes.push((listed.inode, inodes.len() as u32));
                }
            })?;
            *position = reached.or(*position);
            if reached.is_none() || listing.memory() >= most_memory {
                break reached.is_some();
            }
        };
        if order == Order::Inode || (order == Order::InodeIfMany && listing.len() > 1000) {
            inodes.sort_unstable();
            listing.reorder(inodes.iter().map(|&(_, at)| at as usize));
        }
        Ok((listing, more))
    }
}
