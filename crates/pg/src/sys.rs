//! The system calls that neither the engine nor rustix wraps, and all `unsafe` code of this crate.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Result, bail};

/// A user of this system.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Account {
    /// The login name.
    pub name: String,
    /// The primary group.
    pub gid: u32,
    /// The home directory.
    pub home: PathBuf,
}

impl Account {
    /// Looks a user up. The owner of a container's files often has no entry.
    pub fn of(uid: u32) -> Option<Self> {
        let mut strings = vec![0; 16 << 10];
        let mut found = std::ptr::null_mut();
        // SAFETY: all zeros is a valid `passwd`, and the length is the buffer's. If an entry is
        // found, its strings are terminated and lie in that buffer, which outlives their use.
        unsafe {
            let mut entry: libc::passwd = std::mem::zeroed();
            libc::getpwuid_r(uid, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
            (!found.is_null()).then(|| Self {
                name: CStr::from_ptr(entry.pw_name).to_string_lossy().into(),
                gid: entry.pw_gid,
                home: OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into(),
            })
        }
    }

    pub(crate) fn current() -> Option<Self> {
        Self::of(rustix::process::geteuid().as_raw())
    }
}

/// A path in the user's home directory.
pub(crate) fn in_home(name: &str) -> Option<PathBuf> {
    let home = std::env::var_os("HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    Some(home.or_else(|| Some(Account::current()?.home))?.join(name))
}

/// So many random bytes, in hexadecimal.
pub(crate) fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    match getrandom::fill(&mut random) {
        Ok(()) => Ok(hex::encode(random)),
        Err(error) => bail!(Unsupported, "the system gives no random numbers: {error}"),
    }
}

/// Makes a program independent of its caller: out of reach of the terminal's signals, and without
/// the pipes and locks that the caller inherited, which a server would hold for ever.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        rustix::process::setsid()?;
        // SAFETY: these calls take no pointers, and only flag descriptors.
        unsafe {
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                // Before Linux 5.11.
                for fd in 3..1024 {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        Ok(())
    };
    // SAFETY: between `fork` and `exec` the closure only makes system calls.
    unsafe { command.pre_exec(prepare) }
}

/// Removes a segment of System V shared memory, if `creator` made it and nobody uses it.
pub(crate) fn remove_abandoned_memory(id: i32, creator: i32) {
    // SAFETY: all zeros is a valid `shmid_ds`, it outlives the call, and removal takes no pointer.
    unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        if libc::shmctl(id, libc::IPC_STAT, &mut status) == 0
            && (status.shm_cpid, status.shm_nattch) == (creator, 0)
        {
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        }
    }
}

/// `struct file_dedupe_range` with one destination.
#[repr(C)]
#[derive(Default)]
struct DedupeRange {
    source_offset: u64,
    length: u64,
    destinations: u16,
    reserved: [u16; 3],
    destination: i64,
    destination_offset: u64,
    deduplicated: u64,
    status: i32,
    reserved_too: u32,
}

/// The `FIDEDUPERANGE` ioctl: shares a range if the kernel finds it equal in both files. Returns
/// the bytes that are now shared, which is none if they differ.
pub(crate) fn deduplicate(from: &File, to: &File, offset: u64, length: u64) -> io::Result<u64> {
    // The request's size is that of the structure without its destinations.
    let request = libc::_IOWR::<[u64; 3]>(0x94, 54);
    let mut range = DedupeRange {
        source_offset: offset,
        length,
        destinations: 1,
        destination: to.as_raw_fd().into(),
        destination_offset: offset,
        ..DedupeRange::default()
    };
    // SAFETY: both files stay open, and `range` has the kernel's layout for one destination.
    if unsafe { libc::ioctl(from.as_raw_fd(), request, &mut range) } != 0 {
        return Err(io::Error::last_os_error());
    }
    match range.status {
        0 => Ok(range.deduplicated),
        1.. => Ok(0),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

/// How many extents one `FS_IOC_FIEMAP` call returns.
const EXTENTS_PER_CALL: usize = 256;

/// `struct fiemap`, followed by room for its answer.
#[repr(C)]
struct ExtentMap {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    capacity: u32,
    reserved: u32,
    extents: [Extent; EXTENTS_PER_CALL],
}

/// `struct fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    reserved_too: [u32; 3],
}

/// The `FS_IOC_FIEMAP` ioctl: the bytes of a file that it shares with no other.
pub(crate) fn unshared_bytes(file: &File) -> io::Result<u64> {
    // Until it is written back, a changed block still looks shared.
    const WRITE_BACK_FIRST: u32 = 1;
    const LAST: u32 = 1;
    const SHARED: u32 = 0x2000;
    // The request's size is that of the structure without its extents.
    let request = libc::_IOWR::<[u64; 4]>(b'f'.into(), 11);
    let (mut start, mut total) = (0, 0);
    loop {
        let mut map = ExtentMap {
            start,
            length: u64::MAX,
            flags: if start == 0 { WRITE_BACK_FIRST } else { 0 },
            mapped: 0,
            capacity: EXTENTS_PER_CALL as u32,
            reserved: 0,
            extents: [Extent::default(); EXTENTS_PER_CALL],
        };
        // SAFETY: the file stays open, and `map` has the kernel's layout and the room it states.
        if unsafe { libc::ioctl(file.as_raw_fd(), request, &mut map) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let extents = &map.extents[..map.mapped as usize];
        total +=
            extents.iter().filter(|it| it.flags & SHARED == 0).map(|it| it.length).sum::<u64>();
        match extents.last() {
            Some(last) if last.flags & LAST == 0 => start = last.logical + last.length,
            _ => return Ok(total),
        }
    }
}
