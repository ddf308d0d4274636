//! Beginning an upload.

use rustix::io;

use super::handle::{DIRECTORY, LOG};
use crate::store::bucket::Bucket;
use crate::store::condition::Conditions;
use crate::store::disk::{self, Dir};
use crate::store::error::{Doing, Result};
use crate::store::format::{FORMAT, since_epoch};
use crate::store::inherit::inherit;
use crate::store::key::Key;
use crate::store::put::directory_with_data;
use crate::store::record::Labels;
use crate::store::staging::{Staged, give_to_user};
use crate::store::upload_state::Checksumming;
use crate::store::upload_state::log::{self, DATA, Entry, Head};

#[derive(Default)]
pub struct NewUpload {
    pub labels: Labels,
    pub checksumming: Option<Checksumming>,
    /// The access key that asks for it.
    pub initiator: Option<String>,
    pub is_append_only: bool,
}

impl Bucket<'_> {
    /// Starts an upload and returns its id.
    pub fn create_upload(&self, key: Key<'_>, new: NewUpload) -> Result<String> {
        let NewUpload { labels, checksumming, initiator, is_append_only } = new;
        if key.is_directory() {
            return Err(directory_with_data());
        }
        let conditions = Conditions { is_append_only, ..Conditions::default() };
        let lookup = self.check_write_early(key, &conditions)?;
        let random = disk::random_hex(10).doing("choose an id")?;
        let id = format!("{:012x}{random}", since_epoch().as_millis());
        let head =
            Head { format: FORMAT, key: key.as_str().into(), labels, checksumming, initiator };
        let (store, mut staged, name) = (self.store, self.stage()?, format!("{DIRECTORY}{id}"));
        let created = self.fill(&staged, head, lookup.directory()).and_then(|()| {
            let renamed = staged.dir.rename(&staged.name, &staged.dir, &name);
            // A rename whose reply was lost is reported as failed. Nothing else has this name.
            renamed.or_else(|errno| staged.dir.stat(&name).map(drop).map_err(|_| errno))?;
            store.flush_dir(&staged.dir)?;
            store.flush_dir(&self.dir)
        });
        staged.is_renamed = created.is_ok();
        created.doing("create the upload")?;
        store.upload_indexes.note(&self.name, (key.as_str(), &id), checksumming);
        Ok(id)
    }

    /// Makes the directory of an upload whose object is to be renamed into `destination`.
    fn fill(&self, staged: &Staged, head: Head, destination: &Dir) -> io::Result<()> {
        staged.dir.make_dir(&staged.name, 0o700)?;
        let dir = staged.dir.dir(&staged.name)?;
        give_to_user(&dir)?;
        let (data, log) = (dir.create(DATA)?, dir.create(LOG)?);
        inherit(&data, destination)?;
        log.write_all_at(&log::encode(&[Entry::Head(head)]), 0)?;
        for file in [data, log] {
            self.store.flush(&file)?;
            file.close()?;
        }
        self.store.flush_dir(&dir)
    }
}
