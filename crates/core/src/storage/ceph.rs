//! How CephFS cuts a file into objects, and when its storage nodes can copy them.

use std::ffi::CStr;
use std::os::fd::BorrowedFd;

use crate::sys::{self, Errno, Inode};

const LAYOUT: &CStr = c"ceph.file.layout";

/// Each object costs the storage nodes a request of their own. On a cluster of 40 OSDs that was
/// still quicker than reading and writing for objects of 1 MiB, and ten times slower for 64 KiB.
pub(crate) const SMALLEST_OBJECT: u64 = 1 << 20;

/// A file's striping. Its pool is no part of this: a copy stays in the pool of its directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    stripe_unit: u64,
    stripe_count: u64,
    object_size: u64,
}

/// Why objects are not copied from one file to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    UnknownLayout,
    /// An object of such a file is no single range of it.
    Striped,
    SmallObjects,
    /// The destination has another layout, and keeps it.
    LayoutsDiffer,
}

impl Layout {
    fn of(file: BorrowedFd<'_>) -> Result<Self, Obstacle> {
        let text = Inode::Open(file).xattr(LAYOUT).unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&text)).ok_or(Obstacle::UnknownLayout)
    }

    /// The numbers come before the pool and its namespace, whose names may be anything.
    fn parse(text: &str) -> Option<Self> {
        let number = |key: &str| {
            let value = text.split(' ').find_map(|field| field.strip_prefix(key))?;
            value.parse().ok().filter(|&number| number > 0)
        };
        Some(Self {
            stripe_unit: number("stripe_unit=")?,
            stripe_count: number("stripe_count=")?,
            object_size: number("object_size=")?,
        })
    }

    fn worth_offloading(self) -> Result<Self, Obstacle> {
        match self {
            Self { stripe_count: 2.., .. } => Err(Obstacle::Striped),
            Self { object_size: ..SMALLEST_OBJECT, .. } => Err(Obstacle::SmallObjects),
            _ => Ok(self),
        }
    }

    /// The server refuses this once the file has had data, and to a client without the `p` right.
    fn give_to(self, file: BorrowedFd<'_>) -> sys::Result<()> {
        let Self { stripe_unit: unit, stripe_count: count, object_size: size } = self;
        let text = format!("stripe_unit={unit} stripe_count={count} object_size={size}");
        let inode = Inode::Open(file);
        match inode.set_xattr(LAYOUT, text.as_bytes()) {
            // Attributes go by the mode, although the file is open for writing.
            Err(Errno::ACCESS) => {
                let mode = inode.stat()?.mode;
                if mode & 0o200 != 0 {
                    return Err(Errno::ACCESS);
                }
                inode.set_mode(mode | 0o200)?;
                let given = inode.set_xattr(LAYOUT, text.as_bytes());
                inode.set_mode(mode).and(given)
            }
            result => result,
        }
    }
}

/// The size of a file's objects, if it is on CephFS.
pub(crate) fn object_size(file: BorrowedFd<'_>) -> Option<u64> {
    Layout::of(file).ok().map(|layout| layout.object_size)
}

/// The size of the objects that can be copied between two files. With `adopt`, an empty
/// destination takes the source's layout if only that is in the way.
pub(crate) fn common_object_size(
    source: BorrowedFd<'_>,
    destination: BorrowedFd<'_>,
    adopt: impl FnOnce(u64) -> bool,
) -> Result<u64, Obstacle> {
    let wanted = Layout::of(source)?.worth_offloading()?;
    let mut found = Layout::of(destination)?;
    // Someone chose that striping for the sake of those who will read the file.
    if found.stripe_count > 1 {
        return Err(Obstacle::Striped);
    }
    if found != wanted && adopt(wanted.object_size) && wanted.give_to(destination).is_ok() {
        found = Layout::of(destination)?;
    }
    if found == wanted { Ok(wanted.object_size) } else { Err(Obstacle::LayoutsDiffer) }
}

/// Whether two mounts are known to be of different clusters. Linux tells since 5.12.
pub(super) fn clusters_differ(a: BorrowedFd<'_>, b: BorrowedFd<'_>) -> bool {
    let cluster = |fd| Inode::Open(fd).xattr(c"ceph.cluster_fsid").ok();
    cluster(a).zip(cluster(b)).is_some_and(|(a, b)| a != b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(unit: u64, count: u64, size: u64) -> Result<u64, Obstacle> {
        let text = format!("stripe_unit={unit} stripe_count={count} object_size={size} pool=data");
        Layout::parse(&text).unwrap().worth_offloading().map(|layout| layout.object_size)
    }

    #[test]
    fn only_large_unstriped_objects_are_offloaded() {
        assert_eq!(verdict(4 << 20, 1, 4 << 20), Ok(4 << 20));
        assert_eq!(verdict(64 << 10, 1, 1 << 20), Ok(1 << 20));
        assert_eq!(verdict(1 << 20, 2, 4 << 20), Err(Obstacle::Striped));
        assert_eq!(verdict(512 << 10, 1, 512 << 10), Err(Obstacle::SmallObjects));
    }

    #[test]
    fn a_pool_name_cannot_pass_for_a_field() {
        let text = "stripe_unit=1 stripe_count=2 object_size=3 pool=a stripe_count=1";
        assert_eq!(Layout::parse(text).unwrap().stripe_count, 2);
    }

    #[test]
    fn a_layout_with_a_missing_or_zero_field_is_unknown() {
        for text in
            ["", "stripe_unit=1 object_size=1", "stripe_unit=1 stripe_count=1 object_size=0"]
        {
            assert_eq!(Layout::parse(text), None);
        }
    }
}
