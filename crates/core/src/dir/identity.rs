//! Telling which names are hard links to one file, also where inode numbers repeat.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::{Dirs, LocalEntry};
use crate::metadata::Metadata;
use crate::sys;

/// What all the names of one file have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    /// Whose device numbers these are, where several hosts take part.
    pub host: usize,
    /// The number of the device that holds the file.
    pub device: u64,
    /// The file's inode number on that device.
    pub inode: u64,
    /// A hash of further attributes, where they have to agree too.
    state: u64,
    handle: Box<[u8]>,
    /// Whether no other file can have this id. If one can, only equal contents justify a link.
    pub is_certain: bool,
    /// Raised to make a new id: for a file whose contents differ from an earlier one's with the
    /// same id, and for a later pass of a sync.
    pub variant: u32,
}

impl FileId {
    /// The id of a file whose inode number is its own.
    pub fn by_inode(metadata: &Metadata) -> Self {
        let (device, inode, handle) =
            (metadata.identity.device, metadata.identity.inode, [].into());
        Self { host: 0, device, inode, state: 0, handle, is_certain: true, variant: 0 }
    }

    /// The id of a file whose inode number others may have too.
    pub fn doubtful(metadata: &Metadata) -> Self {
        let Metadata { kind, mode, uid, gid, rdev, .. } = *metadata;
        let id = Self::by_inode(metadata).in_state(metadata).with((kind, mode, uid, gid, rdev));
        Self { is_certain: false, ..id }
    }

    /// Makes the id change whenever the file's data does.
    pub fn in_state(self, metadata: &Metadata) -> Self {
        self.with((metadata.size, metadata.modified))
    }

    fn with(self, attributes: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.state, attributes).hash(&mut hasher);
        Self { state: hasher.finish(), ..self }
    }
}

impl Dirs {
    pub fn file_id(&self, entry: LocalEntry<'_>, metadata: &Metadata) -> FileId {
        let (id, filesystem) =
            (FileId::by_inode(metadata), self.mount_of(entry, metadata).filesystem);
        if filesystem.has_unique_inodes() {
            return id;
        }
        let handle =
            || sys::file_handle(entry.parent.fd(), entry.name, !metadata.is_symlink()).ok();
        match filesystem.has_true_handles().then(handle).flatten() {
            Some(handle) => FileId { handle: handle.into(), ..id },
            None => FileId::doubtful(metadata),
        }
    }
}
