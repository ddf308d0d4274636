//! Every system call and all `unsafe` code of the engine. No decisions are made here.
//!
//! Each call passes through [`call`], which retries `EINTR` and is where tests inject faults.
//! A port to another system replaces this module and nothing else.

mod attributes;
mod cache;
mod data;
mod errno;
#[cfg(feature = "faults")]
pub mod faults;
mod handle;
mod mounts;
mod names;
mod process;
mod scoutfs;
mod stat;
mod usage;

use std::ffi::CStr;

pub use attributes::*;
pub use cache::*;
pub use data::*;
pub use errno::*;
pub use handle::*;
pub use mounts::*;
pub use names::*;
pub use process::*;
pub use rustix::fs::{CWD, OFlags, RenameFlags};
pub use rustix::io::Errno;
pub use scoutfs::*;
pub use stat::*;
pub use usage::*;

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

/// Makes a call once. `run` gets the number of bytes that it may move, at most `len`.
#[inline]
fn call_once<T>(
    which: Call,
    name: &CStr,
    len: usize,
    run: impl FnOnce(usize) -> Result<T>,
) -> Result<T> {
    #[cfg(feature = "faults")]
    let len = faults::intercept(which, name, len)?;
    let _ = (which, name);
    run(len)
}

/// Makes a call that moves up to `len` bytes, until no signal interrupts it.
#[inline]
fn call_sized<T>(which: Call, len: usize, mut run: impl FnMut(usize) -> Result<T>) -> Result<T> {
    rustix::io::retry_on_intr(|| call_once(which, c"", len, &mut run))
}

/// Makes a call until no signal interrupts it.
#[inline]
fn call<T>(which: Call, name: &CStr, mut run: impl FnMut() -> Result<T>) -> Result<T> {
    rustix::io::retry_on_intr(|| call_once(which, name, usize::MAX, |_| run()))
}

/// The result of a libc function that returns -1 and sets `errno`.
fn libc_result(status: libc::c_int) -> Result<()> {
    match status {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}
