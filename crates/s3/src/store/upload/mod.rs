//! Multipart uploads that are written once.
//!
//! An upload is a folder that holds `data` (the future object), a log and spill files. A part is
//! written at the offset that it is expected to have, so Complete is usually a rename.
//!
//! Invariants:
//! - A part's bytes are flushed before the log names them, and the log before the client is told.
//! - Bytes that the log names, or that a writer has reserved, are never written over. So an upload
//!   is whole at every moment, in the middle of a Complete too.
//! - Nothing writes to `data` once it may become the object.

mod complete;
mod log;
mod part;
mod placement;
mod relocate;
mod survey;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, RwLock};

use offcopy_core::Bytes;
use offcopy_core::unstable::sys::Errno;
use serde::{Deserialize, Serialize};

pub use complete::{Completion, ListedPart};
use log::{Entry, Head, Part, Place};

use super::bucket::Bucket;
use super::digest::Algorithm;
use super::disk::{self, Dir, found};
use super::error::{Code, Doing, Error, Result};
use super::key::Key;
use super::locks::lock;
use super::publish::folder_with_data;
use super::record::Labels;
use super::{FORMAT, since_epoch};

const FOLDER: &str = "upload-";
const DATA: &str = "data";
const LOG: &str = "log";
const SPILL: &str = "spill-";
const MOST_PARTS: u32 = 10_000;
/// Idle uploads beyond this many are forgotten, and read from their logs when next used.
const REMEMBERED: usize = 256;

/// Which checksum an upload's object gets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksumming {
    pub algorithm: Algorithm,
    /// Of the parts' checksums, rather than of the bytes.
    pub composite: bool,
}

/// How well placing and copying work, for the metrics.
#[derive(Default)]
pub struct Tally {
    pub parts_placed: AtomicU64,
    pub parts_spilled: AtomicU64,
    pub uploads_expired: AtomicU64,
    pub copied: Mutex<Bytes>,
}

impl Tally {
    pub(super) fn count_copy(&self, bytes: Bytes) {
        *lock(&self.copied) += bytes;
    }
}

#[derive(Default)]
struct State {
    /// False until the log has been read, and again when a failure leaves it in doubt.
    is_loaded: bool,
    head: Head,
    parts: BTreeMap<u32, Part>,
    log_len: u64,
    data_len: u64,
    lengths: placement::Lengths,
    /// The ranges of `data` that are being written.
    reserved: Vec<Range<u64>>,
    is_out_of_patience: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    announced: Condvar,
    /// A writer holds this for each write, and stops when it is no longer the one it began in.
    era: RwLock<u64>,
}

/// The uploads in use, by bucket and id. One is never forgotten while a request has it: with two
/// states for one upload, neither would shut out the other's writers.
#[derive(Default)]
pub(super) struct Uploads(Mutex<HashMap<(String, String), Arc<Shared>>>);

impl Uploads {
    fn get(&self, bucket: &str, id: &str) -> Arc<Shared> {
        let mut known = lock(&self.0);
        if known.len() >= REMEMBERED {
            known.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        Arc::clone(known.entry((bucket.into(), id.into())).or_default())
    }
}

/// An open upload, for the length of a request.
pub struct Upload<'a> {
    bucket: &'a Bucket<'a>,
    id: String,
    dir: Dir,
    shared: Arc<Shared>,
}

fn no_such_upload() -> Error {
    Code::NoSuchUpload.because("The upload does not exist; it may have been aborted or completed.")
}

/// An id is the time in milliseconds and then random digits, so ids sort by age.
fn initiated_ms(id: &str) -> Option<u64> {
    let is_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| u64::from_str_radix(&id[..12], 16).ok())?
}

fn spill() -> Result<Place> {
    Ok(Place::Spill(format!("{SPILL}{}", disk::random_hex(8).doing("choose a name")?)))
}

impl<'a> Bucket<'a> {
    /// Starts an upload and returns its id.
    pub fn create_upload(
        &self,
        key: Key<'_>,
        labels: Labels,
        checksumming: Option<Checksumming>,
    ) -> Result<String> {
        if key.is_folder() {
            return Err(folder_with_data());
        }
        let random = disk::random_hex(10).doing("choose an id")?;
        let id = format!("{:012x}{random}", since_epoch().as_millis());
        let head = Head { format: FORMAT, key: key.as_str().into(), labels, checksumming };
        let (store, mut staged) = (self.store, self.stage()?);
        let created = staged.dir.make_dir(&staged.name, 0o700).and_then(|()| {
            let dir = staged.dir.dir(&staged.name)?;
            for (name, text) in [(DATA, Vec::new()), (LOG, log::encode(&[Entry::Head(head)]))] {
                let file = dir.create(name)?;
                file.write_all_at(&text, 0)?;
                store.flush(file.as_fd())?;
                file.close()?;
            }
            store.flush_dir(&dir)?;
            staged.dir.rename(&staged.name, &staged.dir, &format!("{FOLDER}{id}"))?;
            store.flush_dir(&staged.dir)?;
            store.flush_dir(&self.dir)
        });
        staged.is_renamed = created.is_ok();
        created.map(|()| id).doing("create the upload")
    }

    pub fn upload(&'a self, key: Key<'_>, id: &str) -> Result<Upload<'a>> {
        let upload = self.upload_by_id(id)?;
        let is_for_key = upload.state()?.head.key == key.as_str();
        if is_for_key { Ok(upload) } else { Err(no_such_upload()) }
    }

    fn upload_by_id(&'a self, id: &str) -> Result<Upload<'a>> {
        initiated_ms(id).ok_or_else(no_such_upload)?;
        let private = self.existing_private()?.ok_or_else(no_such_upload)?;
        let dir = found(private.dir(&format!("{FOLDER}{id}"))).doing("open the upload")?;
        let dir = dir.ok_or_else(no_such_upload)?;
        let shared = match self.store.settings.read_only {
            // Another process may be adding to it.
            true => Arc::default(),
            false => self.store.uploads.get(&self.name, id),
        };
        Ok(Upload { bucket: self, id: id.into(), dir, shared })
    }
}

impl Upload<'_> {
    /// Locks the upload, and fails if it is over.
    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.shared.state);
        if !state.is_loaded {
            self.load(&mut state).inspect_err(|_| self.unload(&mut state))?;
        }
        Ok(state)
    }

    fn load(&self, state: &mut State) -> Result<()> {
        let log = found(self.dir.read(LOG).and_then(|log| log.read_all()));
        let log = log.doing("read the upload's log")?.ok_or_else(no_such_upload)?;
        // Without `data`, or with a second name for it, it has become the object.
        let data = found(self.dir.stat(DATA)).doing("stat the upload")?;
        state.data_len = data.filter(|data| data.links == 1).ok_or_else(no_such_upload)?.size;
        let mut moving = BTreeMap::new();
        for (entry, len) in log::decode(&log) {
            state.log_len += len;
            match entry {
                Entry::Head(head) => state.head = head,
                Entry::Moving { number, to } => drop(moving.insert(number, to)),
                Entry::Part(part) => {
                    moving.remove(&part.number);
                    state.lengths.note(part.number, part.len);
                    state.parts.insert(part.number, part);
                }
            }
        }
        if state.head.format != FORMAT {
            return Err(Errno::BADMSG).doing("understand the upload's log");
        }
        state.is_loaded = true;
        if self.bucket.store.settings.read_only {
            return Ok(());
        }
        if state.log_len < log.len() as u64 {
            let cut = self.dir.update(LOG).and_then(|log| log.resize(state.log_len));
            cut.doing("cut the torn end off the upload's log")?;
        }
        // A killed process may have left entries unflushed, and space is reused on their word.
        self.append(state, Vec::new())?;
        self.finish_moves(state, moving)?;
        self.discard_stray_spills(state);
        Ok(())
    }

    /// Frees the spill files that the log does not name. Writers must be shut out.
    fn discard_stray_spills(&self, state: &State) {
        let named: HashSet<_> = state.parts.values().map(|part| part.place.file_name()).collect();
        // What stays goes with the upload.
        let _ = self.dir.each_name(|name, _| {
            if name.starts_with(SPILL) && !named.contains(name) {
                let _ = self.dir.unlink(name);
            }
        });
    }

    /// Stops every writer, and waits for the writes that have begun.
    fn shut_out_writers(&self, state: &mut State) {
        *self.shared.era.write().unwrap_or_else(PoisonError::into_inner) += 1;
        state.reserved.clear();
    }

    /// Makes the next user learn the state from the disk.
    fn unload(&self, state: &mut State) {
        self.shut_out_writers(state);
        *state = State::default();
    }

    /// Adds entries to the log for good, and frees what the parts among them replace.
    fn append(&self, state: &mut State, entries: Vec<Entry>) -> Result<()> {
        let text = log::encode(&entries);
        let log = found(self.dir.update(LOG)).doing("open the upload's log")?;
        let log = log.ok_or_else(no_such_upload)?;
        let written = log.write_all_at(&text, state.log_len);
        let flushed = written.and_then(|()| self.bucket.store.flush(log.as_fd()));
        if flushed.is_err() {
            // Linux keeps pages that it failed to write, and calls them clean. They would read as
            // entries now, and after a power cut as a tear that hides all later ones.
            let _ = log.resize(state.log_len);
        }
        let closed = flushed.and_then(|()| log.close());
        closed.inspect_err(|_| self.unload(state)).doing("write the upload's log")?;
        state.log_len += text.len() as u64;
        for entry in entries {
            if let Entry::Part(part) = entry
                && let Some(Part { place: Place::Spill(old), .. }) =
                    state.parts.insert(part.number, part)
            {
                // What stays goes with the upload.
                let _ = self.dir.unlink(&old);
            }
        }
        Ok(())
    }

    pub fn abort(&self) -> Result<()> {
        self.remove(&mut *self.state()?)
    }

    /// Ends the upload by removing its log. The next start clears away whatever else stays.
    fn remove(&self, state: &mut State) -> Result<()> {
        self.unload(state);
        let removed = found(self.dir.unlink(LOG));
        removed.and_then(|_| self.bucket.store.flush_dir(&self.dir)).doing("remove the upload")?;
        if let Some(private) = self.bucket.existing_private()? {
            let _ = private.discard(&format!("{FOLDER}{}", self.id));
        }
        Ok(())
    }

    fn count(&self, counter: impl Fn(&Tally) -> &AtomicU64) {
        counter(&self.bucket.store.tally).fetch_add(1, Relaxed);
    }
}
