//! Reading a local tree.

use std::ffi::{CStr, CString};

use super::{LocalDir, LocalEnd};
use crate::dir::{FileId, LocalEntry, Order};
use crate::end::{At, Source};
use crate::engine::Engine;
use crate::error::{Cause, IntoCause, Operation, Result};
use crate::file::{Contents, Input, OutputDir, link_target, read_xattrs};
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::sys::{self, Errno};
use crate::xattrs::Xattrs;

/// The bytes of names that are listed between two looks at whether the job has stopped.
const PART: usize = 256 << 10;
/// No file of filter rules that somebody keeps in a directory is longer.
const LONGEST_RULES: u64 = 16 << 20;

fn is_link(entry: LocalEntry<'_>) -> bool {
    entry.stat(false).is_ok_and(|own| own.is_symlink())
}

impl Source for LocalEnd<'_> {
    type Dir = LocalDir;

    fn top(&self) -> At<'_, LocalDir> {
        At { dir: &self.working, name: &self.operand }
    }

    fn is_remote(&self, dir: &LocalDir) -> bool {
        dir.dir().is_remote()
    }

    fn enter(&self, at: At<'_, LocalDir>) -> Result<(LocalDir, Metadata)> {
        let Engine { dirs, overlap, .. } = self.engine;
        self.with(at, |entry| {
            let follow = self.follows(entry);
            let (opened, unreadable) = match dirs.open(entry, follow) {
                Err(errno) => (dirs.open_unlisted(entry, follow).map_err(|_| errno), Some(errno)),
                opened => (opened, None),
            };
            let (open, metadata) = opened.map_err(|errno| match errno {
                Errno::NOTDIR | Errno::LOOP => entry.error(Operation::List, Cause::Changed),
                _ => entry.error(Operation::List, errno),
            })?;
            let is_other = |other| overlap.are_one_directory((open.fd(), c"."), (sys::CWD, other));
            if entry.depth() > 0 && self.others_like(&metadata, false).any(is_other) {
                return Err(entry.error(Operation::Sync, Cause::IntoItself));
            }
            if follow && entry.parent.dir.descends_from(metadata.identity) && is_link(entry) {
                return Err(entry.error(Operation::List, Cause::Cycle));
            }
            let mut dir = LocalDir::new(dirs, OutputDir::found(open.dir, &metadata));
            dir.unreadable = unreadable;
            Ok((dir, metadata))
        })
    }

    fn list(&self, dir: &LocalDir, is_large: &mut dyn FnMut()) -> Result<Listing> {
        let (run, open) = (&self.engine.run, dir.open()?);
        let failed = |errno| dir.dir().error(Operation::List, errno);
        dir.unreadable.map_or(Ok(()), |errno| Err(failed(errno)))?;
        if !dir.cursor.is_at_start() {
            dir.cursor.rewind();
        }
        let order = if self.is_remote(dir) { Order::Listed } else { Order::Inode };
        let read = || dir.cursor.read(open.fd(), PART, order).map_err(failed);
        let (mut names, mut more) = read()?;
        if more {
            is_large();
        }
        while more {
            run.pulse();
            if run.is_stopped() {
                return Err(dir.dir().error(Operation::List, Cause::Stopped));
            }
            let part;
            (part, more) = read()?;
            part.iter().for_each(|(name, kind)| names.push(name, kind));
        }
        if self.links.follows_any() {
            names.forget_kind(Kind::Symlink);
        }
        Ok(names)
    }

    fn leave(&self, dir: &LocalDir) {
        self.engine.dirs.close(dir.dir());
    }

    fn metadata(&self, at: At<'_, LocalDir>) -> Result<Option<Metadata>> {
        self.with(at, |entry| match self.inode(entry).stat() {
            Err(Errno::NOENT) if self.links.follows_any() && is_link(entry) => {
                Err(entry.error(Operation::Stat, Cause::DanglingLink))
            }
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some).map_err(|errno| entry.error(Operation::Stat, errno)),
        })
    }

    fn xattrs(&self, at: At<'_, LocalDir>) -> Result<Xattrs> {
        self.with(at, |entry| {
            read_xattrs(self.inode(entry)).map_err(|e| entry.error(Operation::ReadXattr, e))
        })
    }

    fn link_target(&self, at: At<'_, LocalDir>) -> Result<CString> {
        self.with(at, link_target)
    }

    fn file_id(&self, at: At<'_, LocalDir>, metadata: &Metadata) -> FileId {
        let id = self.with(at, |entry| Ok(self.coordinator.file_id(entry, metadata)));
        id.unwrap_or_else(|_| FileId::doubtful(metadata))
    }

    fn read<T>(
        &self,
        at: At<'_, LocalDir>,
        kind: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T> {
        self.with(at, |entry| read(&Input::open(self.engine, entry, kind, self.follows(entry))?))
    }

    fn read_rules(&self, dir: &LocalDir, name: &CStr) -> Result<Vec<u8>> {
        self.with(At { dir, name }, |entry| {
            let failed = |cause| entry.error(Operation::ReadRules, cause);
            let file = match Input::open(self.engine, entry, Kind::File, true) {
                Ok(file) => file,
                Err(error) if error.cause().is(Errno::NOENT) => return Ok(Vec::new()),
                Err(error) if *error.cause() == Cause::Changed => {
                    return Err(failed(Cause::Invalid("it is not a regular file")));
                }
                Err(error) => return Err(failed(error.cause().clone())),
            };
            if file.metadata.size > LONGEST_RULES {
                return Err(failed(Cause::Invalid("it is longer than 16 MiB")));
            }
            sys::read_all(file.open_file().0).map_err(|errno| failed(errno.into_cause()))
        })
    }

    fn consume(&self, at: At<'_, LocalDir>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<()> {
        self.with(at, |entry| {
            let failed = |errno| entry.error(Operation::Remove, errno);
            match sys::stat_uncached(entry.at().0, entry.name, self.follows(entry)) {
                Ok(now) if !is_copied(&now) => Err(entry.error(Operation::Remove, Cause::Changed)),
                // If it is a link, it was followed and its target has been removed before it.
                Ok(_) | Err(Errno::NOENT) => entry.unlink().map_err(failed),
                Err(errno) => Err(failed(errno)),
            }
        })
    }
}
