//! A store in a scratch folder, for the tests of whole operations.

mod edges;
mod every_step;
mod models;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use offcopy_core::unstable::sys::Call;
use offcopy_core::unstable::sys::faults::{Attempt, Fault, inject};
use tempfile::TempDir;

use super::bucket::Bucket;
use super::*;

struct Lab {
    root: TempDir,
    store: Option<Store>,
    durable: bool,
}

fn key() -> Key<'static> {
    Key::new("folder/key").unwrap()
}

fn md5(data: &[u8]) -> String {
    let mut digester = Digester::new(None);
    digester.update(data);
    digester.finish().md5
}

fn listed(parts: &BTreeMap<u32, Vec<u8>>) -> Completion {
    let describe =
        |(&number, data): (&u32, &Vec<u8>)| ListedPart { number, etag: md5(data), checksum: None };
    Completion { parts: parts.iter().map(describe).collect(), ..Completion::default() }
}

impl Lab {
    /// `None`, with a notice, where no folder for temporary files can hold a root.
    fn new() -> Option<Self> {
        // Memory comes first, since flushing is free there.
        let places = ["/dev/shm".into(), std::env::temp_dir()];
        let mut roots = places.iter().filter_map(|place| tempfile::tempdir_in(place).ok());
        let flags = rustix::fs::XattrFlags::empty();
        let Some(root) =
            roots.find(|root| rustix::fs::setxattr(root.path(), "user.test", b"", flags).is_ok())
        else {
            let root = tempfile::tempdir().unwrap();
            let refusal = Store::open(root.path(), Settings::default()).err().unwrap();
            assert!(refusal.to_string().contains("extended attributes"));
            let notice = b"TMPDIR has no extended attributes: only the refusal was tested\n";
            std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
            return None;
        };
        let mut lab = Self { root, store: None, durable: false };
        lab.restart();
        lab.store.as_ref().unwrap().create_bucket("lab").unwrap();
        Some(lab)
    }

    /// Flushes from here on.
    fn be_durable(&mut self) {
        self.durable = true;
        self.store.as_mut().unwrap().settings.durable = true;
    }

    fn restart(&mut self) {
        self.store = None;
        let (durable, smallest_part, patience) = (self.durable, 0, Duration::ZERO);
        let settings = Settings { durable, smallest_part, patience, ..Settings::default() };
        let store = Store::open(self.root.path(), settings).unwrap();
        assert_eq!(store.recover().unwrap(), [""; 0]);
        self.store = Some(store);
    }

    fn bucket(&self) -> Result<Bucket<'_>> {
        self.store.as_ref().unwrap().bucket("lab")
    }

    fn put(&self, key: Key<'_>, data: &[u8]) -> Result<Summary> {
        self.put_labelled(key, data, Labels::default())
    }

    fn put_labelled(&self, key: Key<'_>, data: &[u8], labels: Labels) -> Result<Summary> {
        let (bucket, conditions) = (self.bucket()?, Conditions::default());
        let mut put = bucket.put(key, Some(data.len() as u64), None, &conditions)?;
        put.write(&data.to_vec().into())?;
        put.finish(&Claims::default(), labels)
    }

    fn begin(&self, checksumming: Option<Checksumming>) -> String {
        self.bucket().unwrap().create_upload(key(), Labels::default(), checksumming).unwrap()
    }

    /// Announces `missing` more bytes than it sends.
    fn part(&self, id: &str, number: u32, data: &[u8], missing: u64) -> Result<()> {
        let bucket = self.bucket()?;
        let upload = bucket.upload(key(), id)?;
        let mut writer = upload.put_part(number, Some(data.len() as u64 + missing), None)?;
        writer.write(&data.to_vec().into())?;
        writer.finish(&Claims::default()).map(drop)
    }

    fn complete(&self, id: &str, parts: &BTreeMap<u32, Vec<u8>>) -> Result<Summary> {
        self.bucket()?.complete_upload(key(), id, &listed(parts))
    }

    fn object(&self) -> Vec<u8> {
        std::fs::read(self.root.path().join("lab/folder/key")).unwrap()
    }

    fn own_files(&self) -> usize {
        self.root.path().join("lab").join(key::PRIVATE).read_dir().unwrap().count()
    }
}

fn joined(parts: &BTreeMap<u32, Vec<u8>>) -> Vec<u8> {
    parts.values().flatten().copied().collect()
}
