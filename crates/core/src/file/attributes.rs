//! Giving a copy its source's owner, extended attributes, permissions and times.
//!
//! The order matters. A change of owner clears set-id bits and capabilities, so it comes first.
//! Setting an attribute needs write permission, so the mode follows that.

use std::ffi::{CStr, CString};

use crate::error::{Error, Operation};
use crate::metadata::{Kind, Metadata};
use crate::place::Entry;
use crate::policy::Event;
use crate::run::{Run, means_full};
use crate::sys::{self, Errno, Inode};

const ACCESS_ACL: &CStr = c"system.posix_acl_access";
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";
const NFS4_ACL: &CStr = c"system.nfs4_acl";

/// How much it matters that an attribute reaches the copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// It is not copied.
    #[default]
    No,
    /// A failure is only a [warning](crate::Event::Warning).
    IfPossible,
    /// A failure is an error, though the data stays.
    Required,
}

/// What a copy keeps of its source besides the data. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Preserve {
    pub(crate) mode: Keep,
    pub(crate) owner: Keep,
    pub(crate) times: Keep,
    pub(crate) xattrs: Keep,
    pub(crate) links: bool,
}

impl Preserve {
    /// Nothing: a copy is a new file with its source's permissions, less the umask.
    pub fn nothing() -> Self {
        Self::default()
    }

    /// What `cp -a` keeps: everything, and extended attributes where the destination takes them.
    pub fn all() -> Self {
        let (mode, owner, times) = (Keep::Required, Keep::Required, Keep::Required);
        Self { mode, owner, times, xattrs: Keep::IfPossible, links: true }
    }

    /// Permission bits and access control lists.
    pub fn mode(self, mode: Keep) -> Self {
        Self { mode, ..self }
    }

    /// Owner and group. Only root can give a file away, so for other users that is no failure;
    /// the copy then loses its set-id bits.
    pub fn owner(self, owner: Keep) -> Self {
        Self { owner, ..self }
    }

    /// The times of last access and modification, to the nanosecond.
    pub fn times(self, times: Keep) -> Self {
        Self { times, ..self }
    }

    /// Extended attributes, with capabilities and security labels.
    pub fn xattrs(self, xattrs: Keep) -> Self {
        Self { xattrs, ..self }
    }

    /// Hard links among the entries that are copied.
    pub fn links(self, links: bool) -> Self {
        Self { links, ..self }
    }

    pub(crate) fn needs_only_times(self) -> bool {
        [self.mode, self.owner, self.xattrs] == [Keep::No; 3]
    }
}

/// One side of a copy of attributes.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub entry: Entry<'a>,
    pub inode: Inode<'a>,
}

/// The attributes of one source on their way to one destination.
pub(crate) struct Attributes<'a> {
    pub run: &'a Run<'a>,
    pub preserve: Preserve,
    pub source: Subject<'a>,
    pub metadata: &'a Metadata,
    pub destination: Subject<'a>,
    /// Permissions that the destination was given only so that it could be filled.
    pub lent_mode: u32,
    /// Permissions that were held back while it had the wrong owner; the umask still applies.
    pub withheld_mode: u32,
    /// Whether it may have an access control list that the source lacks.
    pub may_have_acl: bool,
}

/// Whether entries made in this directory inherit an access control list.
pub(crate) fn passes_on_acl(dir: Inode<'_>) -> bool {
    !matches!(dir.xattr(DEFAULT_ACL), Err(Errno::NODATA | Errno::OPNOTSUPP))
}

fn is_permission(name: &CStr) -> bool {
    [ACCESS_ACL, DEFAULT_ACL, NFS4_ACL].contains(&name)
}

/// Attributes that belong to one inode or one filesystem, and would be wrong on another.
pub(crate) fn stays_behind(name: &CStr) -> bool {
    let prefixes: [&[u8]; 5] =
        [b"security.evm", b"trusted.SGI_", b"xfsroot.", b"afs.", b"system.nfs4"];
    prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix))
}

impl Attributes<'_> {
    /// Sets everything but the times. Failures are reported here; returns whether none counted.
    pub fn apply(&self) -> bool {
        self.apply_to(None)
    }

    /// The same, where the destination's owner and mode may be known already.
    pub fn apply_to(&self, known: Option<Metadata>) -> bool {
        let Preserve { mode, owner, xattrs, .. } = self.preserve;
        if self.preserve.needs_only_times() && self.lent_mode == 0 {
            return true;
        }
        let now = match known.map_or_else(|| self.destination.inode.stat(), Ok) {
            Ok(now) => now,
            Err(errno) => return self.failed(Keep::Required, self.error(Operation::Stat, errno)),
        };
        let mut ok = true;
        let mut owner_kept = true;
        if owner != Keep::No && (now.uid, now.gid) != (self.metadata.uid, self.metadata.gid) {
            owner_kept = self.set_owner().unwrap_or_else(|error| {
                ok &= self.failed(owner, error);
                false
            });
        }
        let has_mode = self.metadata.kind != Kind::Symlink;
        let names = self.xattr_names(has_mode).unwrap_or_else(|error| {
            ok &= self.failed(if xattrs == Keep::No { mode } else { xattrs }, error);
            Vec::new()
        });
        if xattrs != Keep::No {
            for name in names.iter().filter(|name| !is_permission(name) && !stays_behind(name)) {
                if let Err(error) = self.copy_xattr(name, Operation::SetXattr) {
                    ok &= self.failed(xattrs, error.with_detail(name.to_string_lossy()));
                }
            }
        }
        let permissions = match (has_mode, mode) {
            (false, _) => Ok(()),
            (true, Keep::No) => self.settle_mode(&now),
            (true, _) => self.set_permissions(&now, &names, owner_kept),
        };
        permissions.map_or_else(|error| self.failed(mode, error), |()| true) && ok
    }

    /// Sets the times, which writing would undo.
    pub fn apply_times(&self) -> bool {
        let Metadata { accessed, modified, .. } = *self.metadata;
        match self.preserve.times {
            Keep::No => true,
            keep => match self.destination.inode.set_times(accessed, modified) {
                Ok(()) => true,
                Err(errno) => self.failed(keep, self.error(Operation::SetTimes, errno)),
            },
        }
    }

    /// Returns whether both owner and group were kept.
    fn set_owner(&self) -> Result<bool, Error> {
        let Metadata { uid, gid, .. } = *self.metadata;
        match self.destination.inode.set_owner(Some(uid), gid) {
            Ok(()) => Ok(true),
            Err(errno) => {
                // The group alone is often allowed. If not, the outcome below is the same.
                let _ = self.destination.inode.set_owner(None, gid);
                match errno {
                    Errno::PERM | Errno::INVAL | Errno::ACCESS if !sys::is_root() => Ok(false),
                    _ => Err(self.error(Operation::SetOwner, errno)),
                }
            }
        }
    }

    /// One call finds both the extended attributes and whether there is an access control list.
    fn xattr_names(&self, has_mode: bool) -> Result<Vec<CString>, Error> {
        if self.preserve.xattrs == Keep::No && (self.preserve.mode == Keep::No || !has_mode) {
            return Ok(Vec::new());
        }
        match self.source.inode.xattr_names() {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(Vec::new()),
            names => names.map_err(|errno| self.source.entry.error(Operation::ReadXattr, errno)),
        }
    }

    fn copy_xattr(&self, name: &CStr, operation: Operation) -> Result<(), Error> {
        match self.source.inode.xattr(name) {
            Ok(value) => {
                let set = self.destination.inode.set_xattr(name, &value);
                set.map_err(|errno| self.error(operation, errno))
            }
            // It was removed after it was listed.
            Err(Errno::NODATA) => Ok(()),
            Err(errno) => Err(self.source.entry.error(Operation::ReadXattr, errno)),
        }
    }

    fn set_permissions(
        &self,
        now: &Metadata,
        names: &[CString],
        owner_kept: bool,
    ) -> Result<(), Error> {
        let has = |acl: &CStr| names.iter().any(|name| name.as_c_str() == acl);
        let acls = [ACCESS_ACL, DEFAULT_ACL];
        let mut mode = self.metadata.mode;
        if !owner_kept {
            mode &= 0o777;
        }
        let mut result = Ok(());
        for &acl in &acls[..if self.metadata.is_dir() { 2 } else { 1 }] {
            let outcome = match (has(acl), self.may_have_acl) {
                (true, _) => self.copy_xattr(acl, Operation::SetMode),
                (false, true) => match self.destination.inode.remove_xattr(acl) {
                    Ok(()) | Err(Errno::NODATA | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
                    Err(errno) => Err(self.error(Operation::SetMode, errno)),
                },
                (false, false) => Ok(()),
            };
            if outcome.is_err() && has(ACCESS_ACL) && acl == ACCESS_ACL {
                // These bits are the list's mask, and alone would give the group all of it.
                mode &= !0o070 | self.group_rights();
            }
            result = result.and(outcome);
        }
        // A change of owner may have cleared set-id bits that `now` still shows.
        if now.mode != mode || mode & 0o6000 != 0 {
            let set = self.destination.inode.set_mode(mode);
            result = result.and(set.map_err(|errno| self.error(Operation::SetMode, errno)));
        }
        // Every file on NFS 4 lists this one, and only NFS 4 can take it.
        if has(NFS4_ACL) {
            let copied = self.copy_xattr(NFS4_ACL, Operation::SetMode);
            result = result.and(
                copied.or_else(|e| if e.cause().is(Errno::OPNOTSUPP) { Ok(()) } else { Err(e) }),
            );
        }
        result
    }

    /// The owning group's rights in the source's access control list, as mode bits.
    fn group_rights(&self) -> u32 {
        const GROUP_OBJ: [u8; 2] = [4, 0];
        let acl = self.source.inode.xattr(ACCESS_ACL).unwrap_or_default();
        let mut entries = acl.get(4..).unwrap_or_default().chunks_exact(8);
        entries
            .find(|entry| entry[..2] == GROUP_OBJ)
            .map_or(0, |entry| u32::from(entry[2] & 7) << 3)
    }

    /// Gives a copy whose mode is not preserved the one that creating it plainly would have.
    fn settle_mode(&self, now: &Metadata) -> Result<(), Error> {
        let withheld = if self.withheld_mode == 0 { 0 } else { self.withheld_mode & !sys::umask() };
        let mode = now.mode & !self.lent_mode | withheld;
        if mode == now.mode {
            return Ok(());
        }
        self.destination.inode.set_mode(mode).map_err(|errno| self.error(Operation::SetMode, errno))
    }

    fn error(&self, operation: Operation, errno: Errno) -> Error {
        self.destination.entry.error(operation, errno)
    }

    /// Reports a failure, and says whether the entry is still a success.
    fn failed(&self, keep: Keep, error: Error) -> bool {
        if keep == Keep::Required || means_full(&error) {
            return !self.run.fail(error);
        }
        self.run.emit(Event::Warning(&error));
        true
    }
}
