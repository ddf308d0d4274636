//! The functions that every system call passes through, so that tests can make it fail.

use std::ffi::CStr;

use super::{Call, Errno, Result};

/// Makes a call once. `run` gets the number of bytes that it may move, at most `len`.
#[inline]
pub(super) fn call_once<T>(
    which: Call,
    name: &CStr,
    len: usize,
    run: impl FnOnce(usize) -> Result<T>,
) -> Result<T> {
    #[cfg(feature = "faults")]
    let len = super::faults::intercept(which, name, len)?;
    let _ = (which, name);
    run(len)
}

/// Makes a call that moves up to `len` bytes, until no signal interrupts it.
#[inline]
pub(super) fn call_sized<T>(
    which: Call,
    len: usize,
    mut run: impl FnMut(usize) -> Result<T>,
) -> Result<T> {
    rustix::io::retry_on_intr(|| call_once(which, c"", len, &mut run))
}

/// Makes a call until no signal interrupts it.
#[inline]
pub(super) fn call<T>(which: Call, name: &CStr, mut run: impl FnMut() -> Result<T>) -> Result<T> {
    rustix::io::retry_on_intr(|| call_once(which, name, usize::MAX, |_| run()))
}

/// The result of a libc function that returns -1 and sets `errno`.
pub(super) fn libc_result(status: libc::c_int) -> Result<()> {
    match status {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}
