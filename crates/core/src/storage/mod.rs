//! What a mount is, what it can do, and what it has refused.
//!
//! Knowledge lasts for one operation. A refusal that describes the filesystems is remembered for
//! that pair of them; one that may describe a single file is not.

pub(crate) mod ceph;
mod route;

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use route::{NoOffload, Route, Side};

use crate::run::lock;
use crate::sys;

/// A kind of filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filesystem {
    Ext,
    Xfs,
    Btrfs,
    Zfs,
    Tmpfs,
    /// Another local filesystem with holes and true sizes, such as F2FS or overlayfs.
    OtherLocal,
    Nfs,
    Smb,
    Ceph,
    /// Lustre, GPFS, BeeGFS and their like.
    Cluster,
    /// FUSE and 9P: anything may be behind them.
    Fuse,
    /// Everything else, procfs and FAT among it. Nothing is assumed.
    Unknown,
}

impl Filesystem {
    pub fn of(fd: BorrowedFd<'_>) -> Self {
        match sys::filesystem_magic(fd).unwrap_or(0) {
            0xEF53 => Self::Ext,
            0x5846_5342 => Self::Xfs,
            0x9123_683E => Self::Btrfs,
            0x2FC1_2FC1 => Self::Zfs,
            0x0102_1994 => Self::Tmpfs,
            // F2FS, bcachefs, overlayfs, SquashFS, EROFS
            0xF2F5_2010 | 0xCA45_1A4E | 0x794C_7630 | 0x7371_7368 | 0xE0F5_E1E2 => Self::OtherLocal,
            0x6969 => Self::Nfs,
            0xFF53_4D42 | 0xFE53_4D42 => Self::Smb,
            0x00C3_6400 => Self::Ceph,
            // Lustre, GPFS, BeeGFS, PanFS, GFS2, OCFS2, ScoutFS, kAFS
            0x0BD0_0BD0 | 0x4750_4653 | 0x1983_0326 | 0xAAD7_AAEA | 0x0116_1970 | 0x7461_636F
            | 0x554F_4353 | 0x6B41_4653 => Self::Cluster,
            0x6573_5546 | 0x0102_1997 => Self::Fuse,
            _ => Self::Unknown,
        }
    }

    /// Whether calls are likely to wait for a server.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Nfs | Self::Smb | Self::Ceph | Self::Cluster | Self::Fuse)
    }

    /// Whether it is local and a file's size is the number of bytes that can be read from it.
    pub fn is_ordinary(self) -> bool {
        !self.is_remote() && self != Self::Unknown
    }

    /// Whether `syncfs` reports a write that has failed. overlayfs does not pass on what its upper
    /// layer has recorded, and ZFS before mid-2025 says that all is well on a suspended pool.
    pub fn has_truthful_syncfs(self) -> bool {
        matches!(self, Self::Ext | Self::Xfs | Self::Btrfs | Self::Tmpfs)
    }

    /// Whether creating an uncached name costs a lookup under the directory's lock. The NFS, SMB
    /// and CephFS clients fold that lookup into the request.
    pub fn looks_up_under_lock(self) -> bool {
        self == Self::Fuse
    }

    /// Whether removing a name that was just listed does. CephFS forgets its listing at the first
    /// removal, and NFS learns only the first few names from one.
    pub fn looks_up_to_remove(self) -> bool {
        matches!(self, Self::Fuse | Self::Ceph | Self::Nfs)
    }

    /// Whether a file may be written out of order. Object stores behind FUSE refuse that, and
    /// FAT and SMB fill the gaps with zeros first.
    pub fn takes_scattered_writes(self) -> bool {
        !matches!(self, Self::Fuse | Self::Smb | Self::Unknown)
    }
}

/// An open file or directory and the device that it is on.
pub(crate) type OnDevice<'a> = (BorrowedFd<'a>, u64);

/// The filesystems that an operation has met.
#[derive(Default)]
pub(crate) struct Mounts {
    filesystems: Mutex<Vec<(u64, Arc<OnceLock<Filesystem>>)>>,
    routes: Mutex<Vec<Arc<Route>>>,
    any_remote: AtomicBool,
}

impl Mounts {
    pub fn filesystem(&self, (fd, device): OnDevice<'_>) -> Filesystem {
        let mut known = lock(&self.filesystems);
        let index = known.iter().position(|(known, _)| *known == device).unwrap_or_else(|| {
            known.push((device, Arc::default()));
            known.len() - 1
        });
        let cell = Arc::clone(&known[index].1);
        // Asking may take a round trip, which must not hold up work on other filesystems.
        drop(known);
        *cell.get_or_init(|| {
            let filesystem = Filesystem::of(fd);
            self.any_remote.fetch_or(filesystem.is_remote(), Relaxed);
            filesystem
        })
    }

    /// The route between two files. `last` saves the search when it is the same as before.
    pub fn route<'r>(
        &self,
        source: OnDevice<'_>,
        destination: OnDevice<'_>,
        last: &'r mut Option<Arc<Route>>,
    ) -> &'r Route {
        let devices = (source.1, destination.1);
        last.take_if(|route| route.devices != devices);
        last.get_or_insert_with(|| {
            let filesystems = (self.filesystem(source), self.filesystem(destination));
            let mut routes = lock(&self.routes);
            routes.iter().find(|route| route.devices == devices).cloned().unwrap_or_else(|| {
                let from = Side::new(source.0, filesystems.0);
                let to = Side::new(destination.0, filesystems.1);
                let route = Arc::new(Route::new(devices, &from, &to));
                routes.push(Arc::clone(&route));
                route
            })
        })
    }

    pub fn any_remote(&self) -> bool {
        self.any_remote.load(Relaxed)
    }
}
