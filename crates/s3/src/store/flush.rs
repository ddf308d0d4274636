//! Making writes durable, with one flush for many requests (group commit).
//!
//! An `fsync` commits the journal and empties the disk's cache, which costs far more than writing a
//! small file. When many are wanted at once, one thread calls `syncfs` for all who are waiting, and
//! those who arrive meanwhile share the next call. Whenever that fails or is slow, each request
//! goes back to its own `fsync`.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use offcopy_core::Metadata;
use rustix::io::Result;

use super::disk::{self, BTRFS, Dir, EXT4, File, XFS};
use super::locks::lock;

/// With fewer flushes wanted at once, `fsync` is as fast, and waits for no other program's data.
const SHARE_FROM: usize = 8;
/// A larger file would keep the others waiting.
const LARGEST_SHARED: u64 = 1 << 20;
/// A `syncfs` that takes longer is writing someone else's data too.
const TOO_SLOW: Duration = Duration::from_millis(250);
/// After a slow one, none is made for this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

/// The calls of `syncfs` on one filesystem, counted from 1.
#[derive(Default)]
struct Rounds {
    started: u64,
    finished: u64,
    last_failed: u64,
    paused_until: Option<Instant>,
}

/// The threads that are flushing one filesystem.
#[derive(Default)]
struct Group {
    members: AtomicUsize,
    rounds: Mutex<Rounds>,
    /// For the threads that wait for an even round, and for an odd one.
    finished: [Condvar; 2],
}

/// Elsewhere `syncfs` may do nothing, or not wait for a server.
fn can_share(fd: BorrowedFd<'_>) -> bool {
    matches!(disk::filesystem(fd), Ok(BTRFS | EXT4 | XFS))
}

impl Group {
    /// Waits for a `syncfs` that begins after this call does, and says whether one succeeded.
    fn share(&self, sync_filesystem: impl Fn() -> bool) -> bool {
        let mut rounds = lock(&self.rounds);
        let round = rounds.started + 1;
        let waiting = |round: u64| &self.finished[(round % 2) as usize];
        if rounds.paused_until.is_some_and(|until| Instant::now() < until) {
            return false;
        }
        while rounds.finished < round {
            if rounds.started > rounds.finished {
                rounds = waiting(round).wait(rounds).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            rounds.started = round;
            drop(rounds);
            let began = Instant::now();
            let is_flushed = sync_filesystem();
            let took = began.elapsed();
            rounds = lock(&self.rounds);
            rounds.finished = round;
            if !is_flushed {
                rounds.last_failed = round;
            }
            if took > TOO_SLOW {
                rounds.paused_until = Some(Instant::now() + took * PAUSE_FACTOR);
            }
            drop(rounds);
            // One of those who arrived meanwhile makes the next call.
            waiting(round + 1).notify_one();
            waiting(round).notify_all();
            return is_flushed;
        }
        rounds.last_failed < round
    }
}

pub struct Flusher {
    /// By device, with `None` for a filesystem that cannot share.
    groups: Mutex<HashMap<u64, Option<Arc<Group>>>>,
    /// Before Linux 5.17, `syncfs` hides a failure to commit the journal.
    is_syncfs_honest: bool,
}

impl Flusher {
    pub fn new() -> Self {
        let is_syncfs_honest = offcopy_core::unstable::sys::kernel_version() >= (5, 17);
        Self { groups: Mutex::default(), is_syncfs_honest }
    }

    /// Flushes `fd` by `alone`, or else its whole filesystem, and says whether it did the latter.
    /// The caller has `wanted` flushes to make in all.
    fn flush(
        &self,
        (fd, device): (BorrowedFd<'_>, u64),
        wanted: usize,
        alone: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let known = lock(&self.groups).get(&device).cloned();
        let group = known.unwrap_or_else(|| {
            let group = (self.is_syncfs_honest && can_share(fd)).then(Arc::default);
            lock(&self.groups).entry(device).or_insert(group).clone()
        });
        let Some(group) = group else { return alone().map(|()| false) };
        let others = group.members.fetch_add(1, Relaxed);
        // The device's number may have gone to another filesystem since the group was made.
        let sync_filesystem = || can_share(fd) && disk::flush_filesystem(fd).is_ok();
        let is_shared = others + wanted >= SHARE_FROM && group.share(sync_filesystem);
        let flushed = if is_shared { Ok(()) } else { alone() };
        group.members.fetch_sub(1, Relaxed);
        flushed.map(|()| is_shared)
    }

    pub fn file(&self, file: &File, stat: &Metadata) -> Result<()> {
        if stat.size > LARGEST_SHARED {
            return file.sync();
        }
        match self.flush((file.as_fd(), stat.identity.device), 1, || file.sync())? {
            // `syncfs` reports a failed write once, and perhaps it did so to someone else.
            true => file.check_writeback(),
            false => Ok(()),
        }
    }

    /// Flushes directories in turn. They must all have been changed before this call.
    pub fn directories<D: std::borrow::Borrow<Dir>>(
        &self,
        count: usize,
        directories: impl Iterator<Item = Result<D>>,
    ) -> Result<()> {
        let mut flushed_devices = Vec::new();
        for dir in directories {
            let dir = dir?;
            let dir: &Dir = dir.borrow();
            let stat = disk::found(disk::stat(dir).map_err(disk::stale_as_missing))?;
            if let Some(device) = stat.map(|stat| stat.identity.device)
                && !flushed_devices.contains(&device)
                && self.flush((dir.as_fd(), device), count, || dir.sync())?
            {
                flushed_devices.push(device);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn a_write_is_acknowledged_only_by_a_good_flush_that_began_after_it() {
        let (group, [written, durable, calls]) = (Group::default(), <[AtomicUsize; 3]>::default());
        let sync_filesystem = || {
            let (covered, is_good) = (written.load(SeqCst), calls.fetch_add(1, SeqCst) % 3 != 2);
            std::thread::sleep(Duration::from_micros(200));
            durable.fetch_max(if is_good { covered } else { 0 }, SeqCst);
            is_good
        };
        let write = || {
            let own = written.fetch_add(1, SeqCst) + 1;
            assert!(!group.share(sync_filesystem) || durable.load(SeqCst) >= own);
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|_| drop(scope.spawn(|| (0..50).for_each(|_| write()))));
        });
        assert!(durable.load(SeqCst) > 0 && calls.load(SeqCst) < 16 * 50);
    }

    #[test]
    fn a_slow_flush_sends_the_next_requests_back_to_their_own() {
        let group = Group::default();
        assert!(group.share(|| {
            std::thread::sleep(TOO_SLOW * 2);
            true
        }));
        assert!(!group.share(|| unreachable!()));
    }
}
