//! Telling the kernel's own disk filesystems from all others.

use std::os::fd::AsFd;

/// ext2 to ext4, XFS, Btrfs, tmpfs, ZFS, F2FS and bcachefs.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];

/// Whether `file` is on a filesystem that gives each file one device and inode number, under
/// whatever name and mount, and that caches what is read. Network, FUSE and overlay filesystems
/// promise neither.
pub fn is_local(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}
