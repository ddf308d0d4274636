//! The directory in which this host keeps what it knows of one bucket.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::client::Client;

pub(crate) const NOTICE: &str =
    "the cache cannot be written, so each sync asks for every object, and no upload resumes";

pub(crate) struct Cache(PathBuf);

fn name_for(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

impl Cache {
    pub fn of(client: &Client) -> Self {
        let given =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        // Without a home it is a path at which nothing can be made.
        let top = given
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .unwrap_or("/dev/null".into());
        let endpoint =
            client.service.config.endpoint.as_ref().map(ToString::to_string).unwrap_or_default();
        Self(top.join("offcopy/buckets").join(name_for(&format!("{endpoint} {}", client.bucket))))
    }

    /// The directory for one kind of file.
    pub fn directory(&self, kind: &str) -> PathBuf {
        self.0.join(kind)
    }

    /// The file of this kind for a key.
    pub fn path(&self, kind: &str, key: &str) -> PathBuf {
        self.directory(kind).join(name_for(key))
    }

    /// Runs `create`, after making the directory if that is missing. It is private, since names may be.
    pub fn create<T>(&self, kind: &str, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
        create().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(self.directory(kind))?;
            create()
        })
    }
}
