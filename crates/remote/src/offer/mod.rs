//! The source's host: answering requests about an [`Offer`].

mod listing;

use std::collections::{HashMap, VecDeque};
use std::ffi::{CString, OsString};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use offcopy_core::unstable::end::Contents;
use offcopy_core::unstable::remote::{
    self as engine, Offer, OfferedDir, latest_metadata, next_extent, read_fully,
};
use offcopy_core::unstable::{lock, sys};
use offcopy_core::{Cause, Error, Job, Metadata, Operation, SourceTree, SyncOptions};

use crate::chunks::{self, LARGEST_AVERAGE, SMALLEST_AVERAGE};
use crate::link::{Inbox, Link};
use crate::names::Names;
use crate::trouble::Trouble;
use crate::wire::{
    Data, Failure, LONGEST_READ, MOST_CHUNKS, MOST_ITEMS, Message, Name, Pinned, Reply, Request,
    SMALL_FILE, Stat,
};

/// A peer of this release stays far below this.
const MOST_WAITING: usize = 8192;
/// The requests that are worked on at once: on storage that keeps them waiting, and on a disk.
const THREADS: [usize; 2] = [256, 8];

type Answer = Result<Reply, Failure>;

#[derive(Default)]
struct Backlog {
    requests: VecDeque<(u64, Request)>,
    threads: usize,
    idle: usize,
    is_closed: bool,
}

struct Server<'a, 'o> {
    link: &'a Link,
    /// Why there is none, if there is not.
    offer: Result<&'a Offer<'o>, Failure>,
    only: Option<&'a OsString>,
    dirs: Mutex<HashMap<u64, Arc<OfferedDir>>>,
    names: Names,
    most_threads: AtomicUsize,
}

/// The sources, and the name of the single file that they may be.
pub type Sources = (Vec<SourceTree>, Option<OsString>);

/// Answers requests until `other`, which gets the other messages, returns something. If there are no
/// sources, every answer says why.
pub fn offer<T>(
    job: &Job<'_>,
    link: (&Link, &Inbox),
    (sources, options): (Result<Sources, Error>, &SyncOptions),
    mut other: impl FnMut(Message) -> Result<Option<T>, Trouble>,
) -> Result<T, Trouble> {
    let served = sources.and_then(|(trees, only)| {
        engine::offer(job, (&trees, options), |offer| {
            serve(link, (Ok(offer), only.as_ref()), &mut other)
        })
    });
    served.unwrap_or_else(|error| serve(link, (Err((&error).into()), None), other))
}

fn serve<T>(
    (link, inbox): (&Link, &Inbox),
    (offer, only): (Result<&Offer<'_>, Failure>, Option<&OsString>),
    mut other: impl FnMut(Message) -> Result<Option<T>, Trouble>,
) -> Result<T, Trouble> {
    let (dirs, names, most_threads) = (Mutex::default(), Names::default(), THREADS[1].into());
    let (server, backlog, has_work) = (
        Server { link, offer, only, dirs, names, most_threads },
        Mutex::<Backlog>::default(),
        Condvar::new(),
    );
    let work = || loop {
        let mut state = lock(&backlog);
        state.idle += 1;
        let waited = has_work.wait_while(state, |it| it.requests.is_empty() && !it.is_closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        let Some((id, request)) = state.requests.pop_front().filter(|_| !state.is_closed) else {
            break;
        };
        drop(state);
        link.send(&Message::Reply(id, server.answer(id, request), false));
    };
    std::thread::scope(|scope| {
        let mut take = |message| match message {
            Message::Request(id, request) => {
                let mut state = lock(&backlog);
                // The peer finds all its further work in listings.
                match request {
                    Request::Enter(..) | Request::Scout { .. } => {
                        state.requests.push_front((id, request))
                    }
                    _ => state.requests.push_back((id, request)),
                }
                if state.requests.len() > state.idle
                    && state.threads < server.most_threads.load(Relaxed)
                {
                    state.threads += usize::from(sys::spawn(scope, work).is_ok());
                }
                has_work.notify_one();
                let is_in_bounds = state.requests.len() <= MOST_WAITING && state.threads > 0;
                if is_in_bounds { Ok(None) } else { Err(Trouble::Violation("too many requests")) }
            }
            Message::Leave(id) => {
                let dir = lock(&server.dirs).remove(&id);
                dir.zip(server.offer.as_ref().ok()).inspect(|(dir, offer)| offer.leave(dir));
                Ok(None)
            }
            message => other(message),
        };
        let ended = loop {
            if let Some(ended) = inbox.next().and_then(&mut take).transpose() {
                break ended.inspect_err(|trouble| link.fail(trouble.clone()));
            }
        };
        lock(&backlog).is_closed = true;
        has_work.notify_all();
        ended
    })
}

fn changed(file: &dyn Contents) -> Error {
    Error::new(Operation::Read, file.entry().path(), Cause::Changed)
}

/// Reads ranges, one after another.
fn read(file: &dyn Contents, ranges: &[Range<u64>]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; ranges.iter().map(|it| (it.end - it.start) as usize).sum()];
    let mut rest = &mut bytes[..];
    for range in ranges {
        let part = rest.split_off_mut(..(range.end - range.start) as usize).unwrap_or_default();
        if read_fully(file, part, range.start)? < part.len() {
            return Err(changed(file));
        }
    }
    Ok(bytes)
}

fn read_small(file: &dyn Contents) -> Result<Option<Vec<u8>>, Error> {
    let Metadata { size, allocated, .. } = *file.metadata();
    let is_small = size <= SMALL_FILE && (size <= 4096 || allocated >= size);
    let bytes = is_small.then(|| read(file, std::slice::from_ref(&(0..size)))).transpose()?;
    Ok(bytes.filter(|_| file.check_unchanged().is_ok()))
}

impl Server<'_, '_> {
    fn find(&self, Name { dir, name }: &Name) -> Result<(Arc<OfferedDir>, CString), Failure> {
        let found = lock(&self.dirs).get(dir).cloned().zip(CString::new(&name[..]).ok());
        found.ok_or_else(|| self.link.violated("a request about what it was not shown"))
    }

    /// Runs `work` on a file, and says whether it has grown since it was pinned.
    fn read_pinned<T>(
        &self,
        Pinned { at, stat }: &Pinned,
        work: impl FnOnce(&dyn Contents) -> Result<T, Error>,
    ) -> Result<(T, bool), Failure> {
        let ((dir, name), pinned) =
            (self.find(at)?, stat.metadata().ok_or_else(|| self.link.violated("odd metadata"))?);
        let read = self.offer.clone()?.read(&dir, &name, |file| {
            let (result, now) = (work(file)?, latest_metadata(file).ok_or_else(|| changed(file))?);
            let is_same = (now.size, now.modified, now.changed) == (pinned.size, pinned.modified, pinned.changed)
                // A new or a lost name changes only that time.
                || (now.size, now.modified, now.identity.inode) == (pinned.size, pinned.modified, pinned.identity.inode);
            let grows = || file.local().is_some_and(|it| it.grows_beyond(pinned.size));
            (is_same || grows()).then_some((result, !is_same)).ok_or_else(|| changed(file))
        });
        read.map_err(|error| (&error).into())
    }

    fn answer(&self, id: u64, request: Request) -> Answer {
        let (offer, failed) = (self.offer.clone()?, |error: Error| Failure::from(&error));
        let fits = |range: &Range<u64>, file: &Pinned| {
            range.start <= range.end && range.end <= file.stat.size
        };
        let odd = || Err(self.link.violated("a request beyond the limits"));
        match request {
            Request::Enter(number, above) => self.enter(id, number, above),
            Request::Scout { dir, numbers, bytes } => self.scout(id, dir, numbers, bytes),
            Request::Files(_, names) if names.len() > MOST_ITEMS => odd(),
            Request::Files(dir, names) => {
                let mut room = LONGEST_READ;
                let file = |name| {
                    let (dir, name) = self.find(&Name { dir, name })?;
                    let read = offer.read(&dir, &name, |file| {
                        let Some(left) = room.checked_sub(file.metadata().size) else {
                            return Ok(None);
                        };
                        room = left;
                        Ok(read_small(file)?
                            .map(|bytes| (Stat::of(file.metadata(), false), Data::new(bytes))))
                    });
                    Ok(read.ok().flatten())
                };
                names.into_iter().map(file).collect::<Result<_, _>>().map(Reply::Files)
            }
            Request::Open(at) => {
                let (dir, name) = self.find(&at)?;
                let open = |file: &dyn Contents| {
                    Ok(Reply::Opened(
                        Stat::of(file.metadata(), true),
                        read_small(file)?.map(|it| chunks::hash(&it)),
                    ))
                };
                offer.read(&dir, &name, open).map_err(failed)
            }
            Request::Map(pinned, mut at) => {
                let map = |file: &dyn Contents| {
                    let mut extents = Vec::new();
                    while at < pinned.stat.size && extents.len() < MOST_ITEMS {
                        let extent = next_extent(file, at..pinned.stat.size);
                        at = extent.end;
                        extents.extend((!extent.is_empty()).then_some(extent));
                    }
                    Ok(Reply::Map(extents, at))
                };
                Ok(self.read_pinned(&pinned, map)?.0)
            }
            Request::Read(pinned, ranges) => {
                let total = ranges.iter().try_fold(0_u64, |sum, it| {
                    sum.checked_add(fits(it, &pinned).then(|| it.end - it.start)?)
                });
                if total.is_none_or(|total| total > LONGEST_READ) {
                    return odd();
                }
                let (bytes, has_grown) = self.read_pinned(&pinned, |file| read(file, &ranges))?;
                Ok(Reply::Read(Data::new(bytes), has_grown))
            }
            Request::Chunks(pinned, range, average) => {
                let is_allowed = average.is_power_of_two()
                    && (SMALLEST_AVERAGE..=LARGEST_AVERAGE).contains(&average);
                if !is_allowed
                    || !fits(&range, &pinned)
                    || range.end - range.start > MOST_CHUNKS * u64::from(average)
                {
                    return odd();
                }
                let (mut all, mut at) = (Vec::new(), range.start);
                let add = |chunk: Range<u64>, hash| {
                    all.push((
                        chunk.start - std::mem::replace(&mut at, chunk.end),
                        (chunk.end - chunk.start) as u32,
                        hash,
                    ));
                    self.link.trouble().is_none()
                };
                let ((), has_grown) =
                    self.read_pinned(&pinned, |file| chunks::cut(file, range, average, add))?;
                Ok(Reply::Chunks(all, has_grown))
            }
            Request::Consume(Pinned { at, stat }) => {
                let ((dir, name), Some(then)) = (self.find(&at)?, stat.metadata()) else {
                    return odd();
                };
                let state = |it: &Metadata| {
                    (
                        it.kind,
                        it.mode,
                        it.uid,
                        it.gid,
                        it.size,
                        it.modified,
                        (then.links < 2).then_some(it.changed),
                    )
                };
                offer
                    .consume(&dir, &name, &|now| state(now) == state(&then))
                    .map(|()| Reply::Done)
                    .map_err(failed)
            }
            Request::Overlap { marker, path, rest } => {
                let Some(marker) =
                    CString::new(marker.into_vec()).ok().filter(|_| path.len() <= 1 << 14)
                else {
                    return odd();
                };
                let overlap = offer.overlap(&marker, [path.as_ref(), rest.as_ref()]);
                overlap.map_or(Ok(Reply::Done), |cause| Err(Failure::new(Operation::Sync, cause)))
            }
        }
    }
}
