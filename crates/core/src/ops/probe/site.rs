//! One side of a probe: its directory, its mount, and the files that are tried there.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Storage;
use crate::dir::{Cursor, LocalEntry, OpenDir, Order, c_path};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::file::Input;
use crate::metadata::{Identity, Kind, Metadata};
use crate::names::temporary_name;
use crate::storage::{Filesystem, Mount};
use crate::sys::{self, Errno, Inode, MountInfo, OFlags};

/// Requests whose median time is the round trip.
const PINGS: usize = 9;
/// How many entries are looked at in search of a file to read.
const MOST_SEARCHED: usize = 200;

pub(super) struct Site {
    pub dir: OpenDir,
    /// The operand, if it is a regular file.
    file: Option<CString>,
    pub identity: Identity,
    pub filesystem: Filesystem,
    pub mount: Option<MountInfo>,
    /// What its mount can be trusted for.
    pub account: Arc<Mount>,
}

/// A file that a trial reads or writes.
pub(super) struct Specimen<'a> {
    fd: OwnedFd,
    /// After `fd`, so that it is dropped later: NFS hides an open file instead of removing it.
    name: Option<ScratchName<'a>>,
}

struct ScratchName<'a> {
    dir: &'a OpenDir,
    name: CString,
    /// The directory before it had the name.
    before: Metadata,
}

impl Drop for ScratchName<'_> {
    fn drop(&mut self) {
        // Whoever could make this name can remove it, unless the storage has just gone away.
        let _ = sys::unlink(self.dir.fd(), &self.name);
        // Restoring the times spares the next sync a needless change. Only the owner may do it.
        let _ = Inode::Open(self.dir.fd()).set_times(self.before.accessed, self.before.modified);
    }
}

impl Drop for Specimen<'_> {
    fn drop(&mut self) {
        // rclone makes an empty file only some time after it is closed, and so after it is removed.
        if self.name.is_some() {
            let _ = sys::write(self.fd(), b"\n");
        }
    }
}

impl Specimen<'_> {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Site {
    /// Opens a directory, or else the one that holds `path`.
    pub fn open(engine: &Engine<'_>, path: &CStr, must_exist: bool) -> Result<Self> {
        let working = engine.dirs.working();
        let entry = working.entry(path);
        let failed = |errno| entry.error(Operation::Stat, errno);
        let kind = match entry.stat(true) {
            Err(Errno::NOENT) if !must_exist && !path.is_empty() => None,
            found => Some(found.map_err(failed)?.kind),
        };
        let directory = match kind {
            Some(Kind::Directory) => path.to_owned(),
            // A link may lead to a file on another filesystem.
            Some(_) if entry.stat(false).is_ok_and(|own| own.is_symlink()) => {
                let target = sys::real_path(&entry.path()).unwrap_or_else(|_| entry.path());
                let target = c_path(&target, Operation::Stat)?;
                working.entry(&target).sibling(b".").map_err(failed)?
            }
            _ => entry.sibling(b".").map_err(failed)?,
        };
        let (dir, metadata) =
            engine.dirs.open_unlisted(working.entry(&directory), true).map_err(failed)?;
        let account = engine.run.mounts.of((dir.fd(), metadata.identity.device));
        Ok(Self {
            file: (kind == Some(Kind::File)).then(|| path.into()),
            identity: metadata.identity,
            filesystem: account.filesystem,
            account,
            mount: sys::mount_of(dir.fd()),
            dir,
        })
    }

    pub fn describe(&self) -> Storage {
        let ping = |_| {
            let began = Instant::now();
            // A refusal has made the round trip too.
            let _ = sys::stat_uncached(self.dir.fd(), c"", true);
            began.elapsed()
        };
        let mut times: [Duration; PINGS] = std::array::from_fn(ping);
        times.sort_unstable();
        Storage {
            directory: self.dir.dir.path().components().collect(),
            filesystem: self.mount.as_ref().map(|mount| mount.kind.clone()),
            mount_point: self.mount.as_ref().map(|mount| mount.point.clone()),
            round_trip: times[PINGS / 2],
        }
    }

    /// What people call its filesystem.
    pub fn kind(&self) -> &str {
        self.mount.as_ref().map_or("this filesystem", |mount| &mount.kind)
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.mount.as_ref()?.option(name)
    }

    pub fn is_file(&self) -> bool {
        self.file.is_some()
    }

    /// An empty file that is gone when dropped. Where it can, it never has a name, which leaves
    /// the directory's times alone and nothing behind after `kill -9`.
    pub fn scratch(&self) -> sys::Result<Specimen<'_>> {
        if let Ok(fd) = sys::create_unnamed(self.dir.fd()) {
            return Ok(Specimen { fd, name: None });
        }
        // A name that is made there could not be removed again.
        if sys::is_append_only(self.dir.fd(), c"") {
            return Err(Errno::PERM);
        }
        let (name, before) = (temporary_name('.'), sys::stat(self.dir.fd())?);
        let fd = sys::create(self.dir.fd(), &name, OFlags::RDWR | OFlags::EXCL, 0o600)?;
        Ok(Specimen { fd, name: Some(ScratchName { dir: &self.dir, name, before }) })
    }

    /// The operand if it is a file, or else the largest of the first files below it. The search
    /// ends at one of `enough` bytes.
    pub fn existing_file(&self, engine: &Engine<'_>, enough: u64) -> Option<Specimen<'_>> {
        let mut best: Option<_> = None;
        if let Some(file) = &self.file {
            keep_larger(&mut best, engine, engine.dirs.working().entry(file), true);
            return best.map(|(_, fd)| Specimen { fd, name: None });
        }
        let mut waiting = VecDeque::from([self.dir.dir.clone()]);
        let mut left = MOST_SEARCHED;
        while let Some(dir) = waiting.pop_front().filter(|_| left > 0) {
            let Ok(dir) = engine.dirs.get(&dir) else { continue };
            let Ok((names, _)) = Cursor::default().read(dir.fd(), 1, Order::Listed) else {
                continue;
            };
            for index in 0..names.len().min(left) {
                let entry = dir.entry(names.get(index).0);
                left = left.saturating_sub(1);
                match entry.stat(false) {
                    Ok(found) if found.identity.device != self.identity.device => {}
                    Ok(found) if found.is_dir() => {
                        waiting.extend(engine.dirs.open(entry, false).map(|open| open.0.dir));
                    }
                    Ok(found)
                        if found.kind == Kind::File
                            && keep_larger(&mut best, engine, entry, false) >= enough =>
                    {
                        left = 0;
                        break;
                    }
                    _ => {}
                }
            }
        }
        best.map(|(_, fd)| Specimen { fd, name: None })
    }
}

/// Opens a file and keeps it if it is the largest so far. Returns its size.
fn keep_larger(
    best: &mut Option<(u64, OwnedFd)>,
    engine: &Engine<'_>,
    entry: LocalEntry<'_>,
    follow: bool,
) -> u64 {
    let Ok(Input { fd, metadata, .. }) = Input::open(engine, entry, Kind::File, follow) else {
        return 0;
    };
    if metadata.size > best.as_ref().map_or(0, |best| best.0) {
        *best = Some((metadata.size, fd));
    }
    metadata.size
}
