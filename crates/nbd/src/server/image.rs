//! The image that a server exports, and the limits that it tells its clients.

use std::path::{Path, PathBuf};

use offcopy_core::{Error, Operation};

use crate::disk::{Access, Disk};
use crate::fault::During;
use crate::wire::handshake::{BlockSizes, Export, offers};

pub const SIZES: BlockSizes = BlockSizes { minimum: 1, ..BlockSizes::PORTABLE };

pub struct Image {
    pub path: PathBuf,
    pub disk: Disk,
    pub export: Export,
}

impl Image {
    pub fn open(path: &Path, read_only: bool) -> Result<Self, Error> {
        let (access, flags) = match read_only {
            true => (Access::Read, offers::READ_ONLY),
            false => (Access::Write, offers::TRIM | offers::WRITE_ZEROES | offers::FAST_ZERO),
        };
        let always = offers::FLAGS | offers::FLUSH | offers::FUA | offers::MULTI_CONN;
        let disk = Disk::open(path, access).during(Operation::Open, path)?;
        let export = Export { size: disk.size, flags: flags | always | offers::CACHE };
        Ok(Self { path: path.into(), disk, export })
    }

    pub fn is_read_only(&self) -> bool {
        self.export.offers(offers::READ_ONLY)
    }

    /// Flushes what has been written, and closes the image.
    pub fn close(self) -> Result<(), Error> {
        if !self.is_read_only() {
            self.disk.flush().during(Operation::Flush, &self.path)?;
        }
        self.disk.close().during(Operation::Close, &self.path)
    }
}
