//! What `stat` says about an entry.

/// The type of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A character device.
    CharDevice,
    /// A block device.
    BlockDevice,
}

/// What tells one inode from all others on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Identity {
    /// The device number of its filesystem.
    pub device: u64,
    /// Its number in that filesystem.
    pub inode: u64,
}

/// A moment, counted from the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Timestamp {
    /// Whole seconds; negative before 1970.
    pub seconds: i64,
    /// Nanoseconds after them.
    pub nanos: u32,
}

/// The attributes of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its type.
    pub kind: Kind,
    /// Its device and inode numbers.
    pub identity: Identity,
    /// Its permission, set-id and sticky bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// How many names it has.
    pub links: u64,
    /// Its length in bytes.
    pub size: u64,
    /// The bytes of storage that it occupies.
    pub allocated: u64,
    /// The device that it stands for, if it is one.
    pub rdev: u64,
    /// When it was last read.
    pub accessed: Timestamp,
    /// When its contents last changed.
    pub modified: Timestamp,
    /// When its contents or attributes last changed.
    pub changed: Timestamp,
    /// The attributes that are only defaults, because the storage has no record of them.
    #[doc(hidden)]
    pub unknown: Unknown,
}

/// Which attributes an entry has no record of, as an object that any client has uploaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unknown {
    /// Its permission bits.
    pub mode: bool,
    /// Its owner.
    pub uid: bool,
    /// Its group.
    pub gid: bool,
    /// Its time of modification.
    pub modified: bool,
}

impl Metadata {
    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.kind == Kind::Symlink
    }

    /// Whether both describe one file in one state. Equal numbers alone do not say so, since
    /// some storage repeats them.
    #[doc(hidden)]
    pub fn is_same_file(&self, other: &Self) -> bool {
        let state = |of: &Self| (of.identity, of.kind, of.size, of.modified, of.changed);
        state(self) == state(other)
    }
}
