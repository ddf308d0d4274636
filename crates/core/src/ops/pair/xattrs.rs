//! Comparing extended attributes, access control lists among them.

use std::ffi::{CStr, CString};

use crate::file::stays_behind;
use crate::sys::{self, Errno, Inode};

/// The attributes of one inode that a copy would carry, sorted by name.
#[derive(Default)]
pub(in crate::ops) struct Xattrs(Vec<(CString, Vec<u8>)>);

/// Whether the system or the filesystem hands this attribute out, so that its presence on one side
/// only is no difference between the entries.
fn is_ambient(name: &CStr) -> bool {
    let starts = |prefix: &&str| name.to_bytes().starts_with(prefix.as_bytes());
    ["security.selinux", "security.SMACK"].iter().any(starts)
        || !["user.", "trusted.", "security.", "system.posix_acl"].iter().any(starts)
}

impl Xattrs {
    pub fn read(inode: Inode<'_>) -> sys::Result<Self> {
        let mut names = match inode.xattr_names() {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => return Ok(Self::default()),
            names => names?,
        };
        // The list of NFS 4 is copied too, but with the permissions.
        names.retain(|name| !stays_behind(name) || name.as_c_str() == c"system.nfs4_acl");
        names.sort_unstable();
        let values = names.into_iter().filter_map(|name| match inode.xattr(&name) {
            Err(Errno::NODATA) => None,
            value => Some(value.map(|value| (name, value))),
        });
        values.collect::<sys::Result<_>>().map(Self)
    }

    fn get(&self, name: &CString) -> Option<&Vec<u8>> {
        self.0.binary_search_by(|own| own.0.cmp(name)).ok().map(|index| &self.0[index].1)
    }

    /// The names that `other` lacks.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a CString> {
        self.0
            .iter()
            .map(|own| &own.0)
            .filter(|name| other.get(name).is_none() && !is_ambient(name))
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.beyond(other).chain(other.beyond(self)).next().is_none()
            && self.0.iter().all(|(name, value)| other.get(name).is_none_or(|other| other == value))
    }
}
