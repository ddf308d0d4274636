//! Why a step does not work between two directories, and what would make it work.

use std::os::fd::BorrowedFd;

use super::site::Site;
use super::{Finding, zfs};
use crate::report::Bytes;
use crate::storage::ceph::{self, Obstacle};
use crate::storage::{Filesystem, NoOffload, Side};
use crate::sys::{self, Errno};

#[derive(Clone, Copy)]
pub(super) struct Sides<'a> {
    pub from: &'a Site,
    pub to: &'a Site,
}

fn refusal(call: &str, errno: Errno) -> Finding {
    Finding::no(format!("{call} was refused: {}", sys::errno_text(errno.raw_os_error())))
}

pub(super) fn cannot_write(errno: Errno) -> Finding {
    let why = sys::errno_text(errno.raw_os_error());
    Finding::unknown(format!("no scratch file can be written in the destination: {why}"))
}

/// The finding for an NFS mount that is too old to have `feature`.
fn old_nfs(site: &Site, feature: &str) -> Option<Finding> {
    let version = site.option("vers").filter(|_| site.filesystem == Filesystem::Nfs)?;
    (version < "4.2").then(|| {
        Finding::no(format!("NFS {version} has no {feature}")).cured_by("mount with vers=4.2")
    })
}

impl<'s> Sides<'s> {
    pub fn is_one_filesystem(&self) -> bool {
        match (&self.from.mount, &self.to.mount) {
            (Some(from), Some(to)) => from.device == to.device,
            _ => self.from.identity.device == self.to.identity.device,
        }
    }

    fn different_filesystems(&self) -> Finding {
        Finding::no("the source and the destination are on different filesystems")
            .cured_by("put the destination on the source's filesystem")
    }

    /// What rules reflinks out without a trial.
    pub fn reflink_is_impossible(&self) -> Option<Finding> {
        use Filesystem::{Ceph, Ext, Fuse, Tmpfs};
        if !self.is_one_filesystem() {
            let on_zfs = zfs::across_datasets(self.from, self.to);
            return Some(on_zfs.unwrap_or_else(|| self.different_filesystems()));
        }
        let cause = match self.to.filesystem {
            Ext | Tmpfs => format!("{} cannot share blocks", self.to.kind()),
            Ceph => return Some(Finding::no("CephFS cannot share blocks")),
            Fuse => return Some(Finding::no("FUSE has no request for sharing blocks")),
            _ => return old_nfs(self.to, "CLONE"),
        };
        Some(Finding::no(cause).cured_by("use XFS or Btrfs"))
    }

    pub fn reflink_refused(&self, errno: Errno) -> Finding {
        let known = self.reflink_is_impossible().or_else(|| zfs::refusal(self.to, errno));
        known.unwrap_or_else(|| match (errno, self.to.filesystem) {
            (Errno::XDEV, _) => Finding::no("the two are reached through different mounts")
                .cured_by("use one mount for both, or Linux 5.18 or later"),
            (Errno::OPNOTSUPP, Filesystem::Xfs) => {
                Finding::no("this XFS was made without reflink=1")
                    .cured_by("make it anew with mkfs.xfs -m reflink=1")
            }
            (Errno::INVAL, Filesystem::Btrfs) => {
                Finding::no("Btrfs shares nothing between no-COW files and ordinary ones")
                    .cured_by("chattr +C or -C the destination to match the source; see lsattr")
            }
            (Errno::OPNOTSUPP, Filesystem::Nfs) => Finding::no("the NFS server cannot clone")
                .cured_by("export a filesystem that has reflinks, such as XFS"),
            (Errno::OPNOTSUPP | Errno::NOTTY, _) => {
                Finding::no(format!("{} cannot share blocks", self.to.kind()))
            }
            _ => refusal("FICLONERANGE", errno),
        })
    }

    /// What rules offload out without a trial.
    pub fn offload_is_impossible(&self) -> Option<Finding> {
        if self.from.filesystem != self.to.filesystem && !self.is_one_filesystem() {
            return Some(self.different_filesystems());
        }
        let side = |site: &'s Site| Some(Side::new(site.dir.fd(), site.dir.dir.mount()?));
        let (from, to) = (side(self.from)?, side(self.to)?);
        Some(match from.no_offload_to(&to)? {
            NoOffload::OldKernel => {
                Finding::no("copy_file_range can lose data on CephFS before Linux 5.6")
                    .cured_by("use a newer kernel")
            }
            NoOffload::DifferentStorage => self.different_filesystems(),
            NoOffload::NoCopyfrom => {
                Finding::no("CephFS is mounted without copyfrom").cured_by("mount with -o copyfrom")
            }
            NoOffload::CephFuse => Finding::no("ceph-fuse cannot have the storage nodes copy")
                .cured_by("mount with the kernel's client and -o copyfrom"),
            NoOffload::OldNfs => old_nfs(self.to, "COPY").or_else(|| old_nfs(self.from, "COPY"))?,
        })
    }

    /// A network client that cannot ask its server copies through this host, and says nothing.
    pub fn offload_accepted(&self, bytes: Bytes) -> Finding {
        match self.to.filesystem {
            _ if bytes.on_server > 0 => {
                Finding { cause: Some("the server copies".into()), ..Finding::yes() }
            }
            Filesystem::Nfs | Filesystem::Ceph if sys::accounts_for_writes() => {
                Finding::no("the kernel accepts the call, but reads and writes through this host")
            }
            Filesystem::Nfs | Filesystem::Ceph => {
                Finding::unknown("the call works, but this kernel does not show who copied")
            }
            _ => Finding::yes(),
        }
    }

    /// Explains why no object of a file on CephFS was copied.
    pub fn objects_refused(&self, sample: BorrowedFd<'_>, copy: BorrowedFd<'_>) -> Finding {
        let is_short = |size| sys::stat(sample).is_ok_and(|sample| sample.size < size);
        if let Some(impossible) = self.offload_is_impossible() {
            return impossible;
        }
        match ceph::common_object_size(sample, copy, |_| false) {
            Err(Obstacle::UnknownLayout) => Finding::no("the files' layout cannot be read"),
            Err(Obstacle::Striped) => Finding::no("the layout has a stripe_count above 1")
                .cured_by("use stripe_count=1 on both sides; see getfattr -n ceph.dir.layout"),
            Err(Obstacle::SmallObjects) => {
                Finding::no("objects under 1 MiB are quicker to read and write")
            }
            _ if ceph::object_size(sample).is_some_and(is_short) => {
                Finding::unknown("the sample is smaller than one object")
                    .cured_by("name a larger file in the source")
            }
            Err(Obstacle::LayoutsDiffer) => Finding::no(
                "the layouts differ, and this client may not set one",
            )
            .cured_by("give the client the p right, or both directories one ceph.dir.layout"),
            Ok(_) => Finding::no("the storage nodes refused to copy an object"),
        }
    }

    /// Explains a copy that was streamed, from what `copy_file_range` says when it is asked.
    pub fn offload_refused(&self, asked: sys::Result<usize>) -> Finding {
        self.offload_is_impossible().unwrap_or_else(|| match asked {
            Ok(0) => Finding::no("copy_file_range copies nothing here"),
            Ok(_) => Finding::no(format!("copy_file_range is not used on {}", self.to.kind())),
            Err(Errno::XDEV) => self.different_filesystems(),
            Err(Errno::PERM | Errno::NOSYS) => Finding::no("copy_file_range is forbidden")
                .cured_by("allow it in the container's seccomp profile"),
            Err(errno) => refusal("copy_file_range", errno),
        })
    }

    pub fn holes_hidden(&self) -> Finding {
        if self.from.filesystem == Filesystem::Ceph {
            return Finding::no("CephFS hides holes; only offload keeps those of whole objects")
                .cured_by("copy with --sparse=always, which reads zeros and writes holes");
        }
        old_nfs(self.from, "SEEK, so holes are read as zeros").unwrap_or_else(|| {
            Finding::no(format!("{} does not show where a file's holes are", self.from.kind()))
                .cured_by("copy with --sparse=always, which reads zeros and writes holes")
        })
    }
}
