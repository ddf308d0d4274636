//! Giving a finished file its key, in one step.

use std::os::fd::AsFd;

use offcopy_core::{Kind, Metadata};
use rustix::fs::{Access, AtFlags};
use rustix::io::{self, Errno};

use super::bucket::{Bucket, no_such_bucket};
use super::condition::Conditions;
use super::disk::{self, Dir, File, found};
use super::error::{Code, Doing, Error, Result};
use super::format::{json, since_epoch};
use super::key::Key;
use super::locks::Lock;
use super::lookup::{End, Lookup};
use super::record::{ATTRIBUTE, Content, Details, Record, Summary, stamp};
use super::user::acting_as;
use super::xattr;

/// How often to make a key's directories again after removals of their last objects pruned them.
const ATTEMPTS: usize = 100;

/// A closed, flushed file that has its record, and lacks only its name.
pub(super) struct Finished {
    summary: Summary,
    record: Record,
}

impl Finished {
    pub fn overflow(&self) -> Option<&str> {
        self.record.overflow.as_deref()
    }
}

/// The lock on a key that may be written.
pub(super) struct WriteLock<'a> {
    _lock: Lock<'a>,
    /// The overflow file of the object that is about to be replaced.
    old_overflow: Option<String>,
}

pub(super) struct Published {
    pub summary: Summary,
    /// False if the file had to be copied, and so is still where it was.
    pub was_renamed: bool,
}

fn conflict() -> Error {
    Code::KeyConflict.because("Keys are paths: one name cannot be both a file and a directory.")
}

impl<'a> Bucket<'a> {
    /// Fails if `key` cannot be written as things stand.
    fn check_write(&self, key: Key<'_>, conditions: &Conditions) -> Result<Lookup<'_>> {
        let lookup = self.lookup(key)?;
        conditions.check(lookup.summary().as_ref())?;
        let replaces = match lookup.end {
            End::Missing => false,
            End::NotADirectory => return Err(conflict()),
            End::Misspelled => {
                let reason = "The filesystem ignores case or Unicode form, and has this name in \
                              another spelling.";
                return Err(Code::KeyConflict.because(reason));
            }
            End::Entry(Kind::Directory) if key.is_directory() => lookup.object.is_some(),
            End::Entry(Kind::Directory) => {
                let path = format!("{}/", key.as_str());
                let is_empty = self.is_empty_tree(lookup.directory(), &path);
                if !is_empty.doing("list the directory with the key's name")? {
                    return Err(conflict());
                }
                false
            }
            End::Entry(_) if key.is_directory() => return Err(conflict()),
            End::Entry(_) => true,
        };
        match replaces && conditions.is_append_only {
            true => Err(Code::AccessDenied.because("This access key may not replace objects.")),
            false => Ok(lookup),
        }
    }

    /// Saves a client from sending data that is bound to be refused.
    pub(super) fn check_write_early(
        &self,
        key: Key<'_>,
        conditions: &Conditions,
    ) -> Result<Lookup<'_>> {
        let lookup = match self.check_write(key, conditions) {
            // As in `open`, the object may be between two renames.
            Err(error) if error.is(Code::NoSuchKey) && self.dir.is_on_nfs => {
                self.lock_key(key).and_then(|_key| self.check_write(key, conditions))?
            }
            checked => checked?,
        };
        let may_write =
            || rustix::fs::accessat(lookup.directory(), c".", Access::WRITE_OK, AtFlags::EACCESS);
        if acting_as().is_some() && !key.is_directory() && may_write() == Err(Errno::ACCESS) {
            return Err(Errno::ACCESS).doing("write to the object's directory");
        }
        Ok(lookup)
    }

    pub(super) fn lock_for_write(
        &self,
        key: Key<'_>,
        conditions: &Conditions,
    ) -> Result<WriteLock<'a>> {
        let lock = self.lock_key(key)?;
        // The old object is closed again here, or NFS would keep it under another name.
        let old_overflow = self.check_write(key, conditions)?.overflow();
        Ok(WriteLock { _lock: lock, old_overflow })
    }

    pub(super) fn finish_file(
        &self,
        key: Key<'_>,
        file: File,
        content: Content,
        details: Details,
    ) -> Result<Finished> {
        let stat = self.set_mode_and_time(&file).doing("set the object's mode and time")?;
        let record = Record::new(&stat, Some(content), details);
        let record = self.write_record((key, file.as_fd()), record)?;
        let finished = Finished { summary: record.summary(&stat), record };
        let closed = self.flush_and_close(file, &stat);
        closed.inspect_err(|_| self.drop_overflow(key, finished.overflow())).map(|()| finished)
    }

    fn flush_and_close(&self, file: File, stat: &Metadata) -> Result<()> {
        if self.store.settings.durable {
            self.store.flusher.file(&file, stat).doing("flush it")?;
        }
        file.close().doing("flush it")
    }

    /// The kernel's own stamps are coarse, so an edit in the same tick would leave the time as it
    /// is; a precise one differs from them all. Setting it also makes an NFS client write its
    /// cache out, which would change the time later.
    fn set_mode_and_time(&self, file: &File) -> io::Result<Metadata> {
        self.store.settings.file_mode.map_or(Ok(()), |mode| disk::set_mode(file, mode))?;
        let (mut time, now) = (file.stat()?.modified, since_epoch());
        (time.seconds, time.nanos) = (now.as_secs() as i64, now.subsec_nanos());
        file.set_time(time)?;
        file.stat()
    }

    /// Gives a finished file, which is `from` a directory and a name, its key.
    pub(super) fn publish(
        &self,
        key: Key<'_>,
        from: (&Dir, &str),
        finished: &Finished,
        lock: WriteLock<'_>,
    ) -> Result<Published> {
        let rename = |dir: &Dir| self.rename_to_key(from, (dir, key), &finished.record);
        let named = match self.with_directories(key.split().0, rename) {
            Ok(((), directories)) => Ok((finished.summary.clone(), true, directories)),
            Err(error) if error.errno() == Some(Errno::XDEV) => self
                .copy_to_key(from, key, finished)
                .map(|(summary, directories)| (summary, false, directories)),
            Err(error) => Err(error),
        };
        let (summary, was_renamed, directories) = named.inspect_err(|_| {
            // The details stay unless it is certain that the object has not arrived.
            if self.lookup(key).is_ok_and(|now| now.overflow().as_deref() != finished.overflow()) {
                self.drop_overflow(key, finished.overflow());
            }
            self.prune(key.parent());
        })?;
        self.commit(key, &directories, lock).map(|()| Published { summary, was_renamed })
    }

    fn rename_to_key(
        &self,
        (from, name): (&Dir, &str),
        (dir, key): (&Dir, Key<'_>),
        record: &Record,
    ) -> io::Result<()> {
        let new_name = key.split().1;
        let renamed = match from.rename(name, dir, new_name) {
            Err(Errno::ISDIR) if self.remove_empty_tree(dir, &format!("{}/", key.as_str()))? => {
                from.rename(name, dir, new_name)
            }
            renamed => renamed,
        };
        // When NFS loses a reply it asks again, and reports that the second attempt failed.
        let has_arrived = || {
            from.refresh().and(dir.refresh())?;
            let is_gone = found(from.stat(name))?.is_none();
            io::Result::Ok(
                is_gone && xattr::get(dir.read(new_name)?, ATTRIBUTE)? == Some(json(record)),
            )
        };
        renamed.or_else(|errno| if has_arrived() == Ok(true) { Ok(()) } else { Err(errno) })
    }

    /// For a directory that no rename can reach: another mount, subvolume or quota tree. The file
    /// is copied to a hidden name there, which shares its blocks where the filesystem can.
    fn copy_to_key(
        &self,
        (from, name): (&Dir, &str),
        key: Key<'_>,
        finished: &Finished,
    ) -> Result<(Summary, Vec<Dir>)> {
        let source = from.read(name).doing("open the staged file")?;
        let (_pointer, hidden) = self.stage_beside(key)?;
        let (file, directories) =
            self.with_directories(key.split().0, |dir| dir.create(&hidden))?;
        let dir = directories.last().unwrap_or(&self.dir);
        let copy = || {
            file.resize(finished.summary.size).doing("set the object's size")?;
            self.store.copy(&source, 0..finished.summary.size, &file, 0)?;
            let stat = self.set_mode_and_time(&file).doing("set the object's mode and time")?;
            let record = Record { stamp: stamp(&stat), ..finished.record.clone() };
            let record = self.write_record((key, file.as_fd()), record)?;
            self.flush_and_close(file, &stat)?;
            let renamed = self.rename_to_key((dir, &hidden), (dir, key), &record);
            renamed.map(|()| record.summary(&stat)).doing("give the object its name")
        };
        let summary = copy().inspect_err(|_| _ = dir.unlink(&hidden))?;
        Ok((summary, directories))
    }

    /// Makes a new object durable, and frees what the old one used.
    pub(super) fn commit(&self, key: Key<'_>, path: &[Dir], lock: WriteLock<'_>) -> Result<()> {
        self.store.windows.note_new_key(&self.name, key.as_str());
        self.flush_directories(path)?;
        self.drop_overflow(key, lock.old_overflow.as_deref());
        Ok(())
    }

    /// Makes the directories of `path` and runs `act` in the last. Returns them all.
    pub(super) fn with_directories<T>(
        &self,
        path: &str,
        act: impl Fn(&Dir) -> io::Result<T>,
    ) -> Result<(T, Vec<Dir>)> {
        let attempt = || {
            let mut directories: Vec<Dir> = Vec::new();
            for name in path.split_terminator('/') {
                let parent = directories.last().unwrap_or(&self.dir);
                directories.push(match parent.dir(name) {
                    Err(Errno::NOENT) => self.store.make_dir(parent, name)?,
                    opened => opened?,
                });
            }
            act(directories.last().unwrap_or(&self.dir)).map(|done| (done, directories))
        };
        for _ in 0..ATTEMPTS {
            match attempt() {
                Err(Errno::NOENT | Errno::EXIST | Errno::STALE) => {}
                Err(Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => return Err(conflict()),
                result => return result.doing("give the object its name"),
            }
            let bucket = found(self.dir.refresh()).doing("stat the bucket")?;
            bucket.filter(|stat| stat.links > 0).ok_or_else(no_such_bucket)?;
        }
        Err(Errno::NOENT).doing("give the object its name")
    }

    /// Flushes the directories that lead to an object.
    pub(super) fn flush_path(&self, key: Key<'_>) -> Result<()> {
        self.flush_directories(&self.with_directories(key.split().0, |_| Ok(()))?.1)
    }

    /// Flushes the whole path, since another request may have made a directory and not flushed it.
    fn flush_directories(&self, path: &[Dir]) -> Result<()> {
        let all = path.iter().rev().chain([&self.dir]).filter(|_| self.store.settings.durable);
        self.store.flusher.directories(1, all.map(Ok)).doing("flush the object's directory")
    }
}
