//! Receiving or copying one part.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{MutexGuard, PoisonError, RwLockReadGuard};

use bytes::Bytes;

use super::log::{Entry, Part, Place};
use super::{DATA, MOST_PARTS, State, Upload, no_such_upload, spill};
use crate::store::copy::digest;
use crate::store::digest::{Algorithm, Claims, Digests};
use crate::store::disk::{File, found};
use crate::store::error::{Code, Doing, Error, Result};
use crate::store::intake::{Intake, Sink, check_length};
use crate::store::locks::lock;
use crate::store::object::Object;
use crate::store::since_epoch;

/// A place that one writer alone may write, until it is dropped or its era ends.
struct Slot<'a> {
    upload: &'a Upload<'a>,
    number: u32,
    place: Place,
    reserved: Option<Range<u64>>,
    era: u64,
    algorithm: Option<Algorithm>,
    may_be_logged: bool,
}

/// A part whose body is arriving.
pub struct PartWriter<'a> {
    /// A descriptor of its own, because a failed write-back is reported once to each.
    file: File,
    slot: Slot<'a>,
    intake: Intake<'a>,
}

fn shut_out() -> Error {
    Code::OperationAborted.because("The upload was completed or aborted while this part arrived.")
}

impl State {
    fn is_free(&self, wanted: &Range<u64>) -> bool {
        let logged = self.parts.values().filter(|part| part.is_in_data()).map(Part::range);
        let mut taken = logged.chain(self.reserved.iter().cloned());
        taken.all(|taken| taken.end <= wanted.start || wanted.end <= taken.start)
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
    /// Notes a part's length, and waits a little if the lengths before it are still missing.
    fn announce(&self, number: u32, len: u64) -> Result<(MutexGuard<'_, State>, Option<u64>)> {
        let mut state = self.state()?;
        state.lengths.note(number, len);
        self.shared.announced.notify_all();
        let patience = self.bucket.store.settings.patience;
        let must_wait = |state: &mut State| {
            if state.is_loaded {
                // Again, in case the state was read anew meanwhile.
                state.lengths.note(number, len);
            }
            state.is_loaded && !state.is_out_of_patience && state.lengths.offset(number).is_none()
        };
        let waited = self.shared.announced.wait_timeout_while(state, patience, must_wait);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if !state.is_loaded {
            return Err(shut_out());
        }
        state.is_out_of_patience |= wait.timed_out();
        let offset = state.lengths.offset(number);
        Ok((state, offset))
    }

    fn reserve(
        &'a self,
        number: u32,
        len: Option<u64>,
        sent: Option<Algorithm>,
    ) -> Result<(Slot<'a>, File)> {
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
        let data = found(self.dir.update(DATA)).doing("open the upload")?;
        let data = data.ok_or_else(no_such_upload)?;
        let range = offset.zip(len).map(|(offset, len)| offset..offset + len);
        // Growing fails for a guess beyond the filesystem's largest file.
        let reserved =
            range.filter(|range| state.is_free(range) && state.grow(&data, range.end).is_ok());
        let (place, file) = match &reserved {
            Some(range) => (Place::Data(range.start), data),
            None => {
                let place = spill()?;
                let file =
                    self.dir.create(place.file_name()).doing("create a file for the part")?;
                (place, file)
            }
        };
        state.reserved.extend(reserved.clone());
        let era = *self.shared.era.read().unwrap_or_else(PoisonError::into_inner);
        let algorithm = wanted.or(sent);
        let slot =
            Slot { upload: self, number, place, reserved, era, algorithm, may_be_logged: false };
        Ok((slot, file))
    }

    pub fn put_part(
        &'a self,
        number: u32,
        len: Option<u64>,
        algorithm: Option<Algorithm>,
    ) -> Result<PartWriter<'a>> {
        let (slot, file) = self.reserve(number, len, algorithm)?;
        let offset = slot.place.offset();
        let turn = slot.turn()?;
        file.allocate(offset, len.unwrap_or(0)).doing("make room for the part")?;
        drop(turn);
        let intake = Intake::new(self.bucket.store, offset, len, slot.algorithm);
        Ok(PartWriter { file, slot, intake })
    }

    pub fn copy_part(&'a self, number: u32, source: &Object, range: Range<u64>) -> Result<Part> {
        let len = range.end - range.start;
        let (slot, file) = self.reserve(number, Some(len), None)?;
        let offset = slot.place.offset();
        let turn = slot.turn()?;
        self.bucket.store.overwrite(&source.file, range.clone(), &file, offset)?;
        drop(turn);
        // The source is likelier to be cached than blocks that were only just shared.
        let digests = digest(&source.file, range.start, len, slot.algorithm)?;
        source.check_unchanged()?;
        slot.commit(file, len, digests)
    }
}

impl<'a> Slot<'a> {
    /// The right to write, for as long as the guard lives.
    fn turn(&self) -> Result<RwLockReadGuard<'a, u64>> {
        let era = self.upload.shared.era.read().unwrap_or_else(PoisonError::into_inner);
        if *era == self.era { Ok(era) } else { Err(shut_out()) }
    }

    fn commit(mut self, file: File, len: u64, digests: Digests) -> Result<Part> {
        let (upload, store) = (self.upload, self.upload.bucket.store);
        store.flush(file.as_fd()).and_then(|()| file.close()).doing("flush the part")?;
        if self.reserved.is_none() {
            store.flush_dir(&upload.dir).doing("flush the upload's folder")?;
        }
        let part = Part {
            number: self.number,
            len,
            etag: digests.md5,
            checksum: digests.checksum,
            modified: since_epoch().as_secs(),
            place: self.place.clone(),
        };
        let mut state = upload.state()?;
        drop(self.turn()?);
        self.may_be_logged = true;
        upload.append(&mut state, vec![Entry::Part(part.clone())])?;
        state.lengths.note(part.number, len);
        let is_placed = part.is_in_data();
        upload.count(|tally| if is_placed { &tally.parts_placed } else { &tally.parts_spilled });
        Ok(part)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        match (&self.reserved, &self.place) {
            (Some(own), _) => {
                let mut state = lock(&self.upload.shared.state);
                // In a later era the same range may be someone else's.
                if self.turn().is_ok() {
                    state.reserved.retain(|range| range != own);
                }
            }
            // What stays goes with the upload.
            (None, place) if !self.may_be_logged => drop(self.upload.dir.unlink(place.file_name())),
            (None, _) => {}
        }
    }
}

impl Sink for PartWriter<'_> {
    fn write(&mut self, piece: &Bytes) -> Result<()> {
        let _turn = self.slot.turn()?;
        self.intake.write(&self.file, piece)
    }
}

impl PartWriter<'_> {
    pub fn finish(self, claims: &Claims) -> Result<Part> {
        let (len, digests) = self.intake.finish(claims)?;
        self.slot.commit(self.file, len, digests)
    }
}
