//! What is known about an object besides its bytes, and where that is kept.
//!
//! The record is one extended attribute, so it is replaced in one step and moves with its file. It
//! names the size and time that it was made for: after an edit on disk, whatever was derived from
//! the bytes is dropped. Details too long for an attribute go to a file of their own.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use offcopy_core::unstable::sys::{Errno, Inode};
use offcopy_core::{Metadata, Timestamp};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::digest::{Checksum, Digester};
use super::disk::{self, found};
use super::error::{Doing, Result};
use super::key::Key;
use super::{FORMAT, versity};

pub const ATTRIBUTE: &CStr = c"user.offcopy.s3";
/// ext4 has one block for all of a file's attributes, and ACLs and labels need some of it.
const LONGEST_INLINE: usize = 2048;
pub const EMPTY_MD5: &str = "d41d8cd98f00b204e9800998ecf8427e";

pub type Map = BTreeMap<String, String>;

/// What a client says about an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    /// `content-type` and its like.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub headers: Map,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub metadata: Map,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub tags: Map,
}

/// The parts that an object was joined from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    pub upload: String,
    /// Runs of equal parts: their size and their number.
    pub sizes: Vec<(u64, u32)>,
    /// One for each part, or none.
    pub checksums: Vec<String>,
}

impl Parts {
    pub fn each_size(&self) -> impl Iterator<Item = u64> {
        self.sizes.iter().flat_map(|&(size, count)| std::iter::repeat_n(size, count as usize))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    #[serde(flatten)]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Parts>,
}

/// What is derived from an object's bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub etag: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Checksum>,
}

/// What a listing shows.
#[derive(Clone, Debug)]
pub struct Summary {
    pub size: u64,
    pub modified: Timestamp,
    pub etag: String,
    pub checksum: Option<Checksum>,
    /// Whether the ETag was computed from the bytes, and is not one made up for a foreign file.
    pub is_digest: bool,
}

/// The size and time of modification of a file.
pub type Stamp = (u64, i64, u32);

pub fn stamp(stat: &Metadata) -> Stamp {
    // A folder's entries change its time, but its object is always empty.
    if stat.is_dir() { (0, 0, 0) } else { (stat.size, stat.modified.seconds, stat.modified.nanos) }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub stamp: Stamp,
    pub content: Option<Content>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    /// The file in the bucket's private folder that has the details instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overflow: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Overflow {
    format: u32,
    key: String,
    details: Details,
}

fn overflow_name(id: &str) -> String {
    format!("details-{id}")
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every map has strings for keys")
}

impl Summary {
    /// For a file whose digest is unknown. The ETag changes whenever the file may have, and looks
    /// like a multipart one so that no client takes it for an MD5.
    pub fn foreign(stat: &Metadata) -> Self {
        let mut digester = Digester::new(None);
        let changed = (stat.changed.seconds, stat.changed.nanos);
        digester.update(&json(&(stat.identity.inode, stamp(stat), changed)));
        let (size, etag) = (stamp(stat).0, digester.finish().md5 + "-1");
        Self { size, modified: stat.modified, etag, checksum: None, is_digest: false }
    }

    pub fn known(stat: &Metadata, Content { etag, checksum }: Content) -> Self {
        Self { size: stamp(stat).0, modified: stat.modified, etag, checksum, is_digest: true }
    }

    pub fn content(&self) -> Option<Content> {
        self.is_digest.then(|| Content { etag: self.etag.clone(), checksum: self.checksum.clone() })
    }
}

impl Record {
    pub fn summary(&self, stat: &Metadata) -> Summary {
        match &self.content {
            Some(content) if self.stamp == stamp(stat) => Summary::known(stat, content.clone()),
            _ => Summary::foreign(stat),
        }
    }
}

impl Bucket<'_> {
    /// The gateway's record of a file or folder, or else VersityGW's. One that cannot be understood
    /// counts as none.
    pub(super) fn record(&self, fd: BorrowedFd<'_>, stat: &Metadata) -> Result<Option<Record>> {
        match disk::xattr(fd, ATTRIBUTE).doing("read the object's attributes")? {
            Some(text) => {
                Ok(serde_json::from_slice(&text).ok().filter(|own: &Record| own.format == FORMAT))
            }
            None => versity::record(fd, stat, self.store.since).doing("read the attributes"),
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
        let text = found(private.read(&overflow_name(id)).and_then(|file| file.read_all()));
        let text = text.doing("read the object's details")?;
        Ok(text.and_then(|text| serde_json::from_slice(&text).ok()))
    }

    /// Replaces the record of a file or folder, which the caller flushes. Returns the new overflow.
    pub(super) fn write_record(
        &self,
        (key, fd): (Key<'_>, BorrowedFd<'_>),
        stat: &Metadata,
        content: Option<Content>,
        details: Details,
    ) -> Result<Option<String>> {
        let set = |text: &[u8]| Inode::Open(fd).set_xattr(ATTRIBUTE, text);
        let (stamp, details) = (stamp(stat), Some(details));
        let mut record = Record { format: FORMAT, stamp, content, details, overflow: None };
        let text = json(&record);
        match if text.len() <= LONGEST_INLINE { set(&text) } else { Err(Errno::TOOBIG) } {
            Err(Errno::TOOBIG | Errno::NOSPC | Errno::RANGE) => {}
            result => return result.map(|()| None).doing("set the object's extended attribute"),
        }
        let id = disk::random_hex(16).doing("choose a name")?;
        let details = record.details.take().unwrap_or_default();
        let overflow = Overflow { format: FORMAT, key: key.as_str().into(), details };
        record.overflow = Some(id.clone());
        let (private, name) = (self.private()?, overflow_name(&id));
        let written = private.create(&name).and_then(|file| {
            file.write_all_at(&json(&overflow), 0)?;
            self.store.flush(file.as_fd())?;
            file.close()?;
            self.store.flush_dir(&private)?;
            set(&json(&record))
        });
        if written.is_err() {
            let _ = private.unlink(&name);
        }
        written.map(|()| Some(id)).doing("store the object's details")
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
