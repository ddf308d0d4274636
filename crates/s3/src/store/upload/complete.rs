//! Turning an upload into its object.

use offcopy_core::unstable::extents::MOVE_BLOCK;
use offcopy_core::unstable::sys::Errno;

use super::log::{Part, Place};
use super::{Checksumming, DATA, State, Upload, spill};
use crate::store::bucket::Bucket;
use crate::store::condition::Conditions;
use crate::store::digest::{Checksum, multipart_etag};
use crate::store::error::{Code, Doing, Result};
use crate::store::key::Key;
use crate::store::record::{Content, Details, Parts, Summary};

/// A part as Complete names it.
#[derive(Clone, Debug)]
pub struct ListedPart {
    pub number: u32,
    pub etag: String,
    pub checksum: Option<Checksum>,
}

/// What a client asks of Complete.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub parts: Vec<ListedPart>,
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
    pub conditions: Conditions,
}

/// The parts that were asked for, each with its offset in the object.
type Layout = Vec<(Part, u64)>;

fn lay_out(state: &State, listed: &[ListedPart], smallest: u64) -> Result<Layout> {
    if !listed.is_sorted_by(|before, after| before.number < after.number) {
        return Err(Code::InvalidPartOrder.because("The parts must be in ascending order."));
    }
    let (mut layout, mut offset) = (Layout::new(), 0);
    for ListedPart { number, etag, checksum } in listed {
        let is_meant =
            |part: &&Part| part.etag == *etag && (checksum.is_none() || *checksum == part.checksum);
        let Some(part) = state.parts.get(number).filter(is_meant) else {
            let reason = format!("Part {number} is missing, or has another ETag or checksum.");
            return Err(Code::InvalidPart.because(reason));
        };
        layout.push((part.clone(), offset));
        offset += part.len;
    }
    match layout.iter().rev().skip(1).find(|(part, _)| part.len < smallest) {
        Some((Part { number, .. }, _)) => Err(Code::EntityTooSmall
            .because(format!("Part {number} is under 5 MiB, which only the last may be."))),
        None => Ok(layout),
    }
}

/// The object's checksum, which must be what the client claims.
fn checksum(state: &State, layout: &Layout, claim: Option<&Checksum>) -> Result<Option<Checksum>> {
    let claimed = claim.map(|claim| Checksumming {
        algorithm: claim.algorithm,
        composite: claim.is_composite() || !claim.algorithm.is_crc(),
    });
    let Some(Checksumming { algorithm, composite }) = state.head.checksumming.or(claimed) else {
        return Ok(None);
    };
    let sums = layout.iter().map(|(part, _)| {
        Some((part.checksum.as_ref().filter(|sum| sum.algorithm == algorithm)?, part.len))
    });
    let Some(sums) = sums.collect::<Option<Vec<_>>>() else {
        let reason = format!("The upload was not created with the checksum {}.", algorithm.name());
        return Err(Code::InvalidRequest.because(reason));
    };
    let whole = if composite { None } else { Checksum::combined(algorithm, &sums) };
    let whole = whole.unwrap_or_else(|| Checksum::composite(algorithm, &sums));
    // The number of parts may be left off.
    let is_claimed = |claim: &Checksum| {
        let values = [Some(whole.value.as_str()), whole.value.split('-').next()];
        claim.algorithm == algorithm && values.contains(&Some(claim.value.as_str()))
    };
    match claim.is_none_or(is_claimed) {
        true => Ok(Some(whole)),
        false => Err(Code::BadDigest.because("The checksum does not match the parts.")),
    }
}

fn part_table(id: &str, layout: &Layout, with_checksums: bool) -> Parts {
    let runs = layout.chunk_by(|(before, _), (after, _)| before.len == after.len);
    let checksums = layout.iter().filter_map(|(part, _)| part.checksum.as_ref());
    Parts {
        upload: id.into(),
        sizes: runs.map(|run| (run[0].0.len, run.len() as u32)).collect(),
        checksums: checksums.filter(|_| with_checksums).map(|sum| sum.value.clone()).collect(),
    }
}

impl Bucket<'_> {
    /// Completes an upload. Asking again waits for the first attempt and gets the same answer, for
    /// as long as the object is the one that this upload made.
    pub fn complete_upload(&self, key: Key<'_>, id: &str, asked: &Completion) -> Result<Summary> {
        match self.upload(key, id).and_then(|upload| upload.complete(key, asked)) {
            Err(error) if error.is(Code::NoSuchUpload) => self.repeat(key, id, asked)?.ok_or(error),
            result => result,
        }
    }

    /// The answer to an earlier attempt at this very Complete, if that made the object at `key`.
    fn repeat(&self, key: Key<'_>, id: &str, asked: &Completion) -> Result<Option<Summary>> {
        let etag = multipart_etag(asked.parts.iter().map(|part| part.etag.as_str()));
        let made = self.made_by(key, id)?.filter(|summary| summary.etag == etag);
        // That attempt may have ended between its rename and its flush.
        made.map(|summary| self.flush_path(key).map(|()| summary)).transpose()
    }

    /// The object at `key`, if this upload made it.
    pub(super) fn made_by(&self, key: Key<'_>, id: &str) -> Result<Option<Summary>> {
        let object = match self.open(key) {
            // The gateway can read whatever it has made.
            Err(error) if error.is(Code::NoSuchKey) || error.errno() == Some(Errno::ACCESS) => {
                return Ok(None);
            }
            object => object?,
        };
        let is_own = !id.is_empty() && object.details.parts.is_some_and(|parts| parts.upload == id);
        Ok(is_own.then_some(object.summary))
    }
}

impl Upload<'_> {
    fn complete(&self, key: Key<'_>, asked: &Completion) -> Result<Summary> {
        let bucket = self.bucket;
        let mut state = self.state()?;
        let layout = lay_out(&state, &asked.parts, bucket.store.settings.smallest_part)?;
        let size = layout.iter().map(|(part, _)| part.len).sum();
        if asked.size.is_some_and(|claimed| claimed != size) {
            return Err(Code::InvalidRequest.because(format!("The parts add up to {size} bytes.")));
        }
        let checksum = checksum(&state, &layout, asked.checksum.as_ref())?;
        let parts = Some(part_table(&self.id, &layout, checksum.is_some()));
        let details = Details { labels: state.head.labels.clone(), parts };
        let etag = multipart_etag(layout.iter().map(|(part, _)| part.etag.as_str()));
        let content = Content { etag, checksum };
        let permit = match bucket.permit(key, &asked.conditions) {
            // The object in the way may be this upload's own, from an attempt that failed late.
            Err(error) if error.is(Code::PreconditionFailed) => {
                let summary = bucket.repeat(key, &self.id, asked)?.ok_or(error)?;
                return self.remove(&mut state).map(|()| summary);
            }
            permit => permit?,
        };

        self.shut_out_writers(&mut state);
        let is_patched = self.patch(&mut state, &layout, size);
        if is_patched.is_err() && state.is_loaded {
            // Or each attempt would leave a full disk fuller.
            self.discard_stray_spills(&state);
        }
        let published = if is_patched? {
            let data = self.dir.update(DATA).doing("open the upload")?;
            if state.data_len != size {
                data.resize(size).doing("set the object's size")?;
                state.data_len = size;
            }
            let sealed = bucket.seal(key, data, content, details)?;
            bucket.publish(key, (&self.dir, DATA), sealed, permit)
        } else {
            let (staged, file) = bucket.stage_file()?;
            for (part, offset) in &layout {
                bucket.store.copy(&self.file_at(&part.place)?, part.range(), &file, *offset)?;
            }
            let sealed = bucket.seal(key, file, content, details)?;
            bucket.publish(key, (&staged.dir, &staged.name), sealed, permit)
        };
        // A failure may have come after the rename.
        let summary = published.inspect_err(|_| self.unload(&mut state))?;
        self.remove(&mut state).map(|()| summary)
    }

    /// Puts every listed part at its offset in `data` and takes all others out, unless building the
    /// object afresh would copy less. Says whether it did.
    fn patch(&self, state: &mut State, layout: &Layout, size: u64) -> Result<bool> {
        let is_in_place = |(part, offset): &&(Part, u64)| part.place == Place::Data(*offset);
        let (right, wrong): (Vec<_>, Vec<_>) = layout.iter().partition(is_in_place);
        let is_right =
            |number| right.binary_search_by_key(&number, |(part, _)| part.number).is_ok();
        let in_the_way: Vec<&Part> = state
            .parts
            .values()
            .filter(|part| part.is_in_data() && !is_right(part.number))
            .collect();
        let to_copy = in_the_way.iter().copied().chain(wrong.iter().map(|(part, _)| part));
        let is_aligned = |offset: u64| offset.is_multiple_of(MOVE_BLOCK);
        let is_free = self.moves_extents()
            && wrong.iter().all(|(part, offset)| is_aligned(part.place.offset() | offset));
        if to_copy.map(|part| part.len).sum::<u64>() > size && !is_free {
            return Ok(false);
        }
        let out = in_the_way.iter().map(|part| Ok((part.number, spill()?)));
        let out = out.collect::<Result<_>>()?;
        self.relocate(state, out)?;
        let back = wrong.iter().map(|(part, offset)| (part.number, Place::Data(*offset)));
        self.relocate(state, back.collect()).map(|()| true)
    }
}
