//! What is known about an object besides its bytes, and where that is kept.
//!
//! The record is one extended attribute, so it is replaced in one step and moves with its file. It
//! names the size and time that it was made for: after an edit on disk, whatever was derived from
//! the bytes is dropped. Details too long for an attribute go to a file of their own.

use std::collections::BTreeMap;
use std::ffi::CStr;

use offcopy_core::{Metadata, Timestamp};
use serde::{Deserialize, Serialize};

use super::digest::{Checksum, Digester};
use super::format::{FORMAT, json};

pub const ATTRIBUTE: &CStr = c"user.offcopy.s3";
pub const EMPTY_MD5: &str = "d41d8cd98f00b204e9800998ecf8427e";
/// The headers that are kept with an object.
pub const HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];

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
    // A directory's entries change its time, but its object is always empty.
    if stat.is_dir() { (0, 0, 0) } else { (stat.size, stat.modified.seconds, stat.modified.nanos) }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub stamp: Stamp,
    pub content: Option<Content>,
    /// Without `content`: the made-up ETag that the file had before this record was set, which
    /// changed the time that the ETag is made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foreign_etag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    /// The file in the bucket's private directory that has the details instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overflow: Option<String>,
}

impl Summary {
    /// For a foreign file: one that another program wrote, so that its digest is unknown. The ETag changes whenever the file may have, and looks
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
    pub fn new(stat: &Metadata, content: Option<Content>, details: Details) -> Self {
        let (stamp, details) = (stamp(stat), Some(details));
        Self { format: FORMAT, stamp, content, foreign_etag: None, details, overflow: None }
    }

    pub fn summary(&self, stat: &Metadata) -> Summary {
        match (&self.content, &self.foreign_etag) {
            _ if self.stamp != stamp(stat) => Summary::foreign(stat),
            (Some(content), _) => Summary::known(stat, content.clone()),
            (None, Some(etag)) => Summary { etag: etag.clone(), ..Summary::foreign(stat) },
            (None, None) => Summary::foreign(stat),
        }
    }
}
