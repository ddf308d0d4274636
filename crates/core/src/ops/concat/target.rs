//! The name that a join's result gets, and the file that is staged for it.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::failure::On;
use crate::dir::{LocalEntry, OpenDir, c_path};
use crate::end::RunLock;
use crate::engine::Engine;
use crate::entry::{Parent, split_last};
use crate::error::{Cause, Error, Operation, Result};
use crate::feature::Feature;
use crate::file;
use crate::metadata::Metadata;
use crate::names::{random_digits, temporary_start};
use crate::sys::{self, Errno, Inode, OFlags};
use crate::xattrs::ACCESS_ACL;

pub(super) struct Target<'a> {
    /// As it was given.
    pub path: &'a Path,
    /// With a symbolic link resolved.
    pub real: PathBuf,
    pub dir: OpenDir,
    pub name: CString,
    pub existing: Option<Metadata>,
    /// The first character of a staged name, or `None` if the result must be written in place.
    pub staging_mark: Option<char>,
}

/// The directory that holds `path`.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// `path` from the root, with no symbolic link left before its last component.
pub(super) fn absolute(path: &Path) -> PathBuf {
    let resolved = sys::real_path(parent(path)).ok().zip(path.file_name());
    resolved.map_or_else(|| path.into(), |(parent, name)| parent.join(name))
}

/// Opens the directory that holds `path`, for flushing too if it may be read.
pub(super) fn open_parent(
    engine: &Engine<'_>,
    path: &Path,
    operation: Operation,
) -> Result<OpenDir> {
    let name = c_path(parent(path), operation)?;
    let opened = engine.dirs.open_unlisted(engine.dirs.working().entry(&name), true);
    opened.map(|opened| opened.0).on(operation, path)
}

impl<'a> Target<'a> {
    pub fn new(engine: &Engine<'_>, path: &'a Path, existing: Option<Metadata>) -> Result<Self> {
        let bytes = path.as_os_str().as_bytes();
        if bytes.ends_with(b"/") || matches!(split_last(bytes).1, b"" | b"." | b"..") {
            return Err(Errno::NOENT).on(Operation::Create, path);
        }
        let own = sys::stat_at(sys::CWD, &c_path(path, Operation::Create)?, false);
        let real = match own.is_ok_and(|own| own.is_symlink()) {
            false => path.into(),
            true => sys::real_path(path)
                .map_err(|_| Error::new(Operation::Create, path, Cause::DanglingLink))?,
        };
        let name = c_path(real.file_name().unwrap_or_default().as_ref(), Operation::Create)?;
        let dir = open_parent(engine, &real, Operation::Create)?;
        if existing.is_some() {
            // A rename would replace even a file that is protected from writing.
            sys::check_writable(dir.fd(), &name).on(Operation::Create, path)?;
        }
        let staging_mark = file::Target { entry: dir.entry(&name), dir: None }
            .staging_mark(engine, Feature::Rename);
        Ok(Self { path, real, dir, name, existing, staging_mark })
    }

    /// A new name for the future result, and a lock that tells other joins to leave it alone. What
    /// killed joins have left for this result is removed first, which also makes room.
    pub fn staged_name(&self, mark: char) -> (CString, Option<RunLock>) {
        let start = format!("{mark}{}", temporary_start(self.name.to_bytes()));
        let name = CString::new(format!("{start}{}", &random_digits()[..8])).unwrap_or_default();
        let lock =
            c_path(&self.real, Operation::Lock).and_then(|path| RunLock::take(&path, None)).ok();
        let mut leftovers = Vec::new();
        // A leftover that is not found, or stays, does no harm to this join.
        let _ = self.dir.names_in(c".", &mut |other| {
            let is_like = other.count_bytes() == name.count_bytes()
                && other.to_bytes().starts_with(start.as_bytes());
            leftovers.extend(is_like.then(|| other.to_owned()));
            true
        });
        // A join that has made its file by now has taken its lock before.
        if lock.as_ref().is_some_and(|it| !it.has_company()) {
            leftovers.iter().for_each(|leftover| _ = self.dir.entry(leftover).unlink());
        }
        (name, lock)
    }

    /// Creates the future result. One that replaces a file is private until it is sealed.
    pub fn create(&self, entry: LocalEntry<'_>) -> Result<OwnedFd> {
        let mode = if self.existing.is_some() { 0o600 } else { 0o666 };
        sys::create(entry.at().0, entry.name, OFlags::WRONLY | OFlags::EXCL, mode)
            .on(Operation::Create, self.path)
    }

    /// Gives the result the permissions of the file that it replaces, and closes it.
    pub fn seal(&self, file: OwnedFd, durable: bool) -> Result<()> {
        if let Some(old) = self.existing {
            self.inherit(Inode::Open(file.as_fd()), &old).on(Operation::SetMode, self.path)?;
        }
        if durable {
            sys::sync(file.as_fd()).on(Operation::Flush, self.path)?;
        }
        sys::close(file).on(Operation::Close, self.path)
    }

    fn inherit(&self, new: Inode<'_>, old: &Metadata) -> sys::Result<()> {
        let now = new.stat()?;
        let has_group = (now.uid, now.gid) == (old.uid, old.gid)
            || new.set_owner(Some(old.uid), Some(old.gid)).is_ok()
            || new.set_owner(None, Some(old.gid)).is_ok();
        match self.entry().inode(false).xattr(ACCESS_ACL) {
            Ok(acl) => new.set_xattr(ACCESS_ACL, &acl)?,
            // It may have got one from its directory.
            Err(_) => _ = new.remove_xattr(ACCESS_ACL),
        }
        // Another group must not get the rights of the old one.
        let mode = old.mode & if has_group { 0o777 } else { 0o707 };
        match new.set_mode(mode) {
            // FAT and its like have one mode for all files.
            Err(_) if now.mode == old.mode || !self.mount_has(Feature::Modes) => Ok(()),
            set => set,
        }
    }

    pub fn entry(&self) -> LocalEntry<'_> {
        self.dir.entry(&self.name)
    }

    pub fn mount_has(&self, feature: Feature) -> bool {
        self.dir.dir.mount().is_none_or(|mount| mount.has(feature, self.dir.fd()))
    }

    pub fn publish(&self, staged: LocalEntry<'_>) -> Result<()> {
        let renamed = staged.stat(false).and_then(|own| staged.rename(&own, self.entry()));
        renamed.on(Operation::Create, self.path)
    }
}
