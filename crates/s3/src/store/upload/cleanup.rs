//! Clearing away uploads that were abandoned, or that ended just before a crash.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::handle::{ALL_PARTS, LOG, SPILL, Upload};
use super::listing::{is_over, read_head, upload_ids};
use crate::store::bucket::Bucket;
use crate::store::disk::Dir;
use crate::store::error::{Code, Doing, Result};
use crate::store::format::since_epoch;
use crate::store::key::Key;

impl Upload<'_> {
    /// Whether no part has been added for `age`, and no request to this gateway is using it.
    fn is_idle(&self, age: Duration) -> bool {
        let cutoff = since_epoch().saturating_sub(age).as_secs() as i64;
        // One reference is this one, and one is the store's.
        Arc::strong_count(&self.shared) <= 2
            && self.dir.stat_uncached(LOG).is_ok_and(|log| log.modified.seconds < cutoff)
    }

    /// Whether a part is arriving at another gateway.
    fn has_remote_writer(&self) -> Result<bool> {
        let state = self.state()?;
        let is_logged = |name: &str| state.parts.values().any(|p| p.place.file_name() == name);
        let is_arriving = |name: &str| {
            let is_running = |digits| self.bucket.store.locks().is_name_of_running_peer(digits);
            name.strip_prefix(SPILL).is_some_and(is_running) && !is_logged(name)
        };
        let names = self.dir.names().doing("list the upload")?;
        Ok(self.open_data()?.is_locked(&ALL_PARTS).doing("look for the upload's writers")?
            || names.iter().any(|(name, _)| is_arriving(name)))
    }
}

impl Bucket<'_> {
    fn each_upload(&self, each: impl Fn(&Dir, Upload<'_>) -> Result<()>) -> Result<()> {
        let Some(private) = self.existing_private()? else { return Ok(()) };
        for id in upload_ids(&private)? {
            match self.upload_in(&private, &id).and_then(|upload| each(&private, upload)) {
                Err(error) if !error.is(Code::NoSuchUpload) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Aborts the uploads that have had no new part for `age`.
    pub fn expire_uploads(&self, age: Duration) -> Result<()> {
        self.each_upload(|private, upload| {
            if upload.is_idle(age)
                // One whose log cannot be understood has no writers either.
                && (is_over(private, &upload.id)? || !upload.has_remote_writer().unwrap_or(false))
                && let Some(mut state) = upload.try_lock()?
                && upload.is_idle(age)
            {
                upload.remove(&mut state)?;
                self.store.counters.uploads_expired.fetch_add(1, Relaxed);
            }
            Ok(())
        })
    }

    /// Removes what is left of uploads that were completed or aborted just before a crash.
    pub(in crate::store) fn discard_finished_uploads(&self) -> Result<()> {
        self.each_upload(|private, upload| {
            // One that is locked is in the hands of a running gateway.
            let Some(mut state) = upload.try_lock()? else { return Ok(()) };
            let head = read_head(private, &upload.id)?;
            let key = head.as_ref().and_then(|head| Key::new(&head.key).ok());
            if let Some(key) = key
                && self.made_by(key, &upload.id)?.is_some()
            {
                self.flush_path(key)?;
            } else if !is_over(private, &upload.id)? {
                return Ok(());
            }
            upload.remove(&mut state)
        })
    }
}
