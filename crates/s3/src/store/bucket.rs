//! Buckets: the folders at the top of the root.

use std::os::fd::AsFd;
use std::sync::PoisonError;
use std::time::SystemTime;

use offcopy_core::Kind;
use offcopy_core::unstable::sys::{self, Errno};

use super::Store;
use super::disk::{Dir, found};
use super::error::{Code, Doing, Error, Result};
use super::key::{PRIVATE, VERSITY_PRIVATE, is_bucket_name, is_private};
use super::publish::STAGED;

/// An open bucket, for the length of a request.
pub struct Bucket<'a> {
    pub(super) store: &'a Store,
    pub(super) name: String,
    pub(super) dir: Dir,
}

pub(super) fn no_such_bucket() -> Error {
    Code::NoSuchBucket.because("The specified bucket does not exist.")
}

/// Opens the gateway's own folder in `parent`, and makes it if need be.
pub(super) fn make_private(parent: &Dir) -> sys::Result<Dir> {
    match parent.dir(PRIVATE) {
        Err(Errno::NOENT) => match parent.make_dir(PRIVATE, 0o700) {
            Ok(()) | Err(Errno::EXIST) => parent.dir(PRIVATE),
            Err(errno) => Err(errno),
        },
        opened => opened,
    }
}

impl Store {
    pub fn bucket(&self, name: &str) -> Result<Bucket<'_>> {
        if !is_bucket_name(name) {
            return Err(no_such_bucket());
        }
        let dir = found(self.root.dir(name)).doing("open the bucket")?;
        Ok(Bucket { store: self, name: name.into(), dir: dir.ok_or_else(no_such_bucket)? })
    }

    /// In order.
    pub fn bucket_names(&self) -> Result<Vec<String>> {
        let names = self.root.names().doing("list the root")?.into_iter();
        let buckets = names.filter(|(name, kind)| *kind == Kind::Directory && is_bucket_name(name));
        let mut names: Vec<_> = buckets.map(|(name, _)| name).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn create_bucket(&self, name: &str) -> Result<()> {
        if !is_bucket_name(name) {
            return Err(Code::InvalidBucketName.because("The specified bucket is not valid."));
        }
        let _alone = self.buckets.write().unwrap_or_else(PoisonError::into_inner);
        let made = self.make_dir(&self.root, name).and_then(|dir| self.flush_dir(&dir));
        // Also when it exists, for its maker may have been killed before this.
        self.flush_dir(&self.root).doing("flush the root")?;
        match made {
            Err(Errno::EXIST) if self.bucket(name).is_ok() => {
                Err(Code::BucketAlreadyOwnedByYou.because("You already own this bucket."))
            }
            Err(Errno::EXIST) => {
                Err(Code::BucketAlreadyExists.because("Something that is no folder has this name."))
            }
            made => made.doing("create the bucket"),
        }
    }
}

impl Bucket<'_> {
    /// When its folder was made, or else last modified, in seconds since 1970.
    pub fn created(&self) -> Option<i64> {
        let folder = std::fs::File::from(self.dir.as_fd().try_clone_to_owned().ok()?);
        let metadata = folder.metadata().ok()?;
        let time = metadata.created().or_else(|_| metadata.modified()).ok()?;
        Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs() as i64)
    }

    /// Removes a bucket that has nothing but empty folders and unfinished uploads.
    pub fn delete(self) -> Result<()> {
        let not_empty = |reason| Code::BucketNotEmpty.because(reason);
        if self.has_key(&self.dir, "")? {
            return Err(not_empty("The bucket you tried to delete is not empty."));
        }
        let _alone = self.store.buckets.write().unwrap_or_else(PoisonError::into_inner);
        let occupied = || not_empty("The bucket's folder holds something that is no object.");
        for (name, _) in self.dir.names().doing("list the bucket")? {
            if !is_private(&name) && !self.remove_if_hollow(&self.dir, &format!("{name}/")) {
                return Err(occupied());
            }
        }
        // Uploads must outlast a refusal.
        let own = [PRIVATE, VERSITY_PRIVATE];
        if !self.dir.holds_only(&own).doing("list the bucket")? {
            return Err(occupied());
        }
        for private in own {
            self.dir.discard(private).doing("remove the bucket's uploads")?;
        }
        match self.store.root.remove_dir(&self.name) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Err(occupied()),
            Err(Errno::NOENT) => Err(no_such_bucket()),
            removed => {
                removed.and_then(|()| self.store.flush_dir(&self.store.root)).doing("remove it")
            }
        }
    }

    /// The gateway's folder in this bucket. Buckets may be on different filesystems, and a rename
    /// stays within one.
    pub(super) fn private(&self) -> Result<Dir> {
        match make_private(&self.dir) {
            Err(Errno::NOENT) => Err(no_such_bucket()),
            private => private.doing("open the gateway's folder in the bucket"),
        }
    }

    pub(super) fn existing_private(&self) -> Result<Option<Dir>> {
        found(self.dir.dir(PRIVATE)).doing("open the gateway's folder in the bucket")
    }

    pub(super) fn discard_leftovers(&self) -> Result<()> {
        let Some(private) = self.existing_private()? else { return Ok(()) };
        for (name, _) in private.names().doing("list the gateway's folder")? {
            if name.starts_with(STAGED) {
                private.discard(&name).doing("remove an unfinished file")?;
            }
        }
        self.discard_finished_uploads()
    }
}
