//! A file of another host: which of its ranges are holes, which this host has, and which to fetch.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offcopy_core::unstable::end::{Contents, Xattrs};
use offcopy_core::unstable::remote::{FarFile, Piece, Wanted, read_fully};
use offcopy_core::{Cause, Entry, Error, Kind, Metadata, Operation};

use super::ahead::SmallFile;
use super::budget::Budgets;
use super::plan::{Halt, Plan, Step};
use crate::chunks::{self, Hash};
use crate::link::Link;
use crate::wire::{Failure, MOST_CHUNKS, Name, Pinned, Reply, Request};

/// Room for the longest list of extents or chunks.
const LIST: u64 = 1 << 20;
/// The lists of chunks that are asked for ahead, which the other host works on side by side.
const LISTS_AHEAD: usize = 16;
/// A larger old file is indexed only so far: 500 GiB, in 60 MiB.
const MOST_INDEXED: usize = 1 << 21;

pub struct OpenFile<'a> {
    link: &'a Link,
    budgets: &'a Budgets,
    entry: Entry<'a>,
    pinned: Pinned,
    metadata: Metadata,
    xattrs: Xattrs,
    /// All its bytes, or else their hash, if it is small.
    data: Option<Vec<u8>>,
    hash: Option<Hash>,
    has_grown: AtomicBool,
}

impl<'a> OpenFile<'a> {
    pub fn open(
        (link, budgets): (&'a Link, &'a Budgets),
        (entry, at): (Entry<'a>, Name),
        xattrs: Xattrs,
        ready: Option<SmallFile>,
    ) -> Result<Self, Failure> {
        let (stat, data, hash) = match ready {
            Some((stat, data)) => (
                stat,
                Some(
                    data.checked(stat.size)
                        .ok_or_else(|| link.violated("data that fails its check"))?,
                ),
                None,
            ),
            None => match link.request(Request::Open(at.clone()), LIST).wait()? {
                Reply::Opened(stat, hash) => {
                    (stat, None, hash.filter(|_| stat.size <= crate::wire::SMALL_FILE))
                }
                _ => return Err(link.violated("a reply to another request")),
            },
        };
        let metadata = stat
            .metadata()
            .filter(|it| it.kind == Kind::File)
            .ok_or_else(|| link.violated("a file that is none"))?;
        let (pinned, has_grown) = (Pinned { at, stat }, false.into());
        Ok(Self { link, budgets, entry, pinned, metadata, xattrs, data, hash, has_grown })
    }

    fn odd(&self) -> Halt {
        self.link.violated("ranges that make no sense").into()
    }

    /// Fetches the data in a range.
    fn plan_data(
        &self,
        plan: &mut Plan<'_>,
        Range { start: mut at, end }: Range<u64>,
    ) -> Result<(), Halt> {
        if self.metadata.allocated >= self.metadata.size || self.hash.is_some() {
            return plan.add(Step::Fetch(at..end));
        }
        while at < end {
            let Reply::Map(extents, until) =
                self.link.request(Request::Map(self.pinned.clone(), at), LIST).wait()?
            else {
                return Err(self.odd());
            };
            let (before, until) = (at, until.min(end));
            for extent in extents.into_iter().take_while(|extent| extent.start < until) {
                let hole = extent
                    .start
                    .checked_sub(at)
                    .filter(|_| !extent.is_empty())
                    .ok_or_else(|| self.odd())?;
                at = extent.end.min(until);
                plan.add(Step::Hole(hole))?;
                plan.add(Step::Fetch(extent.start..at))?;
            }
            (until > before).then_some(()).ok_or_else(|| self.odd())?;
            plan.add(Step::Hole(until - std::mem::replace(&mut at, until)))?;
        }
        Ok(())
    }

    /// Fetches the chunks in a range that `old` lacks.
    fn plan_changes(
        &self,
        plan: &mut Plan<'_>,
        range: Range<u64>,
        (old, is_aligned): (&dyn Contents, bool),
    ) -> Result<(), Halt> {
        let _turn = (!is_aligned).then(|| self.budgets.indexes.take(1));
        let average = chunks::average_for(self.metadata.size);
        let length = MOST_CHUNKS * u64::from(average);
        let mut parts = (range.start..range.end)
            .step_by(length as usize)
            .map(|it| it..range.end.min(it + length));
        let mut ask = || {
            parts.next().map(|part| {
                (
                    part.clone(),
                    self.link.request(Request::Chunks(self.pinned.clone(), part, average), LIST),
                )
            })
        };
        let mut asked = Lists(std::iter::from_fn(&mut ask).take(LISTS_AHEAD).collect());
        let (mut index, mut buffer) = (HashMap::new(), Vec::new());
        if !is_aligned {
            let add = |chunk: Range<u64>, hash| {
                index.entry(hash).or_insert((chunk.start, (chunk.end - chunk.start) as u32));
                index.len() < MOST_INDEXED && self.link.trouble().is_none()
            };
            // An old file that cannot be read only saves nothing.
            let _ = chunks::cut(old, 0..old.metadata().size, average, add);
        }
        while let Some((Range { start: mut at, end }, pending)) = asked.0.pop_front() {
            asked.0.extend(ask());
            let Reply::Chunks(chunks, has_grown) = pending.wait()? else { return Err(self.odd()) };
            self.has_grown.fetch_or(has_grown, Relaxed);
            for (hole, len, hash) in chunks {
                let start = at.saturating_add(hole);
                at = Some(start.saturating_add(len.into()))
                    .filter(|&it| it <= end && len <= 4 * average)
                    .ok_or_else(|| self.odd())?;
                let found = match is_aligned {
                    true => has_hash(old, start..at, hash, &mut buffer)
                        .map_err(Halt::Here)?
                        .then_some(start),
                    false => index.get(&hash).filter(|it| it.1 == len).map(|it| it.0),
                };
                plan.add(Step::Hole(hole))?;
                plan.add(
                    found
                        .map_or(Step::Fetch(start..at), |old| Step::Old(old..old + u64::from(len))),
                )?;
            }
            plan.add(Step::Hole(end - at))?;
            plan.send()?;
        }
        Ok(())
    }
}

/// Lists of chunks that have been asked for.
struct Lists(VecDeque<(Range<u64>, crate::link::Pending)>);

impl Drop for Lists {
    /// A request that is still on its way would otherwise outlive its directory.
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(_, pending)| _ = pending.wait());
    }
}

fn has_hash(
    file: &dyn Contents,
    range: Range<u64>,
    hash: Hash,
    buffer: &mut Vec<u8>,
) -> Result<bool, Error> {
    buffer.resize((range.end - range.start) as usize, 0);
    Ok(read_fully(file, buffer, range.start)? == buffer.len() && chunks::hash(buffer) == hash)
}

impl FarFile for OpenFile<'_> {
    fn pieces(
        &self,
        wanted: Wanted<'_>,
        each: &mut dyn FnMut(Piece<'_>) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let Wanted { range, old, is_aligned } = wanted;
        let is_whole = range == (0..self.metadata.size);
        match (&self.data, self.hash.zip(old)) {
            _ if range.is_empty() => return Ok(()),
            (Some(data), _) => {
                return each(Piece::Data(&data[range.start as usize..range.end as usize]))
                    .map(drop);
            }
            // After it has grown, only another read proves anything.
            (_, Some((hash, old)))
                if is_whole
                    && !self.has_grown()
                    && has_hash(old, range.clone(), hash, &mut Vec::new())? =>
            {
                return each(Piece::Old(range)).map(drop);
            }
            _ => {}
        }
        let (link, file, budget, has_grown) =
            (self.link, &self.pinned, &self.budgets.ranges, &self.has_grown);
        let plan = &mut Plan { link, file, budget, has_grown, each, batches: Default::default() };
        let planned = match old.filter(|_| self.hash.is_none()) {
            Some(old) => self.plan_changes(plan, range, (old, is_aligned)),
            None => self.plan_data(plan, range),
        };
        match planned.and_then(|()| plan.finish()) {
            Ok(()) | Err(Halt::Enough) => Ok(()),
            Err(Halt::There(failure)) => Err(failure.at(self.entry.path())),
            Err(Halt::Here(error)) => Err(error),
        }
    }

    fn has_grown(&self) -> bool {
        self.has_grown.load(Relaxed)
    }
}

impl Contents for OpenFile<'_> {
    fn entry(&self) -> Entry<'_> {
        self.entry
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn xattrs(&self) -> Result<Xattrs, Error> {
        Ok(self.xattrs.clone())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Error> {
        let range =
            offset.min(self.metadata.size)..self.metadata.size.min(offset + buffer.len() as u64);
        let mut len = 0;
        buffer.fill(0);
        self.pieces(Wanted { range, old: None, is_aligned: true }, &mut |piece| {
            len += match piece {
                Piece::Data(data) => {
                    buffer[len..][..data.len()].copy_from_slice(data);
                    data.len()
                }
                Piece::Hole(hole) => hole as usize,
                Piece::Old(_) => 0,
            };
            Ok(true)
        })?;
        Ok(len)
    }

    /// The other host looks after every read, and fails it for any other change.
    fn check_unchanged(&self) -> Result<(), Error> {
        if self.has_grown() {
            Err(Error::new(Operation::Read, self.entry.path(), Cause::Changed))
        } else {
            Ok(())
        }
    }

    fn far(&self) -> Option<&dyn FarFile> {
        Some(self)
    }
}
