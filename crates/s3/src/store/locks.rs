//! Locks that hold between threads, and between all the gateways on a root.
//!
//! Each is a byte, or a range of bytes, of one empty file. NFS and CephFS carry such locks to other
//! hosts, and they end with their process. A key or an upload has the byte that its name hashes to;
//! two that get the same byte merely wait for each other. All gateways on a root must agree on this
//! layout, so it is part of the stored format.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use offcopy_core::Cancel;
use rustix::io::{Errno, Result};

use super::disk::{File, random_hex};
use super::key::Key;
use super::spelling::folded;

/// Each running gateway holds one of these bytes, whose place among them is its id.
const GATEWAYS: Range<u64> = 1 << 48..2 << 48;
const ID_DIGITS: usize = 12;
const UPLOADS: Range<u64> = 2 << 48..3 << 48;
/// From here on each bucket has a range, and each of its keys a byte in that.
const BUCKETS: u64 = 1 << 62;
const BUCKET_RANGES: u64 = 1 << 21;
const BYTES_PER_BUCKET: u64 = 1 << 40;
/// A lock that another gateway holds is tried at least this often. The kernel's own wait could not
/// be ended at shutdown, and on NFS it sleeps for up to 30 seconds.
const LONGEST_PAUSE: Duration = Duration::from_millis(8);

pub use offcopy_core::unstable::lock;

/// What can be locked.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The setting up of a new root.
    Setup,
    Upload(&'a str),
    /// A key of a bucket, under all its spellings.
    Key(&'a str, Key<'a>),
    /// All keys of a bucket.
    Bucket(&'a str),
}

impl Subject<'_> {
    fn bytes(self) -> Range<u64> {
        let hash =
            |name: &str| crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, name.as_ref());
        let bucket = |name| BUCKETS + hash(name) % BUCKET_RANGES * BYTES_PER_BUCKET;
        let (start, len) = match self {
            Self::Setup => (0, 1),
            Self::Upload(id) => (UPLOADS.start + hash(id) % (UPLOADS.end - UPLOADS.start), 1),
            Self::Key(name, key) => {
                (bucket(name) + hash(&folded(key.as_str())) % BYTES_PER_BUCKET, 1)
            }
            Self::Bucket(name) => (bucket(name), BYTES_PER_BUCKET),
        };
        start..start + len
    }
}

#[derive(Default)]
struct Threads {
    /// The kernel sees one owner in all threads of a gateway, so they are kept apart here.
    held: Vec<Range<u64>>,
    waiting: usize,
}

pub struct Locks {
    /// A read-only gateway has none. It changes nothing, so it keeps nobody waiting.
    file: Option<File>,
    id: u64,
    next_name: AtomicU64,
    threads: Mutex<Threads>,
    released: Condvar,
    cancel: Cancel,
}

#[must_use]
pub struct Lock<'a> {
    locks: &'a Locks,
    bytes: Range<u64>,
}

fn gateway_byte(id: u64) -> Range<u64> {
    GATEWAYS.start + id..GATEWAYS.start + id + 1
}

impl Locks {
    /// Joins the gateways that use `file`. Waits end when `cancel` is set.
    pub fn new(file: Option<File>, cancel: &Cancel) -> Result<Self> {
        let id = u64::from_str_radix(&random_hex(ID_DIGITS / 2)?, 16).unwrap_or_default();
        if let Some(file) = &file
            && !file.try_lock(&gateway_byte(id))?
        {
            return Err(Errno::AGAIN);
        }
        let (next_name, threads, released) = Default::default();
        Ok(Self { file, id, next_name, threads, released, cancel: cancel.clone() })
    }

    /// Digits for the name of a temporary file. They are never given out twice, and begin with the
    /// id of this gateway.
    pub fn unique_name(&self) -> String {
        format!("{:012x}{:012x}", self.id, self.next_name.fetch_add(1, Relaxed))
    }

    /// Whether the gateway that gave out a name is another one, and may still be running.
    pub fn is_name_of_running_peer(&self, digits: &str) -> bool {
        let id = digits.get(..ID_DIGITS).and_then(|id| u64::from_str_radix(id, 16).ok());
        id.is_some_and(|id| self.is_held_by_peer(&gateway_byte(id)))
    }

    /// Whether another gateway may be serving the root.
    pub fn has_peers(&self) -> bool {
        self.is_held_by_peer(&GATEWAYS)
    }

    /// When in doubt, it is.
    fn is_held_by_peer(&self, bytes: &Range<u64>) -> bool {
        self.file.as_ref().is_none_or(|file| file.is_locked(bytes) != Ok(false))
    }

    pub fn lock(&self, subject: Subject<'_>) -> Result<Lock<'_>> {
        let (bytes, mut threads) = (subject.bytes(), lock(&self.threads));
        while threads.holds(&bytes) {
            threads.waiting += 1;
            threads = self.released.wait(threads).unwrap_or_else(PoisonError::into_inner);
            threads.waiting -= 1;
        }
        let (held, mut pause) = (self.hold(threads, bytes), Duration::from_micros(250));
        while !held.exclude_peers()? {
            if self.cancel.is_cancelled() {
                return Err(Errno::CANCELED);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(held)
    }

    pub fn try_lock(&self, subject: Subject<'_>) -> Result<Option<Lock<'_>>> {
        let (bytes, threads) = (subject.bytes(), lock(&self.threads));
        if threads.holds(&bytes) {
            return Ok(None);
        }
        let held = self.hold(threads, bytes);
        Ok(held.exclude_peers()?.then_some(held))
    }

    fn hold(&self, mut threads: MutexGuard<'_, Threads>, bytes: Range<u64>) -> Lock<'_> {
        threads.held.push(bytes.clone());
        Lock { locks: self, bytes }
    }
}

impl Threads {
    fn holds(&self, bytes: &Range<u64>) -> bool {
        self.held.iter().any(|held| held.start < bytes.end && bytes.start < held.end)
    }
}

impl Lock<'_> {
    fn exclude_peers(&self) -> Result<bool> {
        self.locks.file.as_ref().map_or(Ok(true), |file| file.try_lock(&self.bytes))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // If this fails, peers wait until the subject is next used here, or this gateway ends.
        let _ = self.locks.file.as_ref().map(|file| file.unlock(&self.bytes));
        let mut threads = lock(&self.locks.threads);
        threads.held.retain(|held| *held != self.bytes);
        if threads.waiting > 0 {
            self.locks.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_of_the_lock_file_does_not_change() {
        // The catalogued CRC-64/NVME of this text is ae8b14860a799888.
        let (name, bucket) = ("123456789", (1 << 62) + (0x19_9888 << 40));
        assert_eq!(Subject::Upload(name).bytes().start, 0x2_1486_0a79_9888);
        assert_eq!(Subject::Bucket(name).bytes(), bucket..bucket + (1 << 40));
        let key = Subject::Key(name, Key::new(name).unwrap());
        assert_eq!(key.bytes().start, bucket + 0x86_0a79_9888);
    }
}
