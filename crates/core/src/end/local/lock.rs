//! How the runs that write to one destination know of each other.
//!
//! Each holds a shared lock on a range of the directory above the destination, so no file is made
//! and nothing outlives a process. The range stands for the destination's name. A run with a list
//! of paths locks just one byte of it, by the list's hash, and so meets no run with another list.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use crate::dir::c_path;
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::names::{hash, random_digits};
use crate::run::Run;
use crate::sys::{self, OFlags};

/// Two runs that start at one moment both see the other and step back. A run that is told to leave
/// tries this often, so that one of them goes on.
const TRIES: u32 = 4;

pub(crate) struct RunLock {
    above: OwnedFd,
    range: Range<i64>,
}

impl RunLock {
    /// Says that this run is at work on `destination`, with the list that has this hash.
    pub fn take(destination: &CStr, list: Option<u64>) -> Result<Self> {
        let given = Path::new(std::ffi::OsStr::from_bytes(destination.to_bytes()));
        let failed = |errno: sys::Errno| Error::new(Operation::Lock, given, errno.into_cause());
        let path = sys::real_path(given).unwrap_or_else(|_| given.components().collect());
        let above = c_path(&path.with_file_name("."), Operation::Lock)?;
        let above = sys::open(sys::CWD, &above, OFlags::DIRECTORY).map_err(failed)?;
        let start =
            (hash(path.file_name().unwrap_or_default().as_bytes()) as i64 & 0x3fff_ffff) << 32;
        let range = match list.map(|hash| start + i64::from(hash as u32)) {
            Some(byte) => byte..byte + 1,
            None => start..start + (1 << 32),
        };
        sys::set_shared_lock(above.as_fd(), range.clone(), true).map_err(failed)?;
        Ok(Self { above, range })
    }

    /// Whether another run is at work on the same entries.
    pub fn has_company(&self) -> bool {
        sys::is_range_locked(self.above.as_fd(), self.range.clone()).unwrap_or(false)
    }

    /// Returns once this run is alone. Unless it `waits`, it fails if another stays.
    pub fn be_alone(&self, run: &Run<'_>, destination: &Path, waits: bool) -> Result<()> {
        let failed = |cause| Error::new(Operation::Lock, destination, cause);
        let hold = |held| {
            sys::set_shared_lock(self.above.as_fd(), self.range.clone(), held)
                .map_err(|errno| failed(errno.into_cause()))
        };
        let mut tries = 0;
        while self.has_company() {
            tries += 1;
            hold(false)?;
            if run.is_stopped() {
                return Err(failed(Cause::Stopped));
            } else if !waits && tries == TRIES {
                return Err(failed(Cause::Invalid("another run is at work there")));
            }
            run.pause(Duration::from_millis(10 + hash(random_digits().as_bytes()) % 90));
            hold(true)?;
        }
        Ok(())
    }
}
