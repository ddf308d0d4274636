//! The space that a branch shares with nothing else, and so would free.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::layout::Layout;
use crate::error::{At, Result};
use crate::task::Task;
use crate::{files, sys};

pub(super) fn exclusive_bytes(layout: Layout<'_>, task: &Task<'_>) -> Result<u64> {
    let mut pending = layout.tablespace_copies()?;
    pending.extend([layout.data(), layout.staging(), layout.log_file(), layout.init_script()]);
    let mut total = 0;
    while let Some(path) = pending.pop() {
        task.check()?;
        match measure(&path, &mut pending) {
            // A running server removes files all the time.
            Err(error) if error.is_missing() => {}
            bytes => total += bytes?,
        }
    }
    Ok(total)
}

/// Measures one entry. What a directory holds is added to `pending`.
fn measure(path: &Path, pending: &mut Vec<PathBuf>) -> Result<u64> {
    let metadata = fs::symlink_metadata(path).at("stat", path)?;
    let allocated = metadata.blocks() * 512;
    if metadata.is_dir() {
        pending.extend(files::list(path)?);
    }
    if !metadata.is_file() || allocated == 0 {
        return Ok(allocated);
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path).at("open", path)?;
    match sys::unshared_bytes(&file) {
        // tmpfs, NFS and ZFS do not tell what is shared, so all of it counts.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOTTY)) => {
            Ok(allocated)
        }
        result => result.at("map the blocks of", path),
    }
}
