//! A store in a scratch directory, and the names that all of its tests use.

pub use std::collections::BTreeMap;
pub use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
pub use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use offcopy_core::unstable::sys::Call;
pub use offcopy_core::unstable::sys::faults::{Attempt, Fault, inject};
pub use rustix::io::Errno;
use tempfile::TempDir;

pub use crate::store::bucket::Bucket;
pub use crate::store::error::Result;
pub use crate::store::key::PRIVATE;
use crate::store::xattr;
pub use crate::store::*;

pub struct Lab {
    store: Option<Store>,
    pub root: Arc<TempDir>,
    durable: bool,
}

pub fn key() -> Key<'static> {
    Key::new("directory/key").unwrap()
}

pub fn md5(data: &[u8]) -> String {
    let mut digester = Digester::new(None);
    digester.update(data);
    digester.finish().md5
}

pub fn listed(parts: &BTreeMap<u32, Vec<u8>>) -> Completion {
    let describe =
        |(&number, data): (&u32, &Vec<u8>)| ListedPart { number, etag: md5(data), checksum: None };
    Completion { parts: parts.iter().map(describe).collect(), ..Completion::default() }
}

impl Lab {
    pub fn new() -> Self {
        // Memory comes first, since flushing is free there.
        let places = ["/dev/shm".into(), std::env::temp_dir()];
        let flags = rustix::fs::XattrFlags::empty();
        let has_xattrs =
            |root: &TempDir| rustix::fs::setxattr(root.path(), "user.test", b"", flags).is_ok();
        let native = places.iter().filter_map(|at| tempfile::tempdir_in(at).ok()).find(has_xattrs);
        xattr::in_memory::switch(native.is_none());
        let root = native.unwrap_or_else(|| tempfile::tempdir().unwrap());
        let mut lab = Self { root: Arc::new(root), store: None, durable: false };
        lab.restart();
        lab.store().create_bucket("lab").unwrap();
        lab
    }

    /// Starts a further gateway on the same root.
    pub fn peer(&self) -> Self {
        let mut peer = Self { root: Arc::clone(&self.root), store: None, durable: self.durable };
        peer.restart();
        peer
    }

    pub fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    /// Flushes from here on.
    pub fn be_durable(&mut self) {
        self.durable = true;
        self.store.as_mut().unwrap().settings.durable = true;
    }

    pub fn restart(&mut self) {
        self.store = None;
        let (durable, smallest_part, placement_wait) = (self.durable, 0, Duration::ZERO);
        let settings = Settings { durable, smallest_part, placement_wait, ..Settings::default() };
        let store = Store::open(self.root.path(), settings).unwrap();
        assert_eq!(store.recover().unwrap(), [""; 0]);
        self.store = Some(store);
    }

    pub fn bucket(&self) -> Result<Bucket<'_>> {
        self.store().bucket("lab")
    }

    pub fn put(&self, key: Key<'_>, data: &[u8]) -> Result<Summary> {
        self.put_labelled(key, data, Labels::default())
    }

    pub fn put_labelled(&self, key: Key<'_>, data: &[u8], labels: Labels) -> Result<Summary> {
        let (bucket, conditions) = (self.bucket()?, Conditions::default());
        let mut put = bucket.put(key, Some(data.len() as u64), None, &conditions)?;
        put.write(&data.to_vec().into())?;
        put.finish(&Claims::default(), labels)
    }

    pub fn begin(&self, checksumming: Option<Checksumming>) -> String {
        let new = NewUpload { checksumming, ..NewUpload::default() };
        self.bucket().unwrap().create_upload(key(), new).unwrap()
    }

    /// Announces `missing` more bytes than it sends.
    pub fn part(&self, id: &str, number: u32, data: &[u8], missing: u64) -> Result<()> {
        let bucket = self.bucket()?;
        let upload = bucket.upload(key(), id)?;
        let mut writer = upload.put_part(number, Some(data.len() as u64 + missing), None)?;
        writer.write(&data.to_vec().into())?;
        writer.finish(&Claims::default()).map(drop)
    }

    pub fn complete(&self, id: &str, parts: &BTreeMap<u32, Vec<u8>>) -> Result<Summary> {
        self.bucket()?.complete_upload(key(), id, &listed(parts))
    }

    pub fn object(&self) -> Vec<u8> {
        std::fs::read(self.root.path().join("lab/directory/key")).unwrap()
    }

    pub fn own_files(&self) -> usize {
        self.root.path().join("lab").join(PRIVATE).read_dir().unwrap().count()
    }
}

pub fn joined(parts: &BTreeMap<u32, Vec<u8>>) -> Vec<u8> {
    parts.values().flatten().copied().collect()
}

pub fn name(text: &str) -> Key<'_> {
    Key::new(text).unwrap()
}

/// Too long for an attribute.
pub fn long_labels() -> Labels {
    Labels { metadata: [("long".into(), "x".repeat(2100))].into(), ..Labels::default() }
}

/// Runs `body`, and counts its calls of one kind whose name begins with `prefix`.
pub fn count<T>(call: Call, prefix: &'static str, body: impl FnOnce() -> T) -> (T, usize) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let hook = move |attempt: Attempt<'_>| {
        let counts = attempt.call == call && attempt.name.to_bytes().starts_with(prefix.as_bytes());
        counter.fetch_add(counts.into(), Relaxed);
        Fault::None
    };
    (inject(hook, body), calls.load(Relaxed))
}
