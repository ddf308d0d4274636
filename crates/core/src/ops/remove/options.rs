//! What a removal is asked to do.

use crate::metadata::Identity;

/// What a removal may take. By default, anything but directories.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RemoveOptions {
    pub(super) recursive: bool,
    pub(super) empty_directories: bool,
    pub(super) missing_ok: bool,
    pub(super) one_file_system: bool,
    pub(super) refuse_mount_points: bool,
    pub(super) allow_root: bool,
    /// Gives the owner the rights to empty a directory, in trees that are the job's own.
    pub(super) unlock: bool,
    pub(super) root: Option<Identity>,
}

impl RemoveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes directories with everything in them.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Removes directories that are empty, without being recursive.
    pub fn empty_directories(self, empty_directories: bool) -> Self {
        Self { empty_directories, ..self }
    }

    /// Takes a path that does not exist as removed.
    pub fn missing_ok(self, missing_ok: bool) -> Self {
        Self { missing_ok, ..self }
    }

    /// Refuses directories on another filesystem than their operand's.
    pub fn one_file_system(self, one_file_system: bool) -> Self {
        Self { one_file_system, ..self }
    }

    /// Refuses an operand that is on another filesystem than its parent.
    #[doc(hidden)]
    pub fn refuse_mount_points(self, refuse_mount_points: bool) -> Self {
        Self { refuse_mount_points, ..self }
    }

    /// Lifts the refusal to empty the root directory.
    pub fn allow_root(self, allow_root: bool) -> Self {
        Self { allow_root, ..self }
    }

    /// Guards this directory instead of the real root, so that the guard can be tested.
    #[cfg(feature = "faults")]
    #[doc(hidden)]
    pub fn pretend_root(self, root: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { root: Some(Identity { device: root.dev(), inode: root.ino() }), ..self }
    }
}
