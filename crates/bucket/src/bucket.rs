//! One bucket while a job works on it.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use offcopy_core::unstable::bucket::{Demands, Running};
use offcopy_core::{Cause, Error, Operation};

use crate::cache::{self, Cache};
use crate::client::{Client, Service};
use crate::failure::Failure;

pub(crate) struct Bucket<'a> {
    pub running: Running<'a>,
    pub client: Arc<Client>,
    pub cache: Cache,
    pub demands: Demands,
    pub learnt: Learnt,
}

/// What the server has turned out to do.
#[derive(Default)]
pub(crate) struct Learnt {
    /// Whether it checks CRC64NVME. Until that is known, an upload has an MD5 too.
    pub checks_crc: OnceLock<bool>,
    /// An object in one part has had its MD5 as its ETag.
    pub has_md5_etags: AtomicBool,
    /// It ends an ETag in `-1` to say that it is no MD5, as our gateway and MinIO do.
    pub marks_other_etags: AtomicBool,
    /// The object of a directory has been read back.
    pub has_tried_directory: AtomicBool,
}

impl<'a> Bucket<'a> {
    pub fn new(running: Running<'a>, service: &Arc<Service>, name: &str, demands: Demands) -> Self {
        let client = Arc::new(Client::new(Arc::clone(service), name));
        Self { running, cache: Cache::of(&client), client, demands, learnt: Learnt::default() }
    }

    pub fn url_of(&self, key: &str) -> PathBuf {
        format!("s3://{}/{key}", self.client.bucket).into()
    }

    /// The error for the entry at `path`. One that ends the job is reported here, and only once.
    pub fn error(&self, failure: Failure, operation: Operation, path: PathBuf) -> Error {
        if !failure.ends_job() {
            return failure.into_error(operation, path);
        }
        self.running.give_up(failure.into_error(Operation::Connect, self.url_of("")));
        Error::new(operation, path, Cause::Stopped)
    }

    pub fn notice_no_cache(&self) {
        self.running.notice("cache", cache::NOTICE, || self.cache.directory(""));
    }
}
