//! Which attributes and kinds of entry a copy gets, and which of them are changed on the way.

use std::ffi::CStr;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::Chmod;
use crate::metadata::{Kind, Metadata};
use crate::xattrs::{Xattrs, is_acl};

/// Gives the user or group id that a copy gets for each id of the source.
#[derive(Clone)]
pub struct IdMap(Arc<dyn Fn(u32) -> u32 + Send + Sync + RefUnwindSafe>);

impl IdMap {
    /// Maps by `map`, which is called from many threads.
    pub fn new(map: impl Fn(u32) -> u32 + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self(Arc::new(map))
    }
}

fn map(map: &Option<IdMap>, id: u32) -> u32 {
    map.as_ref().map_or(id, |map| map.0(id))
}

impl fmt::Debug for IdMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdMap")
    }
}

/// What a sync keeps, and a comparison looks at. By default: everything, unchanged.
#[derive(Clone, Debug)]
#[must_use]
pub struct AttributeOptions {
    pub(crate) owner: bool,
    pub(crate) group: bool,
    pub(crate) permissions: bool,
    pub(crate) times: bool,
    directory_times: bool,
    symlink_times: bool,
    xattrs: bool,
    acls: bool,
    pub(crate) hard_links: bool,
    symlinks: bool,
    devices: bool,
    specials: bool,
    chmod: Option<Chmod>,
    users: Option<IdMap>,
    groups: Option<IdMap>,
    /// Leave out all that grants rights: devices, set-id bits and some attributes.
    pub(crate) is_unprivileged: bool,
}

impl Default for AttributeOptions {
    fn default() -> Self {
        Self::all()
    }
}

impl AttributeOptions {
    /// Everything that `cp -a` keeps.
    pub fn all() -> Self {
        Self::each(true)
    }

    /// Only directories and the data of regular files.
    pub fn nothing() -> Self {
        Self::each(false)
    }

    fn each(kept: bool) -> Self {
        Self {
            owner: kept,
            group: kept,
            permissions: kept,
            times: kept,
            directory_times: true,
            symlink_times: true,
            xattrs: kept,
            acls: kept,
            hard_links: kept,
            symlinks: kept,
            devices: kept,
            specials: kept,
            chmod: None,
            users: None,
            groups: None,
            is_unprivileged: false,
        }
    }

    /// The owning user.
    pub fn owner(self, owner: bool) -> Self {
        Self { owner, ..self }
    }

    /// The owning group.
    pub fn group(self, group: bool) -> Self {
        Self { group, ..self }
    }

    /// The mode and, with it, ACLs. Without them a new entry gets its source's permissions less
    /// the umask, and one that exists keeps its own.
    pub fn permissions(self, permissions: bool) -> Self {
        Self { permissions, ..self }
    }

    /// Times of modification. Without them every file looks changed to the next sync, unless that
    /// goes by [contents](crate::SyncOptions::checksum) or [size](crate::TransferRules::size_only).
    pub fn times(self, times: bool) -> Self {
        Self { times, ..self }
    }

    /// Whether [`Self::times`] includes directories.
    pub fn directory_times(self, directory_times: bool) -> Self {
        Self { directory_times, ..self }
    }

    /// Whether [`Self::times`] includes symbolic links.
    pub fn symlink_times(self, symlink_times: bool) -> Self {
        Self { symlink_times, ..self }
    }

    /// Extended attributes other than ACLs.
    pub fn xattrs(self, xattrs: bool) -> Self {
        Self { xattrs, ..self }
    }

    /// Access control lists.
    pub fn acls(self, acls: bool) -> Self {
        Self { acls, ..self }
    }

    /// Hard links. Without them each name gets a copy.
    pub fn hard_links(self, hard_links: bool) -> Self {
        Self { hard_links, ..self }
    }

    /// Symbolic links. Without them they are skipped.
    pub fn symlinks(self, symlinks: bool) -> Self {
        Self { symlinks, ..self }
    }

    /// Character and block devices. Without them they are skipped.
    pub fn devices(self, devices: bool) -> Self {
        Self { devices, ..self }
    }

    /// Pipes and sockets. Without them they are skipped.
    pub fn specials(self, specials: bool) -> Self {
        Self { specials, ..self }
    }

    /// Changes each mode as if the source had the result.
    pub fn chmod(self, chmod: Option<Chmod>) -> Self {
        Self { chmod, ..self }
    }

    /// Changes each owner, and each user in an ACL, as if the source had the result.
    pub fn user_map(self, users: Option<IdMap>) -> Self {
        Self { users, ..self }
    }

    /// Changes each group, in ACLs too, as if the source had the result.
    pub fn group_map(self, groups: Option<IdMap>) -> Self {
        Self { groups, ..self }
    }

    /// A source's metadata after the changes that were asked for.
    pub(crate) fn changed(&self, source: &Metadata) -> Metadata {
        let chmod = self.chmod.as_ref().filter(|_| !source.is_symlink());
        Metadata {
            mode: chmod.map_or(source.mode, |chmod| chmod.apply(source.mode, source.is_dir())),
            uid: map(&self.users, source.uid),
            gid: map(&self.groups, source.gid),
            ..*source
        }
    }

    /// The same for its extended attributes, among which ACLs name users and groups and repeat the
    /// mode. `changed` is the metadata after the changes.
    pub(crate) fn changed_xattrs(&self, mut xattrs: Xattrs, changed: &Metadata) -> Xattrs {
        if self.chmod.is_some() {
            xattrs.fit_acl_to(changed.mode);
        }
        if self.users.is_some() || self.groups.is_some() {
            xattrs.map_acl_ids(|id| map(&self.users, id), |id| map(&self.groups, id));
        }
        xattrs
    }

    pub(crate) fn takes_kind(&self, kind: Kind) -> bool {
        match kind {
            Kind::File | Kind::Directory => true,
            Kind::Symlink => self.symlinks,
            Kind::CharDevice | Kind::BlockDevice => self.devices,
            Kind::Fifo | Kind::Socket => self.specials,
        }
    }

    pub(crate) fn takes_time(&self, kind: Kind) -> bool {
        self.times
            && (kind != Kind::Directory || self.directory_times)
            && (kind != Kind::Symlink || self.symlink_times)
    }

    pub(crate) fn takes_acls(&self) -> bool {
        self.acls && self.permissions
    }

    pub(crate) fn takes_xattr(&self, name: &CStr) -> bool {
        let grants_rights =
            || [&b"security."[..], b"trusted."].iter().any(|it| name.to_bytes().starts_with(it));
        if is_acl(name) {
            self.takes_acls()
        } else {
            self.xattrs && !(self.is_unprivileged && grants_rights())
        }
    }

    /// If not, extended attributes need not be read.
    pub(crate) fn takes_any_xattr(&self) -> bool {
        self.xattrs || self.takes_acls()
    }
}
