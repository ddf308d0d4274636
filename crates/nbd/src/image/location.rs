//! Operands, and what can be told about them before they are opened.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use offcopy_core::Operation;

use super::run::Result;
use crate::disk::is_behind;
use crate::fault::During;
use crate::uri::Uri;

/// Where an image is.
#[derive(Clone, Debug)]
pub enum Location {
    /// Standard input or output.
    Standard,
    /// A file, a device or a named pipe.
    Path(PathBuf),
    /// An NBD export, and the text that named it.
    Export(Uri, PathBuf),
}

impl Location {
    /// Reads an operand. A file whose name looks like `-` or a URI needs `./` before it.
    pub fn parse(operand: &OsStr) -> std::result::Result<Self, String> {
        let text = operand.to_string_lossy();
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+';
        let is_uri = text.split_once(':').is_some_and(|(scheme, rest)| {
            let is_ours = matches!(scheme, "nbd" | "nbds" | "nbd+unix" | "nbds+unix");
            is_ours || rest.starts_with("//") && scheme.chars().all(in_scheme)
        });
        match operand.to_str() {
            Some("-") => Ok(Self::Standard),
            Some(text) if is_uri => Ok(Self::Export(Uri::parse(text)?, operand.into())),
            None if is_uri => Err("a URI must escape the bytes that are not UTF-8".into()),
            _ => Ok(Self::Path(operand.into())),
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &Path {
        match self {
            Self::Standard => Path::new("-"),
            Self::Path(name) | Self::Export(_, name) => name,
        }
    }

    /// What is there, if it is local and exists.
    pub(super) fn metadata(&self, standard: BorrowedFd<'_>) -> Result<Option<Metadata>> {
        let found = match self {
            Self::Standard => duplicate(standard).and_then(|file| file.metadata()),
            Self::Path(path) => fs::metadata(path),
            Self::Export(..) => return Ok(None),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some).during(Operation::Stat, self.name()),
        }
    }
}

pub fn duplicate(fd: BorrowedFd<'_>) -> io::Result<File> {
    fd.try_clone_to_owned().map(File::from)
}

/// Whether it goes only forwards.
pub fn is_stream(metadata: &Metadata) -> bool {
    let kind = metadata.file_type();
    kind.is_fifo() || kind.is_char_device() || kind.is_socket()
}

pub fn is_same(a: &Metadata, b: &Metadata) -> bool {
    let both_devices = a.file_type().is_block_device() && b.file_type().is_block_device();
    !is_stream(a) && (a.dev(), a.ino()) == (b.dev(), b.ino())
        || both_devices && a.rdev() == b.rdev()
        || is_behind(a, b)
        || is_behind(b, a)
}
