//! Bringing the bytes of the parts to their places in the result.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::failure::On;
use super::joiner::Joiner;
use super::target::Target;
use crate::dir::Sameness;
use crate::dir::c_path;
use crate::error::{Cause, Error, Operation, Result};
use crate::feature::Feature;
use crate::file::{Input, Scratch};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::ops::part::OpenFile;
use crate::range::{FilePair, Transfer};
use crate::storage::Filesystem;
use crate::sys::{self, Errno, OFlags};

/// Parts in flight when a server is involved, to hide the round trips of each.
const REMOTE_WIDTH: usize = 16;
/// Writes to one local file take turns, so further threads would only read ahead.
const LOCAL_WIDTH: usize = 2;

pub(super) struct Part<'a> {
    pub path: &'a Path,
    pub name: CString,
    pub metadata: Metadata,
    /// Whether its size is the number of bytes that it gives, unlike a pipe's or one in procfs.
    pub is_sized: bool,
}

impl Part<'_> {
    fn is_as_seen(&self, now: &Metadata, has_lasting_inode: bool) -> bool {
        let state =
            |of: &Metadata| (has_lasting_inode.then_some(of.identity), of.size, of.modified);
        state(now) == state(&self.metadata)
    }
}

/// Where the bytes go.
pub(super) struct Sink<'a> {
    file: OpenFile<'a>,
    metadata: Metadata,
    /// The offset of the first part, if all from there on reads as zeros and can be written at will.
    start: Option<u64>,
    /// Whether it may have its size before its data, and be written in any order.
    takes_any_order: bool,
}

impl<'a> Sink<'a> {
    /// `seeks` says whether the file can be written at any offset, where its filesystem's type does
    /// not.
    fn new(joiner: &Joiner<'_>, file: OpenFile<'a>, seeks: impl FnOnce() -> bool) -> Result<Self> {
        let metadata = sys::stat(file.fd).on(Operation::Write, file.path)?;
        let on = joiner.engine.run.mounts.filesystem((file.fd, metadata.identity.device));
        let is_plain =
            metadata.kind == Kind::File && !sys::appends(file.fd) && (on.is_posix() || seeks());
        let start = sys::position(file.fd).ok().filter(|at| is_plain && *at >= metadata.size);
        Ok(Self {
            file,
            metadata,
            start,
            takes_any_order: start.is_some() && on.takes_scattered_writes(),
        })
    }

    /// The caller's own descriptor, whose file others may be reading.
    pub fn borrowed(joiner: &Joiner<'_>, file: OpenFile<'a>) -> Result<Self> {
        Ok(Self { takes_any_order: false, ..Self::new(joiner, file, || false)? })
    }

    /// The empty file that will be the result.
    pub fn for_target(joiner: &Joiner<'_>, file: &'a OwnedFd, target: &Target<'a>) -> Result<Self> {
        let sink = Self::new(joiner, OpenFile::new(file, target.path), || {
            target.mount_has(Feature::RandomWrites)
        })?;
        Ok(Self { takes_any_order: sink.takes_any_order && target.staging_mark.is_some(), ..sink })
    }

    /// Whether the part would grow as it is read.
    pub fn would_feed(&self, part: &Part<'_>) -> bool {
        self.metadata.kind == Kind::File && self.metadata.is_same_file(&part.metadata)
    }
}

/// Where each part starts, and last where they all end.
pub(super) fn offsets(parts: &[Part<'_>]) -> Vec<u64> {
    let ends = parts.iter().scan(0, |end: &mut u64, part| {
        *end = end.saturating_add(part.metadata.size);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

impl Joiner<'_> {
    /// Looks at every part. None stays open, so their number has no limit.
    pub(super) fn examine<'p>(&self, paths: &[&'p Path]) -> Result<Vec<Part<'p>>> {
        let run = &self.engine.run;
        let examine = |&path: &&'p Path| {
            if run.is_stopped() {
                return Err(Error::new(Operation::Open, path, Cause::Stopped));
            }
            let name = c_path(path, Operation::Open)?;
            let pinned = sys::open(sys::CWD, &name, OFlags::PATH).on(Operation::Open, path)?;
            let metadata =
                sys::stat_uncached(pinned.as_fd(), c"", true).on(Operation::Stat, path)?;
            if metadata.is_dir() {
                return Err(Errno::ISDIR).on(Operation::Read, path);
            }
            let on = run.mounts.filesystem((pinned.as_fd(), metadata.identity.device));
            // procfs and sysfs make their sizes up, and their files occupy nothing.
            let is_true = on != Filesystem::Unknown || metadata.allocated > 0;
            Ok(Part { path, name, metadata, is_sized: metadata.kind == Kind::File && is_true })
        };
        let parts: Vec<_> = paths.iter().map(examine).collect::<Result<_>>()?;
        run.tally.entries_found.add(parts.len() as u64);
        Ok(parts)
    }

    /// How a part relates to the file that has the result's name.
    pub(super) fn sameness(&self, part: &Part<'_>, target: &Target<'_>) -> Result<Sameness> {
        let (working, real) = (self.engine.dirs.working(), c_path(&target.real, Operation::Stat)?);
        let compare = |old| {
            self.engine
                .overlap
                .compare((working.entry(&part.name), &part.metadata), (working.entry(&real), old))
        };
        Ok(target.existing.as_ref().map_or(Sameness::Different, compare))
    }

    /// Writes the result under its own name, on storage that cannot rename.
    pub(super) fn write_in_place(
        &self,
        parts: &[Part<'_>],
        target: &Target<'_>,
        durable: bool,
    ) -> Result<()> {
        for part in parts {
            if self.sameness(part, target)? != Sameness::Different {
                return Err(Error::new(Operation::Copy, part.path, Cause::SameFile)
                    .with_destination(target.path));
            }
        }
        let (dir, name) = target.entry().at();
        let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW;
        let file = sys::create(dir, name, flags, 0o666).on(Operation::Create, target.path)?;
        Sink::for_target(self, &file, target)
            .and_then(|sink| self.gather(parts, &sink, |_| true))
            .and_then(|()| {
                if durable {
                    sys::sync(file.as_fd()).on(Operation::Flush, target.path)
                } else {
                    Ok(())
                }
            })
            .and_then(|()| sys::close(file).on(Operation::Close, target.path))
            // The failure is being reported, and another would add nothing.
            .inspect_err(|_| _ = target.entry().unlink())
    }

    /// Copies the parts whose index is `wanted`, and leaves holes for the others.
    pub(super) fn gather(
        &self,
        parts: &[Part<'_>],
        sink: &Sink<'_>,
        wanted: impl Fn(usize) -> bool + Sync,
    ) -> Result<()> {
        let (file, offsets) = (sink.file, offsets(parts));
        parts.first().inspect(|first| self.take_layout(first, sink));
        // Sized first, so that no writer has to extend it and cut another off.
        if sink.takes_any_order
            && parts.iter().all(|part| part.is_sized)
            && sys::resize(file.fd, offsets[parts.len()]).is_ok()
        {
            return self.in_parallel(parts.len(), |index, scratch| match wanted(index) {
                true => self.copy(&parts[index], sink, Some(offsets[index]), scratch).map(drop),
                false => Ok(()),
            });
        }
        let (mut at, mut scratch) = (sink.start, Scratch::default());
        let go_to = |at: Option<u64>| {
            at.map_or(Ok(()), |at| sys::set_position(file.fd, at)).on(Operation::Write, file.path)
        };
        for (index, part) in parts.iter().enumerate() {
            let len = match (wanted(index), part.is_sized) {
                (false, _) => part.metadata.size,
                (true, true) => self.copy(part, sink, at, &mut scratch)?,
                (true, false) => self.copy(part, sink, None, &mut scratch)?,
            };
            at = at.map(|at| at + len);
            go_to(at)?;
        }
        Ok(())
    }

    /// On CephFS, offload needs a part's layout, which a file takes only before it has a size.
    fn take_layout(&self, part: &Part<'_>, sink: &Sink<'_>) {
        let (engine, run) = (self.engine, &self.engine.run);
        let destination = (sink.file.fd, sink.metadata.identity.device);
        if !sink.takes_any_order || run.mounts.filesystem(destination) != Filesystem::Ceph {
            return;
        }
        // Copying the part reports whatever is wrong with it.
        let entry = engine.dirs.working().entry(&part.name);
        let open = || Input::open(engine, entry, Kind::File, true).ok();
        let Some(input) = part.is_sized.then(open).flatten() else { return };
        let mut route = None;
        let files = FilePair::new(run, input.open_file(), destination, &mut route);
        Transfer::new(run, &engine.flow, files, self.options.data).prepare_objects();
    }

    /// Runs `work` for each index, until the first failure.
    fn in_parallel(
        &self,
        count: usize,
        work: impl Fn(usize, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let run = &self.engine.run;
        let width = match run.settings.workers {
            _ if run.settings.ordered => 1,
            Some(workers) => workers.get(),
            None if run.mounts.any_remote() => REMOTE_WIDTH,
            None => LOCAL_WIDTH,
        };
        let (next, failure) = (AtomicUsize::new(0), Mutex::new(None));
        let worker = || {
            let mut scratch = Scratch::default();
            while let index = next.fetch_add(1, Relaxed)
                && index < count
            {
                if let Err(error) = work(index, &mut scratch) {
                    next.store(count, Relaxed);
                    lock(&failure).get_or_insert(error);
                }
            }
        };
        std::thread::scope(|scope| {
            let helpers = 1..width.min(count).min(self.engine.dirs.most_workers());
            let started = helpers.take_while(|_| sys::spawn(scope, worker).is_ok()).count();
            run.most_workers.fetch_max(started + 1, Relaxed);
            worker();
        });
        lock(&failure).take().map_or(Ok(()), Err)
    }

    /// Copies a part to an offset, or else to the sink's position. Returns its length.
    fn copy(
        &self,
        part: &Part<'_>,
        sink: &Sink<'_>,
        offset: Option<u64>,
        scratch: &mut Scratch,
    ) -> Result<u64> {
        let (engine, run) = (self.engine, &self.engine.run);
        let entry = engine.dirs.working().entry(&part.name);
        if run.is_stopped() {
            return Err(entry.error(Operation::Open, Cause::Stopped));
        }
        let input = Input::open(engine, entry, part.metadata.kind, true)?;
        let destination = (sink.file.fd, sink.metadata.identity.device);
        let files = FilePair::new(run, input.open_file(), destination, &mut scratch.route);
        let files = FilePair { seekable: offset.is_some(), ..files };
        let transfer = Transfer::new(run, &engine.flow, files, self.options.data);
        let copied = match offset {
            Some(_) if part.metadata.size == 0 => Ok(Default::default()),
            Some(offset) => transfer.part(0..part.metadata.size, offset, &mut scratch.buffer),
            None => transfer.whole(&mut scratch.buffer),
        };
        let bytes = copied.map_err(|fault| fault.at(|| entry.path(), || sink.file.path.into()))?;
        if offset.is_some() {
            let now =
                sys::stat_uncached(input.fd.as_fd(), c"", true).on(Operation::Stat, part.path)?;
            if !part.is_as_seen(&now, self.has_lasting_inode(part.path, &now)) {
                return Err(entry.error(Operation::Read, Cause::Changed));
            }
        }
        self.count_part();
        Ok(offset.map_or(bytes.total(), |_| part.metadata.size))
    }

    pub(super) fn count_part(&self) {
        self.engine.run.tally.files.add(1);
        self.engine.run.tally.entries_visited.add(1);
    }
}
