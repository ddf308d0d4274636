//! Receiving or copying one part.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLockReadGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::handle::{Locked, Upload};
use crate::store::body::{BodyWriter, Sink, check_length};
use crate::store::copy::digest;
use crate::store::digest::{Algorithm, Claims, Digests};
use crate::store::disk::File;
use crate::store::error::{Code, Doing, Error, Result};
use crate::store::format::since_epoch;
use crate::store::locks::lock;
use crate::store::object::Object;
use crate::store::upload_state::log::{Entry, Part, Place};
use crate::store::upload_state::{Lengths, ReservedRange, State};

const MOST_PARTS: u32 = 10_000;
/// The file in which gateways tell each other the [`Lengths`] of parts.
const LENGTHS: &str = "lengths";
/// A part that waits for the lengths before it looks at least this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

/// A place that one writer alone may write, until this is dropped or the writers are stopped.
struct Reservation<'a> {
    upload: &'a Upload<'a>,
    number: u32,
    place: Place,
    generation: u64,
    algorithm: Option<Algorithm>,
    /// Its entry in [`State::reserved`].
    range: Option<Range<u64>>,
    may_be_logged: bool,
}

/// A part whose body is arriving.
pub struct PartWriter<'a> {
    /// A descriptor of its own, because a failed write-back is reported once to each.
    file: File,
    reservation: Reservation<'a>,
    body: BodyWriter<'a>,
}

fn stopped() -> Error {
    Code::OperationAborted.because("The upload was completed or aborted while this part arrived.")
}

impl State {
    /// Takes a range of `data` that no part has and nobody is writing. Says whether it could.
    fn reserve(&mut self, data: &File, range: &Range<u64>) -> Result<bool> {
        let mut logged = self.parts.values().filter(|part| part.is_in_data()).map(Part::range);
        let is_unused = logged.all(|taken| taken.end <= range.start || range.end <= taken.start);
        // Growing fails for a guess beyond the filesystem's largest file.
        if !is_unused || self.grow(data, range.end).is_err() {
            return Ok(false);
        }
        if range.is_empty() {
            return Ok(true);
        }
        // The lock also keeps an NFS client from writing whole pages, which at the ends of the
        // range would hold its stale view of another part.
        let file = data.duplicate().doing("open the upload")?;
        let is_locked = file.try_lock(range).doing("lock the part's place")?;
        self.reserved.extend(is_locked.then(|| ReservedRange { range: range.clone(), file }));
        Ok(is_locked)
    }

    /// Grows `data` to `end`. This is done under the upload's lock and before any writing, as two
    /// writers that each set the size could cut each other off.
    pub(super) fn grow(&mut self, data: &File, end: u64) -> Result<()> {
        if end > self.data_len {
            data.resize(end).doing("extend the upload")?;
            self.data_len = end;
        }
        Ok(())
    }
}

impl<'a> Upload<'a> {
    /// Tells all gateways a part's length, and guesses its offset. It waits a little if the lengths
    /// before it are still missing.
    fn announce(&self, number: u32, len: u64) -> Result<(Locked<'_>, Option<u64>)> {
        let deadline = Instant::now() + self.bucket.store.settings.placement_wait;
        let (mut state, mut pause) = (self.state()?, Duration::from_millis(1));
        let (bytes, at) = Lengths::encode(number, len);
        // Without the hint a part may get a worse place, and that is all.
        let _ = self.dir.update_or_create(LENGTHS).and_then(|file| file.write_all_at(&bytes, at));
        let mut announced = self.announced_lengths();
        loop {
            state.lengths.merge(&announced);
            state.lengths.note(number, len);
            let offset = state.lengths.offset(number);
            state.has_stopped_waiting |= offset.is_none() && Instant::now() >= deadline;
            if offset.is_some() || state.has_stopped_waiting {
                return Ok((state, offset));
            }
            drop(state);
            let before = announced.clone();
            while announced == before && Instant::now() < deadline {
                std::thread::sleep(pause);
                (announced, pause) = (self.announced_lengths(), LONGEST_PAUSE.min(pause * 2));
            }
            state = self.state()?;
        }
    }

    fn announced_lengths(&self) -> Vec<u8> {
        let most = u64::from(MOST_PARTS) * 8;
        let read = |file: File| file.read_range(0..file.stat()?.size.min(most));
        self.dir.read(LENGTHS).and_then(read).unwrap_or_default()
    }

    fn reserve(
        &'a self,
        number: u32,
        len: Option<u64>,
        sent: Option<Algorithm>,
    ) -> Result<(Reservation<'a>, File)> {
        if !(1..=MOST_PARTS).contains(&number) {
            return Err(Code::InvalidArgument.because("Part numbers run from 1 to 10000."));
        }
        check_length(len)?;
        let (mut state, offset) = match len {
            Some(len) => self.announce(number, len)?,
            None => (self.state()?, None),
        };
        let wanted = state.head.checksumming.map(|checksumming| checksumming.algorithm);
        if let Some((wanted, sent)) = wanted.zip(sent).filter(|(wanted, sent)| wanted != sent) {
            let (wanted, sent) = (wanted.name(), sent.name());
            let reason = format!("The upload's checksum is {wanted}, but the part's is {sent}.");
            return Err(Code::InvalidRequest.because(reason));
        }
        let data = self.open_data()?;
        let (place, range, file) = match offset.zip(len).map(|(offset, len)| offset..offset + len) {
            Some(range) if state.reserve(&data, &range)? => {
                (Place::Data(range.start), Some(range), data)
            }
            _ => {
                let place = self.new_spill();
                let file = self.dir.create(place.file_name());
                (place, None, file.doing("create a file for the part")?)
            }
        };
        let reservation = Reservation {
            upload: self,
            number,
            place,
            generation: *self.shared.generation.read().unwrap_or_else(PoisonError::into_inner),
            algorithm: wanted.or(sent),
            range,
            may_be_logged: false,
        };
        Ok((reservation, file))
    }

    pub fn put_part(
        &'a self,
        number: u32,
        len: Option<u64>,
        algorithm: Option<Algorithm>,
    ) -> Result<PartWriter<'a>> {
        let (reservation, file) = self.reserve(number, len, algorithm)?;
        let offset = reservation.place.offset();
        let writing = reservation.may_write()?;
        file.allocate(offset, len.unwrap_or(0)).doing("make room for the part")?;
        drop(writing);
        let body = BodyWriter::new(self.bucket.store, offset, len, reservation.algorithm);
        Ok(PartWriter { file, reservation, body })
    }

    pub fn copy_part(&'a self, number: u32, source: &Object, range: Range<u64>) -> Result<Part> {
        let len = range.end - range.start;
        let (reservation, file) = self.reserve(number, Some(len), None)?;
        let offset = reservation.place.offset();
        let writing = reservation.may_write()?;
        self.bucket.store.overwrite(&source.file, range.clone(), &file, offset)?;
        drop(writing);
        // The source is likelier to be cached than blocks that were only just shared.
        let digests = digest(&source.file, range.start, len, reservation.algorithm)?;
        source.check_unchanged()?;
        reservation.commit(file, len, digests)
    }
}

impl<'a> Reservation<'a> {
    /// The right to write, for as long as the guard lives.
    fn may_write(&self) -> Result<RwLockReadGuard<'a, u64>> {
        let now = self.upload.shared.generation.read().unwrap_or_else(PoisonError::into_inner);
        if *now == self.generation { Ok(now) } else { Err(stopped()) }
    }

    fn commit(mut self, file: File, len: u64, digests: Digests) -> Result<Part> {
        let (upload, store) = (self.upload, self.upload.bucket.store);
        let mut flushed = store.flush(&file).and_then(|()| file.close());
        if self.range.is_none() {
            flushed = flushed.and_then(|()| store.flush_dir(&upload.dir));
        }
        // If another gateway has ended the upload, that is the failure to report.
        let mut state = upload.state()?;
        flushed.doing("flush the part")?;
        drop(self.may_write()?);
        let part = Part {
            number: self.number,
            len,
            etag: digests.md5,
            checksum: digests.checksum,
            modified: since_epoch().as_secs(),
            place: self.place.clone(),
        };
        self.may_be_logged = true;
        upload.append(&mut state, vec![Entry::Part(part.clone())])?;
        // Under the lock, so that a Complete on another gateway finds no writer here.
        self.release(&mut state);
        state.lengths.note(part.number, len);
        let counters = &store.counters;
        let counter =
            if part.is_in_data() { &counters.parts_placed } else { &counters.parts_spilled };
        counter.fetch_add(1, Relaxed);
        Ok(part)
    }

    fn release(&mut self, state: &mut State) {
        // Once the writers have been stopped, the same range may be someone else's.
        if let Some(own) = self.range.take().filter(|_| self.may_write().is_ok()) {
            state.reserved.retain(|reserved| reserved.range != own);
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        match &self.place {
            Place::Data(_) if self.range.is_some() => {
                self.release(&mut lock(&self.upload.shared.state));
            }
            // What stays goes with the upload.
            Place::Spill(name) if !self.may_be_logged => _ = self.upload.dir.unlink(name),
            _ => {}
        }
    }
}

impl Sink for PartWriter<'_> {
    fn write(&mut self, piece: &Bytes) -> Result<()> {
        let _writing = self.reservation.may_write()?;
        self.body.write(&self.file, piece)
    }
}

impl PartWriter<'_> {
    pub fn finish(self, claims: &Claims) -> Result<Part> {
        let (len, digests) = self.body.finish(claims)?;
        self.reservation.commit(self.file, len, digests)
    }
}
