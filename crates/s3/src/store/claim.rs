//! Taking a root into service, beside other gateways.

use std::borrow::Cow;

use offcopy_core::Cancel;
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::disk::{Dir, File};
use super::error::{Code, Doing, Error, Result};
use super::format::{FORMAT, json};
use super::key::PRIVATE;
use super::locks::{Locks, Subject};
use super::{record, xattr};

const ROOT_FILE: &str = "root";
/// A file of its own, because NFS makes a lock on all bytes of the `flock` on the other one.
const LOCK_FILE: &str = "locks";

#[derive(Serialize, Deserialize)]
struct RootFile {
    format: u32,
    since: (i64, u32),
}

pub struct Claim {
    /// The first release wants this file's `flock` for itself alone. Sharing it keeps that out.
    _root_file: Option<File>,
    pub locks: Locks,
    /// When a gateway first served this root.
    pub since: (i64, u32),
}

fn unusable(reason: impl Into<Cow<'static, str>>) -> Error {
    Code::InvalidRequest.because(reason)
}

impl Claim {
    /// Writes nothing and locks nothing.
    pub fn for_reading(root: &Dir, cancel: &Cancel) -> Result<Self> {
        let file = root.dir(PRIVATE).and_then(|private| private.read(ROOT_FILE)).ok();
        let locks = Locks::new(None, cancel).doing("choose an id")?;
        Ok(Self { _root_file: None, locks, since: served_since(file.as_ref())? })
    }

    pub fn for_writing(root: &Dir, cancel: &Cancel) -> Result<Self> {
        let private = root.open_or_make(PRIVATE).doing("create the gateway's directory in it")?;
        let open = |name| private.update_or_create(name).doing("open its lock file");
        let shared = open(ROOT_FILE)?;
        match rustix::fs::flock(&shared, FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => {
                return Err(unusable(
                    "another gateway is writing to it, and is of the first release, which cannot \
                     share a root; stop that one, or use --read-only",
                ));
            }
            result => result.doing("lock it")?,
        }
        let locks = Locks::new(Some(open(LOCK_FILE)?), cancel).doing("lock it")?;
        let setup = locks.lock(Subject::Setup).doing("lock it")?;
        // Opened again, so that NFS shows what another gateway has written meanwhile.
        let file = open(ROOT_FILE)?;
        set_up(&private, &file)?;
        let since = served_since(Some(&file))?;
        drop(setup);
        Ok(Self { _root_file: Some(shared), locks, since })
    }
}

fn set_up(private: &Dir, file: &File) -> Result<()> {
    match xattr::set(file, record::ATTRIBUTE, b"") {
        Err(Errno::OPNOTSUPP) => {
            let reason = "its filesystem has no user extended attributes, which hold ETags and \
                          metadata; it can only be served read-only";
            return Err(unusable(reason));
        }
        result => result.doing("set an extended attribute in it")?,
    }
    let stat = file.stat().doing("stat its lock file")?;
    if stat.size == 0 {
        // The filesystem's clock, since it is compared with the times of files.
        let since = (stat.modified.seconds, stat.modified.nanos);
        let written = file.write_all_at(&json(&RootFile { format: FORMAT, since }), 0);
        let flushed = written.and_then(|()| file.sync()).and_then(|()| private.sync());
        flushed.doing("write its lock file")?;
    }
    Ok(())
}

fn served_since(root_file: Option<&File>) -> Result<(i64, u32)> {
    let text = root_file.map(File::read_all).transpose().doing("read its lock file")?;
    let Some(text) = text.filter(|text| !text.is_empty()) else {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        return Ok((now.tv_sec, now.tv_nsec as u32));
    };
    match serde_json::from_slice(&text) {
        Ok(RootFile { format: FORMAT, since }) => Ok(since),
        _ => Err(unusable(format!(
            "{PRIVATE}/{ROOT_FILE} is damaged or from a newer offcopy; this one knows format {FORMAT}"
        ))),
    }
}
