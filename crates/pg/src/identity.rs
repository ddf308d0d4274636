//! Telling whether two paths lead to one directory.
//!
//! Inode numbers prove that only on a local filesystem. Through FUSE or NFS, two directories may
//! have one number, and one directory may have two.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use offcopy_core::unstable::Filesystem;
use rustix::fs::{Mode, OFlags};

use crate::error::Result;
use crate::{files, sys};

fn filesystem(path: &Path) -> Filesystem {
    let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    opened.map_or(Filesystem::Unknown, |fd| Filesystem::of(fd.as_fd()))
}

/// Whether an inode number names one directory of the filesystem, without its device number.
pub(crate) fn has_unique_inodes(path: &Path) -> bool {
    has_lasting_inodes(path) && !filesystem(path).has_snapshots()
}

/// Whether device and inode number together name one directory, for as long as it exists.
pub(crate) fn has_lasting_inodes(path: &Path) -> bool {
    let filesystem = filesystem(path);
    filesystem.is_ordinary() && filesystem.has_unique_inodes()
}

/// Whether no other machine can be using the filesystem.
pub(crate) fn is_local(path: &Path) -> bool {
    filesystem(path).is_ordinary()
}

/// Whether two paths certainly lead to one directory. A no does not prove that they are apart;
/// that takes a [`Marker`].
pub(crate) fn is_same(one: &Path, other: &Path) -> bool {
    let numbers = |path| fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino())).ok();
    let real = |path| fs::canonicalize(path).ok();
    numbers(one).is_some_and(|one| numbers(other) == Some(one))
        && (has_lasting_inodes(one) || real(one).is_some_and(|one| real(other) == Some(one)))
}

/// An empty file with a random name. Wherever it shows up is the directory that it was put in,
/// whatever that is now called and however it is mounted.
pub(crate) struct Marker {
    name: String,
}

impl Marker {
    pub fn put_in(directory: &Path, prefix: &str) -> Result<Self> {
        let name = format!("{prefix}{}", sys::random_hex(8)?);
        files::create(&directory.join(&name)).map(|_| Self { name })
    }

    pub fn is_in(&self, directory: &Path) -> Result<bool> {
        files::exists(&directory.join(&self.name))
    }

    pub fn remove_from(&self, directory: &Path) -> Result<()> {
        files::remove_file(&directory.join(&self.name))
    }
}
