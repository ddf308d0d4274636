//! Buckets as folders and objects as plain files. Nothing here knows HTTP.
//!
//! Invariants:
//! - An object appears by one rename, with its bytes and its record already in place.
//! - What a call has acknowledged is on stable storage, unless flushing is turned off.
//! - Only one process writes to a root.
//! - Locks are taken in this order: an upload, a key, the set of buckets.

mod bucket;
mod condition;
mod copy;
mod digest;
mod disk;
mod error;
mod intake;
mod key;
mod listing;
mod locks;
mod names;
mod object;
mod publish;
mod record;
mod removal;
#[cfg(test)]
mod tests;
mod upload;
mod versity;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::RwLock;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime};

use offcopy_core::unstable::sys::{self, Errno, Inode};
use offcopy_core::{Cancel, Job};
use rustix::fs::FlockOperation;
use serde::{Deserialize, Serialize};

pub use condition::Conditions;
pub use digest::{Algorithm, Checksum, Claims, Digester, hex};
pub use disk::File;
use disk::{Dir, found};
use error::Doing;
pub use error::{Code, Error, Result};
pub use intake::Sink;
pub use key::Key;
pub use listing::{Page, Query};
pub use locks::lock;
pub use object::Object;
pub use record::{Labels, Map, Summary};
pub use removal::Removal;
pub use upload::{Checksumming, Completion, ListedPart};

/// The version of everything that the gateway stores.
const FORMAT: u32 = 1;
/// The most that one request may carry, as in S3.
pub const LARGEST_BODY: u64 = 5 << 30;
/// The headers that are kept with an object.
pub const HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];
const ROOT_FILE: &str = "root";

#[derive(Clone, Debug)]
pub struct Settings {
    pub durable: bool,
    pub read_only: bool,
    /// Exact modes for what is created. Without them the umask decides.
    pub file_mode: Option<u32>,
    pub directory_mode: Option<u32>,
    /// The least size of every part but the last.
    pub smallest_part: u64,
    /// How long a part waits to learn the lengths of the parts before it.
    pub patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            durable: true,
            read_only: false,
            file_mode: None,
            directory_mode: None,
            smallest_part: 5 << 20,
            patience: Duration::from_secs(2),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RootFile {
    format: u32,
    since: (i64, u32),
}

pub struct Store {
    root: Dir,
    pub settings: Settings,
    /// Holds the lock on the root.
    _claim: Option<File>,
    /// When a gateway first served this root.
    since: (i64, u32),
    /// Shared by whatever adds to a bucket, and exclusive to make or remove one.
    buckets: RwLock<()>,
    keys: locks::KeyLocks,
    uploads: upload::Uploads,
    windows: names::Windows,
    /// How many bodies are arriving.
    intakes: AtomicUsize,
    cores: usize,
    pub tally: upload::Tally,
    /// Ends the copies that are running.
    pub cancel: Cancel,
}

fn unusable(reason: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    Code::InvalidRequest.because(reason)
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Takes the root for this process alone.
fn claim(root: &Dir) -> Result<File> {
    let private = bucket::make_private(root).doing("create the gateway's folder in it")?;
    let file = match private.create(ROOT_FILE) {
        Err(Errno::EXIST) => private.update(ROOT_FILE),
        created => created,
    };
    let file = file.doing("open its lock file")?;
    match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => {
            return Err(unusable("another gateway is writing to it; only read-only ones may join"));
        }
        result => result.doing("lock it")?,
    }
    match Inode::Open(file.as_fd()).set_xattr(record::ATTRIBUTE, b"") {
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
        let written = file.write_all_at(&record::json(&RootFile { format: FORMAT, since }), 0);
        let flushed = written.and_then(|()| sys::sync(file.as_fd())).and_then(|()| private.sync());
        flushed.doing("write its lock file")?;
    }
    Ok(file)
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
            "{}/{ROOT_FILE} is damaged or from a newer offcopy; this one knows format {FORMAT}",
            key::PRIVATE
        ))),
    }
}

impl Store {
    pub fn open(path: &Path, settings: Settings) -> Result<Self> {
        let root = Dir::root(path).doing("open it")?;
        let root_file = match settings.read_only {
            true => root.dir(key::PRIVATE).and_then(|private| private.read(ROOT_FILE)).ok(),
            false => Some(claim(&root)?),
        };
        Ok(Self {
            since: served_since(root_file.as_ref())?,
            root,
            settings,
            _claim: root_file,
            buckets: RwLock::default(),
            keys: Default::default(),
            uploads: Default::default(),
            windows: Default::default(),
            intakes: AtomicUsize::new(0),
            cores: std::thread::available_parallelism().map_or(1, Into::into),
            tally: Default::default(),
            cancel: Cancel::new(),
        })
    }

    /// Clears away what a crash has left, before any request. Returns warnings for the operator.
    pub fn recover(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for name in self.bucket_names()? {
            let recovered = self.bucket(&name).and_then(|bucket| {
                let ignored = versity::unhonoured(&bucket.dir).join(", ");
                if !ignored.is_empty() {
                    warnings.push(format!(
                        "bucket {name} has {ignored} from VersityGW, which offcopy does not honour"
                    ));
                }
                if self.settings.read_only { Ok(()) } else { bucket.discard_leftovers() }
            });
            warnings.extend(recovered.err().map(|error| format!("bucket {name}: {error}")));
        }
        Ok(warnings)
    }

    /// Fails if the root's filesystem no longer answers, or the root has been removed.
    pub fn check_health(&self) -> Result<()> {
        let stat =
            found(sys::stat_uncached(self.root.as_fd(), c"", true)).doing("stat the root")?;
        stat.filter(|stat| stat.links > 0).map(drop).ok_or(Errno::NOENT).doing("find the root")
    }

    fn job(&self) -> Job<'static> {
        Job::new().cancel_on(&self.cancel)
    }

    fn flush(&self, fd: BorrowedFd<'_>) -> sys::Result<()> {
        if self.settings.durable { sys::sync(fd) } else { Ok(()) }
    }

    fn flush_dir(&self, dir: &Dir) -> sys::Result<()> {
        if self.settings.durable { dir.sync() } else { Ok(()) }
    }

    /// Makes a folder that clients see, with the mode that was asked for.
    fn make_dir(&self, parent: &Dir, name: &str) -> sys::Result<Dir> {
        parent.make_dir(name, self.settings.directory_mode.unwrap_or(0o777))?;
        let dir = parent.dir(name)?;
        if let Some(mode) = self.settings.directory_mode {
            const SET_GROUP: u32 = 0o2000;
            let inherited = sys::stat(dir.as_fd())?.mode & SET_GROUP;
            Inode::Open(dir.as_fd()).set_mode(mode | inherited)?;
        }
        Ok(dir)
    }
}
