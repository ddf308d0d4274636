//! Keeping glibc's allocator from taking memory for each of hundreds of threads.

/// glibc allows eight arenas for each core, and each keeps what its threads once needed. On a large
/// machine, that more than doubles the memory of a sync with a bucket.
#[cfg(target_env = "gnu")]
const MOST_ARENAS: libc::c_int = 16;

/// Each arena also reserves 64 MiB of addresses, and so could use up a `ulimit -v`, which some batch
/// systems set, while next to nothing is allocated.
#[allow(unsafe_code)]
pub fn limit_arenas() {
    #[cfg(target_env = "gnu")]
    {
        let most = match std::env::var_os("MALLOC_ARENA_MAX") {
            _ if offcopy_core::unstable::sys::is_address_space_limited() => 1,
            Some(_) => return,
            None => MOST_ARENAS,
        };
        // SAFETY: it takes two integers, and no other thread of offcopy has started yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, most) };
    }
}
