//! Making a further, private mount of a share that the user has mounted.
//!
//! A network client holds a directory's lock while it asks the server to make or remove a name, so
//! one directory takes one name for each round trip. Another superblock has a lock of its own.
//!
//! Such a mount has exactly the options of the user's. If one of them is refused there is no
//! mount, so that it can never allow more than the user's does.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use crate::sys::{self, Errno, MountInfo, OFlags};

/// Why a directory cannot be reached through extra mounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoExtraMounts {
    /// Only NFS gains from them. CephFS would have several clients fight over the directory, and
    /// SMB would need the password, which the mount table does not show.
    NotNfs,
    ReadOnly,
    /// An idmapped mount changes who the user is, which a plain one would not.
    Idmapped,
    /// The mount table cannot be read.
    NoProcfs,
    Refused(Errno),
    /// The new mount does not show the very same directory.
    OtherDirectory,
}

/// What it takes to mount a share again.
pub(crate) struct MountRecipe(MountInfo);

impl MountRecipe {
    /// The recipe for the mount that holds `dir`.
    pub fn of(dir: BorrowedFd<'_>) -> Result<Self, NoExtraMounts> {
        let mut info = sys::mount_of(dir).ok_or(NoExtraMounts::NoProcfs)?;
        if !matches!(&*info.kind, "nfs" | "nfs4") {
            return Err(NoExtraMounts::NotNfs);
        }
        if info.option("ro").is_some() {
            return Err(NoExtraMounts::ReadOnly);
        }
        if info.option("idmapped").is_some() {
            return Err(NoExtraMounts::Idmapped);
        }
        // SELinux shows this word, and does not take it.
        info.options.retain(|option| option != "seclabel");
        info.options.push("nosharecache".into());
        Ok(Self(info))
    }

    /// Makes one mount, and returns its root.
    pub fn mount(&self) -> Result<OwnedFd, NoExtraMounts> {
        let MountInfo { kind, source, options, .. } = &self.0;
        sys::mount_detached(kind, source, options).map_err(NoExtraMounts::Refused)
    }

    /// Opens `dir`, which is on the user's mount, on the one that has this `root`.
    pub fn reach(
        &self,
        root: BorrowedFd<'_>,
        dir: BorrowedFd<'_>,
    ) -> Result<OwnedFd, NoExtraMounts> {
        let path = sys::path_of(dir).ok_or(NoExtraMounts::NoProcfs)?;
        // For a bind mount of a subdirectory, NFS gives that subdirectory as the mount's source.
        let path = path.strip_prefix(&self.0.point).map_err(|_| NoExtraMounts::OtherDirectory)?;
        let step = |above: BorrowedFd<'_>, name: &[u8]| {
            let name = CString::new(name).unwrap_or_default();
            sys::open(above, &name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW)
        };
        let descend = |above: OwnedFd, name: &std::ffi::OsStr| step(above.as_fd(), name.as_bytes());
        let twin = step(root, b".").and_then(|top| path.iter().try_fold(top, descend));
        let twin = twin.map_err(NoExtraMounts::Refused)?;
        let [own, other] = [dir, twin.as_fd()].map(|fd| {
            // A handle also names the server's filesystem. The client has given them since 5.11.
            let handle = sys::file_handle(fd, c"", true).ok();
            sys::stat(fd)
                .map(|found| (found.identity.inode, found.uid, found.gid, found.mode, handle))
        });
        if own.is_ok() && own == other { Ok(twin) } else { Err(NoExtraMounts::OtherDirectory) }
    }
}
