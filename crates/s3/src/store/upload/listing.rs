//! Listing uploads and their parts.

use std::collections::HashSet;
use std::ops::Bound;
use std::time::{Duration, Instant};

use super::handle::{DIRECTORY, LOG, Upload, initiated_ms};
use crate::store::bucket::Bucket;
use crate::store::disk::{Dir, found, stale_as_missing};
use crate::store::error::{Doing, Result};
use crate::store::listing::{Page, Query};
use crate::store::locks::lock;
use crate::store::upload_state::log::{self, DATA, Entry, Head, Part};
use crate::store::upload_state::{Checksumming, Index};
use crate::store::user::as_gateway;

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
}

/// The ids of the uploads in the gateway's directory of a bucket.
pub fn upload_ids(private: &Dir) -> Result<Vec<String>> {
    let names = private.names().doing("list the uploads")?;
    let ids = names.iter().filter_map(|(name, _)| name.strip_prefix(DIRECTORY));
    Ok(ids.filter(|id| initiated_ms(id).is_some()).map(String::from).collect())
}

/// The first line of an upload's log, unless the upload is over. It takes no lock.
pub fn read_head(private: &Dir, id: &str) -> Result<Option<Head>> {
    let text = private.dir(&format!("{DIRECTORY}{id}")).and_then(|dir| {
        let log = dir.stat(DATA).and_then(|_| dir.read(LOG))?;
        log.read_range(0..log.stat()?.size.min(LONGEST_HEAD))
    });
    let text = found(text.map_err(stale_as_missing)).doing("read an upload's log")?;
    let first = text.and_then(|text| log::decode(&text).next());
    Ok(if let Some((Entry::Head(head), _)) = first { Some(head) } else { None })
}

pub fn is_over(private: &Dir, id: &str) -> Result<bool> {
    let files =
        private.dir(&format!("{DIRECTORY}{id}")).and_then(|d| d.stat(DATA).and(d.stat(LOG)));
    Ok(found(files.map_err(stale_as_missing)).doing("stat an upload")?.is_none())
}

/// Brings an index up to date. Only the logs of uploads that are new to it are read.
fn refresh(index: &mut Index, private: &Dir) -> Result<()> {
    let read_at = Instant::now();
    let mut new: HashSet<_> = upload_ids(private)?.into_iter().collect();
    index.uploads.retain(|(_, id), _| new.remove(id));
    for id in new {
        if let Some(head) = read_head(private, &id)? {
            index.uploads.insert((head.key, id), head.checksumming);
        }
    }
    index.read_at = Some(read_at);
    Ok(())
}

impl Bucket<'_> {
    /// Uploads by key and then by age. Those of the key `query.after` count from `after_id` on.
    pub fn list_uploads(&self, query: Query<'_>, after_id: &str) -> Result<Page<Unfinished>> {
        let began = self.listing_began(query, &format!("upload {after_id}"));
        let Some(private) = self.existing_private()? else { return Ok(Page::new()) };
        let index = self.store.upload_indexes.get(&self.name);
        let mut index = lock(&index);
        let page = as_gateway(|| {
            if index.read_at.is_none_or(|read_at| read_at < began) {
                found(private.refresh()).doing("list the uploads")?;
                refresh(&mut index, &private)?;
            }
            page_of(&index, &private, query, after_id)
        })?;
        if let Some(after) = page.next_after() {
            let last = page.items.last().filter(|(key, _)| key == after);
            let id = last.map_or("", |(_, upload)| &upload.id);
            self.expect_page(Query { after, ..query }, &format!("upload {id}"), began);
        }
        Ok(page)
    }
}

fn page_of(
    index: &Index,
    private: &Dir,
    query: Query<'_>,
    after_id: &str,
) -> Result<Page<Unfinished>> {
    // Ids are hexadecimal, so none comes after this one.
    let after = (query.after.into(), if after_id.is_empty() { "~" } else { after_id }.into());
    let start: (String, String) = after.max((query.prefix.into(), String::new()));
    let mut page = Page::new();
    for ((key, id), checksumming) in index.uploads.range((Bound::Excluded(start), Bound::Unbounded))
    {
        match query.group(key) {
            _ if !key.starts_with(query.prefix) => break,
            Some(group) if group <= page.prefixes.last().map_or(query.after, String::as_str) => {}
            _ if is_over(private, id)? => {}
            _ if !page.has_room(query.limit) => break,
            Some(group) => page.prefixes.push(group.into()),
            None => {
                let initiated = Duration::from_millis(initiated_ms(id).unwrap_or(0));
                let upload = Unfinished { id: id.clone(), initiated, checksumming: *checksumming };
                page.items.push((key.clone(), upload));
            }
        }
    }
    Ok(page)
}
