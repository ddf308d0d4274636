//! What procfs says about mounts, and making mounts that are attached nowhere.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::{Call, Result, call};

/// One line of `/proc/self/mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountInfo {
    /// The filesystem's device numbers. Unlike `st_dev`, Btrfs subvolumes share them.
    pub device: String,
    /// The directory of the filesystem that is mounted; `/` unless it is a bind mount.
    pub root: PathBuf,
    /// Where it is mounted.
    pub point: PathBuf,
    /// The filesystem's type, such as `xfs` or `fuse.sshfs`.
    pub kind: String,
    /// What is mounted, such as a device or `host:/export`.
    pub source: PathBuf,
    /// The options of the mount itself, such as `ro` and `nosuid`.
    pub flags: Vec<String>,
    /// The options of its filesystem.
    pub options: Vec<String>,
}

impl MountInfo {
    /// The value of an option, which is empty if it takes none.
    pub fn option(&self, name: &str) -> Option<&str> {
        let all = self.flags.iter().chain(&self.options);
        let split = all.map(|text| text.split_once('=').unwrap_or((text, "")));
        split.into_iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }
}

/// The number of the mount that holds `fd`, unless procfs is missing.
pub fn mount_id(fd: BorrowedFd<'_>) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()
}

/// The mount that holds `fd`, unless procfs is missing.
pub fn mount_of(fd: BorrowedFd<'_>) -> Option<MountInfo> {
    let id = mount_id(fd)?;
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let prefix = format!("{id} ");
    parse(table.split(|&byte| byte == b'\n').find(|line| line.starts_with(prefix.as_bytes()))?)
}

/// The path by which `fd` is reached, without symbolic links.
pub fn path_of(fd: BorrowedFd<'_>) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()
}

/// `realpath(3)`.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let errno = |error| super::Errno::from_io_error(&error).unwrap_or(super::Errno::IO);
    call(Call::ReadLink, c"", || std::fs::canonicalize(path).map_err(errno))
}

/// Mounts a filesystem with `fsopen(2)` and `fsmount(2)`, and returns its root. The mount is in no
/// namespace, runs no programs, and ends when its last descriptor is closed.
pub fn mount_detached(kind: &str, source: &Path, options: &[String]) -> Result<OwnedFd> {
    call(Call::Mount, c"", || {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&context, "source", source)?;
        options.iter().try_for_each(|option| match option.split_once('=') {
            Some((key, value)) => mount::fsconfig_set_string(&context, key, value),
            None => mount::fsconfig_set_flag(&context, option),
        })?;
        mount::fsconfig_create(&context)?;
        let inert = MountAttrFlags::MOUNT_ATTR_NOSUID
            | MountAttrFlags::MOUNT_ATTR_NODEV
            | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)
    })
}

fn parse(line: &[u8]) -> Option<MountInfo> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let after = fields.iter().position(|field| *field == b"-")?;
    let text = |index: usize| fields.get(index).map(|field| String::from_utf8_lossy(field));
    let list = |index| Some(text(index)?.split(',').map(String::from).collect());
    Some(MountInfo {
        device: text(2)?.into(),
        root: unescape(fields[3]),
        point: unescape(fields[4]),
        kind: text(after + 1)?.into(),
        source: unescape(fields.get(after + 2)?),
        flags: list(5)?,
        options: list(after + 3)?,
    })
}

/// The kernel writes white space and backslashes as three octal digits after a backslash.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend_from_slice(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_escaped_paths_and_both_lists_of_options() {
        let line = br"36 35 0:52 /a\134b /mnt/my\040nas ro shared:1 - nfs4 host:/ rw,vers=4.1";
        let mount = super::parse(line).unwrap();
        assert_eq!(mount.root.to_str(), Some(r"/a\b"));
        assert_eq!(mount.point.to_str(), Some("/mnt/my nas"));
        assert_eq!(["ro", "vers", "v"].map(|key| mount.option(key)), [Some(""), Some("4.1"), None]);
    }
}
