//! Buckets: the directories at the top of the root.

use std::os::fd::AsFd;
use std::time::SystemTime;

use offcopy_core::Kind;
use rustix::io::Errno;

use super::disk::{Dir, found};
use super::error::{Code, Doing, Error, Result};
use super::key::{Key, PRIVATE, is_bucket_name};
use super::locks::{Lock, Subject};
use super::root::Store;
use super::user::as_gateway;

/// An open bucket, for the length of a request.
pub struct Bucket<'a> {
    pub(super) store: &'a Store,
    pub(super) name: String,
    pub(super) dir: Dir,
}

pub(super) fn no_such_bucket() -> Error {
    Code::NoSuchBucket.because("The specified bucket does not exist.")
}

impl Store {
    pub fn bucket(&self, name: &str) -> Result<Bucket<'_>> {
        if !is_bucket_name(name) {
            return Err(no_such_bucket());
        }
        let opened = match self.root.dir(name) {
            // Another host may have made it.
            Err(Errno::NOENT) => self.root.refresh().and_then(|_| self.root.dir(name)),
            opened => opened,
        };
        let dir = found(opened).doing("open the bucket")?.ok_or_else(no_such_bucket)?;
        Ok(Bucket { store: self, name: name.into(), dir })
    }

    /// Whether there is such a bucket, even if the caller's user may not open it.
    pub fn has_bucket(&self, name: &str) -> bool {
        as_gateway(|| self.bucket(name).is_ok())
    }

    /// In order.
    pub fn bucket_names(&self) -> Result<Vec<String>> {
        let names = as_gateway(|| found(self.root.refresh()).and_then(|_| self.root.names()));
        let names = names.doing("list the root")?.into_iter();
        let buckets = names.filter(|(name, kind)| *kind == Kind::Directory && is_bucket_name(name));
        let mut names: Vec<_> = buckets.map(|(name, _)| name).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn create_bucket(&self, name: &str) -> Result<()> {
        if !is_bucket_name(name) {
            return Err(Code::InvalidBucketName.because("The specified bucket is not valid."));
        }
        let made = self.make_dir(&self.root, name).and_then(|dir| self.flush_dir(&dir));
        // Also when it exists, for its maker may have been killed before this.
        self.flush_dir(&self.root).doing("flush the root")?;
        match made {
            Err(Errno::EXIST) if self.has_bucket(name) => {
                Err(Code::BucketAlreadyOwnedByYou.because("You already own this bucket."))
            }
            Err(Errno::EXIST) => {
                Err(Code::BucketAlreadyExists
                    .because("Something that is no directory has this name."))
            }
            made => made.doing("create the bucket"),
        }
    }
}

impl<'a> Bucket<'a> {
    /// When its directory was made, or else last modified, in seconds since 1970.
    pub fn created(&self) -> Option<i64> {
        let directory = std::fs::File::from(self.dir.as_fd().try_clone_to_owned().ok()?);
        let metadata = directory.metadata().ok()?;
        let time = metadata.created().or_else(|_| metadata.modified()).ok()?;
        Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs() as i64)
    }

    /// Makes "check, then replace" one step. Lookups from here on see what other hosts have done.
    pub(super) fn lock_key(&self, key: Key<'_>) -> Result<Lock<'a>> {
        let lock = self.store.locks().lock(Subject::Key(&self.name, key)).doing("lock the key")?;
        found(self.dir.refresh()).doing("stat the bucket")?.ok_or_else(no_such_bucket)?;
        Ok(lock)
    }

    /// The gateway's directory in this bucket. Buckets may be on different filesystems, and a
    /// rename stays within one.
    pub(super) fn private(&self) -> Result<Dir> {
        match as_gateway(|| self.dir.open_or_make(PRIVATE)) {
            Err(Errno::NOENT) => Err(no_such_bucket()),
            opened => opened.map(Dir::into_private).doing("open the gateway's directory"),
        }
    }

    pub(super) fn existing_private(&self) -> Result<Option<Dir>> {
        let opened = as_gateway(|| self.dir.dir(PRIVATE));
        found(opened.map(Dir::into_private)).doing("open the gateway's directory")
    }
}
