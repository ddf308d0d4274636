//! Running under `ulimit -v`, which some batch systems set.

/// glibc reserves 64 MiB of addresses for each of many threads, and so can use up a limit while
/// next to nothing is allocated.
#[allow(unsafe_code)]
pub fn fit_address_space() {
    #[cfg(target_env = "gnu")]
    if offcopy_core::unstable::sys::is_address_space_limited() {
        // SAFETY: it takes two integers, and no other thread of offcopy has started yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
