//! Reading a source's extended attributes, and giving a copy its owner, those, its mode and times.
//!
//! The order matters. A change of owner clears set-id bits and capabilities, so it comes first.
//! Setting an attribute needs write permission, so the mode follows that. A change of mode resets
//! an NFSv4 ACL, so that comes last.

use std::ffi::{CStr, CString};

use super::{InitialMode, Keep, Preserve};
use crate::dir::LocalEntry;
use crate::error::{Error, Operation};
use crate::feature::Feature;
use crate::metadata::{Kind, Metadata, Unknown};
use crate::policy::Event;
use crate::run::{Run, means_full};
use crate::sys::{self, Errno, Inode};
use crate::xattrs::{
    ACCESS_ACL, DEFAULT_ACL, LABEL, NFS4_ACL, Xattrs, ZFS_ACL, belongs_to_filesystem, feature_of,
    is_acl, is_trivial_acl,
};

/// What a copy is to be given.
#[derive(Clone)]
pub struct Attributes {
    /// The source's.
    pub metadata: Metadata,
    /// The source's extended attributes, ACLs among them.
    pub xattrs: Xattrs,
    /// Which of the attributes are to be kept, and whether a failure to keep them counts.
    pub preserve: Preserve,
}

/// An entry that is given attributes.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub entry: LocalEntry<'a>,
    pub inode: Inode<'a>,
    pub initial: InitialMode,
    /// Whether it may have an ACL that the source lacks.
    pub may_have_acl: bool,
}

fn xattr_names(inode: Inode<'_>) -> sys::Result<Vec<CString>> {
    match inode.xattr_names() {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(Vec::new()),
        names => Ok(names?.into_iter().filter(|name| !belongs_to_filesystem(name)).collect()),
    }
}

/// `None` if it was removed after it was listed.
fn xattr(inode: Inode<'_>, name: &CStr) -> Option<sys::Result<Vec<u8>>> {
    Some(inode.xattr(name)).filter(|value| *value != Err(Errno::NODATA))
}

/// All the extended attributes of an inode that a copy can carry.
pub(crate) fn read_xattrs(inode: Inode<'_>) -> sys::Result<Xattrs> {
    let read = |name: CString| Some(xattr(inode, &name)?.map(|value| (name, value)));
    xattr_names(inode)?.into_iter().filter_map(read).collect()
}

/// The extended attributes that `preserve` asks for, and whether no failure to read them counted.
/// Failures are reported here.
pub(crate) fn xattrs_to_keep(
    run: &Run<'_>,
    preserve: Preserve,
    (entry, inode): (LocalEntry<'_>, Inode<'_>),
    kind: Kind,
) -> (Xattrs, bool) {
    let acls = if kind == Kind::Symlink { Keep::No } else { preserve.mode };
    let wanted =
        [preserve.xattrs, preserve.label(), acls].into_iter().find(|&keep| keep != Keep::No);
    let Some(keep) = wanted else { return (Xattrs::default(), true) };
    let mut ok = true;
    let mut failed = |keep, error: Error| ok &= report(run, keep, error);
    let names = xattr_names(inode).unwrap_or_else(|errno| {
        failed(keep, entry.error(Operation::ReadXattr, errno));
        Vec::new()
    });
    let read = |name: CString| {
        let keep = Some(importance(preserve, &name)).filter(|&keep| keep != Keep::No)?;
        let value = xattr(inode, &name)?.or_else(|errno| {
            failed(
                keep,
                entry.error(Operation::ReadXattr, errno).with_detail(name.to_string_lossy()),
            );
            // An ACL that cannot be read is kept as an empty one. That it exists still means that
            // the mode's group bits are a mask, and must not be given to the group.
            if name.as_c_str() == ACCESS_ACL { Ok(Vec::new()) } else { Err(errno) }
        });
        Some((name, value.ok()?))
    };
    (names.into_iter().filter_map(read).collect(), ok)
}

fn importance(preserve: Preserve, name: &CStr) -> Keep {
    match feature_of(name) {
        _ if is_acl(name) => preserve.mode,
        _ if name == LABEL => preserve.label(),
        // Such as `btrfs.compression`, which means nothing elsewhere.
        None if preserve.needs_room_for_xattrs && preserve.xattrs != Keep::No => Keep::IfPossible,
        _ => preserve.xattrs,
    }
}

/// Reports a failure, and says whether the entry is still a success.
fn report(run: &Run<'_>, keep: Keep, error: Error) -> bool {
    if keep == Keep::Required || means_full(&error) {
        return !run.fail(error);
    }
    run.emit(Event::Warning(&error));
    true
}

/// Whether entries made in this directory inherit a POSIX ACL.
pub(super) fn passes_on_acl(dir: Inode<'_>) -> bool {
    !matches!(dir.xattr(DEFAULT_ACL), Err(Errno::NODATA | Errno::OPNOTSUPP))
}

impl Subject<'_> {
    fn error(&self, operation: Operation, errno: Errno) -> Error {
        self.entry.error(operation, errno)
    }

    fn set_mode(&self, mode: u32) -> Result<(), Error> {
        self.inode.set_mode(mode).map_err(|errno| self.error(Operation::SetMode, errno))
    }
}

impl Attributes {
    /// The metadata for a destination that merely records it. What is not to be kept is unknown.
    pub fn to_record(&self) -> Metadata {
        let Preserve { mode, owner, times, skips_user, skips_group, .. } = self.preserve;
        let unknown = Unknown {
            mode: mode == Keep::No,
            uid: owner == Keep::No || skips_user,
            gid: owner == Keep::No || skips_group,
            modified: times == Keep::No,
        };
        Metadata { unknown, ..self.metadata }
    }

    /// Sets them all. Failures are reported here; returns whether none counted.
    pub(crate) fn apply(&self, run: &Run<'_>, to: Subject<'_>) -> bool {
        self.apply_all_but_times(run, to, None) & self.apply_times(run, to)
    }

    /// `known` is the entry's metadata, if the caller has it.
    pub(super) fn apply_all_but_times(
        &self,
        run: &Run<'_>,
        to: Subject<'_>,
        known: Option<Metadata>,
    ) -> bool {
        let Preserve { mode, owner, .. } = self.preserve;
        if self.preserve.needs_only_times() && to.initial.temporary | to.initial.withheld == 0 {
            return true;
        }
        let mut now = match known.map_or_else(|| to.inode.stat(), Ok) {
            Ok(now) => now,
            Err(errno) => return report(run, Keep::Required, to.error(Operation::Stat, errno)),
        };
        let mut ok = true;
        let (uid, gid) = self.owner();
        let has_owner = uid.is_none_or(|it| it == now.uid) && gid.is_none_or(|it| it == now.gid);
        let owner_kept = match owner {
            _ if has_owner => true,
            Keep::No => !self.preserve.loses_owner,
            _ => self.set_owner(to).unwrap_or_else(|error| {
                ok &= report(run, owner, error);
                false
            }),
        };
        for (name, value) in self.xattrs.iter().filter(|(name, _)| !is_acl(name)) {
            let mut set = to.inode.set_xattr(name, value);
            // A default ACL may have taken the right to write from a new entry's owner.
            if set == Err(Errno::ACCESS)
                && mode != Keep::No
                && now.mode & 0o200 == 0
                && to.inode.set_mode(now.mode | 0o200).is_ok()
            {
                (now.mode, set) = (now.mode | 0o200, to.inode.set_xattr(name, value));
            }
            if let Err(errno) = set {
                let lacks_room = matches!(errno, Errno::TOOBIG | Errno::NOSPC | Errno::RANGE);
                let keep = match lacks_room && self.preserve.needs_room_for_xattrs {
                    true => Keep::Required,
                    false => importance(self.preserve, name),
                };
                let error =
                    to.error(Operation::SetXattr, errno).with_detail(name.to_string_lossy());
                ok &= report(run, keep, error);
            }
        }
        let permissions = match mode {
            _ if self.metadata.is_symlink() => Ok(()),
            Keep::No => settle_mode(to, &now),
            _ => self.set_permissions(to, &now, owner_kept).and(self.set_nfs4_acl(run, to)),
        };
        permissions.map_or_else(|error| report(run, mode, error), |()| true) && ok
    }

    /// Sets the times, which writing would undo.
    pub(crate) fn apply_times(&self, run: &Run<'_>, to: Subject<'_>) -> bool {
        let (Metadata { accessed, modified, .. }, keep) = (self.metadata, self.preserve.times);
        match (keep != Keep::No).then(|| to.inode.set_times(accessed, modified)) {
            Some(Err(errno)) => report(run, keep, to.error(Operation::SetTimes, errno)),
            _ => true,
        }
    }

    /// The user and the group, as far as the copy is to have them.
    fn owner(&self) -> (Option<u32>, Option<u32>) {
        let Preserve { skips_user, skips_group, .. } = self.preserve;
        ((!skips_user).then_some(self.metadata.uid), (!skips_group).then_some(self.metadata.gid))
    }

    /// Returns whether both owner and group were kept.
    fn set_owner(&self, to: Subject<'_>) -> Result<bool, Error> {
        let (uid, gid) = self.owner();
        let Err(errno) = to.inode.set_owner(uid, gid) else { return Ok(true) };
        // The group alone is often allowed. If not, the outcome below is the same.
        let _ = to.inode.set_owner(None, gid);
        match errno {
            Errno::PERM | Errno::INVAL | Errno::ACCESS if !sys::is_root() => Ok(false),
            _ => Err(to.error(Operation::SetOwner, errno)),
        }
    }

    fn set_permissions(
        &self,
        to: Subject<'_>,
        now: &Metadata,
        owner_kept: bool,
    ) -> Result<(), Error> {
        let mut mode = self.metadata.mode & if owner_kept { 0o7777 } else { 0o777 };
        let mut result = Ok(());
        for &acl in &[ACCESS_ACL, DEFAULT_ACL][..if self.metadata.is_dir() { 2 } else { 1 }] {
            let value = self.xattrs.get(acl);
            let outcome = match value {
                Some(value @ [_, ..]) => to.inode.set_xattr(acl, value),
                _ if !to.may_have_acl || self.preserve.acls_like_xattrs => Ok(()),
                _ => match to.inode.remove_xattr(acl) {
                    Err(Errno::NODATA | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
                    removed => removed,
                },
            };
            let is_lost = outcome.is_err() || value.is_some_and(<[u8]>::is_empty);
            if let (true, Some(rights)) = (is_lost && acl == ACCESS_ACL, self.xattrs.group_rights())
            {
                mode &= !0o070 | rights;
            }
            let is_refused = matches!(
                outcome,
                Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NODATA | Errno::INVAL)
            );
            let outcome =
                if is_refused && self.preserve.acls_like_xattrs { Ok(()) } else { outcome };
            result = result.and(outcome.map_err(|errno| to.error(Operation::SetMode, errno)));
        }
        // A change of owner may have cleared set-id bits that `now` still shows.
        if now.mode != mode || mode & 0o6000 != 0 { result.and(to.set_mode(mode)) } else { result }
    }

    fn set_nfs4_acl(&self, run: &Run<'_>, to: Subject<'_>) -> Result<(), Error> {
        let mut acls = self.xattrs.iter().filter(|(name, _)| [NFS4_ACL, ZFS_ACL].contains(name));
        acls.try_for_each(|(name, value)| match to.inode.set_xattr(name, value) {
            Err(Errno::OPNOTSUPP) if is_trivial_acl(name, value) => Ok(()),
            Err(Errno::OPNOTSUPP) if self.preserve.mode == Keep::IfPossible => {
                run.notice(Feature::Nfs4Acls, to.entry.public());
                Ok(())
            }
            set => {
                set.map_err(|errno| to.error(Operation::SetMode, errno).with_detail("an NFSv4 ACL"))
            }
        })
    }
}

/// Gives a copy whose mode is not preserved the one that creating it plainly would have.
fn settle_mode(to: Subject<'_>, now: &Metadata) -> Result<(), Error> {
    let InitialMode { temporary, withheld, .. } = to.initial;
    let mode = now.mode & !temporary | if withheld == 0 { 0 } else { withheld & !sys::umask() };
    if mode == now.mode { Ok(()) } else { to.set_mode(mode) }
}
