//! A pair of a source and a destination filesystem, and which steps are ruled out between them.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;

use super::{Filesystem, Mount, ceph};
use crate::sys::{self, MountInfo};

/// Why `copy_file_range` is not tried on a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoOffload {
    /// On CephFS before Linux 5.6 it loses data once a file has been truncated.
    OldKernel,
    DifferentStorage,
    // In the remaining cases the call would succeed, by reading and writing on a single thread.
    NoCopyfrom,
    CephFuse,
    OldNfs,
}

pub(crate) struct Route {
    pub(super) devices: (u64, u64),
    pub source: Filesystem,
    pub destination: Filesystem,
    /// Whether a file may be written out of order.
    pub takes_scattered_writes: bool,
    /// Whether `SEEK_HOLE` is known to call every hole data.
    pub hides_holes: bool,
    pub share_refused: AtomicBool,
    pub offload_refused: AtomicBool,
}

/// One end of a route.
pub(crate) struct Side<'a> {
    fd: BorrowedFd<'a>,
    filesystem: Filesystem,
    mount: Option<&'a MountInfo>,
}

fn is_ceph_fuse(mount: &MountInfo) -> bool {
    mount.kind == "fuse.ceph-fuse"
}

/// Those versions have no CLONE, COPY or SEEK.
fn is_nfs_before_4_2(mount: &MountInfo) -> bool {
    mount.kind.starts_with("nfs") && mount.option("vers").is_some_and(|version| version < "4.2")
}

impl<'a> Side<'a> {
    pub fn new(fd: BorrowedFd<'a>, mount: &'a Mount) -> Self {
        Self { fd, filesystem: mount.filesystem, mount: mount.info.as_ref() }
    }

    fn is(&self, test: impl FnOnce(&MountInfo) -> bool) -> bool {
        self.mount.is_some_and(test)
    }

    /// What rules out offload from this side to another before any file is tried.
    pub fn no_offload_to(&self, to: &Side<'_>) -> Option<NoOffload> {
        let to_ceph = to.filesystem == Filesystem::Ceph;
        let either = |test: fn(&MountInfo) -> bool| self.is(test) || to.is(test);
        if to_ceph && sys::kernel_version() < (5, 6) && !sys::kernel_is_rhel_8() {
            Some(NoOffload::OldKernel)
        } else if either(is_ceph_fuse) {
            Some(NoOffload::CephFuse)
        } else if either(is_nfs_before_4_2) {
            Some(NoOffload::OldNfs)
        } else if !to_ceph {
            None
        } else if self.filesystem != Filesystem::Ceph || ceph::clusters_differ(self.fd, to.fd) {
            Some(NoOffload::DifferentStorage)
        } else {
            // Of two mounts, the kernel asks the source's.
            self.is(|mount| mount.option("copyfrom").is_none()).then_some(NoOffload::NoCopyfrom)
        }
    }
}

impl Route {
    pub(super) fn new(devices: (u64, u64), from: &Side<'_>, to: &Side<'_>) -> Self {
        let cannot_share =
            matches!(to.filesystem, Filesystem::Ext | Filesystem::Tmpfs | Filesystem::Ceph);
        Self {
            devices,
            source: from.filesystem,
            destination: to.filesystem,
            takes_scattered_writes: to.filesystem.takes_scattered_writes() || to.is(is_ceph_fuse),
            hides_holes: from.is(is_nfs_before_4_2),
            share_refused: cannot_share.into(),
            offload_refused: from.no_offload_to(to).is_some().into(),
        }
    }

    pub fn is_within_one_filesystem(&self) -> bool {
        self.devices.0 == self.devices.1
    }
}
