//! Telling the kernel's own disk filesystems from all others.

use std::os::fd::AsFd;

use offcopy_core::unstable::Filesystem;

/// Whether `file` is on a filesystem that gives each file one device and inode number, under
/// whatever name and mount. Network, FUSE and overlay filesystems do not promise that.
pub fn is_local(file: impl AsFd) -> bool {
    let filesystem = Filesystem::of(file.as_fd());
    filesystem.is_ordinary() && filesystem.has_unique_inodes()
}
