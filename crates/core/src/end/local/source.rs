//! Reading a local tree.

use std::ffi::CString;

use super::{LocalDir, LocalEnd};
use crate::dir::{FileId, Order};
use crate::end::{At, Source};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::file::{Contents, Input, OutputDir, link_target, read_xattrs};
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::sys::{self, Errno};
use crate::xattrs::Xattrs;

/// The bytes of names that are listed between two looks at whether the job has stopped.
const PART: usize = 256 << 10;

impl Source for LocalEnd<'_> {
    type Dir = LocalDir;

    fn top(&self) -> At<'_, LocalDir> {
        At { dir: &self.working, name: &self.operand }
    }

    fn is_remote(&self, dir: &LocalDir) -> bool {
        dir.dir().is_remote()
    }

    fn enter(&self, at: At<'_, LocalDir>) -> Result<(LocalDir, Metadata)> {
        let (Engine { dirs, overlap, .. }, follow) = (self.engine, self.follows(at));
        self.with(at, |entry| {
            let (opened, unreadable) = match dirs.open(entry, follow) {
                Err(errno) => (dirs.open_unlisted(entry, follow).map_err(|_| errno), Some(errno)),
                opened => (opened, None),
            };
            let (open, metadata) = opened.map_err(|errno| match errno {
                Errno::NOTDIR | Errno::LOOP => entry.error(Operation::List, Cause::Changed),
                _ => entry.error(Operation::List, errno),
            })?;
            if entry.depth() > 0
                && self.may_be_other(&metadata, false)
                && self.other.is_some_and(|other| {
                    overlap.are_one_directory((open.fd(), c"."), (sys::CWD, other))
                })
            {
                return Err(entry.error(Operation::Sync, Cause::IntoItself));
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
        Ok(names)
    }

    fn leave(&self, dir: &LocalDir) {
        self.engine.dirs.close(dir.dir());
    }

    fn metadata(&self, at: At<'_, LocalDir>) -> Result<Option<Metadata>> {
        self.with(at, |entry| match self.inode(at, entry).stat() {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some).map_err(|errno| entry.error(Operation::Stat, errno)),
        })
    }

    fn xattrs(&self, at: At<'_, LocalDir>) -> Result<Xattrs> {
        self.with(at, |entry| {
            read_xattrs(self.inode(at, entry)).map_err(|e| entry.error(Operation::ReadXattr, e))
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
        self.with(at, |entry| read(&Input::open(self.engine, entry, kind, self.follows(at))?))
    }
}
