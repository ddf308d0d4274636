//! The record of an upload in parts. A bucket does not say whose an unfinished upload is, so only
//! one that has a record on this host is ever resumed or aborted.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use http::Method;
use offcopy_core::Metadata;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Data, Upload};
use crate::bucket::Bucket;
use crate::client::{Client, Request};
use crate::failure::Result;
use crate::url::Url;

const KIND: &str = "uploads";
const VERSION: u32 = 1;
/// Parts cost money while they wait. An upload that no run has gone on with for so long is given up.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    version: u32,
    key: String,
    pub upload_id: String,
    pub part_size: u64,
    /// Whether its parts have CRCs.
    pub has_crc: bool,
    /// A hash of the source's state, and of the headers that the object is to have.
    pub source: String,
    /// A source that is a file: its absolute path, its size, and its time of modification.
    file: Option<(OsString, u64, i64, i64)>,
}

impl Plan {
    /// For an upload that has yet to begin.
    pub fn new(upload: Upload<'_>, part_size: u64) -> Self {
        let (state, file) = match upload.data {
            Data::Object(head) => {
                (format!("{} {}", head.client.copy_source(&head.key), head.etag), None)
            }
            Data::File(file) => {
                let Metadata { identity, size, modified, changed, .. } = *file.metadata();
                let path = std::path::absolute(file.entry().path()).ok();
                let times =
                    [modified, changed].map(|time| format!("{}.{:09}", time.seconds, time.nanos));
                let file =
                    path.map(|path| (path.into(), size, modified.seconds, modified.nanos.into()));
                (format!("{} {size} {}", identity.inode, times.join(" ")), file)
            }
            Data::Bytes(_) => unreachable!("what fits in memory is sent whole"),
        };
        let mut lines: Vec<_> = upload
            .headers
            .iter()
            .map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes()].concat())
            .collect();
        lines.sort();
        lines.push(state.into());
        let (source, key) = (hex::encode(Sha256::digest(lines.join(&b'\n'))), upload.key.into());
        Self {
            version: VERSION,
            key,
            upload_id: String::new(),
            part_size,
            has_crc: false,
            source,
            file,
        }
    }

    fn has_its_file(&self) -> bool {
        self.file.as_ref().is_some_and(|(path, size, seconds, nanos)| {
            fs::metadata(path).is_ok_and(|now| {
                (now.size(), now.mtime(), now.mtime_nsec()) == (*size, *seconds, *nanos)
            })
        })
    }
}

/// A record that is locked against other runs.
pub(super) struct Record {
    path: PathBuf,
    file: File,
}

impl Record {
    /// Returns `None` if another run is uploading to this key, or no record can be kept.
    pub fn lock(bucket: &Bucket<'_>, key: &str) -> Option<Self> {
        let path = bucket.cache.path(KIND, key);
        let open =
            || File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file =
            bucket.cache.create(KIND, open).inspect_err(|_| bucket.notice_no_cache()).ok()?;
        Self::locked(path, file)
    }

    fn locked(path: PathBuf, file: File) -> Option<Self> {
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        // The run that held the lock may have just removed the name.
        (!is_taken && file.metadata().ok()?.nlink() > 0).then_some(Self { path, file })
    }

    pub fn read(&self) -> Option<Plan> {
        serde_json::from_slice(&fs::read(&self.path).ok()?)
            .ok()
            .filter(|plan: &Plan| plan.version == VERSION)
    }

    pub fn write(&self, plan: &Plan) -> io::Result<()> {
        let text = serde_json::to_vec(plan)?;
        self.file.write_all_at(&text, 0)?;
        self.file.set_len(text.len() as u64)?;
        self.file.sync_data()
    }

    /// One that stays only costs the next run a request.
    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

pub(super) fn abort(client: &Client, plan: &Plan) -> Result<()> {
    match client
        .headers(&Request::new(Method::DELETE, &plan.key).query("uploadId", &plan.upload_id))
    {
        Err(failure) if !failure.is_missing() => Err(failure),
        _ => Ok(()),
    }
}

/// Aborts this host's uploads below `top` that no run can go on with. `has_succeeded` says that the
/// sync has left nothing to copy. One that cannot be aborted keeps its record, for the next sync.
pub(crate) fn abort_abandoned(bucket: &Bucket<'_>, top: &Url, has_succeeded: bool) {
    for path in fs::read_dir(bucket.cache.directory(KIND))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
    {
        let file = File::options().read(true).write(true).open(&path).ok();
        let Some(record) = file.and_then(|file| Record::locked(path, file)) else { continue };
        let age = record
            .file
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok());
        let Some(plan) = record.read() else { continue };
        let is_useless = if plan.file.is_some() { !plan.has_its_file() } else { has_succeeded };
        if top.holds(&Url { bucket: top.bucket.clone(), key: plan.key.clone() })
            && (is_useless || age > Some(LONGEST_WAIT))
            && abort(&bucket.client, &plan).is_ok()
        {
            record.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_a_later_one_is_left_alone() {
        let read = |version: u32| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let fields = r#""key":"a/b","upload_id":"U","part_size":8,"has_crc":true,"source":"00","file":[{"Unix":[47,255]},9,5,6]"#;
            fs::write(&file, format!(r#"{{"version":{version},{fields}}}"#)).unwrap();
            Record::locked(file.path().into(), file.reopen().unwrap()).unwrap().read()
        };
        let plan = read(1).unwrap();
        assert_eq!(
            (&*plan.key, &*plan.upload_id, plan.part_size, plan.has_crc),
            ("a/b", "U", 8, true)
        );
        let (path, size, seconds, nanos) = plan.file.unwrap();
        assert_eq!((path.as_encoded_bytes(), size, seconds, nanos), (&b"/\xff"[..], 9, 5, 6));
        assert!(read(2).is_none());
    }
}
