//! What the steps of a join share.

use std::os::fd::BorrowedFd;
use std::path::Path;

use super::ConcatOptions;
use super::failure::On;
use super::intent::Stamp;
use crate::dir::c_path;
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::metadata::Metadata;
use crate::sys;

pub(super) struct Joiner<'a> {
    pub engine: &'a Engine<'a>,
    pub options: &'a ConcatOptions,
}

impl Joiner<'_> {
    pub fn flush_directory(&self, dir: BorrowedFd<'_>, shown: &Path) -> Result<()> {
        let Engine { flusher, run, .. } = self.engine;
        sys::stat(dir)
            .and_then(|metadata| {
                flusher.flush_directory(&run.mounts, (dir, metadata.identity.device))
            })
            .and_then(|()| flusher.finish())
            .on(Operation::Flush, shown)
    }

    /// Whether the file at `path`, whose metadata is `now`, is as `stamp` recorded it.
    pub fn is_unchanged(&self, path: &Path, stamp: &Stamp, now: &Metadata) -> bool {
        stamp.fits(now, self.has_lasting_inode(path, now))
    }

    /// Whether the file at `path`, which has this metadata, keeps its inode number.
    pub fn has_lasting_inode(&self, path: &Path, metadata: &Metadata) -> bool {
        let (dirs, name) = (&self.engine.dirs, c_path(path, Operation::Stat).unwrap_or_default());
        dirs.mount_of(dirs.working().entry(&name), metadata).filesystem.has_lasting_inodes()
    }
}
