//! The calls of ScoutFS. They go through the C library, where the lab puts a stand-in.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::{Call, Position, Result, call, libc_result};

/// The argument of `SCOUTFS_IOC_MOVE_BLOCKS`.
#[repr(C)]
struct MoveBlocks {
    from_fd: u64,
    from_offset: u64,
    len: u64,
    to_offset: u64,
    data_version: u64,
    flags: u64,
}

/// Whether `fd` is on ScoutFS, from `fstatfs(2)`.
#[allow(unsafe_code)]
pub fn is_scoutfs(fd: BorrowedFd<'_>) -> bool {
    let mut stat = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the descriptor is borrowed for the call, which fills `stat` whenever it returns 0.
    unsafe {
        libc::fstatfs(fd.as_raw_fd(), stat.as_mut_ptr()) == 0
            && stat.assume_init().f_type as u32 == 0x554F_4353
    }
}

/// The `SCOUTFS_IOC_MOVE_BLOCKS` ioctl. What has been moved is a hole in `from`, also on failure.
#[allow(unsafe_code)]
pub fn move_blocks(from: Position<'_>, to: Position<'_>, len: u64) -> Result<()> {
    let request = rustix::ioctl::opcode::write::<MoveBlocks>(0xE8, 13);
    let blocks = MoveBlocks {
        from_fd: from.0.as_raw_fd() as u64,
        from_offset: from.1,
        len,
        to_offset: to.1,
        data_version: 0,
        flags: 0,
    };
    call(Call::MoveBlocks, c"", || {
        // SAFETY: both descriptors are borrowed for the call, and the kernel only reads `blocks`,
        // which has the layout that this ioctl expects.
        libc_result(unsafe { libc::ioctl(to.0.as_raw_fd(), request as _, &blocks) })
    })
}
