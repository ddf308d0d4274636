//! Removing objects, the directories that only they needed, and buckets.

use std::collections::BTreeSet;

use offcopy_core::Kind;
use rustix::io::{self, Errno};

use super::bucket::{Bucket, no_such_bucket};
use super::condition::Conditions;
use super::disk::{Dir, found, stale_as_missing};
use super::error::{Code, Doing, Result};
use super::inherit::is_set_apart;
use super::key::{Key, PRIVATE, VERSITY_PRIVATE};
use super::locks::Subject;
use super::lookup::is_marked;
use super::{record, versity, xattr};

/// The directories that go with a bucket, whatever they hold.
const OWN: [&str; 2] = [VERSITY_PRIVATE, PRIVATE];
/// How often to clear them while requests that have begun keep making them again.
const ATTEMPTS: usize = 20;

/// Removals that share their flushes. None may be acknowledged before [`Self::finish`].
#[must_use]
pub struct Removal<'a> {
    bucket: &'a Bucket<'a>,
    /// The directories that lead to the keys, each with its slash. The bucket's own is empty.
    directories: BTreeSet<&'a str>,
    /// The directories that have lost an object.
    vacated: BTreeSet<&'a str>,
    /// Details must stay for as long as a power cut could bring their objects back.
    overflows: Vec<(Key<'a>, String)>,
}

impl<'a> Removal<'a> {
    /// Removes an object. A missing one is no error, unless its ETag is a condition.
    pub fn add(&mut self, key: Key<'a>, conditions: &Conditions) -> Result<()> {
        let _key = self.bucket.lock_key(key)?;
        let mut lookup = self.bucket.lookup(key)?;
        conditions.check(lookup.summary().as_ref())?;
        let overflow = lookup.overflow();
        if let Some(old) = lookup.object.take() {
            // A file is closed here, or NFS would keep it under another name.
            let marked_directory = old.file.filter(|_| key.is_directory());
            let removed = match marked_directory {
                Some(directory) => [versity::ETAG, record::ATTRIBUTE]
                    .iter()
                    .try_for_each(|name| xattr::remove(&directory, name)),
                None => found(lookup.directory().unlink(key.split().1)).map(drop),
            };
            removed.doing("remove the object")?;
            self.vacated.insert(if key.is_directory() { key.as_str() } else { key.split().0 });
            self.overflows.extend(overflow.map(|id| (key, id)));
        }
        // Also for a missing object, and all the way up: whoever removed it, or pruned its
        // directory, may not have flushed that.
        let path = key.as_str();
        self.directories.insert("");
        self.directories.extend(path.match_indices('/').map(|(slash, _)| &path[..=slash]));
        Ok(())
    }

    /// Flushes each directory once, or all of them together.
    pub fn finish(self) -> Result<()> {
        let (bucket, store) = (self.bucket, self.bucket.store);
        // Children come first, so a directory that is pruned meanwhile is covered by its parent.
        let paths = self.directories.iter().rev().filter(|_| store.settings.durable);
        let opened = paths.filter_map(|path| found(bucket.dir.descend(path)).transpose());
        let flushed = store.flusher.directories(self.directories.len(), opened);
        flushed.doing("flush the object's directory")?;
        self.overflows.iter().for_each(|(key, id)| bucket.drop_overflow(*key, Some(id)));
        self.vacated.iter().rev().for_each(|path| bucket.prune(Key::new(path).ok()));
        Ok(())
    }
}

/// The names in `dir` but for `ignored`, if all of them are directories.
fn only_directories(dir: &Dir, ignored: &[&str]) -> io::Result<Option<Vec<String>>> {
    let mut names = Vec::new();
    let has_no_others = dir.all_entries(|name, kind| match name.to_str() {
        Ok(name) if ignored.contains(&name) => true,
        Ok(name) if kind == Kind::Directory => {
            names.push(name.to_owned());
            true
        }
        _ => false,
    })?;
    Ok(has_no_others.then_some(names))
}

impl Bucket<'_> {
    pub fn removal(&self) -> Removal<'_> {
        let (directories, vacated, overflows) = Default::default();
        Removal { bucket: self, directories, vacated, overflows }
    }

    pub fn delete_object(&self, key: Key<'_>, conditions: &Conditions) -> Result<()> {
        let mut removal = self.removal();
        removal.add(key, conditions)?;
        removal.finish()
    }

    /// Removes empty directories from `directory` upwards. One that stays is not listed, so a
    /// failure does no harm.
    pub(super) fn prune(&self, mut directory: Option<Key<'_>>) {
        let prune = |key: Key<'_>| {
            // Whoever holds the lock is about to mark the directory, or to prune it.
            let lock = self.store.locks().try_lock(Subject::Key(&self.name, key))?;
            let (parent, name) = (self.dir.descend(key.split().0)?, key.split().1);
            let dir = parent.dir(name)?;
            let stays = lock.is_none() || is_marked(&dir)? || is_set_apart(&dir, &parent)?;
            io::Result::Ok(!stays && parent.remove_dir(name)?)
        };
        while let Some(key) = directory.filter(|key| prune(*key) == Ok(true)) {
            directory = key.parent();
        }
    }

    /// Whether the directory at `path`, which lies in `parent`, could be removed with no loss: it
    /// holds only directories, and none of them is an object or a mount point.
    pub(super) fn is_empty_tree(&self, parent: &Dir, path: &str) -> io::Result<bool> {
        let Ok(key) = Key::new(path) else { return Ok(false) };
        let Some(dir) = found(parent.dir(key.split().1))? else { return Ok(true) };
        if dir.is_mount_point() || is_marked(&dir)? {
            return Ok(false);
        }
        let Some(names) = only_directories(&dir, &[])? else { return Ok(false) };
        all(&names, |name| self.is_empty_tree(&dir, &format!("{path}{name}/")))
    }

    /// Removes such a tree, and says whether it was one.
    pub(super) fn remove_empty_tree(&self, parent: &Dir, path: &str) -> io::Result<bool> {
        self.remove_tree(parent, path, &|key| {
            self.store.locks().try_lock(Subject::Key(&self.name, key))
        })
    }

    /// `lock` keeps a directory from becoming an object, or returns `None` if it cannot.
    fn remove_tree<L>(
        &self,
        parent: &Dir,
        path: &str,
        lock: &dyn Fn(Key<'_>) -> io::Result<Option<L>>,
    ) -> io::Result<bool> {
        let Ok(key) = Key::new(path) else { return Ok(false) };
        let (Some(_lock), name) = (lock(key)?, key.split().1) else { return Ok(false) };
        let Some(dir) = found(parent.dir(name))? else { return Ok(true) };
        if is_marked(&dir)? {
            return Ok(false);
        }
        // Tried first, so that nothing is removed from a directory that itself has to stay.
        if parent.remove_dir(name)? {
            return Ok(true);
        }
        let Some(names) = only_directories(&dir, &[])? else { return Ok(false) };
        Ok(all(&names, |name| self.remove_tree(&dir, &format!("{path}{name}/"), lock))?
            && parent.remove_dir(name)?)
    }

    /// Removes a bucket that has nothing but empty directories and unfinished uploads. One that
    /// cannot be removed keeps those.
    pub fn delete(self) -> Result<()> {
        let not_empty = |reason| Err(Code::BucketNotEmpty.because(reason));
        if self.has_key(&self.dir, "")? {
            return not_empty("The bucket you tried to delete is not empty.");
        }
        let _keys = self.store.locks().lock(Subject::Bucket(&self.name)).doing("lock it")?;
        match self.remove_with_leftovers().map_err(stale_as_missing) {
            Ok(true) => self.store.flush_dir(&self.store.root).doing("flush the root"),
            Ok(false) => not_empty("The bucket's directory holds something that is no object."),
            Err(Errno::NOENT) => Err(no_such_bucket()),
            Err(Errno::BUSY) => Err(Code::InvalidBucketState
                .because("The bucket is a mount point, or holds one. Unmount that first.")),
            Err(errno) => Err(errno).doing("remove the bucket"),
        }
    }

    fn remove_with_leftovers(&self) -> io::Result<bool> {
        let root = &self.store.root;
        if self.dir.refresh()?.links == 0 {
            return Err(Errno::NOENT);
        }
        // Tried first, since it tells whether a mount or a permission would stop it in the end.
        if root.remove_dir(&self.name)? {
            return Ok(true);
        }
        let Some(names) = only_directories(&self.dir, &OWN)? else { return Ok(false) };
        let already_locked = |_: Key<'_>| Ok(Some(()));
        if !all(&names, |name| self.is_empty_tree(&self.dir, &format!("{name}/")))?
            || !all(&names, |n| self.remove_tree(&self.dir, &format!("{n}/"), &already_locked))?
        {
            return Ok(false);
        }
        for _ in 0..ATTEMPTS {
            if !self.dir.holds_only(&OWN)? {
                break;
            }
            match OWN.iter().try_for_each(|own| self.dir.discard(own)) {
                Ok(()) if root.remove_dir(&self.name)? => return Ok(true),
                Ok(()) | Err(Errno::NOTEMPTY) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(false)
    }
}

/// Stops at the first name for which `holds` is false or fails.
fn all(names: &[String], holds: impl Fn(&str) -> io::Result<bool>) -> io::Result<bool> {
    names.iter().map(|name| holds(name)).find(|held| *held != Ok(true)).unwrap_or(Ok(true))
}
