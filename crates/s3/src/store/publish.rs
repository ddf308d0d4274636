//! Writing an object: staged out of sight, then given its name in one step.

use std::os::fd::AsFd;
use std::sync::PoisonError;

use bytes::Bytes;
use offcopy_core::Metadata;
use offcopy_core::unstable::sys::{self, Errno, Inode};

use super::bucket::{Bucket, no_such_bucket};
use super::condition::Conditions;
use super::digest::{Algorithm, Claims, Digests};
use super::disk::{self, Dir, File};
use super::error::{Code, Doing, Error, Result};
use super::intake::{Intake, Sink, check_length};
use super::key::Key;
use super::locks::KeyLock;
use super::object::Found;
use super::record::{Content, Details, EMPTY_MD5, Labels, Summary};
use super::since_epoch;

/// How the names begin of what is not ready, and is removed after a crash.
pub(super) const STAGED: &str = "staged-";
/// How often to make a key's folders again after removals of their last objects pruned them.
const ATTEMPTS: usize = 100;

/// A name in the private folder that is removed unless it is renamed first.
pub(super) struct Staged {
    pub dir: Dir,
    pub name: String,
    pub is_renamed: bool,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_renamed {
            // The next start removes what this cannot.
            let _ = self.dir.discard(&self.name);
        }
    }
}

/// A closed file that has its record, and lacks only its name.
pub(super) struct Sealed {
    pub summary: Summary,
    overflow: Option<String>,
}

/// The right to replace an object, whose conditions have been checked.
pub(super) struct Permit<'a> {
    _lock: KeyLock<'a>,
    old: Option<Found>,
}

/// An object whose body is arriving.
pub struct Put<'a> {
    bucket: &'a Bucket<'a>,
    key: Key<'a>,
    conditions: &'a Conditions,
    file: File,
    staged: Staged,
    intake: Intake<'a>,
}

fn conflict() -> Error {
    Code::KeyConflict.because("Keys are paths: one name cannot be both a file and a folder.")
}

pub(super) fn folder_with_data() -> Error {
    Code::KeyConflict.because("A key that ends in a slash is a folder and cannot hold data.")
}

impl Sink for Put<'_> {
    fn write(&mut self, piece: &Bytes) -> Result<()> {
        self.intake.write(&self.file, piece)
    }
}

impl Put<'_> {
    pub fn finish(self, claims: &Claims, labels: Labels) -> Result<Summary> {
        let (_, Digests { md5, checksum }) = self.intake.finish(claims)?;
        let described = (Content { etag: md5, checksum }, Details { labels, parts: None });
        self.bucket.install(self.key, (self.staged, self.file), described, self.conditions)
    }
}

impl<'a> Bucket<'a> {
    pub fn put(
        &'a self,
        key: Key<'a>,
        len: Option<u64>,
        algorithm: Option<Algorithm>,
        conditions: &'a Conditions,
    ) -> Result<Put<'a>> {
        check_length(len)?;
        self.check_early(key, conditions)?;
        let (staged, file) = self.stage_file()?;
        file.allocate(0, len.unwrap_or(0)).doing("make room for the object")?;
        let intake = Intake::new(self.store, 0, len, algorithm);
        Ok(Put { bucket: self, key, conditions, file, staged, intake })
    }

    /// Saves the work of a write that is bound to be refused.
    pub(super) fn check_early(&self, key: Key<'_>, conditions: &Conditions) -> Result<()> {
        match conditions.is_empty() {
            true => Ok(()),
            false => conditions.check(self.find(key)?.map(|old| old.summary()).as_ref()),
        }
    }

    pub(super) fn stage(&self) -> Result<Staged> {
        let name = format!("{STAGED}{}", disk::random_hex(12).doing("choose a name")?);
        Ok(Staged { dir: self.private()?, name, is_renamed: false })
    }

    pub(super) fn stage_file(&self) -> Result<(Staged, File)> {
        let staged = self.stage()?;
        let file = staged.dir.create(&staged.name).doing("create a file")?;
        Ok((staged, file))
    }

    /// Makes a staged file the object at `key`.
    pub(super) fn install(
        &self,
        key: Key<'_>,
        (mut staged, file): (Staged, File),
        (content, details): (Content, Details),
        conditions: &Conditions,
    ) -> Result<Summary> {
        if key.is_folder() {
            return match file.stat().doing("stat the object")?.size {
                0 => self.mark_folder(key, content, details.labels, conditions),
                _ => Err(folder_with_data()),
            };
        }
        // Sealing waits for the disk, so it comes before the key's lock.
        let sealed = self.seal(key, file, content, details)?;
        let permit = self.permit(key, conditions);
        let permit = permit.inspect_err(|_| self.drop_overflow(key, sealed.overflow.as_deref()))?;
        let summary = self.publish(key, (&staged.dir, &staged.name), sealed, permit)?;
        staged.is_renamed = true;
        Ok(summary)
    }

    pub(super) fn seal(
        &self,
        key: Key<'_>,
        file: File,
        content: Content,
        details: Details,
    ) -> Result<Sealed> {
        let stat = self.set_mode_and_time(&file).doing("set the object's mode and time")?;
        let overflow =
            self.write_record((key, file.as_fd()), &stat, Some(content.clone()), details)?;
        let closed = self.store.flush(file.as_fd()).and_then(|()| file.close());
        closed.inspect_err(|_| self.drop_overflow(key, overflow.as_deref())).doing("flush it")?;
        Ok(Sealed { summary: Summary::known(&stat, content), overflow })
    }

    /// The kernel's own stamps are coarse, so an edit in the same tick would leave the time as it
    /// is; a precise one differs from them all. Setting it also makes an NFS client write its
    /// cache out, which would change the time later.
    fn set_mode_and_time(&self, file: &File) -> sys::Result<Metadata> {
        let inode = Inode::Open(file.as_fd());
        self.store.settings.file_mode.map_or(Ok(()), |mode| inode.set_mode(mode))?;
        let (mut time, now) = (file.stat()?.modified, since_epoch());
        (time.seconds, time.nanos) = (now.as_secs() as i64, now.subsec_nanos());
        inode.set_times(time, time)?;
        file.stat()
    }

    pub(super) fn permit(&self, key: Key<'_>, conditions: &Conditions) -> Result<Permit<'a>> {
        let lock = self.store.keys.lock(&self.name, key);
        let old = self.find(key)?;
        conditions.check(old.as_ref().map(Found::summary).as_ref())?;
        Ok(Permit { _lock: lock, old })
    }

    /// Renames a sealed file to its key.
    pub(super) fn publish(
        &self,
        key: Key<'_>,
        (from, name): (&Dir, &str),
        sealed: Sealed,
        permit: Permit<'_>,
    ) -> Result<Summary> {
        let _bucket = self.store.buckets.read().unwrap_or_else(PoisonError::into_inner);
        let renamed =
            self.with_folders(key.split().0, |dir| match from.rename(name, dir, key.split().1) {
                Err(Errno::ISDIR) if self.remove_if_hollow(dir, &format!("{}/", key.as_str())) => {
                    from.rename(name, dir, key.split().1)
                }
                renamed => renamed,
            });
        let folders = renamed.inspect_err(|_| {
            self.drop_overflow(key, sealed.overflow.as_deref());
            self.prune(key.parent());
        })?;
        self.flush_folders(&folders)?;
        self.drop_overflow(key, permit.old.as_ref().and_then(Found::overflow));
        Ok(sealed.summary)
    }

    fn mark_folder(
        &self,
        key: Key<'_>,
        content: Content,
        labels: Labels,
        conditions: &Conditions,
    ) -> Result<Summary> {
        let permit = self.permit(key, conditions)?;
        let _bucket = self.store.buckets.read().unwrap_or_else(PoisonError::into_inner);
        let folders = self.with_folders(key.as_str(), |_| Ok(()))?;
        let folder = folders.last().unwrap_or(&self.dir).as_fd();
        let stat = sys::stat(folder).doing("stat the folder")?;
        let content = Content { etag: EMPTY_MD5.into(), ..content };
        let details = Details { labels, parts: None };
        self.write_record((key, folder), &stat, Some(content.clone()), details)?;
        self.flush_folders(&folders)?;
        self.drop_overflow(key, permit.old.as_ref().and_then(Found::overflow));
        Ok(Summary::known(&stat, content))
    }

    /// Makes the folders of `path` and runs `act` in the last. Returns them all.
    fn with_folders(&self, path: &str, act: impl Fn(&Dir) -> sys::Result<()>) -> Result<Vec<Dir>> {
        let attempt = || {
            let mut folders: Vec<Dir> = Vec::new();
            for name in path.split_terminator('/') {
                let parent = folders.last().unwrap_or(&self.dir);
                folders.push(match parent.dir(name) {
                    Err(Errno::NOENT) => self.store.make_dir(parent, name)?,
                    opened => opened?,
                });
            }
            act(folders.last().unwrap_or(&self.dir)).map(|()| folders)
        };
        for _ in 0..ATTEMPTS {
            match attempt() {
                Err(Errno::NOENT | Errno::EXIST | Errno::STALE) => {}
                Err(Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => return Err(conflict()),
                result => return result.doing("give the object its name"),
            }
        }
        match self.dir.stat(".") {
            Ok(stat) if stat.links > 0 => Err(Errno::NOENT).doing("give the object its name"),
            _ => Err(no_such_bucket()),
        }
    }

    /// Flushes the folders that lead to an object.
    pub(super) fn flush_path(&self, key: Key<'_>) -> Result<()> {
        self.flush_folders(&self.with_folders(key.split().0, |_| Ok(()))?)
    }

    /// Flushes the whole path, since another request may have made a folder and not flushed it yet.
    fn flush_folders(&self, folders: &[Dir]) -> Result<()> {
        let mut path = folders.iter().rev().chain([&self.dir]);
        path.try_for_each(|dir| self.store.flush_dir(dir)).doing("flush the object's folder")
    }
}
