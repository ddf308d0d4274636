//! Telling which branches nobody wants any more.
//!
//! A temporary branch has a file that its maker keeps locked. The kernel ends that lock with the
//! process, however that ends, and no other process can be mistaken for the maker.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layout::{self, Layout};
use super::record::{self, Record};
use crate::error::{At, ErrorKind, Result};
use crate::{files, identity, sys};

const RUN_PREFIX: &str = "offcopy-run-";

/// Why a branch may be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneReason {
    /// Its time is over.
    Expired,
    /// It is temporary, and the process that made it has ended.
    Abandoned,
}

impl PruneReason {
    /// A stable name for programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Abandoned => "abandoned",
        }
    }
}

/// A path for a temporary branch that no other has had.
pub fn new_run_directory(parent: &Path) -> Result<PathBuf> {
    Ok(parent.join(format!("{RUN_PREFIX}{}", sys::random_hex(8)?)))
}

/// Whether [`new_run_directory`] could have given this path.
pub fn is_run_directory(path: &Path) -> bool {
    files::name(path).strip_prefix(RUN_PREFIX).is_some_and(record::is_id)
}

/// Keeps a temporary branch from being pruned, for as long as the returned file is open.
pub(super) fn hold(layout: Layout<'_>) -> Result<File> {
    let path = layout.run_lock();
    let file = files::create(&path)?;
    file.lock().at("lock", &path).map(|()| file)
}

pub(super) fn reason(layout: Layout<'_>) -> Result<Option<PruneReason>> {
    let Some(host) = &layout.record.run_host else {
        let is_over = layout.record.expires_at().is_some_and(|end| end <= SystemTime::now());
        return Ok(is_over.then_some(PruneReason::Expired));
    };
    // Network storage may keep each machine's locks to that machine.
    if *host != record::host_name() && !identity::is_local(layout.path) {
        return Ok(None);
    }
    let (path, flags) = (layout.run_lock(), libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let is_free =
        match OpenOptions::new().read(true).custom_flags(flags).open(&path).at("open", &path) {
            // It goes just before the record does.
            Err(error) if error.is_missing() => true,
            file => file?.try_lock_shared().is_ok(),
        };
    Ok(is_free.then_some(PruneReason::Abandoned))
}

/// The directory of a run that was killed before it wrote its record, or after it removed it.
///
/// A run that has made its directory and not yet locked it looks the same. It loses nothing, and
/// tries again under another name.
pub struct Leftover {
    files: Vec<PathBuf>,
    _lock: File,
}

impl Leftover {
    /// Locks `path` if it is such a directory, and holds only what offcopy puts there first.
    pub fn lock(path: &Path) -> Result<Option<Self>> {
        if !is_run_directory(path) || path.is_symlink() || Record::is_in(path) {
            return Ok(None);
        }
        match layout::lock(path).and_then(|_lock| Ok(Self { files: files::list(path)?, _lock })) {
            Err(error) if error.is_missing() || error.kind() == ErrorKind::InUse => Ok(None),
            Err(error) => Err(error),
            Ok(found) => Ok(found.files.iter().all(|it| layout::is_scratch(it)).then_some(found)),
        }
    }

    /// Removes its files. The caller removes the directory, which may take root.
    pub fn empty(&self) -> Result<()> {
        self.files.iter().try_for_each(|path| files::remove_file(path))
    }
}
