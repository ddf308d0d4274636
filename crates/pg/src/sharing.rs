//! Finding out whether blocks can be shared, before anything is copied.
//!
//! It tries to share one small file. The engine's probe would tell too, but it also writes and
//! flushes samples to try holes and offload, and every branch and clone would wait for that.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use offcopy_core::{Cause, CopyOptions, Job, OpenFile, Operation, Reflink};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::error::{At, Result};
use crate::files::{self, SCRATCH_PREFIX};
use crate::sys;

pub(crate) const OTHER_FILESYSTEM: &str = "they are on different filesystems";

/// Why files below `source` cannot share their blocks with files in `destination`, if they cannot.
pub(crate) fn obstacle(source: &Path, destination: &Path) -> Result<Option<String>> {
    let Some((path, file, size)) = small_file(source, 3) else { return Ok(None) };
    let (trial, trial_path) = trial_file(destination)?;
    let (from, to) = (OpenFile::new(&file, &path), OpenFile::new(&trial, destination));
    let options = CopyOptions::new().reflink(Reflink::Always);
    let shared = Job::new().copy_range(from, 0..size, to, 0, &options);
    // Only now, since some FUSE filesystems forget a file as soon as it has no name.
    drop(trial);
    trial_path.iter().try_for_each(|path| files::remove_file(path))?;
    let Err(error) = shared else { return Ok(None) };
    Ok(Some(match (error.operation(), error.cause(), error.detail()) {
        (Operation::Share, _, Some(detail)) => detail.into(),
        (Operation::Share, Cause::Os(libc::EXDEV), _) => OTHER_FILESYSTEM.into(),
        (Operation::Share, Cause::Os(libc::EOPNOTSUPP | libc::ENOTTY | libc::ENOSYS), _) => {
            "the filesystem has no reflinks (XFS and Btrfs can have them)".into()
        }
        (Operation::Share, cause @ Cause::Os(libc::EINVAL | libc::EPERM), _) => cause.to_string(),
        _ => return Err(error.into()),
    }))
}

/// Gives a new directory the source's no-COW flag, which its files then inherit. Databases on Btrfs
/// often have it, and files share blocks only if they agree in it.
pub(crate) fn inherit_no_cow(source: &Path, directory: &Path) {
    let flags = |file: &File| ioctl_getflags(file).ok();
    if let Some((_, sample, _)) = small_file(source, 3)
        && let Ok(directory) = File::open(directory)
        && let Some((wanted, own)) = flags(&sample).zip(flags(&directory))
        && (wanted ^ own).contains(IFlags::NOCOW)
    {
        // If it is refused, `obstacle` says what that costs.
        let _ = ioctl_setflags(&directory, own ^ IFlags::NOCOW);
    }
}

/// A file with data, at most `depth` levels down. `PG_VERSION` is best, since it never changes.
fn small_file(directory: &Path, depth: u32) -> Option<(PathBuf, File, u64)> {
    let open = |path: &Path| {
        let size = fs::metadata(path).ok().filter(|file| file.is_file() && file.len() > 0)?.len();
        Some((path.to_owned(), File::open(path).ok()?, size.min(1 << 20)))
    };
    open(&directory.join("PG_VERSION")).or_else(|| {
        let below = |path: &Path| small_file(path, depth.checked_sub(1)?);
        files::list(directory).ok()?.iter().find_map(|path| open(path).or_else(|| below(path)))
    })
}

/// An empty file, and its path if it has one.
fn trial_file(directory: &Path) -> Result<(File, Option<PathBuf>)> {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    if let Ok(file) = options.clone().custom_flags(libc::O_TMPFILE).open(directory) {
        return Ok((file, None));
    }
    // NFS has no `O_TMPFILE`.
    let path = directory.join(format!("{SCRATCH_PREFIX}{}", sys::random_hex(8)?));
    let file = options.create_new(true).open(&path).at("create a file in", directory)?;
    Ok((file, Some(path)))
}
