//! Looking over uploads: listing them and their parts, and clearing away the dead ones.

use std::sync::Arc;
use std::time::Duration;

use super::log::{self, Entry, Head, Part};
use super::{Checksumming, DATA, FOLDER, LOG, Upload, initiated_ms};
use crate::store::bucket::Bucket;
use crate::store::disk::found;
use crate::store::error::{Code, Doing, Result};
use crate::store::key::Key;
use crate::store::listing::{Page, Query};
use crate::store::locks::lock;
use crate::store::since_epoch;

/// More than the first line of any log, whose labels came in a request's headers.
const LONGEST_HEAD: u64 = 128 << 10;

pub struct Unfinished {
    pub id: String,
    /// Since 1970.
    pub initiated: Duration,
    pub checksumming: Option<Checksumming>,
}

impl Upload<'_> {
    /// Up to `limit` parts numbered above `after`, and whether there are more.
    pub fn parts(&self, after: u32, limit: usize) -> Result<(Vec<Part>, bool)> {
        let state = self.state()?;
        let mut parts = state.parts.range(after.saturating_add(1)..).map(|(_, part)| part);
        Ok((parts.by_ref().take(limit).cloned().collect(), parts.next().is_some()))
    }

    pub fn checksumming(&self) -> Result<Option<Checksumming>> {
        Ok(self.state()?.head.checksumming)
    }

    /// Reads the log's first line alone, and without waiting for a Complete.
    fn head(&self) -> Result<Option<Head>> {
        let text = self.dir.stat(DATA).and_then(|_| self.dir.read(LOG)).and_then(|log| {
            let mut text = vec![0; log.stat()?.size.min(LONGEST_HEAD) as usize];
            log.read_exact_at(&mut text, 0).map(|()| text)
        });
        let Some(text) = found(text).doing("read an upload's log")? else { return Ok(None) };
        let first = log::decode(&text).next();
        Ok(if let Some((Entry::Head(head), _)) = first { Some(head) } else { None })
    }

    /// Whether nothing has been written to it for `age`, and no request is using it.
    fn is_abandoned(&self, age: Duration) -> bool {
        let cutoff = since_epoch().saturating_sub(age).as_secs() as i64;
        // One reference is this one, and one is the store's.
        Arc::strong_count(&self.shared) <= 2
            && self.dir.stat(LOG).is_ok_and(|log| log.modified.seconds < cutoff)
    }
}

impl Bucket<'_> {
    fn each_upload(&self, mut each: impl FnMut(Upload<'_>) -> Result<()>) -> Result<()> {
        let Some(private) = self.existing_private()? else { return Ok(()) };
        for (name, _) in private.names().doing("list the uploads")? {
            match name.strip_prefix(FOLDER).map(|id| self.upload_by_id(id).and_then(&mut each)) {
                Some(Err(error)) if !error.is(Code::NoSuchUpload) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Uploads by key and then by age. Those of the key `query.after` count from `after_id` on.
    pub fn list_uploads(&self, query: Query<'_>, after_id: &str) -> Result<Page<Unfinished>> {
        let mut all = Vec::new();
        self.each_upload(|upload| {
            if let Some(Head { key, checksumming, .. }) = upload.head()?
                && key.starts_with(query.prefix)
                && (key.as_str() > query.after
                    || key == query.after && !after_id.is_empty() && upload.id.as_str() > after_id)
            {
                let initiated = Duration::from_millis(initiated_ms(&upload.id).unwrap_or(0));
                all.push((key, Unfinished { id: upload.id, initiated, checksumming }));
            }
            Ok(())
        })?;
        all.sort_unstable_by(|a, b| (&a.0, &a.1.id).cmp(&(&b.0, &b.1.id)));
        let mut page = Page::new();
        for (key, upload) in all {
            match query.group(&key) {
                Some(group)
                    if group <= page.prefixes.last().map_or(query.after, String::as_str) => {}
                _ if !page.has_room(query.limit) => break,
                Some(group) => page.prefixes.push(group.into()),
                None => page.items.push((key, upload)),
            }
        }
        Ok(page)
    }

    /// Aborts the uploads that have had no new part for `age`.
    pub fn expire_uploads(&self, age: Duration) -> Result<()> {
        self.each_upload(|upload| {
            // A Complete may hold the lock for long, so look before waiting for it, too.
            if upload.is_abandoned(age)
                && let mut state = lock(&upload.shared.state)
                && upload.is_abandoned(age)
            {
                upload.remove(&mut state)?;
                upload.count(|tally| &tally.uploads_expired);
            }
            Ok(())
        })
    }

    /// Removes what is left of uploads that were completed or aborted just before a crash.
    pub(in crate::store) fn discard_finished_uploads(&self) -> Result<()> {
        self.each_upload(|upload| {
            let is_gone = |name| matches!(found(upload.dir.stat(name)), Ok(None));
            let head = upload.head()?;
            let key = head.as_ref().and_then(|head| Key::new(&head.key).ok());
            if let Some(key) = key
                && self.made_by(key, &upload.id)?.is_some()
            {
                self.flush_path(key)?;
            } else if !is_gone(LOG) && !is_gone(DATA) {
                return Ok(());
            }
            upload.remove(&mut lock(&upload.shared.state))
        })
    }
}
