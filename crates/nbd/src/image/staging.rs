//! Building an image under a temporary name, and giving it its own when it is complete.

use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use offcopy_core::Cause;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;
use tempfile::{TempDir, TempPath};

use crate::disk::Disk;
use crate::fault::{Fault, Result};

/// Linux's limit for an extended attribute, and for the list of their names.
const LONGEST_XATTR: usize = 64 << 10;
const ACL: &[u8] = b"system.posix_acl_access";

pub fn private_directory(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".offcopy-image-").permissions(Permissions::from_mode(0o700));
    // The library's error hides the errno, which is the parent's own if that cannot be found.
    builder.tempdir_in(parent).map_err(|error| match fs::metadata(parent) {
        Ok(_) => error.into(),
        Err(simpler) => simpler.into(),
    })
}

/// What `mktemp` leaves is no image in any format, so a new one may take its place.
pub fn is_empty_file(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == 0)
}

/// A new image in a directory beside its destination. It has its final file name there, because
/// some formats record that.
pub struct Staged {
    pub path: PathBuf,
    target: PathBuf,
    /// The image that it replaces, which stays locked until then.
    old: Option<Disk>,
    directory: TempDir,
}

impl Staged {
    pub fn new(name: &Path, old: Option<Disk>) -> Result<Self> {
        // A link keeps leading to the image, as it does when that is overwritten.
        let target =
            if old.is_some() { fs::canonicalize(name)? } else { std::path::absolute(name)? };
        let (parent, file_name) = target.parent().zip(target.file_name()).ok_or(Errno::ISDIR)?;
        let directory = private_directory(parent)?;
        Ok(Self { path: directory.path().join(file_name), target, old, directory })
    }

    /// The image's other files, such as a VMDK's extents, each with the name that it will get.
    fn extents(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut extents = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.path() != self.path {
                extents.push((entry.path(), self.target.with_file_name(entry.file_name())));
            }
        }
        Ok(extents)
    }

    /// Takes from its files the permissions that `mode` lacks, and checks that their names are
    /// free. Several files cannot be replaced in one step.
    pub fn prepare(&self, mode: u32) -> Result<()> {
        let extents = self.extents()?;
        if let Some((_, taken)) = extents.iter().find(|(_, name)| name.symlink_metadata().is_ok()) {
            return Err(
                Cause::Refused(format!("it needs the name {taken:?} too, which is taken")).into()
            );
        }
        for path in extents.iter().map(|(path, _)| path).chain([&self.path]) {
            let made = fs::metadata(path)?.permissions().mode();
            // Some filesystems have no modes.
            let _ = fs::set_permissions(path, Permissions::from_mode(made & mode));
        }
        Ok(())
    }

    /// Makes it durable under its name. Only the old image or an empty file gives way to it.
    pub fn publish(self) -> Result<()> {
        for (path, name) in self.extents()? {
            self.move_file(&path, &name, false)?;
        }
        let overwrites = self.old.is_some() || is_empty_file(&self.target);
        self.move_file(&self.path, &self.target, overwrites)?;
        flush_directory(parent_directory(&self.target))
    }

    fn move_file(&self, path: &Path, name: &Path, overwrites: bool) -> Result<()> {
        let file = File::open(path)?;
        if let Some(old) = &self.old {
            inherit_attributes(&file, &old.as_fd().try_clone_to_owned()?.into())?;
        }
        file.sync_all()?;
        let staged = TempPath::try_from_path(path)?;
        let moved = if overwrites { staged.persist(name) } else { staged.persist_noclobber(name) };
        Ok(moved.map_err(|failure| failure.error)?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // `TempDir` opens the directory to remove it, which fails once descriptors have run out.
        let _ = fs::remove_file(&self.path);
        let _ = fs::remove_dir(&self.directory);
    }
}

/// Gives `new` the owner, mode and extended attributes of `old`, as far as this user and the
/// filesystem allow. The group gets no rights unless it and the ACL are the same as before.
fn inherit_attributes(new: &File, old: &File) -> Result<()> {
    let before = old.metadata()?;
    let mut keeps_group = fchown(new, None, Some(before.gid())).is_ok();
    // The directory may have handed down an ACL that the old image did not have.
    let _ = fremovexattr(new, ACL);
    let (mut names, mut value) = (vec![0; LONGEST_XATTR], vec![0; LONGEST_XATTR]);
    let listed = flistxattr(old, &mut names[..]).unwrap_or(0);
    // Other namespaces describe where the old file's data lies, as on Lustre.
    let is_portable = |name: &&[u8]| {
        [&b"user."[..], b"system.", b"security.selinux"].iter().any(|start| name.starts_with(start))
    };
    for name in names[..listed].split(|byte| *byte == 0).filter(is_portable) {
        let copied = fgetxattr(old, name, &mut value[..])
            .and_then(|len| fsetxattr(new, name, &value[..len], XattrFlags::empty()));
        keeps_group &= copied.is_ok() || name != ACL;
    }
    let mode = before.mode() & if keeps_group { 0o777 } else { 0o707 };
    let _ = new.set_permissions(Permissions::from_mode(mode));
    let _ = fchown(new, Some(before.uid()), None);
    Ok(())
}

pub fn parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// Makes a new name durable, where the directory can be read and flushed.
pub fn flush_directory(directory: &Path) -> Result<()> {
    match File::open(directory).and_then(|directory| directory.sync_all()).map_err(Fault::from) {
        Err(fault) if fault.is(Errno::ACCESS) || fault.is(Errno::INVAL) => Ok(()),
        flushed => flushed,
    }
}
