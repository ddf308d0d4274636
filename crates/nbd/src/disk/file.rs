//! Opening, reading, writing and flushing a file or a block device.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

use offcopy_core::Cause;
use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use rustix::fs;
use rustix::io::Errno;

use super::locks::{self, Access};
use super::{filesystem, loops};
use crate::fault::{Fault, Result};

pub struct Disk {
    file: File,
    pub size: u64,
    /// When a file had last been written to, as it was opened.
    modified: Option<SystemTime>,
    /// The size of a sector, if this is a block device.
    pub sector: Option<u64>,
    /// Whether it is a block device, or a file on a [local](filesystem::is_local) filesystem.
    pub is_local: bool,
    /// The last extent that was found to be data.
    pub(super) known_data: Mutex<Range<u64>>,
    /// Whether a device has shown that it zeroes without being sent zeros.
    pub(super) has_punched: AtomicBool,
    flushes_begun: AtomicU64,
    /// The number of the last flush that has ended, or the first failure, which all later ones repeat.
    flushed: Mutex<Result<u64>>,
}

/// Refuses what cannot hold an image.
fn is_device(metadata: &Metadata) -> Result<bool> {
    match metadata.file_type() {
        kind if kind.is_file() || kind.is_block_device() => Ok(kind.is_block_device()),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Cause::Invalid("it is neither a file nor a block device").into()),
    }
}

/// The times of a device's node say nothing about its contents.
fn modified(metadata: &Metadata) -> Option<SystemTime> {
    metadata.modified().ok().filter(|_| metadata.is_file())
}

impl Disk {
    /// Opens an image, unless it is mounted or in use in a way that conflicts with `access`.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        // A FIFO would keep the call waiting. O_NONBLOCK is no way out: it fails on a file with a
        // lease, and takes a drive without a medium for an empty image.
        is_device(&std::fs::metadata(path)?)?;
        // Without O_CREAT, O_EXCL means nothing except on a block device.
        let opened = OpenOptions::new()
            .read(true)
            .write(access == Access::Write)
            .custom_flags(libc::O_EXCL | libc::O_NOCTTY)
            .open(path);
        let file = opened.map_err(|error| match Fault::from(error) {
            fault if fault.is(Errno::BUSY) => Fault::new(Errno::BUSY, "it is mounted or in use"),
            fault => fault,
        })?;
        // udev uses `flock` on devices for moments at a time, which says nothing about guests.
        if file.metadata()?.is_file() {
            locks::check_flock(file.as_fd(), access)?;
        }
        Self::new(file, access)
    }

    /// Takes an open image and locks it.
    pub fn new(file: File, access: Access) -> Result<Self> {
        let disk = Self::unlocked(file)?;
        locks::claim(disk.as_fd(), access)?;
        if disk.sector.is_none() && access == Access::Write {
            loops::check_not_mounted(&disk.file.metadata()?)?;
        }
        Ok(disk)
    }

    /// Takes an open image, whoever else uses it.
    pub fn unlocked(mut file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        let sector = is_device(&metadata)?.then(|| fs::ioctl_blksszget(&file)).transpose()?;
        Ok(Self {
            size: file.seek(SeekFrom::End(0))?,
            is_local: sector.is_some() || filesystem::is_local(&file),
            file,
            modified: modified(&metadata),
            sector: sector.map(u64::from),
            known_data: Mutex::new(0..0),
            has_punched: AtomicBool::new(false),
            flushes_begun: AtomicU64::new(0),
            flushed: Mutex::new(Ok(0)),
        })
    }

    /// Lets another program lock the image. A device stays safe from being mounted.
    pub fn hand_over(self) -> Option<File> {
        self.sector.map(|_| {
            locks::release(self.file.as_fd());
            self.file
        })
    }

    /// Fails if the image has been resized, or a file written to, since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = (modified(&self.file.metadata()?), sys::end_of(self.as_fd())?);
        if now == (self.modified, self.size) { Ok(()) } else { Err(Cause::Changed.into()) }
    }

    pub fn read(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            match sys::read_at(self.as_fd(), buffer, offset)? {
                0 => return Err(Cause::Changed.into()),
                len => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
            }
        }
        Ok(())
    }

    pub fn write(&self, mut data: &[u8], mut offset: u64) -> Result<()> {
        while !data.is_empty() {
            match sys::write_at(self.as_fd(), data, offset)? {
                0 => return Err(Errno::NOSPC.into()),
                len => (data, offset) = (&data[len..], offset + len as u64),
            }
        }
        Ok(())
    }

    /// Makes durable whatever any thread has written. Callers that wait together share one flush.
    ///
    /// Linux reports lost writes only once, so after a failure every later flush fails too.
    pub fn flush(&self) -> Result<()> {
        let begun_before = self.flushes_begun.load(SeqCst);
        let mut flushed = lock(&self.flushed);
        if flushed.clone()? <= begun_before {
            let number = self.flushes_begun.fetch_add(1, SeqCst) + 1;
            *flushed = self.file.sync_data().map(|()| number).map_err(Fault::from);
        }
        flushed.clone().map(drop)
    }

    pub fn close(self) -> Result<()> {
        Ok(sys::close(self.file.into())?)
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
