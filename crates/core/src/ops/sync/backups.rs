//! Keeping what a sync replaces or deletes: beside it under a longer name, or in another tree.
//!
//! A backup is a further name of the old entry, so that its own name is never without it. Where
//! that cannot be, as on another filesystem, it is a copy that is flushed first.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::syncer::{Holder, Syncer};
use crate::dir::{Turn, c_path};
use crate::end::{At, Destination, NewEntry, Removal, Source, Writing};
use crate::entry::sibling;
use crate::error::{Cause, Error, Operation, Result};
use crate::feature::Feature;
use crate::file::{Keep, Scratch};
use crate::metadata::{Kind, Metadata};
use crate::names::with_slash;
use crate::ops::pair::TreePath;
use crate::sys::Errno;

fn joined(pieces: &[&[u8]]) -> CString {
    CString::new(pieces.concat()).unwrap_or_default()
}

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Backs up anything but a directory, if the job keeps backups. `holder` is `None` for the
    /// operand. Returns the entry that has the name afterwards. With `is_overwritten`, the old
    /// file is going to be written into.
    pub(super) fn back_up(
        &self,
        (at, old): (At<'_, D::Dir>, &Metadata),
        holder: Option<Holder<'_, S::Dir, D::Dir>>,
        is_overwritten: bool,
    ) -> Result<Option<Metadata>> {
        let Some(suffix) = self.options.backup_suffix() else { return Ok(Some(*old)) };
        let failed = |error: Error| {
            let own = at.entry().error(Operation::Backup, error.cause().clone());
            own.with_destination(error.destination().unwrap_or(error.path()))
        };
        let (suffix, mut operands_backups) = (suffix.as_bytes(), None);
        let mut name = joined(&[at.name.to_bytes(), suffix]);
        let dir = match (&self.options.backup_dir, &holder) {
            (None, _) => at.dir,
            (Some(_), Some(Holder { backups, .. })) if backups.get().is_some() => {
                backups.get().unwrap_or(at.dir)
            }
            (Some(_), Some(Holder { path, backups, .. })) => {
                let made = self.backup_directory(path).map_err(failed)?;
                backups.get_or_init(|| made)
            }
            (Some(_), None) => {
                name = joined(&[at.entry().file_name().as_bytes(), suffix]);
                operands_backups
                    .insert(self.backup_directory(&TreePath::default()).map_err(failed)?)
            }
        };
        // The source's own file of that name is synced too, and must not become the backup.
        let source = holder.and_then(|it| it.source).filter(|_| self.options.backup_dir.is_none());
        while source
            .is_some_and(|dir| matches!(self.source.metadata(At { dir, name: &name }), Ok(Some(_))))
        {
            name = joined(&[name.as_bytes(), suffix]);
        }
        self.make_backup((at, old), At { dir, name: &name }, is_overwritten).map_err(failed)
    }

    fn make_backup(
        &self,
        (at, old): (At<'_, D::Dir>, &Metadata),
        to: At<'_, D::Dir>,
        is_overwritten: bool,
    ) -> Result<Option<Metadata>> {
        let end = self.destination;
        let mut earlier = end.metadata(to)?;
        if earlier.take_if(|it| it.is_dir()).is_some()
            && end.remove(to, Kind::Directory, &mut Turn::alone())? == Removal::NotEmpty
        {
            return Err(to.entry().error(Operation::Backup, Errno::ISDIR));
        }
        let to = (to, earlier.as_ref());
        if !is_overwritten {
            if end.keeps(at, Feature::HardLinks) && end.link((at, old), to).is_ok() {
                return Ok(Some(Metadata { links: old.links + 1, ..*old }));
            }
            let name = to.0.entry().file_name().as_bytes().to_vec();
            if self.options.backup_dir.is_none() && end.rename(at, old, &name).is_ok() {
                return Ok(None);
            }
        }
        let mut attributes = Self::all_attributes(old, end.xattrs(at)?);
        attributes.preserve = attributes.preserve.mode(Keep::IfPossible).owner(Keep::IfPossible);
        attributes.preserve = attributes.preserve.times(Keep::IfPossible).xattrs(Keep::IfPossible);
        let put = |new: NewEntry<'_>| {
            end.put(to, (new, &attributes), &mut Turn::alone(), &mut Scratch::default())
        };
        match old.kind {
            Kind::File => end.read(at, Kind::File, |file| {
                put(NewEntry::File(file, Writing { durable: true, ..Writing::default() }))
            }),
            Kind::Symlink => put(NewEntry::Symlink(&end.link_target(at)?)),
            _ => put(NewEntry::Special),
        }?;
        end.flush(At::itself(to.0.dir)).or_else(|error| match to.0.entry().depth() {
            0 => Ok(()),
            _ => Err(error),
        })?;
        Ok(Some(*old))
    }

    /// Opens the directory at `path` in the tree of backups. Those that it makes on the way get the
    /// owner and mode of the destination's, so that they admit nobody else.
    fn backup_directory(&self, path: &TreePath) -> Result<D::Dir> {
        let (end, top) = (self.destination, self.destination.top());
        let own_top = end.metadata(top)?.filter(Metadata::is_dir);
        let holder = sibling(top.name, b"./").unwrap_or_default();
        let mut own =
            end.enter(if own_top.is_some() { top } else { At { name: &holder, ..top } })?;
        let root = self.options.backup_dir.as_deref().unwrap_or(".".as_ref());
        let operand = |path| c_path(path, Operation::Backup).map(|path| with_slash(&path));
        let above = root.ancestors().skip(1).filter(|path| path.file_name().is_some());
        let is_missing = |name: &CString| matches!(end.metadata(At { name, ..top }), Ok(None));
        let missing: Vec<_> =
            above.map_while(|path| operand(path).ok().filter(is_missing)).collect();
        for name in missing.iter().rev() {
            self.open_or_make(At { name, ..top }, &own.1)?;
        }
        let mut backups = self.open_or_make(At { name: &operand(root)?, ..top }, &own.1)?;
        let path = path.to_bytes();
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            // The walk has come this way, so a link on it is one that it was told to follow.
            let (name, followed) = (joined(&[name]), joined(&[name, b"/"]));
            own = end.enter(At { dir: &own.0, name: &followed })?;
            backups = self.open_or_make(At { dir: &backups, name: &name }, &own.1)?;
        }
        Ok(backups)
    }

    fn open_or_make(&self, at: At<'_, D::Dir>, model: &Metadata) -> Result<D::Dir> {
        let end = self.destination;
        let missing = || at.entry().error(Operation::MakeDirectory, Cause::Changed);
        let found = end.metadata(at)?;
        if !found.is_some_and(|found| found.is_dir()) {
            // The backup of a file that has since become a directory is superseded.
            found.map(|found| end.remove(at, found.kind, &mut Turn::alone())).transpose()?;
            let model = Metadata { mode: model.mode | 0o700, ..*model };
            let mut attributes = Self::all_attributes(&model, Default::default());
            attributes.preserve =
                attributes.preserve.mode(Keep::IfPossible).owner(Keep::IfPossible).times(Keep::No);
            if let Some((dir, _)) = end.make_directory(at, &attributes, &mut Turn::alone())? {
                end.finish_directory(&dir, &attributes, None)?;
            }
        }
        let found = end.metadata(at)?.filter(Metadata::is_dir).ok_or_else(missing)?;
        Ok(end.enter_to_change(at, &found, false)?.0)
    }
}
