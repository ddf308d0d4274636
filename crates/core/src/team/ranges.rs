//! One large file, written by several ranks.
//!
//! The rank that creates the file sizes it up to its last range, copies ranges from the front, and
//! lends ranges from the back to idle ranks, which may lend on. A borrower never changes the size
//! and reports no failure: it hands back what it could not copy, and the owner tries that itself.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::address::Address;
use super::{Team, Trade, Want};
use crate::dir::LocalEntry;
use crate::engine::Engine;
use crate::file::{Input, Output};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::range::{self, DataOptions, FilePair, Helpers, Reflink, Sparse, Transfer};
use crate::run::Run;
use crate::storage::Filesystem;
use crate::sys::{self, Inode};
use crate::wire::{decode, wire};

/// Where several ranks may write one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// On filesystems that are known to merge the writes of several clients.
    #[default]
    Auto,
    /// Everywhere. An object store behind FUSE would keep only one client's ranges.
    Always,
    /// Nowhere.
    Never,
}

/// The clients behind FUSE that [`Split::Auto`] trusts.
const COHERENT_FUSE: [&str; 2] = ["fuse.ceph-fuse", "fuse.glusterfs"];

/// A copy in progress, as another rank can find it.
#[derive(Clone)]
pub(crate) struct SharedFile {
    source: Address,
    source_metadata: Metadata,
    destination: Address,
    destination_inode: u64,
    options: DataOptions,
}

wire!(struct SharedFile { source, source_metadata, destination, destination_inode, options });
wire!(struct DataOptions { reflink, sparse, longest_call, is_across_mounts });
wire!(enum Reflink { 0 Auto, 1 Always, 2 Never });
wire!(enum Sparse { 0 Auto, 1 Always, 2 Never, 3 Scan });

/// The part of a file that this rank has to copy and has not begun.
pub(super) struct Remainder {
    file: SharedFile,
    ticket: u64,
    /// The bytes, and how many loans have been cut from their end.
    left: Mutex<(Range<u64>, usize)>,
}

/// The ranks that may help with a file that this one owns.
pub(crate) struct Crew<'a> {
    team: &'a Team,
    run: &'a Run<'a>,
    file: SharedFile,
    output: BorrowedFd<'a>,
}

impl Helpers for Crew<'_> {
    fn piece(&self) -> u64 {
        self.team.settings.range.get()
    }

    fn spread(&self, range: Range<u64>, copy: range::CopyPiece<'_>) -> range::Result<()> {
        // Others open the file by its name, which takes a right that its mode may lack.
        let inode = Inode::Open(self.output);
        let closed = inode.stat().ok().map(|own| own.mode).filter(|mode| mode & 0o200 == 0);
        let closed = closed.filter(|mode| inode.set_mode(mode | 0o200).is_ok());
        let (undone, copied) = self.team.work_through(self.run, &self.file, range, copy);
        let restored = closed.map_or(Ok(()), |mode| inode.set_mode(mode));
        copied?;
        restored.map_err(|errno| range::fault(crate::Operation::SetMode, errno))?;
        undone.into_iter().try_for_each(copy)
    }
}

impl Team {
    /// The ranks that may help to copy `input`, if it is worth that and the destination allows it.
    pub(crate) fn crew<'a>(
        &'a self,
        engine: &'a Engine<'a>,
        input: &Input<'_>,
        output: &'a Output<'_>,
        options: DataOptions,
    ) -> Option<Crew<'a>> {
        let is_large = input.metadata.size / 2 > self.settings.range.get();
        if self.size == 1 || !is_large || input.metadata.kind != Kind::File || !output.is_regular()
        {
            return None;
        }
        let is_coherent =
            match (self.settings.split, engine.run.mounts.filesystem(output.on_device())) {
                (Split::Auto, Filesystem::Fuse) => sys::mount_of(output.fd())
                    .is_some_and(|mount| COHERENT_FUSE.contains(&&*mount.kind)),
                (Split::Auto, filesystem) => filesystem.takes_scattered_writes(),
                (split, _) => split == Split::Always,
            };
        let file = SharedFile {
            destination_inode: sys::stat(output.fd()).ok().filter(|_| is_coherent)?.identity.inode,
            source: Address::of(input.entry),
            source_metadata: input.metadata,
            destination: Address::of(output.entry),
            options,
        };
        Some(Crew { team: self, run: &engine.run, file, output: output.fd() })
    }

    /// Copies `range` piece by piece, but for what idle ranks borrow, and waits for those.
    /// Returns what is not copied, and the failure that this rank met.
    fn work_through(
        &self,
        run: &Run<'_>,
        file: &SharedFile,
        range: Range<u64>,
        copy: range::CopyPiece<'_>,
    ) -> (Vec<Range<u64>>, range::Result<()>) {
        let ticket = self.ticket();
        let left = Mutex::new((range, 0));
        let remainder = Arc::new(Remainder { file: file.clone(), ticket: ticket.number, left });
        let next_piece = || {
            let left = &mut lock(&remainder.left).0;
            let end = (left.start + 1).next_multiple_of(self.settings.range.get()).min(left.end);
            std::mem::replace(&mut left.start, end)..end
        };
        let (mut piece, mut copied) = (next_piece(), Ok(()));
        lock(&self.splits).push(Arc::clone(&remainder));
        self.lend_ranges(run);
        while !piece.is_empty() {
            copied = copy(piece.clone());
            if copied.is_err() {
                break;
            }
            piece = next_piece();
        }
        lock(&self.splits).retain(|other| !Arc::ptr_eq(other, &remainder));
        let (rest, loans) = lock(&remainder.left).clone();
        let mut undone = vec![piece, rest];
        self.waiting.fetch_add(1, Relaxed);
        // Also after a stop: nobody may still be writing when the file is discarded.
        for answer in ticket.answers.iter().take(loans) {
            let returned: Vec<Range<u64>> = decode(&answer);
            run.tally.bytes_lent.sub(returned.iter().map(|range| range.end - range.start).sum());
            undone.extend(returned);
        }
        self.waiting.fetch_sub(1, Relaxed);
        undone.retain(|range| !range.is_empty());
        (undone, copied)
    }

    /// Gives idle neighbours a share of the file that has the most left.
    pub(crate) fn lend_ranges(&self, run: &Run<'_>) {
        let (splits, piece) = (lock(&self.splits), self.settings.range.get());
        let pieces = |left: &Range<u64>| (left.end - left.start) / piece;
        self.lend(Want::Anything, |ranks| {
            let remainder = splits.iter().max_by_key(|split| pieces(&lock(&split.left).0))?;
            let (left, loans) = &mut *lock(&remainder.left);
            // The piece in progress counts towards this rank's share.
            let share = ((pieces(left) + 1) / ranks as u64).max(1).min(pieces(left)) * piece;
            if share == 0 {
                return None;
            }
            (left.end, *loans) = (left.end - share, *loans + 1);
            run.tally.bytes_lent.add(share);
            Some(Trade::LendRange(
                remainder.ticket,
                remainder.file.clone(),
                left.end..left.end + share,
            ))
        });
    }

    /// How many of this rank's threads only wait for ranges that they have lent.
    pub(crate) fn threads_waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    /// Copies a range that is borrowed. Returns what is not copied.
    pub(crate) fn copy_borrowed(
        &self,
        engine: &Engine<'_>,
        file: &SharedFile,
        range: Range<u64>,
    ) -> Vec<Range<u64>> {
        let tally = &engine.run.tally;
        tally.bytes_found.add(range.end - range.start);
        let undone = self.open_and_copy(engine, file, range.clone()).unwrap_or_else(|| vec![range]);
        tally.bytes_lent.add(undone.iter().map(|range| range.end - range.start).sum());
        undone
    }

    fn open_and_copy(
        &self,
        engine: &Engine<'_>,
        file: &SharedFile,
        range: Range<u64>,
    ) -> Option<Vec<Range<u64>>> {
        let Engine { run, flow, .. } = engine;
        let (from, to) = (file.source.reach(engine).ok()?, file.destination.reach(engine).ok()?);
        let (source, destination) =
            (from.entry(&file.source.name), to.entry(&file.destination.name));
        // The owner may have been told to follow links. It is the inode that decides.
        let leads_to = |entry: LocalEntry<'_>, inode| {
            entry
                .stat(true)
                .is_ok_and(|found| (found.kind, found.identity.inode) == (Kind::File, inode))
        };
        let version = |file: &Metadata| (file.identity.inode, file.size, file.modified);
        if run.is_stopped() || !leads_to(destination, file.destination_inode) {
            return None;
        }
        let input = Input::open(engine, source, Kind::File, true).ok()?;
        let output = Output::open(engine, destination, Kind::File, sys::OFlags::empty()).ok()?;
        let opened = sys::stat_uncached(output.fd(), c"", true).ok()?;
        let is_beside = to.dir.identity().is_none_or(|dir| dir.device == opened.identity.device);
        if version(&input.metadata) != version(&file.source_metadata)
            || opened.identity.inode != file.destination_inode
            || opened.size < range.end
            || !is_beside
        {
            return None;
        }
        let mut route = None;
        let ends = FilePair::new(run, input.open_file(), output.on_device(), &mut route);
        let (transfer, mut buffer) =
            (Transfer::new(run, flow, ends, file.options).among_others(), range::Buffer::default());
        let copy = &mut |piece| transfer.copy_piece(piece, &mut buffer);
        let (undone, _owner_will_meet_it) = self.work_through(run, file, range, copy);
        // The owner's flush cannot reach this host's cache, and a late write would undo its times.
        if !ends.route.destination.is_ordinary() {
            sys::sync(output.fd()).ok()?;
        }
        // A failure here must not discard the file, which is the owner's.
        sys::close(output.into_fd()).ok().map(|()| undone)
    }
}
