//! The type and options of the mount that holds an open file, as procfs lists them.

use std::os::fd::BorrowedFd;

use crate::sys;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    /// Such as `nfs4` or `fuse.ceph-fuse`.
    pub kind: String,
    options: String,
}

impl Mount {
    /// `None` without procfs, or if the mount belongs to another namespace or is detached.
    pub fn of(fd: BorrowedFd<'_>) -> Option<Self> {
        // The device would not do: CephFS gives each snapshot its own.
        Self::find(&sys::mount_table()?, sys::mount_id(fd)?)
    }

    fn find(table: &str, id: u64) -> Option<Self> {
        let has_id = |line: &&str| line.split(' ').next().is_some_and(|own| own.parse() == Ok(id));
        // Spaces in paths are escaped, so the separator cannot be part of one.
        let mut fields = table.lines().find(has_id)?.split_once(" - ")?.1.split(' ');
        Some(Self { kind: fields.next()?.into(), options: fields.nth(1)?.into() })
    }

    /// The value of one of the filesystem's options; empty for one that takes none.
    pub fn option(&self, name: &str) -> Option<&str> {
        let options = self.options.split(',').map(|one| one.split_once('=').unwrap_or((one, "")));
        options.into_iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn is_ceph_fuse(&self) -> bool {
        self.kind == "fuse.ceph-fuse"
    }

    /// Whether it is NFS of a version that has no CLONE, COPY or SEEK.
    pub fn is_nfs_before_4_2(&self) -> bool {
        self.kind.starts_with("nfs")
            && matches!(self.option("vers"), Some("2" | "3" | "4" | "4.0" | "4.1"))
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    const TABLE: &str = "\
3 1 0:31 / /mnt/a\\040-\\040b rw shared:4 - ceph 10.0.0.1:6789:/ rw,name=admin,copyfrom,acl
31 1 0:32 / /mnt/plain rw - ceph 10.0.0.1:6789:/ rw,nocopyfrom,name=copyfrom
32 1 0:33 / /mnt/old rw - nfs4 host:/ rw,vers=4.1,mountvers=3
33 1 0:34 / /mnt/new rw - nfs4 host:/ rw,vers=4.2
34 1 0:35 / /mnt/fuse rw - fuse.ceph-fuse  rw,user_id=0
";

    fn mount(id: u64) -> Mount {
        Mount::find(TABLE, id).unwrap()
    }

    #[test]
    fn an_option_matches_by_its_whole_name() {
        assert_eq!((mount(3).option("copyfrom"), mount(31).option("copyfrom")), (Some(""), None));
        assert_eq!(mount(32).option("vers"), Some("4.1"));
    }

    #[test]
    fn tells_clients_apart() {
        assert_eq!([3, 32, 33].map(|id| mount(id).is_nfs_before_4_2()), [false, true, false]);
        assert_eq!([3, 34].map(|id| mount(id).is_ceph_fuse()), [false, true]);
        assert_eq!(Mount::find(TABLE, 1), None);
    }

    #[test]
    fn finds_the_mount_of_an_open_file() {
        let file = std::fs::File::open("/proc/self/status").unwrap();
        assert_eq!(Mount::of(file.as_fd()).unwrap().kind, "proc");
    }
}
