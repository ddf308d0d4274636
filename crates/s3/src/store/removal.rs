//! Removing objects, and the folders that only they needed.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use offcopy_core::Kind;
use offcopy_core::unstable::sys::{Errno, Inode};

use super::bucket::Bucket;
use super::condition::Conditions;
use super::disk::{Dir, found};
use super::error::{Doing, Result};
use super::key::Key;
use super::object::{Found, is_marked};
use super::{record, versity};

/// Removals that share their flushes. None may be acknowledged before [`Self::finish`].
#[must_use]
pub struct Removal<'a> {
    bucket: &'a Bucket<'a>,
    /// The folders that lead to the keys, each with its slash. The bucket's own is empty.
    folders: BTreeSet<&'a str>,
    /// The folders that have lost an object.
    vacated: BTreeSet<&'a str>,
    /// Details must stay for as long as a power cut could bring their objects back.
    overflows: Vec<(Key<'a>, String)>,
}

impl<'a> Removal<'a> {
    /// Removes an object. A missing one is no error, unless its ETag is a condition.
    pub fn add(&mut self, key: Key<'a>, conditions: &Conditions) -> Result<()> {
        let (bucket, name) = (self.bucket, key.split().1);
        let _key = bucket.store.keys.lock(&bucket.name, key);
        let dir = bucket.folder_of(key)?;
        let old = dir.as_ref().map(|dir| bucket.find_in(dir, name, key.is_folder()));
        let old = old.transpose()?.flatten();
        conditions.check(old.as_ref().map(Found::summary).as_ref())?;
        if let Some((dir, old)) = dir.zip(old) {
            match old.file.as_ref().filter(|_| key.is_folder()) {
                Some(folder) => {
                    [versity::ETAG, record::ATTRIBUTE].iter().try_for_each(
                        |name| match Inode::Open(folder.as_fd()).remove_xattr(name) {
                            Err(Errno::NODATA) => Ok(()),
                            removed => removed,
                        },
                    )
                }
                None => found(dir.unlink(name)).map(drop),
            }
            .doing("remove the object")?;
            self.vacated.insert(if key.is_folder() { key.as_str() } else { key.split().0 });
            self.overflows.extend(old.overflow().map(|id| (key, id.into())));
        }
        // Also for a missing object, and all the way up: whoever removed it, or pruned its folder,
        // may not have flushed that.
        let path = key.as_str();
        self.folders.insert("");
        self.folders.extend(path.match_indices('/').map(|(slash, _)| &path[..=slash]));
        Ok(())
    }

    /// Flushes each folder once.
    pub fn finish(self) -> Result<()> {
        let (bucket, store) = (self.bucket, self.bucket.store);
        // Children come first, so a folder that is pruned meanwhile is covered by its parent.
        for path in self.folders.iter().rev().filter(|_| store.settings.durable) {
            let flushed = found(bucket.dir.descend(path).and_then(|dir| dir.sync()));
            flushed.doing("flush the object's folder")?;
        }
        self.overflows.iter().for_each(|(key, id)| bucket.drop_overflow(*key, Some(id)));
        self.vacated.iter().rev().for_each(|path| bucket.prune(Key::new(path).ok()));
        Ok(())
    }
}

impl Bucket<'_> {
    pub fn removal(&self) -> Removal<'_> {
        let (folders, vacated, overflows) = Default::default();
        Removal { bucket: self, folders, vacated, overflows }
    }

    pub fn delete_object(&self, key: Key<'_>, conditions: &Conditions) -> Result<()> {
        let mut removal = self.removal();
        removal.add(key, conditions)?;
        removal.finish()
    }

    /// Removes empty folders from `folder` upwards. One that stays is not listed, so a failure
    /// does no harm.
    pub(super) fn prune(&self, mut folder: Option<Key<'_>>) {
        while let Some(key) = folder
            && let Ok(Some(parent)) = self.folder_of(key)
            && self.remove_unmarked(&parent, key)
        {
            folder = key.parent();
        }
    }

    fn remove_unmarked(&self, parent: &Dir, folder: Key<'_>) -> bool {
        // Whoever holds the lock is about to mark the folder, or to prune it.
        let Some(_key) = self.store.keys.try_lock(&self.name, folder) else { return false };
        let name = folder.split().1;
        parent.dir(name).and_then(|dir| is_marked(&dir)) == Ok(false)
            && parent.remove_dir(name).is_ok()
    }

    /// Removes a folder if it holds only folders and none is an object. Says whether it did.
    pub(super) fn remove_if_hollow(&self, parent: &Dir, folder: &str) -> bool {
        let Ok(key) = Key::new(folder) else { return false };
        let Ok(dir) = parent.dir(key.split().1) else { return false };
        let Ok(names) = dir.names() else { return false };
        names.iter().all(|(_, kind)| *kind == Kind::Directory)
            && names
                .iter()
                .all(|(name, _)| self.remove_if_hollow(&dir, &format!("{folder}{name}/")))
            && self.remove_unmarked(parent, key)
    }
}
