//! The kinds of filesystem, and what is known of each from its type alone.

use std::os::fd::BorrowedFd;

use crate::sys;

/// A kind of filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// ext2, ext3 and ext4.
    Ext,
    /// XFS.
    Xfs,
    /// Btrfs.
    Btrfs,
    /// OpenZFS.
    Zfs,
    /// bcachefs.
    Bcachefs,
    /// tmpfs, which is in memory.
    Tmpfs,
    /// Another local filesystem with holes and true sizes, such as F2FS.
    OtherLocal,
    /// overlayfs.
    Overlay,
    /// NFS of any version, through the kernel's client.
    Nfs,
    /// SMB of any version, through the kernel's client.
    Smb,
    /// CephFS through the kernel's client. ceph-fuse is [`Self::Fuse`].
    Ceph,
    /// Lustre, GPFS, BeeGFS and their like.
    Cluster,
    /// FUSE, and the shares of a virtual machine's host: anything may be behind them.
    Fuse,
    /// Everything else, procfs and FAT among it. Nothing is assumed.
    Unknown,
}

impl Filesystem {
    /// The kind that holds an open file or directory; `Unknown` if the kernel does not say.
    pub fn of(fd: BorrowedFd<'_>) -> Self {
        Self::with_magic(sys::filesystem_magic(fd).unwrap_or(0))
    }

    fn with_magic(magic: u32) -> Self {
        match magic {
            0xEF53 => Self::Ext,
            0x5846_5342 => Self::Xfs,
            0x9123_683E => Self::Btrfs,
            0x2FC1_2FC1 => Self::Zfs,
            0x0102_1994 => Self::Tmpfs,
            0xCA45_1A4E => Self::Bcachefs,
            // F2FS, SquashFS, EROFS
            0xF2F5_2010 | 0x7371_7368 | 0xE0F5_E1E2 => Self::OtherLocal,
            0x794C_7630 => Self::Overlay,
            0x6969 => Self::Nfs,
            0xFF53_4D42 | 0xFE53_4D42 => Self::Smb,
            0x00C3_6400 => Self::Ceph,
            // Lustre, GPFS, BeeGFS, PanFS, GFS2, OCFS2, ScoutFS, kAFS
            0x0BD0_0BD0 | 0x4750_4653 | 0x1983_0326 | 0xAAD7_AAEA | 0x0116_1970 | 0x7461_636F
            | 0x554F_4353 | 0x6B41_4653 => Self::Cluster,
            // Weka, OpenAFS, StorNext
            0x1803_1977 | 0x5346_414F | 0xBEEF_DEAD => Self::Cluster,
            // FUSE, 9P, vboxsf
            0x6573_5546 | 0x0102_1997 | 0x786F_4256 => Self::Fuse,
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

    /// Whether the order of its inode numbers is the order on a disk.
    pub fn is_on_disk(self) -> bool {
        self.is_ordinary() && self != Self::Tmpfs
    }

    /// Whether it can be relied on for modes, times, links of both kinds and renames. On the
    /// others, each of those has to be tried.
    pub fn is_posix(self) -> bool {
        !matches!(self, Self::Fuse | Self::Smb | Self::Unknown)
    }

    /// Whether equal device and inode numbers mean one file. Btrfs subvolumes repeat numbers, and
    /// NFS, FUSE and overlayfs can show them all as one device. bcachefs does so with its snapshots.
    pub fn has_unique_inodes(self) -> bool {
        self.has_lasting_inodes() && !matches!(self, Self::Nfs | Self::Bcachefs)
    }

    /// Whether a snapshot repeats the inode numbers of what it was taken from.
    pub fn has_snapshots(self) -> bool {
        matches!(self, Self::Btrfs | Self::Zfs | Self::Bcachefs)
    }

    /// Whether a file has one inode number, under every name and at all times. FAT, SMB and many
    /// FUSE clients make numbers up, and overlayfs does for directories.
    pub fn has_lasting_inodes(self) -> bool {
        self.is_posix() && self != Self::Overlay
    }

    /// The most names that a file can have, if the type says.
    pub fn most_links(self) -> Option<u64> {
        match self {
            Self::Ext => Some(65_000),
            Self::Btrfs => Some(65_535),
            _ => self.is_ordinary().then_some(u64::MAX),
        }
    }

    /// Whether a file handle is the server's own name for a file. FUSE makes up one for each path.
    pub fn has_true_handles(self) -> bool {
        self == Self::Nfs
    }

    /// Whether a call that reports a failure may have worked. A client sends a request again when
    /// the reply is lost, and the server then finds the name already made or gone.
    pub fn may_lose_replies(self) -> bool {
        !self.is_ordinary()
    }

    /// Whether `O_EXCL` costs a round trip under the directory's lock. An NFS server keeps the
    /// request's verifier in the file's times, which the client then has to set again.
    pub fn charges_for_exclusive(self) -> bool {
        self == Self::Nfs
    }

    /// Whether a file may be uploaded, and stamped with the time, only when it is closed.
    pub fn uploads_on_close(self) -> bool {
        self == Self::Fuse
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

    /// Whether removing a name that was just listed may cost a lookup under the directory's lock.
    /// CephFS forgets its listing at the first removal, and NFS when another mount removes a name.
    pub fn looks_up_to_remove(self) -> bool {
        matches!(self, Self::Fuse | Self::Ceph | Self::Nfs)
    }

    /// Whether the client may take a directory's new access time for a change of its names.
    pub fn listing_may_count_as_change(self) -> bool {
        self == Self::Nfs
    }

    /// Whether each name of a file may have cached attributes of its own, and so go on showing the
    /// count of links that it had.
    pub fn caches_by_name(self) -> bool {
        self == Self::Fuse
    }

    /// Whether a large file is read best from start to end. Reads in parallel defeat the SMB
    /// client's read-ahead, which asks for mebibytes at a time.
    pub fn reads_best_in_order(self) -> bool {
        self == Self::Smb
    }

    /// Whether a large file is written best from start to end. The CephFS client takes one writer
    /// to a file at a time, and sends what is cached in parallel by itself.
    pub fn writes_best_in_order(self) -> bool {
        self == Self::Ceph
    }

    /// Whether a file may be written out of order. Object stores behind FUSE refuse that, and
    /// FAT and SMB fill the gaps with zeros first.
    pub fn takes_scattered_writes(self) -> bool {
        self.is_posix()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lab cannot run these. The numbers are from each system's own headers.
    #[test]
    fn lustre_gpfs_beegfs_weka_and_9p_are_known_to_wait_for_a_server() {
        for magic in [0x0BD0_0BD0, 0x4750_4653, 0x1983_0326, 0x1803_1977, 0x0102_1997] {
            assert!(Filesystem::with_magic(magic).is_remote(), "{magic:#x}");
        }
    }

    #[test]
    fn bcachefs_is_a_local_disk_whose_numbers_repeat() {
        let bcachefs = Filesystem::with_magic(0xCA45_1A4E);
        assert!(bcachefs.is_on_disk() && !bcachefs.has_unique_inodes());
    }

    #[test]
    fn fat_and_exfat_are_trusted_for_nothing() {
        assert_eq!([0x4D44, 0x2011_BAB0].map(Filesystem::with_magic), [Filesystem::Unknown; 2]);
    }
}
