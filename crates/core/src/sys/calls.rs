//! The names of the system calls, as tests see them.

use crate::errno::Errno;

/// The outcome of a system call.
pub type Result<T> = std::result::Result<T, Errno>;

/// A system call, as the fault seam names it.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Access,
    Chmod,
    Chown,
    Clone,
    Close,
    Create,
    GetXattr,
    Link,
    List,
    ListXattr,
    Mkdir,
    Mknod,
    Mount,
    MoveBlocks,
    Offload,
    Open,
    Read,
    ReadLink,
    RemoveXattr,
    Rename,
    Resize,
    Rmdir,
    Seek,
    SetTimes,
    SetXattr,
    Spawn,
    Stat,
    StatFs,
    Symlink,
    Sync,
    Unlink,
    Write,
}
