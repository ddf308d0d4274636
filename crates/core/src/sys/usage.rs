//! The kernel's accounts of what threads have written, and of how long they wanted a processor.

use std::time::Duration;

/// How long the living threads of the process have run or waited to run, in all. It is zero where
/// the kernel keeps no such account.
pub fn runnable_time() -> Duration {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let nanoseconds = threads.filter_map(|thread| {
        let account = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        account.split(' ').take(2).map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()
    });
    Duration::from_nanos(nanoseconds.sum())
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
