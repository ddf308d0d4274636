//! Files that are being written, under names that no client sees.
//!
//! Each name holds the id of its gateway, so that recovery can tell what a crash has left from what
//! another gateway is still writing.

use rustix::io;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::disk::{self, Dir, File, found};
use super::error::{Doing, Result};
use super::format::{FORMAT, json};
use super::inherit::inherit;
use super::key::{Key, STAGED_BESIDE};
use super::user::{acting_as, as_gateway};

/// How names begin in the gateway's directory of a bucket.
const STAGED: &str = "staged-";
/// A directory for the staged files of one user, who must be able to rename them.
const USER: &str = "user-";
/// A [`Pointer`].
const POINTER: &str = "beside-";

/// A name that is removed when this is dropped, unless it has been renamed.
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

/// Tells recovery that a file with the same digits in its name is staged beside this key.
#[derive(Serialize, Deserialize)]
struct Pointer {
    format: u32,
    key: String,
}

/// Makes one of the gateway's directories the property of the user whom this thread is acting as.
pub(super) fn give_to_user(dir: &Dir) -> io::Result<()> {
    match acting_as() {
        Some(user) if disk::stat(dir)?.uid != user.as_raw() => {
            as_gateway(|| rustix::fs::fchown(dir, Some(user), None))
        }
        _ => Ok(()),
    }
}

impl Bucket<'_> {
    /// A new name in the gateway's directory.
    pub(super) fn stage(&self) -> Result<Staged> {
        let name = format!("{STAGED}{}", self.store.locks().unique_name());
        Ok(Staged { dir: self.private()?, name, is_renamed: false })
    }

    /// A new file that is to be renamed into `destination`, or into a new directory below that.
    pub(super) fn stage_file(&self, destination: &Dir) -> Result<(Staged, File)> {
        let mut staged = self.stage()?;
        if let Some(user) = acting_as() {
            let own = staged.dir.open_or_make(&format!("{USER}{}", user.as_raw()));
            let own = own.and_then(|own| give_to_user(&own).map(|()| own));
            staged.dir = own.doing("open the user's staging directory")?;
        }
        let file = staged.dir.create(&staged.name).doing("create a file")?;
        inherit(&file, destination).doing("give the file its directory's group and ACL")?;
        Ok((staged, file))
    }

    /// A name for a file in the key's own directory, and a pointer that must outlast that file.
    pub(super) fn stage_beside(&self, key: Key<'_>) -> Result<(Staged, String)> {
        let digits = self.store.locks().unique_name();
        let name = format!("{POINTER}{digits}");
        let pointer = Staged { dir: self.private()?, name, is_renamed: false };
        let written = pointer.dir.create(&pointer.name).and_then(|file| {
            file.write_all_at(&json(&Pointer { format: FORMAT, key: key.as_str().into() }), 0)?;
            self.store.flush(&file)?;
            file.close()?;
            self.store.flush_dir(&pointer.dir)
        });
        written.doing("note where the object is staged")?;
        Ok((pointer, format!("{STAGED_BESIDE}{digits}")))
    }

    /// Removes what was staged by gateways that have ended. This one must have staged nothing yet.
    pub(super) fn discard_staged(&self, dir: &Dir) -> io::Result<()> {
        let is_left = |digits: &&str| !self.store.locks().is_name_of_running_peer(digits);
        for (name, _) in dir.names()? {
            if name.starts_with(USER) {
                found(dir.dir(&name))?.iter().try_for_each(|own| self.discard_staged(own))?;
            } else if name.strip_prefix(STAGED).filter(is_left).is_some() {
                dir.discard(&name)?;
            } else if let Some(digits) = name.strip_prefix(POINTER).filter(is_left) {
                let text = found(dir.read(&name).and_then(|file| file.read_all()))?;
                if let Ok(Pointer { key, .. }) = serde_json::from_slice(&text.unwrap_or_default())
                    && let Ok(key) = Key::new(&key)
                    && let Some(beside) = found(self.dir.descend(key.split().0))?
                {
                    found(beside.unlink(&format!("{STAGED_BESIDE}{digits}")))?;
                }
                dir.discard(&name)?;
            }
        }
        Ok(())
    }
}
