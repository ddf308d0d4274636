//! The extended attributes of one entry, ACLs among them, and which of them a copy carries.

use std::ffi::{CStr, CString};

use crate::feature::Feature;

pub(crate) const ACCESS_ACL: &CStr = c"system.posix_acl_access";
pub(crate) const DEFAULT_ACL: &CStr = c"system.posix_acl_default";
/// An NFSv4 ACL as the NFS client shows it.
pub(crate) const NFS4_ACL: &CStr = c"system.nfs4_acl";
/// The same on ZFS, in another encoding.
pub(crate) const ZFS_ACL: &CStr = c"system.nfs4_acl_xdr";
pub(crate) const LABEL: &CStr = c"security.selinux";

/// The tags of the entries of a POSIX ACL that name somebody.
const USER: u8 = 2;
const GROUP: u8 = 8;

fn id(entry: &[u8; 8]) -> u32 {
    u32::from_le_bytes([entry[4], entry[5], entry[6], entry[7]])
}

/// Names and values, sorted by name.
#[derive(Clone, Default)]
pub struct Xattrs(Vec<(CString, Vec<u8>)>);

fn starts_with_any(name: &CStr, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix.as_bytes()))
}

pub(crate) fn is_acl(name: &CStr) -> bool {
    [ACCESS_ACL, DEFAULT_ACL, NFS4_ACL, ZFS_ACL].contains(&name)
}

/// Whether the attribute is the filesystem's own record about one inode. It would be wrong on
/// another, so it is never copied, compared or removed.
pub(crate) fn belongs_to_filesystem(name: &CStr) -> bool {
    const LUSTRE: [&str; 9] = ["lov", "lma", "lmv", "dmv", "link", "som", "hsm", "fid", "version"];
    let trusted = name.to_bytes().strip_prefix(b"trusted.");
    trusted.is_some_and(|rest| LUSTRE.iter().any(|own| own.as_bytes() == rest))
        || starts_with_any(name, &["lustre.", "security.evm", "trusted.SGI_", "xfsroot.", "afs."])
        // The client shows parts of the ACL again under further names.
        || starts_with_any(name, &["system.nfs4"]) && !is_acl(name)
}

/// Whether the system hands this attribute out by itself, so that its presence on one side only is
/// no difference between two entries.
pub(crate) fn is_ambient(name: &CStr) -> bool {
    starts_with_any(name, &["security.selinux", "security.SMACK"])
        || !starts_with_any(name, &["user.", "trusted.", "security.", "system.posix_acl"])
}

/// What a destination needs to keep this attribute; `None` for a filesystem's own namespace.
pub(crate) fn feature_of(name: &CStr) -> Option<Feature> {
    Some(match name.to_bytes().split(|&byte| byte == b'.').next()? {
        _ if name == LABEL => Feature::Labels,
        _ if name == ACCESS_ACL || name == DEFAULT_ACL => Feature::Acls,
        _ if name == NFS4_ACL => Feature::Nfs4Acls,
        _ if name == ZFS_ACL => Feature::ZfsAcls,
        b"user" => Feature::UserXattrs,
        b"trusted" => Feature::TrustedXattrs,
        b"security" => Feature::SecurityXattrs,
        _ => return None,
    })
}

/// Whether the attribute is an NFSv4 ACL that says no more than a mode does. Every file on NFS 4
/// shows one, so only the others are a loss.
pub(crate) fn is_trivial_acl(name: &CStr, mut value: &[u8]) -> bool {
    /// The flags by which an entry of the list is passed on to new files.
    const INHERITS: u32 = 0b1111;
    fn word(bytes: &mut &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
    }
    let mut all_plain = || {
        if name == ZFS_ACL {
            let _list_flags = word(&mut value)?;
        }
        (0..word(&mut value)?).try_for_each(|_| {
            let [_kind, flags, third, fourth] = [(); 4].map(|()| word(&mut value));
            // On ZFS the third word marks the special names; the client spells them out.
            let is_special = if name == ZFS_ACL {
                word(&mut value).and(third)? & 1 == 1
            } else {
                let len = fourth? as usize;
                let who = &value.split_off(..len.next_multiple_of(4))?[..len];
                matches!(who, b"OWNER@" | b"GROUP@" | b"EVERYONE@")
            };
            (is_special && flags? & INHERITS == 0).then_some(())
        })
    };
    (name == NFS4_ACL || name == ZFS_ACL) && all_plain().is_some()
}

impl FromIterator<(CString, Vec<u8>)> for Xattrs {
    fn from_iter<I: IntoIterator<Item = (CString, Vec<u8>)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();
        Self(pairs)
    }
}

impl Xattrs {
    /// The value of the attribute `name`.
    pub fn get(&self, name: &CStr) -> Option<&[u8]> {
        let at = self.0.binary_search_by(|own| own.0.as_c_str().cmp(name)).ok()?;
        Some(&self.0[at].1)
    }

    /// The names and their values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&CStr, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_c_str(), value.as_slice()))
    }

    pub(crate) fn retain(&mut self, mut keeps: impl FnMut(&CStr, &[u8]) -> bool) {
        self.0.retain(|(name, value)| keeps(name, value));
    }

    /// The names that `other` lacks, and that make a difference.
    pub(crate) fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a CStr> {
        let counts =
            |name, value| !is_ambient(name) || is_acl(name) && !is_trivial_acl(name, value);
        let own = self.iter().filter(move |&(name, value)| counts(name, value));
        own.map(|(name, _)| name).filter(|name| other.get(name).is_none())
    }

    /// The ids that the POSIX ACLs name, each with whether it is a group's.
    pub fn acl_ids(&self) -> impl Iterator<Item = (bool, u32)> {
        let acls =
            [ACCESS_ACL, DEFAULT_ACL].into_iter().filter_map(|name| self.get(name)?.get(4..));
        let entries = acls.flat_map(|acl| acl.as_chunks::<8>().0);
        entries.filter(|it| [USER, GROUP].contains(&it[0])).map(|it| (it[0] == GROUP, id(it)))
    }

    /// Changes the users and the groups that the POSIX ACLs name.
    pub(crate) fn map_acl_ids(&mut self, user: impl Fn(u32) -> u32, group: impl Fn(u32) -> u32) {
        for (_, acl) in self.0.iter_mut().filter(|it| [ACCESS_ACL, DEFAULT_ACL].contains(&&*it.0)) {
            let (entries, _) = acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>();
            for entry in entries.iter_mut() {
                let mapped = match entry[0] {
                    USER => user(id(entry)),
                    GROUP => group(id(entry)),
                    _ => continue,
                };
                entry[4..].copy_from_slice(&mapped.to_le_bytes());
            }
            entries.sort_by_key(|entry| (entry[0], id(entry)));
        }
    }

    /// Changes the POSIX ACL as a change of the entry's mode to `mode` would.
    pub(crate) fn fit_acl_to(&mut self, mode: u32) {
        const USER_OBJ: u8 = 1;
        const GROUP_OBJ: u8 = 4;
        const MASK: u8 = 0x10;
        const OTHER: u8 = 0x20;
        for (_, acl) in self.0.iter_mut().filter(|(name, _)| **name == *ACCESS_ACL) {
            let (entries, _) = acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>();
            let group = if entries.iter().any(|entry| entry[0] == MASK) { MASK } else { GROUP_OBJ };
            for (tag, shift) in [(USER_OBJ, 6), (group, 3), (OTHER, 0)] {
                let own = entries.iter_mut().filter(|entry| entry[0] == tag);
                own.for_each(|entry| entry[2] = (mode >> shift & 7) as u8);
            }
        }
    }

    /// The ACLs, and the other attributes.
    pub(crate) fn split_acls(&self) -> (Self, Self) {
        let (acls, others) = self.0.iter().cloned().partition(|(name, _)| is_acl(name));
        (Self(acls), Self(others))
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        // Two servers spell the ACL of one mode differently.
        let agree =
            |name, a: &[u8], b: &[u8]| a == b || is_trivial_acl(name, a) && is_trivial_acl(name, b);
        self.beyond(other).chain(other.beyond(self)).next().is_none()
            && self.iter().all(|(name, a)| other.get(name).is_none_or(|b| agree(name, a, b)))
    }

    /// The owning group's rights in the POSIX ACL, as mode bits; `None` without such an ACL. The
    /// group bits of such an entry's mode are only a mask, which may allow more.
    pub(crate) fn group_rights(&self) -> Option<u32> {
        const GROUP_OBJ: [u8; 2] = [4, 0];
        let mut entries = self.get(ACCESS_ACL)?.get(4..).unwrap_or_default().chunks_exact(8);
        let group = entries.find(|entry| entry[..2] == GROUP_OBJ);
        Some(group.map_or(0, |entry| u32::from(entry[2] & 7) << 3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_be_bytes()).collect()
    }

    #[test]
    fn an_nfs4_acl_is_trivial_only_with_special_names_and_no_inheritance() {
        let client = |flags, who: &[u8; 8]| [&words(&[1, 0, flags, 7, 6]), &who[..]].concat();
        assert!(is_trivial_acl(NFS4_ACL, &client(0x40, b"GROUP@\0\0")));
        assert!(!is_trivial_acl(NFS4_ACL, &client(1, b"GROUP@\0\0")));
        assert!(!is_trivial_acl(NFS4_ACL, &client(0, b"ann@ex\0\0")));
        assert!(!is_trivial_acl(NFS4_ACL, &words(&[2, 0, 0, 7, u32::MAX])));
        assert!(is_trivial_acl(ZFS_ACL, &words(&[0, 1, 0, 0, 1, 7, 2])));
        assert!(!is_trivial_acl(ZFS_ACL, &words(&[0, 1, 0, 0, 0, 7, 1000])));
    }

    #[test]
    fn the_layout_of_lustre_stays_behind_and_other_trusted_attributes_do_not() {
        assert!(
            [c"lustre.lov", c"trusted.lov", c"trusted.link"].into_iter().all(belongs_to_filesystem)
        );
        assert!(![c"trusted.linked", c"user.lov", NFS4_ACL].into_iter().any(belongs_to_filesystem));
    }
}
