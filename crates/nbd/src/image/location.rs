//! Operands, and what can be told about them before they are opened.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use offcopy_core::{Error, Operation};

use crate::disk::is_behind;
use crate::fault::During;
use crate::uri::{ParseError, Uri};

/// Where an image is: a file, a device, an NBD export, or standard input or output.
#[derive(Clone, Debug)]
pub struct Location(pub(super) Operand);

#[derive(Clone, Debug)]
pub enum Operand {
    Standard,
    Path(PathBuf),
    /// With the text that named it.
    Export(Uri, PathBuf),
}

impl Location {
    /// A file, a device or a named pipe, whatever its name looks like.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        Self(Operand::Path(path.into()))
    }

    /// The export that an NBD URI names, such as `nbd://HOST/EXPORT`.
    pub fn uri(text: &str) -> Result<Self, ParseError> {
        Ok(Self(Operand::Export(Uri::parse(text).map_err(ParseError)?, text.into())))
    }

    /// Reads an operand: `-`, a URI, or else a path. A file whose name looks like one of the first
    /// two needs `./` before it.
    pub fn parse(operand: impl AsRef<OsStr>) -> Result<Self, ParseError> {
        let operand = operand.as_ref();
        let text = operand.to_string_lossy();
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+';
        let is_uri = text.split_once(':').is_some_and(|(scheme, rest)| {
            let is_ours = matches!(scheme, "nbd" | "nbds" | "nbd+unix" | "nbds+unix");
            is_ours || rest.starts_with("//") && scheme.chars().all(in_scheme)
        });
        match operand.to_str() {
            Some("-") => Ok(Self(Operand::Standard)),
            Some(text) if is_uri => Self::uri(text),
            None if is_uri => Err(ParseError("a URI must escape bytes that are not UTF-8".into())),
            _ => Ok(Self::path(operand)),
        }
    }

    /// Whether it is standard input or output.
    pub fn is_standard(&self) -> bool {
        self.0.is_standard()
    }

    /// Whether it is an export that is reached over TLS.
    pub fn uses_tls(&self) -> bool {
        matches!(&self.0, Operand::Export(uri, _) if uri.tls.is_some())
    }
}

impl Operand {
    pub fn is_standard(&self) -> bool {
        matches!(self, Self::Standard)
    }

    /// What messages call it.
    pub fn name(&self) -> &Path {
        match self {
            Self::Standard => Path::new("-"),
            Self::Path(name) | Self::Export(_, name) => name,
        }
    }

    /// What is there, if it is local and exists.
    pub fn metadata(&self, standard: BorrowedFd<'_>) -> Result<Option<Metadata>, Error> {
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

/// Whether it cannot seek.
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
