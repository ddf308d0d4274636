//! Opening and locking an upload, and keeping its state in step with its log.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, MutexGuard, PoisonError};

use rustix::io::{self, Errno};

use crate::store::bucket::Bucket;
use crate::store::disk::{Dir, File, found, stale_as_missing};
use crate::store::error::{Code, Doing, Error, Result};
use crate::store::format::FORMAT;
use crate::store::key::Key;
use crate::store::locks::{Lock, Subject, lock};
use crate::store::upload_state::log::{self, DATA, Entry, Part, Place};
use crate::store::upload_state::{Shared, State};

/// How the name of an upload's directory begins.
pub const DIRECTORY: &str = "upload-";
pub const LOG: &str = "log";
pub const SPILL: &str = "spill-";
/// Every byte of `data` that a part could be given.
pub const ALL_PARTS: Range<u64> = 0..1 << 62;

/// An open upload, for the length of a request.
pub struct Upload<'a> {
    pub(super) bucket: &'a Bucket<'a>,
    pub(super) id: String,
    pub(super) dir: Dir,
    pub(super) shared: Arc<Shared>,
}

/// An upload's state while no other request, on any gateway, can change it.
pub struct Locked<'a> {
    _all_gateways: Lock<'a>,
    state: MutexGuard<'a, State>,
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

pub fn no_such_upload() -> Error {
    Code::NoSuchUpload.because("The upload does not exist; it may have been aborted or completed.")
}

/// The outcome of using a file that an upload has for as long as it lasts.
pub fn unless_over<T>(result: io::Result<T>, action: &'static str) -> Result<T> {
    found(result.map_err(stale_as_missing)).doing(action)?.ok_or_else(no_such_upload)
}

/// An id is the time in milliseconds and then random digits, so ids sort by age.
pub fn initiated_ms(id: &str) -> Option<u64> {
    let is_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| u64::from_str_radix(&id[..12], 16).ok())?
}

impl<'a> Bucket<'a> {
    pub fn upload(&'a self, key: Key<'_>, id: &str) -> Result<Upload<'a>> {
        let private = self.existing_private()?.ok_or_else(no_such_upload)?;
        let upload = self.upload_in(&private, id)?;
        if !lock(&upload.shared.state).is_loaded {
            upload.state()?;
        }
        let is_for_key = lock(&upload.shared.state).head.key == key.as_str();
        // Another request may have dropped the state in between.
        match is_for_key || upload.state()?.head.key == key.as_str() {
            true => Ok(upload),
            false => Err(no_such_upload()),
        }
    }

    pub(super) fn upload_in(&'a self, private: &Dir, id: &str) -> Result<Upload<'a>> {
        initiated_ms(id).ok_or_else(no_such_upload)?;
        let dir = unless_over(private.dir(&format!("{DIRECTORY}{id}")), "open the upload")?;
        let shared = match self.store.settings.read_only {
            // Without the lock, it may read an entry that its writer then takes back.
            true => Arc::default(),
            false => self.store.uploads.get(&self.name, id),
        };
        Ok(Upload { bucket: self, id: id.into(), dir, shared })
    }
}

impl Upload<'_> {
    /// Locks the upload and brings its state up to date. Fails if the upload is over.
    pub(super) fn state(&self) -> Result<Locked<'_>> {
        let all_gateways = self.bucket.store.locks().lock(Subject::Upload(&self.id));
        let mut state = self.locked(all_gateways.doing("lock the upload")?);
        self.catch_up(&mut state).inspect_err(|error| {
            // A user who may not read the upload must not stop those who may.
            if error.errno() != Some(Errno::ACCESS) {
                self.unload(&mut state);
            }
        })?;
        Ok(state)
    }

    /// Locks the upload unless someone is using it, and does not read its log.
    pub(super) fn try_lock(&self) -> Result<Option<Locked<'_>>> {
        let all_gateways = self.bucket.store.locks().try_lock(Subject::Upload(&self.id));
        Ok(all_gateways.doing("lock the upload")?.map(|lock| self.locked(lock)))
    }

    fn locked<'a>(&'a self, all_gateways: Lock<'a>) -> Locked<'a> {
        Locked { _all_gateways: all_gateways, state: lock(&self.shared.state) }
    }

    /// Reads what has been added to the log since this gateway last saw it.
    fn catch_up(&self, state: &mut State) -> Result<()> {
        unless_over(self.dir.refresh(), "stat the upload")?;
        let log = unless_over(self.dir.read(LOG), "open the upload's log")?;
        // Without `data`, or with a second name for it, it has become the object.
        let data = unless_over(self.dir.stat_uncached(DATA), "stat the upload")?;
        if data.links > 1 {
            return Err(no_such_upload());
        }
        let log_len = unless_over(self.dir.stat_uncached(LOG), "stat the upload's log")?.size;
        if log_len < state.log_len {
            self.unload(state);
        }
        state.data_len = data.size;
        if state.is_loaded && log_len == state.log_len {
            return Ok(());
        }
        let added = log.read_range(state.log_len..log_len).doing("read the upload's log")?;
        let moving = apply(state, &added);
        if state.head.format != FORMAT {
            return Err(Errno::BADMSG).doing("understand the upload's log");
        }
        let is_first_reading = !std::mem::replace(&mut state.is_loaded, true);
        if self.bucket.store.settings.read_only {
            return Ok(());
        }
        if state.log_len < log_len {
            let cut = self.dir.update(LOG).and_then(|log| log.resize(state.log_len));
            cut.doing("cut the torn end off the upload's log")?;
        }
        // A killed process may have left entries unflushed, and space is reused on their word.
        self.append(state, Vec::new())?;
        self.finish_moves(state, moving)?;
        if is_first_reading {
            self.discard_stray_spills(state);
        }
        Ok(())
    }

    pub(super) fn open_data(&self) -> Result<File> {
        unless_over(self.dir.update(DATA), "open the upload")
    }

    /// A place for a part outside `data`.
    pub(super) fn new_spill(&self) -> Place {
        Place::Spill(format!("{SPILL}{}", self.bucket.store.locks().unique_name()))
    }

    /// Frees the spill files that the log does not name and no other gateway is writing. This
    /// gateway's writers must have been stopped.
    pub(super) fn discard_stray_spills(&self, state: &State) {
        let named: HashSet<_> = state.parts.values().map(|part| part.place.file_name()).collect();
        // What stays goes with the upload.
        let _ = self.dir.each_name(|name, _| {
            if let Some(digits) = name.strip_prefix(SPILL)
                && !named.contains(name)
                && !self.bucket.store.locks().is_name_of_running_peer(digits)
            {
                let _ = self.dir.unlink(name);
            }
        });
    }

    /// Stops this gateway's writers, and waits for the writes that have begun.
    pub(super) fn stop_writers(&self, state: &mut State) {
        *self.shared.generation.write().unwrap_or_else(PoisonError::into_inner) += 1;
        state.reserved.clear();
    }

    /// Makes the next request learn the state from the disk.
    pub(super) fn unload(&self, state: &mut State) {
        self.stop_writers(state);
        *state = State::default();
    }

    /// Adds entries to the log for good, and frees what the parts among them replace.
    pub(super) fn append(&self, state: &mut State, entries: Vec<Entry>) -> Result<()> {
        let text = log::encode(&entries);
        let log = unless_over(self.dir.update(LOG), "open the upload's log")?;
        let written = log.write_all_at(&text, state.log_len);
        let flushed = written.and_then(|()| self.bucket.store.flush(&log));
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

    /// The access key that began it, if that was recorded.
    pub fn initiator(&self) -> Result<Option<String>> {
        Ok(self.state()?.head.initiator.clone())
    }

    pub fn abort(&self) -> Result<()> {
        self.remove(&mut *self.state()?)
    }

    /// Ends the upload by removing its log. The next start clears away whatever else stays.
    pub(super) fn remove(&self, state: &mut State) -> Result<()> {
        self.unload(state);
        let removed = found(self.dir.unlink(LOG).map_err(stale_as_missing));
        removed.and_then(|_| self.bucket.store.flush_dir(&self.dir)).doing("remove the upload")?;
        if let Some(private) = self.bucket.existing_private()? {
            let _ = private.discard(&format!("{DIRECTORY}{}", self.id));
        }
        Ok(())
    }
}

/// Applies the whole entries of a piece of the log. Returns the moves that were begun and not ended.
fn apply(state: &mut State, text: &[u8]) -> BTreeMap<u32, Place> {
    let mut moving = BTreeMap::new();
    for (entry, len) in log::decode(text) {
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
    moving
}
