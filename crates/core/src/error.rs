//! The one error type: what was tried, on which path, and why it failed.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::errno::{Errno, errno_name, errno_text};

macro_rules! operations {
    ($($(#[$doc:meta])* $variant:ident $name:literal $verb:literal,)*) => {
        /// The step that failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Operation {
            $($(#[$doc])* $variant,)*
        }

        impl Operation {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            /// A stable name for programs, such as `open`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The words that follow "cannot" in a message.
            #[doc(hidden)]
            pub fn verb(self) -> &'static str {
                match self { $(Self::$variant => $verb,)* }
            }
        }
    };
}

operations! {
    /// Reading an entry's metadata.
    Stat "stat" "stat",
    /// Opening a file to read it.
    Open "open" "open",
    /// Opening or reading a directory.
    List "list" "list",
    /// Creating a file, or opening it to write.
    Create "create" "create",
    /// Reading data.
    Read "read" "read",
    /// Writing data.
    Write "write" "write",
    /// Sharing blocks.
    Share "share" "reflink",
    /// Having the kernel or the server copy.
    Offload "offload" "copy",
    /// Setting a file's size.
    Resize "resize" "resize",
    /// Closing a file that was written.
    Close "close" "close",
    /// Making something durable.
    Flush "flush" "flush",
    /// Creating a directory.
    MakeDirectory "mkdir" "create directory",
    /// Creating a named pipe.
    MakeFifo "mkfifo" "create fifo",
    /// Creating a device or a socket.
    MakeSpecial "mknod" "create special file",
    /// Creating a symbolic link.
    MakeSymlink "symlink" "create symbolic link",
    /// Creating a hard link.
    MakeLink "link" "link",
    /// Reading a symbolic link.
    ReadLink "readlink" "read symbolic link",
    /// Removing an entry.
    Remove "remove" "remove",
    /// Renaming an entry.
    Rename "rename" "move",
    /// Renaming an entry out of the way.
    Backup "backup" "back up",
    /// Setting an owner or a group.
    SetOwner "chown" "set the owner of",
    /// Setting a mode or an access control list.
    SetMode "chmod" "set the permissions of",
    /// Setting times.
    SetTimes "utimes" "set the times of",
    /// Reading extended attributes.
    ReadXattr "getxattr" "read the extended attributes of",
    /// Setting an extended attribute.
    SetXattr "setxattr" "set the extended attributes of",
    /// Asking where an image has holes.
    Map "map" "map",
    /// Reaching a server.
    Connect "connect" "connect to",
    /// Opening a socket for clients.
    Listen "listen" "listen on",
    /// Answering a client.
    Serve "serve" "serve",
    /// Copying an entry as a whole.
    Copy "copy" "copy",
    /// Making one entry equal to another.
    Sync "sync" "sync",
    /// Reading a copy back.
    Verify "verify" "verify",
    /// Taking a pattern for a [`Filter`](crate::Filter).
    Match "match" "use the pattern",
    /// Taking a path for a [`Selection`](crate::Selection).
    Select "select" "use the path",
    /// Reading a file of rules for a [`Filter`](crate::Filter).
    ReadRules "rules" "use the rules in",
    /// Taking the text of a [`Chmod`](crate::Chmod).
    ParseMode "mode" "use the mode",
    /// Keeping other runs out of a destination.
    Lock "lock" "lock",
    /// Working with another host that has been reached.
    Talk "talk" "go on with",
}

/// Why a step failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A system call returned this errno.
    Os(i32),
    /// The source and the destination are one file.
    SameFile,
    /// The destination lies inside the source.
    IntoItself,
    /// The source lies inside the destination.
    InsideDestination,
    /// A symbolic link leads to a directory that contains it.
    Cycle,
    /// The entry is a directory and the job is not recursive.
    NotRecursive,
    /// A directory would replace something that is not one.
    DirectoryOverFile,
    /// Something that is not a directory would replace one.
    FileOverDirectory,
    /// The destination is a symbolic link to nothing.
    DanglingLink,
    /// A symbolic link to a relative path would be made outside the working directory, and so
    /// would point elsewhere.
    RelativeLink,
    /// The entry changed while the job worked on it.
    Changed,
    /// The entry is the root directory.
    Root,
    /// The path ends in `.` or `..`.
    Dot,
    /// The entry is on a filesystem that the job was told to stay out of.
    OtherFilesystem,
    /// The job was cancelled or stopped first.
    Stopped,
    /// What was read back is not what the source holds.
    Mismatch,
    /// What was asked for makes no sense, for this reason.
    Invalid(&'static str),
    /// A policy refused, for this reason.
    Refused(String),
    /// The entry was listed, and was gone when its turn came.
    Vanished,
}

impl Cause {
    /// The errno, or the nearest one for a cause that is the engine's own.
    pub fn errno(&self) -> i32 {
        match self {
            Cause::Os(errno) => *errno,
            Cause::SameFile | Cause::IntoItself | Cause::RelativeLink | Cause::Dot => libc::EINVAL,
            Cause::InsideDestination | Cause::Invalid(_) => libc::EINVAL,
            Cause::Mismatch => libc::EIO,
            Cause::Cycle => libc::ELOOP,
            Cause::NotRecursive | Cause::FileOverDirectory => libc::EISDIR,
            Cause::DirectoryOverFile => libc::ENOTDIR,
            Cause::DanglingLink => libc::EEXIST,
            Cause::Changed | Cause::Vanished => libc::ESTALE,
            Cause::Root | Cause::Refused(_) => libc::EPERM,
            Cause::OtherFilesystem => libc::EXDEV,
            Cause::Stopped => libc::ECANCELED,
        }
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        *self == Cause::Os(errno.raw_os_error())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Os(errno) => return f.write_str(&errno_text(*errno)),
            Cause::SameFile => "they are the same file",
            Cause::IntoItself => "the destination is inside the source",
            Cause::InsideDestination => "the source is inside the destination",
            Cause::Cycle => "it leads to a directory that contains it",
            Cause::NotRecursive => "it is a directory",
            Cause::DirectoryOverFile => "a directory cannot replace a non-directory",
            Cause::FileOverDirectory => "a non-directory cannot replace a directory",
            Cause::DanglingLink => "it is a dangling symbolic link",
            Cause::RelativeLink => "a relative link works only in the working directory",
            Cause::Changed => "it changed meanwhile",
            Cause::Vanished => "it has vanished",
            Cause::Root => "it is the root directory",
            Cause::Dot => "it ends in '.' or '..'",
            Cause::OtherFilesystem => "it is on another filesystem",
            Cause::Stopped => "the job was stopped",
            Cause::Mismatch => "it differs from its source",
            Cause::Invalid(reason) => reason,
            Cause::Refused(reason) => reason,
        })
    }
}

/// Either kind of cause, without naming a third-party type in a public signature.
pub(crate) trait IntoCause {
    fn into_cause(self) -> Cause;
}

impl IntoCause for Cause {
    fn into_cause(self) -> Cause {
        self
    }
}

impl IntoCause for Errno {
    fn into_cause(self) -> Cause {
        Cause::Os(self.raw_os_error())
    }
}

/// A failure on one entry. Paths keep their bytes, whether or not they are UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    operation: Operation,
    path: PathBuf,
    destination: Option<PathBuf>,
    cause: Cause,
    detail: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error for a policy to return.
    pub fn new(operation: Operation, path: impl Into<PathBuf>, cause: Cause) -> Self {
        let path = path.into();
        Self(Box::new(Details { operation, path, destination: None, cause, detail: None }))
    }

    /// Adds the second path of a step that has two.
    pub fn with_destination(mut self, destination: impl Into<PathBuf>) -> Self {
        self.0.destination = Some(destination.into());
        self
    }

    /// Adds words that explain the cause.
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// The step that failed.
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    /// The entry that it failed on; the source, if the step has two paths.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The second path of a step that has two.
    pub fn destination(&self) -> Option<&Path> {
        self.0.destination.as_deref()
    }

    /// Why it failed.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }

    /// More about the cause, where it is known: the name of an extended attribute, or why a
    /// filesystem would not share blocks.
    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    /// See [`Cause::errno`].
    pub fn errno(&self) -> i32 {
        self.0.cause.errno()
    }

    /// The errno's symbolic name, such as `EACCES`.
    pub fn errno_name(&self) -> Option<&'static str> {
        errno_name(self.errno())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The debug form escapes control characters and bytes that are not UTF-8.
        write!(f, "cannot {} {:?}", self.operation().verb(), self.path())?;
        if let Some(destination) = self.destination() {
            write!(f, " to {destination:?}")?;
        }
        write!(f, ": {}", self.cause())?;
        self.detail().map_or(Ok(()), |detail| write!(f, " ({})", detail.escape_debug()))
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::new(io::Error::from_raw_os_error(error.errno()).kind(), error)
    }
}
