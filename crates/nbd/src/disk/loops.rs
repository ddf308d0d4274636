//! Loop devices, through which a file can be in use under another name.

use std::ffi::OsStr;
use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{major, minor};
use rustix::io::Errno;

use crate::fault::{Fault, Result};

/// Turns a failure into `None`, as for a file that this user may not read. Running out of
/// descriptors or memory stays an error, because it could hide a mount.
fn if_visible<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(errno.into()),
        _ => Ok(outcome.ok()),
    }
}

/// Whether `block`, a device's directory in sysfs, is that of a loop device for `file`.
fn loops_to(block: &Path, file: &Metadata) -> Result<bool> {
    let name = if_visible(fs::read(block.join("loop/backing_file")))?;
    let backing = name.and_then(|name| fs::metadata(OsStr::from_bytes(name.trim_ascii_end())).ok());
    Ok(backing.is_some_and(|backing| (backing.dev(), backing.ino()) == (file.dev(), file.ino())))
}

/// Whether `device` is a loop device for `file`, or a partition of one.
pub fn is_behind(file: &Metadata, device: &Metadata) -> bool {
    let block = format!("/sys/dev/block/{}:{}", major(device.rdev()), minor(device.rdev()));
    // If descriptors have run out, opening the images fails next, so nothing is harmed.
    let is_loop = |directory| loops_to(&Path::new(&block).join(directory), file).unwrap_or(false);
    device.file_type().is_block_device() && (is_loop(".") || is_loop(".."))
}

/// Refuses a file that is behind a mounted loop device, as far as this user can tell.
pub fn check_not_mounted(file: &Metadata) -> Result<()> {
    let listing = if_visible(fs::read_dir("/sys/block"))?;
    // The listing is closed first, so that the whole check takes one descriptor.
    let names: Vec<_> = listing.into_iter().flatten().flatten().map(|it| it.file_name()).collect();
    for name in names {
        if !loops_to(&Path::new("/sys/block").join(&name), file)? {
            continue;
        }
        let device = Path::new("/dev").join(name);
        match OpenOptions::new().read(true).custom_flags(libc::O_EXCL).open(&device) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let detail = format!("it is mounted or in use through {}", device.display());
                return Err(Fault::new(Errno::BUSY, detail));
            }
            claimed => drop(if_visible(claimed)?),
        }
    }
    Ok(())
}
