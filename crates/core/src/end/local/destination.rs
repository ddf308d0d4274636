//! Changing a local tree.

use std::ffi::CStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{LocalDir, LocalEnd, RunLock};
use crate::dir::{FileId, LocalEntry, OpenDir, Turn};
use crate::end::{At, Destination, Flaws, NewEntry, Removal, TimeMatch, User, Writing};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::file::{
    Attributes, Claim, Contents, DirectoryFacts, InitialMode, Input, Location, OutputDir,
    Placement, Scratch, Subject, Target, Writer,
};
use crate::metadata::{Kind, Metadata, Timestamp};
use crate::names::may_be_short_name;
use crate::policy::Event;
use crate::storage::{Mount, Spelling};
use crate::sys::{self, Errno, Inode};
use crate::times::{apparent_step, is_same_time, nanos};

/// Fetching a smaller file whole takes less time than asking what has changed in it.
const WORTH_REUSING: u64 = 128 << 10;

impl LocalEnd<'_> {
    /// Runs `change` on a name, once its directory may be changed.
    fn change<T>(
        &self,
        at: At<'_, LocalDir>,
        change: impl FnOnce(Target<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with(at, |entry| {
            let dir = Some(&at.dir.output).filter(|_| entry.depth() > 0);
            if let Some(facts) = dir.map(OutputDir::facts) {
                let mode = facts.mode | if facts.created.is_some() { 0o700 } else { 0 };
                at.dir
                    .changed
                    .get_or_init(|| self.unlock(Inode::Open(entry.parent.fd()), mode, 0o700));
            }
            change(Target { entry, dir })
        })
    }

    /// Asks the mount at an entry, in a directory where it can make a trial.
    fn ask<T>(&self, at: At<'_, LocalDir>, ask: impl FnOnce(&Mount, &OpenDir) -> T) -> Option<T> {
        let holder = self.holder(at)?;
        Some(ask(holder.dir.mount()?, &holder))
    }

    /// Where times are rounded, a source that is written again within the same step would look
    /// unchanged to the next sync. So one that has just been written waits until the step is over.
    fn wait_for_next_step(&self, at: At<'_, LocalDir>, modified: Timestamp) {
        if at.dir.dir().mount().is_some_and(|mount| mount.filesystem.is_posix()) {
            return;
        }
        let step = self.ask(at, |mount, dir| mount.time_step(dir.fd()).ok().flatten());
        let step = step.flatten().unwrap_or(1);
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        let left = (nanos(modified).div_euclid(step) + 1) * step - now;
        if (1..=step).contains(&left) {
            self.engine.run.pause(Duration::from_nanos(left as u64));
        }
    }

    fn mend(&self, to: Subject<'_>, attributes: &Attributes, flaws: &Flaws) -> bool {
        let run = &self.engine.run;
        if !flaws.differences.go_beyond_time() {
            return attributes.apply_times(run, to);
        }
        // Changing extended attributes takes the right to write.
        if matches!(flaws.found.kind, Kind::File | Kind::Directory) {
            self.unlock(to.inode, flaws.found.mode, 0o200);
        }
        for name in &flaws.surplus_xattrs {
            if let Some(errno) = to.inode.remove_xattr(name).err().filter(|&it| it != Errno::NODATA)
            {
                let error = to.entry.error(Operation::SetXattr, errno);
                run.emit(Event::Warning(&error.with_detail(name.to_string_lossy())));
            }
        }
        attributes.apply(run, to)
    }

    fn check_not_source(
        &self,
        entry: LocalEntry<'_>,
        open: &OpenDir,
        own: &Metadata,
        to_empty: bool,
    ) -> Result<()> {
        let is_source =
            |source| self.engine.overlap.are_one_directory((sys::CWD, source), (open.fd(), c"."));
        match entry.depth() > 0 && self.others_like(own, to_empty).any(is_source) {
            true if to_empty => Err(entry.error(Operation::Remove, Cause::InsideDestination)),
            true => Err(entry.error(Operation::Sync, Cause::InsideDestination)),
            false => Ok(()),
        }
    }
}

/// Whether something is mounted on a directory. A Btrfs subvolume only looks so by its device.
fn is_mount_point(dir: &OpenDir, above: &OpenDir) -> bool {
    let by_ids = || Some(sys::mount_id(dir.fd())? != sys::mount_id(above.fd())?);
    sys::is_mount_root(dir.fd()).or_else(by_ids).unwrap_or_else(|| has_other_device(dir, above))
}

fn has_other_device(dir: &OpenDir, above: &OpenDir) -> bool {
    dir.dir
        .identity()
        .zip(above.dir.identity())
        .is_some_and(|(own, above)| own.device != above.device)
}

impl Destination for LocalEnd<'_> {
    type Link = Location;

    fn user(&self) -> &User {
        &self.user
    }

    fn keeps(&self, at: At<'_, LocalDir>, feature: Feature) -> bool {
        let known = at.dir.dir().mount().and_then(|mount| mount.knows(feature));
        known.or_else(|| self.ask(at, |mount, dir| mount.has(feature, dir.fd()))).unwrap_or(true)
    }

    fn allows_links(&self, at: At<'_, LocalDir>, names: u64) -> bool {
        self.ask(at, |mount, dir| mount.allows_links(names, dir.fd())).unwrap_or(true)
    }

    fn holds_time(&self, at: At<'_, LocalDir>, time: Timestamp) -> bool {
        Mount::holds_anywhere(time)
            || self.ask(at, |mount, dir| mount.altered_time(time, dir.fd())).flatten().is_none()
    }

    fn match_time(&self, at: At<'_, LocalDir>, found: &Metadata, source: Timestamp) -> TimeMatch {
        let step = || {
            let measure = || self.ask(at, |mount, dir| mount.time_step(dir.fd()).ok().flatten());
            (!self.dry_run)
                .then(measure)
                .flatten()
                .flatten()
                .unwrap_or_else(|| apparent_step(found))
        };
        let feature = if found.is_dir() { Feature::DirectoryTimes } else { Feature::Times };
        if is_same_time(source, found.modified, step) {
            TimeMatch::Same
        } else if self.keeps(at, feature) && self.holds_time(at, source) {
            TimeMatch::Different
        } else {
            TimeMatch::Unknown
        }
    }

    fn spelling(&self, dir: &LocalDir, name: &CStr, other: &CStr) -> Spelling {
        dir.open().map_or(Spelling::Folded, |open| open.spelling(name, other))
    }

    fn names_stay_distinct(&self, dir: &LocalDir) {
        dir.output.set_names_stay_distinct();
    }

    fn enter_to_change(
        &self,
        at: At<'_, LocalDir>,
        found: &Metadata,
        to_empty: bool,
    ) -> Result<(LocalDir, Metadata)> {
        let dirs = &self.engine.dirs;
        self.with(at, |entry| {
            let is_unlocked =
                found.mode & 0o500 != 0o500 && self.unlock(entry.inode(false), found.mode, 0o700);
            let operation = if to_empty { Operation::Remove } else { Operation::List };
            let (open, metadata) =
                dirs.open(entry, false).map_err(|errno| entry.error(operation, errno))?;
            self.check_not_source(entry, &open, &metadata, to_empty)?;
            if to_empty && is_mount_point(&open, entry.parent) {
                return Err(entry.error(Operation::Remove, Cause::OtherFilesystem));
            }
            let dir = LocalDir::new(dirs, OutputDir::found(open.dir, &metadata));
            dir.add_changes([is_unlocked; 2]);
            Ok((dir, if is_unlocked { *found } else { metadata }))
        })
    }

    fn is_other_filesystem(&self, dir: &LocalDir) -> bool {
        let above = dir.dir().parent().filter(|above| above.depth() > 0);
        let open = above.and_then(|above| dir.open().ok().zip(self.engine.dirs.get(above).ok()));
        open.is_some_and(|(dir, above)| {
            has_other_device(&dir, &above) || is_mount_point(&dir, &above)
        })
    }

    fn make_directory(
        &self,
        at: At<'_, LocalDir>,
        attributes: &Attributes,
        turn: &mut Turn<'_>,
    ) -> Result<Option<(LocalDir, Metadata)>> {
        self.change(at, |target @ Target { entry, dir }| {
            let initial = target.initial_mode(attributes, false, 0o700);
            match OutputDir::make(self.engine, (entry, dir), initial, turn) {
                Err(error)
                    if error.cause().is(Errno::EXIST) && !may_be_short_name(at.name.to_bytes()) =>
                {
                    Ok(None)
                }
                made => made
                    .map(|(output, made)| Some((LocalDir::new(&self.engine.dirs, output), made))),
            }
        })
    }

    fn has_changed(&self, dir: &LocalDir) -> bool {
        dir.output.is_new() || dir.changed.get().is_some()
    }

    fn finish_directory(
        &self,
        dir: &LocalDir,
        attributes: &Attributes,
        flaws: Option<&Flaws>,
    ) -> Result<bool> {
        let ([has_changed, is_unlocked], is_new) = (dir.changes(), dir.output.is_new());
        let (run, open) = (&self.engine.run, dir.open()?);
        let subject = dir.output.subject(&open, attributes);
        let complete = match flaws {
            Some(flaws) if flaws.differences.go_beyond_time() => {
                self.mend(subject, attributes, flaws)
            }
            _ if is_new || is_unlocked => attributes.apply(run, subject),
            _ => attributes.apply_times(run, subject),
        };
        if self.writer.durable && (is_new || has_changed) {
            dir.output.flush(self.engine, &open)?;
        }
        Ok(complete)
    }

    fn put(
        &self,
        (at, existing): (At<'_, LocalDir>, Option<&Metadata>),
        (new, attributes): (NewEntry<'_>, &Attributes),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        self.change(at, |target| {
            let (writer, to) = (&self.writer, (target, Placement::Staged(existing)));
            match new {
                NewEntry::File(contents, Writing { basis, is_clone, in_place, durable }) => {
                    self.wait_for_next_step(at, attributes.metadata.modified);
                    let writer = Writer { durable: writer.durable || durable, is_clone, ..*writer };
                    match existing.filter(|old| in_place && old.kind == Kind::File) {
                        Some(old) => {
                            turn.release();
                            writer.update_in_place((contents, attributes), (target, old), scratch)
                        }
                        None => {
                            // What has not changed need not cross the link.
                            let old = existing.filter(|old| {
                                contents.far().is_some()
                                    && old.kind == Kind::File
                                    && old.size >= WORTH_REUSING
                            });
                            let old = old.and_then(|_| {
                                Input::open(self.engine, target.entry, Kind::File, false).ok()
                            });
                            let basis = old.as_ref().map(|old| old as &dyn Contents).or(basis);
                            Writer { basis, ..writer }.write_file(
                                (contents, attributes),
                                to,
                                turn,
                                scratch,
                            )
                        }
                    }
                }
                NewEntry::Symlink(target) => {
                    writer.write_special((Some(target), attributes), to, turn)
                }
                NewEntry::Special => writer.write_special((None, attributes), to, turn),
            }
        })
    }

    fn set_attributes(
        &self,
        at: At<'_, LocalDir>,
        attributes: &Attributes,
        flaws: &Flaws,
    ) -> Result<bool> {
        self.with(at, |entry| {
            let (inode, initial) = (entry.inode(false), InitialMode::default());
            Ok(self.mend(Subject { entry, inode, initial, may_have_acl: true }, attributes, flaws))
        })
    }

    fn claim(&self, id: &FileId) -> Result<Claim<'_, Location>> {
        self.coordinator.claim(id)
    }

    fn locate(&self, at: At<'_, LocalDir>) -> Location {
        Location { dir: at.dir.dir().clone(), name: at.name.into(), final_name: None }
    }

    fn at_link<T>(
        &self,
        link: &Location,
        work: impl FnOnce(At<'_, LocalDir>) -> Result<T>,
    ) -> Result<T> {
        let dir = LocalDir::known(&self.engine.dirs, link.dir.clone(), DirectoryFacts::default());
        work(At { dir: &dir, name: &link.name })
    }

    fn link(
        &self,
        (first, own): (At<'_, LocalDir>, &Metadata),
        (at, existing): (At<'_, LocalDir>, Option<&Metadata>),
    ) -> Result<()> {
        self.with(first, |first| {
            self.change(at, |target| {
                self.writer.write_link((first, own), (target, Placement::Staged(existing)))
            })
        })
    }

    fn flush(&self, at: At<'_, LocalDir>) -> Result<()> {
        let Engine { run, flusher, .. } = self.engine;
        self.with(at, |entry| {
            if at.name.is_empty() {
                return at.dir.output.flush(self.engine, entry.parent);
            }
            let file = Input::open(self.engine, entry, Kind::File, false)?;
            let flushed =
                flusher.flush(&run.mounts, (file.open_file().0, file.metadata.identity.device));
            flushed.map_err(|errno| entry.error(Operation::Flush, errno))
        })
    }

    fn finish_flushing(&self) -> Result<()> {
        let Engine { run, dirs, flusher, .. } = self.engine;
        let top = dirs.working().entry(&self.operand);
        let flushed = flusher.flush_parent(&run.mounts, top).and_then(|()| flusher.finish());
        flushed.map_err(|errno| top.error(Operation::Flush, errno))
    }

    fn has_company(&self) -> bool {
        self.lock.is_some_and(RunLock::has_company)
    }

    fn rename(&self, at: At<'_, LocalDir>, found: &Metadata, name: &[u8]) -> Result<()> {
        self.change(at, |Target { entry, .. }| {
            match entry
                .sibling(name)
                .and_then(|name| entry.rename(found, entry.parent.entry(&name)))
            {
                Ok(()) | Err(Errno::NOENT) => Ok(()),
                Err(errno) => Err(entry.error(Operation::Backup, errno)),
            }
        })
    }

    fn remove(&self, at: At<'_, LocalDir>, kind: Kind, turn: &mut Turn<'_>) -> Result<Removal> {
        let dirs = &self.engine.dirs;
        self.change(at, |Target { entry, .. }| {
            let removed = match kind {
                Kind::Directory => sys::remove_directory(entry.at().0, entry.name),
                _ => dirs.unlink(entry, turn),
            };
            match removed {
                Ok(()) | Err(Errno::NOENT) => Ok(Removal::Done),
                Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(Removal::NotEmpty),
                Err(errno) => Err(entry.error(Operation::Remove, errno)),
            }
        })
    }
}
