//! Extended attributes of open files and directories.

use std::ffi::{CStr, CString};
use std::os::fd::AsFd;

use offcopy_core::unstable::sys::Inode;
use rustix::io::{Errno, Result};

/// The value of an attribute, if there is one.
pub fn get(fd: impl AsFd, name: &CStr) -> Result<Option<Vec<u8>>> {
    match Inode::Open(fd.as_fd()).xattr(name) {
        #[cfg(test)]
        Err(Errno::OPNOTSUPP) if in_memory::is_on() => in_memory::get(fd.as_fd(), name),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
        result => result.map(Some),
    }
}

pub fn set(fd: impl AsFd, name: &CStr, value: &[u8]) -> Result<()> {
    match Inode::Open(fd.as_fd()).set_xattr(name, value) {
        #[cfg(test)]
        Err(Errno::OPNOTSUPP) if in_memory::is_on() => {
            in_memory::set(fd.as_fd(), name, Some(value))
        }
        result => result,
    }
}

/// Removes an attribute, if there is one.
pub fn remove(fd: impl AsFd, name: &CStr) -> Result<()> {
    match Inode::Open(fd.as_fd()).remove_xattr(name) {
        #[cfg(test)]
        Err(Errno::OPNOTSUPP) if in_memory::is_on() => in_memory::set(fd.as_fd(), name, None),
        Err(Errno::NODATA) => Ok(()),
        result => result,
    }
}

pub fn names(fd: impl AsFd) -> Result<Vec<CString>> {
    Inode::Open(fd.as_fd()).xattr_names()
}

/// Attributes kept in memory, so that the store's tests also run where the filesystem has none.
#[cfg(test)]
pub mod in_memory {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::os::fd::{BorrowedFd, OwnedFd};

    use super::*;

    /// Each file is kept open, so that its inode number is not given to another.
    type Table = HashMap<(u64, CString), (OwnedFd, Option<Vec<u8>>)>;

    thread_local! {
        static TABLE: RefCell<Option<Table>> = const { RefCell::new(None) };
    }

    /// Turns it on or off for this thread, and forgets all attributes.
    pub fn switch(on: bool) {
        TABLE.set(on.then(Table::new));
    }

    pub(super) fn is_on() -> bool {
        TABLE.with_borrow(Option::is_some)
    }

    pub(super) fn get(fd: BorrowedFd<'_>, name: &CStr) -> Result<Option<Vec<u8>>> {
        let key = (rustix::fs::fstat(fd)?.st_ino, name.into());
        Ok(TABLE.with_borrow(|table| table.as_ref()?.get(&key)?.1.clone()))
    }

    pub(super) fn set(fd: BorrowedFd<'_>, name: &CStr, value: Option<&[u8]>) -> Result<()> {
        let key = (rustix::fs::fstat(fd)?.st_ino, name.into());
        // Opened anew, since a duplicate would keep the file's locks.
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&fd));
        let pinned = rustix::fs::open(path, rustix::fs::OFlags::PATH, rustix::fs::Mode::empty())?;
        let entry = (pinned, value.map(Vec::from));
        TABLE.with_borrow_mut(|table| table.get_or_insert_default().insert(key, entry));
        Ok(())
    }
}
