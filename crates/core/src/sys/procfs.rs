//! What procfs and the kernel's accounts say about mounts and about a thread's writes.

use std::os::fd::{AsRawFd, BorrowedFd};

fn read(path: &str) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The text of `proc_pid_mountinfo(5)`.
pub fn mount_table() -> Option<String> {
    read("/proc/thread-self/mountinfo")
}

/// The number under which [`mount_table`] lists the mount that holds `fd`.
pub fn mount_id(fd: BorrowedFd<'_>) -> Option<u64> {
    let info = read(&format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd()))?;
    info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()
}

/// Whether the kernel keeps the account that [`blocks_dirtied`] reads.
pub fn accounts_for_writes() -> bool {
    rustix::fs::stat("/proc/thread-self/io").is_ok()
}

/// How much of the page cache this thread has written to so far, from `getrusage(2)`.
#[allow(unsafe_code)]
pub fn blocks_dirtied() -> Option<libc::c_long> {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, for which all zeros are a valid value too.
    unsafe {
        let status = libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        (status == 0).then(|| usage.assume_init().ru_oublock)
    }
}
