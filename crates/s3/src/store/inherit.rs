//! What a file would have got from its directory, had it been made there and not renamed into it.

use std::ffi::CStr;
use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::ioctl::{Getter, Opcode, Setter, ioctl, opcode};
use rustix::process::{Gid, geteuid};

use super::disk::{self, Dir, File};
use super::user::{acting_as, as_gateway};
use super::xattr;

pub const SET_GROUP: u32 = 0o2000;
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";
const ACCESS_ACL: &CStr = c"system.posix_acl_access";
const CEPH_QUOTAS: [&CStr; 2] = [c"ceph.quota.max_bytes", c"ceph.quota.max_files"];

/// The kernel's `struct fsxattr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct FsAttributes {
    flags: u32,
    extent_size: u32,
    extents: u32,
    project: u32,
    cow_extent_size: u32,
    padding: [u8; 8],
}

const GET_ATTRIBUTES: Opcode = opcode::read::<FsAttributes>(b'X', 31);
const SET_ATTRIBUTES: Opcode = opcode::write::<FsAttributes>(b'X', 32);
const PROJECT_IS_INHERITED: u32 = 0x200;

#[allow(unsafe_code)]
fn attributes(fd: impl AsFd) -> Result<FsAttributes> {
    // SAFETY: this is FS_IOC_FSGETXATTR, which fills a whole `struct fsxattr`.
    unsafe { ioctl(fd, Getter::<GET_ATTRIBUTES, FsAttributes>::new()) }
}

#[allow(unsafe_code)]
fn set_project(file: &File, project: u32) -> Result<()> {
    let wanted = FsAttributes { project, ..attributes(file)? };
    // SAFETY: this is FS_IOC_FSSETXATTR, which only reads a `struct fsxattr`.
    unsafe { ioctl(file, Setter::<SET_ATTRIBUTES, FsAttributes>::new(wanted)) }
}

/// The quota project that a directory of XFS, ext4 or Lustre gives to its files.
fn project(dir: &Dir) -> Option<u32> {
    let attributes = attributes(dir).ok()?;
    (attributes.flags & PROJECT_IS_INHERITED != 0).then_some(attributes.project)
}

/// Prepares a new, empty file to be renamed into `dir`.
pub fn inherit(file: &File, dir: &Dir) -> Result<()> {
    if let Some(project) = project(dir) {
        // Now, so that the quota limits the writing. If this is refused, so is the rename, and the
        // file is copied into the directory instead.
        let _ = set_project(file, project);
    }
    if acting_as().is_none() {
        return Ok(());
    }
    let stat = disk::stat(dir)?;
    if stat.mode & SET_GROUP != 0 {
        as_gateway(|| rustix::fs::fchown(file, None, Some(Gid::from_raw(stat.gid))))?;
    }
    match xattr::get(dir, DEFAULT_ACL)? {
        Some(acl) => {
            xattr::set(file, ACCESS_ACL, &acl)?;
            disk::set_mode(file, file.stat()?.mode & 0o666)
        }
        None => match xattr::remove(file, ACCESS_ACL) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            removed => removed,
        },
    }
}

/// Whether an administrator has given a directory a quota, a volume or an owner of its own. It
/// would not get them back if it were removed and made again.
pub fn is_set_apart(dir: &Dir, parent: &Dir) -> Result<bool> {
    let (own, above) = (disk::stat(dir)?, disk::stat(parent)?);
    let has_quota = |name| matches!(xattr::get(dir, name), Ok(Some(limit)) if limit != b"0");
    Ok(own.identity.device != above.identity.device
        || own.uid != above.uid && own.uid != geteuid().as_raw()
        || project(dir).is_some_and(|own| Some(own) != project(parent))
        || CEPH_QUOTAS.into_iter().any(has_quota))
}
