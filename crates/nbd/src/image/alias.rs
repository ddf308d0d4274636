//! Keeping a source whole that is the destination under another identity.
//!
//! Inode numbers tell two files apart only on a local filesystem. One file shows two numbers under
//! another spelling on exFAT, through two mounts of a share, or on a server and in its export.
//! Contents need no such promise: two images that differ in any byte are two images. So before a
//! destination of the source's size is overwritten, they are compared up to the first difference.

use std::fs::File;
use std::path::{Path, PathBuf};

use offcopy_core::{Cause, Operation};

use super::channel::{Channel, Local};
use super::compare::are_equal;
use super::run::{Result, Run};
use crate::disk::{Disk, is_local};
use crate::fault::During;

/// Whether a raw destination holds exactly the source's bytes and may therefore be the source.
/// `source` is `None` for an export.
pub fn is_twin(
    run: &Run<'_>,
    reader: &mut dyn Channel<'_>,
    source: Option<&Disk>,
    destination: &Disk,
) -> Result<bool> {
    let is_file = destination.sector.is_none();
    let are_apart = match source {
        Some(source) => {
            source.is_local && destination.is_local && source.sector.is_none() == is_file
        }
        None => false,
    };
    if are_apart || destination.size == 0 || reader.capabilities().size != Some(destination.size) {
        return Ok(false);
    }
    let mut old = Local::open(run, destination, run.options.destination.name(), None);
    are_equal(run, reader, &mut *old, destination.size)
}

/// Refuses a conversion onto a file that may be one of `sources`, the files that it reads.
pub fn check_conversion(run: &Run<'_>, sources: &[PathBuf], destination: &Path) -> Result<()> {
    let open = |path: &Path| match path.is_file() {
        true => File::open(path).map(Some).during(Operation::Open, path),
        false => Ok(None),
    };
    for source in sources {
        let Some((a, b)) = open(source)?.zip(open(destination)?) else { continue };
        if is_local(&a) && is_local(&b) {
            continue;
        }
        let a = Disk::unlocked(a).during(Operation::Open, source)?;
        let b = Disk::unlocked(b).during(Operation::Open, destination)?;
        if is_twin(run, &mut *Local::open(run, &a, source, None), Some(&a), &b)? {
            let why = "they have the same bytes, and on this storage they may be the same file; convert to another name";
            return Err(run.refuse(Cause::Invalid(why)));
        }
    }
    Ok(())
}
