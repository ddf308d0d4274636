//! The kernel's account of a thread's writes.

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
