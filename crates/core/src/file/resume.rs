//! Large files, which an interrupted run leaves behind with a record of what is surely in them.
//!
//! A partial file's length proves nothing: after a crash it may cover blocks that never reached
//! the disk. So the file is flushed first and the record written second, and the next run cuts
//! the file back to what the record vouches for. The manual describes the record.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::{Contents, Input, Output, Staged, Target, first_difference};
use crate::engine::Engine;
use crate::error::{Cause, Error, Operation, Result};
use crate::lock::lock;
use crate::metadata::{Identity, Kind, Metadata};
use crate::names::{PART, RECORD, hash};
use crate::range::Buffer;
use crate::report::Bytes;
use crate::sys::{self, Errno, OFlags};

/// Smaller files are copied again, which costs less than keeping records of them all.
pub(super) const WORTH_RESUMING: u64 = 64 << 20;
/// The shortest wait between flushes. Where a flush is slow, the wait is four times as long as it.
const FLUSH_EVERY: Duration = Duration::from_secs(2);

/// The record that says that `partial` holds the first `synced` bytes of `source`. Its length does
/// not depend on `synced`, so a later one replaces it whole.
fn record(source: &Metadata, partial: u64, synced: u64) -> String {
    let Metadata { identity, size, modified, changed, .. } = source;
    let [modified, changed] = [modified, changed].map(|t| format!("{}.{:09}", t.seconds, t.nanos));
    let text = format!(
        "offcopy sync record 1\nsource {} {size} {modified} {changed}\npartial {partial}\n\
         synced 0 {synced:020}\n",
        identity.inode,
    );
    format!("{text}check {:016x}\n", hash(text.as_bytes()))
}

/// A staged file and its record, which is locked against other runs.
pub(super) struct Partial<'a> {
    pub staged: Staged<'a>,
    record_name: Staged<'a>,
    record: OwnedFd,
    user: u32,
    /// What the record vouches for.
    synced: Mutex<u64>,
}

/// Whether only this user can have written a file. Anyone else's could hold anything.
fn is_own(metadata: &Metadata, user: u32) -> bool {
    metadata.kind == Kind::File && metadata.links == 1 && metadata.uid == user
}

impl<'a> Partial<'a> {
    /// Returns `None` if another run is at work on this file, or no record can be kept.
    pub fn lock(engine: &Engine<'_>, target: Target<'a>, mark: char) -> Option<Self> {
        let (record_name, user) = (Staged::with_suffix(target, mark, RECORD), sys::credentials().0);
        let (dir, name) = record_name.entry().at();
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let record = engine.dirs.with_room(|| sys::create(dir, name, flags, 0o600)).ok()?;
        if sys::is_locked_by_another(record.as_fd()) {
            return None;
        }
        let metadata = sys::stat(record.as_fd()).ok()?;
        // The run that held the lock may have just removed the name.
        if record_name.entry().stat(false).ok()?.identity != metadata.identity {
            return None;
        }
        if !is_own(&metadata, user) {
            drop(record);
            record_name.discard();
            return None;
        }
        let staged = Staged::with_suffix(target, mark, PART);
        Some(Self { staged, record_name, record, user, synced: Mutex::new(0) })
    }

    /// Opens the partial file and cuts it to what is recorded, if that is of this very source.
    fn reopen(&self, engine: &Engine<'_>, source: &Metadata) -> Option<(Output<'_>, u64)> {
        let entry = self.staged.entry();
        let found = entry.stat(false).ok().filter(|found| is_own(found, self.user))?;
        let mut text = [0; 512];
        let len = sys::read_at(self.record.as_fd(), &mut text, 0).ok()?;
        let text = std::str::from_utf8(&text[..len]).ok()?;
        let synced = text.lines().find_map(|line| line.strip_prefix("synced 0 "))?.parse().ok()?;
        if text != record(source, found.identity.inode, synced) || found.size < synced {
            return None;
        }
        let mut output = Output::open(engine, entry, Kind::File, OFlags::NOFOLLOW).ok()?;
        // From here on it is a file of this run's, to be removed rather than emptied.
        output.existing.take().filter(|opened| opened.identity == found.identity)?;
        sys::resize(output.fd(), synced).ok().map(|()| (output, synced))
    }

    /// The partial file of an earlier run. Every byte from another host is checked against that
    /// host before the file gets its name, so these are too, by their hashes.
    fn resume(&self, engine: &Engine<'_>, source: &dyn Contents) -> Result<Option<Output<'_>>> {
        let Some((output, synced)) = self.reopen(engine, source.metadata()) else {
            return Ok(None);
        };
        *lock(&self.synced) = synced;
        if source.far().is_none() {
            return Ok(Some(output));
        }
        let Ok(kept) = Input::open(engine, self.staged.entry(), Kind::File, false) else {
            return Ok(None);
        };
        let (job, buffer) = ((&engine.run, &engine.flow), &mut Buffer::default());
        match first_difference(job, [source, &kept], (synced, false), buffer) {
            Err(error) if *error.cause() == Cause::Stopped => Err(error),
            difference => Ok(matches!(difference, Ok(None)).then_some(output)),
        }
    }

    fn start(&self, engine: &Engine<'_>) -> Result<Output<'_>> {
        let (entry, record) = (self.staged.entry(), self.record.as_fd());
        *lock(&self.synced) = 0;
        // An old record must never vouch for a new file that gets the old one's inode number.
        let emptied = sys::stat(record).and_then(|old| match old.size {
            0 => Ok(()),
            _ => sys::resize(record, 0).and_then(|()| sys::sync(record)),
        });
        emptied.map_err(|errno| entry.error(Operation::Write, errno))?;
        self.staged.discard();
        Output::create(engine, entry, (OFlags::EXCL, 0o600), None)
    }

    /// Has `copy` write the rest of `source` to the partial file. `copy` gets the offset to start
    /// from, and raises it as it goes. After a failure this has already called [`Self::conclude`].
    pub fn fill(
        &self,
        engine: &Engine<'_>,
        source: &dyn Contents,
        copy: impl FnOnce(&Output<'_>, &AtomicU64) -> Result<Bytes>,
    ) -> Result<(Output<'_>, Bytes)> {
        let opened = self.resume(engine, source).transpose().unwrap_or_else(|| self.start(engine));
        let filled = opened.and_then(|output| {
            self.copy(engine, source.metadata(), &output, copy).map(|bytes| (output, bytes))
        });
        filled.inspect_err(|error| self.conclude(Some(error)))
    }

    fn copy(
        &self,
        engine: &Engine<'_>,
        source: &Metadata,
        output: &Output<'_>,
        copy: impl FnOnce(&Output<'_>, &AtomicU64) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let entry = self.staged.entry();
        let identity =
            sys::stat(output.fd()).map_err(|e| entry.error(Operation::Stat, e))?.identity;
        let reached = &AtomicU64::new(*lock(&self.synced));
        // A failed write is reported once to each descriptor, and the copy's own may hear it first.
        let second = self.open_again(engine, identity);
        let flush_failure = OnceLock::new();
        let checkpoint = || {
            if let (Some(file), None) = (&second, flush_failure.get())
                && let Err(errno) = self.checkpoint(file.as_fd(), source, identity, reached)
            {
                flush_failure.get_or_init(|| errno);
            }
        };
        let copied = std::thread::scope(|scope| {
            let (_at_work, ended) = mpsc::channel::<()>();
            // Without a thread there is only the checkpoint of a run that is stopped.
            let _ = sys::spawn(scope, move || {
                let mut wait = FLUSH_EVERY;
                while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    let began = Instant::now();
                    checkpoint();
                    wait = FLUSH_EVERY.max(4 * began.elapsed());
                }
            });
            copy(output, reached)
        });
        if copied.as_ref().is_err_and(|error| *error.cause() == Cause::Stopped) {
            checkpoint();
        }
        let bytes = copied?;
        match flush_failure.get() {
            // Some filesystems cannot flush, and so never have a record.
            None | Some(&(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP)) => {}
            Some(&errno) => return Err(entry.error(Operation::Flush, errno)),
        }
        // Where locks do not work, another run may have put its own file under this name.
        match entry.stat(false).is_ok_and(|named| named.identity == identity) {
            true => Ok(bytes),
            false => Err(entry.error(Operation::Write, Cause::Changed)),
        }
    }

    fn open_again(&self, engine: &Engine<'_>, identity: Identity) -> Option<OwnedFd> {
        let (dir, name) = self.staged.entry().at();
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let fd = engine.dirs.with_room(|| sys::open(dir, name, flags)).ok()?;
        sys::stat(fd.as_fd()).is_ok_and(|own| own.identity == identity).then_some(fd)
    }

    /// Flushes what has been written, and records that.
    fn checkpoint(
        &self,
        file: BorrowedFd<'_>,
        source: &Metadata,
        partial: Identity,
        reached: &AtomicU64,
    ) -> sys::Result<()> {
        let (mut synced, reached) = (lock(&self.synced), reached.load(Acquire));
        if reached > *synced {
            sys::sync(file)?;
            let text = record(source, partial.inode, reached);
            // A record that is lost or torn costs only time.
            if sys::write_at(self.record.as_fd(), text.as_bytes(), 0) == Ok(text.len()) {
                let _ = sys::sync(self.record.as_fd());
                *synced = reached;
            }
        }
        Ok(())
    }

    /// Removes both names, unless the copy has failed in a way that the next run can resume from.
    pub fn conclude(&self, failure: Option<&Error>) {
        let is_spoilt = |error: &Error| {
            matches!(error.cause(), Cause::Changed | Cause::Mismatch)
                || matches!(error.operation(), Operation::Close | Operation::Verify)
        };
        if failure.is_none_or(is_spoilt) || *lock(&self.synced) == 0 {
            failure.inspect(|_| self.staged.discard());
            self.record_name.discard();
        }
    }
}
