//! Facts about the process, and its threads. Nothing here changes a setting of the process.

use std::os::fd::BorrowedFd;
use std::thread::{Builder, Scope};
use std::time::Duration;

use rustix::process::{self, Resource};
use rustix::time::{ClockId, clock_gettime};

use super::{Call, Errno, Result, call_once};

/// Enough for a listing buffer and a caller's callback, yet hundreds fit in a small container.
pub const STACK: usize = 512 << 10;

/// What stacks must leave to the buffers of threads that have started. Failing to get a thread
/// costs speed, where failing to get memory ends the process.
const HEADROOM: usize = 40 << 20;

/// Starts a thread, which a limit on threads or memory may refuse.
pub fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    body: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    #[cfg(feature = "faults")]
    let body = {
        let hook = super::faults::current();
        move || {
            super::faults::adopt(hook);
            body();
        }
    };
    call_once(Call::Spawn, c"", 0, |_| {
        if !has_headroom() {
            return Err(Errno::NOMEM);
        }
        Builder::new().stack_size(STACK).spawn_scoped(scope, body).map_err(|_| Errno::AGAIN)
    })
    .map(drop)
}

/// Whether a limit on the address space leaves [`HEADROOM`].
fn has_headroom() -> bool {
    let mut room = Vec::<u8>::new();
    !is_address_space_limited() || std::hint::black_box(&mut room).try_reserve(HEADROOM).is_ok()
}

/// Whether `ulimit -v` is in force.
pub fn is_address_space_limited() -> bool {
    process::getrlimit(Resource::As).current.is_some()
}

/// Gives the calling thread its own copy of its credentials, unchanged. Every open file counts a
/// reference to them, and threads that share one count wait for each other. A refusal is harmless.
pub fn own_credentials() {
    if let Ok(keep) = rustix::thread::get_keep_capabilities() {
        let _ = rustix::thread::set_keep_capabilities(keep);
    }
}

/// How many descriptors the process may have open.
pub fn descriptor_limit() -> usize {
    let limit = process::getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX)
}

/// Grows the descriptor table to hold `count`. Once threads share the table, each doubling waits
/// for an RCU grace period of tens of milliseconds and stalls every `open`.
pub fn reserve_descriptors(any: BorrowedFd<'_>, count: usize) {
    let _ = rustix::io::fcntl_dupfd_cloexec(any, count.try_into().unwrap_or(0));
}

/// The processor time that the process has used.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Whether the effective user is root.
pub fn is_root() -> bool {
    process::geteuid().is_root()
}

/// The effective user, and all the groups of the process.
pub fn credentials() -> (u32, Vec<u32>) {
    let groups = process::getgroups().unwrap_or_default().into_iter().chain([process::getegid()]);
    (process::geteuid().as_raw(), groups.map(|group| group.as_raw()).collect())
}

/// The kernel's major and minor version.
pub fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Whether the kernel is RHEL 8's, which calls itself 4.18 and has the fixes of much later ones.
pub fn kernel_is_rhel_8() -> bool {
    rustix::system::uname().release().to_string_lossy().contains(".el8")
}

/// The lowest limit on memory among the process's cgroup and those above it, in bytes.
pub fn memory_limit() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, files): (_, &[_]) = match controllers {
            "" => ("/sys/fs/cgroup", &["memory.max", "memory.high"]),
            "memory" => ("/sys/fs/cgroup/memory", &["memory.limit_in_bytes"]),
            _ => return None,
        };
        let groups = std::path::Path::new(group).ancestors();
        let paths = groups.flat_map(|group| {
            files.iter().map(move |file| format!("{top}{}/{file}", group.display()))
        });
        paths.filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

/// The umask, read from procfs because `umask(2)` can only tell it by changing it. Without procfs
/// the answer is the strictest usual one.
pub fn umask() -> u32 {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    value.and_then(|value| u32::from_str_radix(value.trim(), 8).ok()).unwrap_or(0o077)
}
