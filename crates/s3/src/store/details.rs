//! Reading and writing records, and the overflow files for details that are too long for one.

use std::os::fd::BorrowedFd;

use offcopy_core::Metadata;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::disk::{self, found, stale_as_missing};
use super::error::{Doing, Result};
use super::format::{FORMAT, json};
use super::key::Key;
use super::record::{ATTRIBUTE, Details, Record, stamp};
use super::{versity, xattr};

/// ext4 has one block for all of a file's attributes, and ACLs and labels need some of it.
const LONGEST_INLINE: usize = 2048;

#[derive(Serialize, Deserialize)]
struct Overflow {
    format: u32,
    key: String,
    details: Details,
}

fn overflow_name(id: &str) -> String {
    format!("details-{id}")
}

impl Bucket<'_> {
    /// The gateway's record of a file or directory, or else VersityGW's. One that cannot be
    /// understood counts as none.
    pub(super) fn record(&self, fd: BorrowedFd<'_>, stat: &Metadata) -> Result<Option<Record>> {
        match xattr::get(fd, ATTRIBUTE).doing("read the object's attributes")? {
            Some(text) => {
                Ok(serde_json::from_slice(&text).ok().filter(|own: &Record| own.format == FORMAT))
            }
            None => versity::record(fd, stat, self.store.claim.since).doing("read the attributes"),
        }
    }

    /// A record's details, or `None` if their file is gone.
    pub(super) fn details(&self, record: &Record, stat: &Metadata) -> Result<Option<Details>> {
        let mut details = match &record.overflow {
            Some(id) => self.overflow(id)?.map(|overflow| overflow.details),
            None => Some(record.details.clone().unwrap_or_default()),
        };
        if let Some(details) = details.as_mut().filter(|_| record.stamp != stamp(stat)) {
            // Clients keep digests and times of their own in the user metadata.
            details.labels.metadata.clear();
            details.parts = None;
        }
        Ok(details)
    }

    fn overflow(&self, id: &str) -> Result<Option<Overflow>> {
        let Some(private) = self.existing_private()? else { return Ok(None) };
        let text = private.read(&overflow_name(id)).and_then(|file| file.read_all());
        let text = found(text.map_err(stale_as_missing)).doing("read the object's details")?;
        Ok(text.and_then(|text| serde_json::from_slice(&text).ok()))
    }

    /// Replaces the record of a file or directory, which the caller flushes. Returns it as stored.
    pub(super) fn write_record(
        &self,
        (key, fd): (Key<'_>, BorrowedFd<'_>),
        mut record: Record,
    ) -> Result<Record> {
        let set = |text: &[u8]| xattr::set(fd, ATTRIBUTE, text);
        let text = json(&record);
        match if text.len() <= LONGEST_INLINE { set(&text) } else { Err(Errno::TOOBIG) } {
            Err(Errno::TOOBIG | Errno::NOSPC | Errno::RANGE) if record.overflow.is_none() => {}
            result => return result.map(|()| record).doing("set the object's extended attribute"),
        }
        let id = disk::random_hex(16).doing("choose a name")?;
        let details = record.details.take().unwrap_or_default();
        let overflow = Overflow { format: FORMAT, key: key.as_str().into(), details };
        let (private, name) = (self.private()?, overflow_name(&id));
        record.overflow = Some(id);
        let text = json(&record);
        let written = private.create(&name).and_then(|file| {
            file.write_all_at(&json(&overflow), 0)?;
            self.store.flush(&file)?;
            file.close()?;
            self.store.flush_dir(&private)?;
            set(&text)
        });
        // A call that failed may still have taken effect, and then the record needs the file.
        if written.is_err() && xattr::get(fd, ATTRIBUTE).is_ok_and(|now| now != Some(text)) {
            let _ = private.unlink(&name);
        }
        written.map(|()| record).doing("store the object's details")
    }

    /// Removes the details of an object that is gone. A failure costs only their space.
    pub(super) fn drop_overflow(&self, key: Key<'_>, id: Option<&str>) {
        // A copy that another program made of the file points to the original's details.
        if let Some(id) = id
            && let Ok(Some(overflow)) = self.overflow(id)
            && overflow.key == key.as_str()
            && let Ok(private) = self.private()
        {
            let _ = private.unlink(&overflow_name(id));
        }
    }
}
