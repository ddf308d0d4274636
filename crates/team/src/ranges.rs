//! One large file, written by several ranks.
//!
//! The rank that creates the file, its owner, sizes it up to its last range and copies ranges from
//! the front. Idle ranks steal ranges from the back, and can be stolen from in turn. A thief never
//! changes the size and reports no failure: it hands back what it could not copy, and the owner
//! tries that itself.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use offcopy_core::unstable::lock;
use offcopy_core::unstable::peers::{
    CopyPiece, DataOptions, Engine, Fault, Filesystem, Helpers, Input, Output, copy_stolen_range,
};
use offcopy_core::unstable::sys::{self, Errno, Inode};
use offcopy_core::{Cause, Kind, Metadata, Operation};

use crate::address::Address;
use crate::codec::decode;
use crate::message::{Demand, WalkMessage};
use crate::shared_file::{Remainder, SharedFile, Version};
use crate::team::{Split, Team};

/// The clients behind FUSE that [`Split::Auto`] trusts.
const COHERENT_FUSE: [&str; 2] = ["fuse.ceph-fuse", "fuse.glusterfs"];

/// A file that this rank owns, and that others may steal ranges of.
pub struct OwnedFile<'a> {
    team: &'a Team,
    engine: &'a Engine<'a>,
    file: SharedFile,
    output: BorrowedFd<'a>,
}

impl Helpers for OwnedFile<'_> {
    fn piece(&self) -> u64 {
        self.team.settings.range.get()
    }

    fn spread(&self, range: Range<u64>, copy: CopyPiece<'_>) -> Result<(), Fault> {
        // Thieves open the file by its name, so a read-only one is made writable meanwhile.
        let inode = Inode::Open(self.output);
        let read_only = inode.stat().ok().map(|own| own.mode).filter(|mode| mode & 0o200 == 0);
        let read_only = read_only.filter(|mode| inode.set_mode(mode | 0o200).is_ok());
        let (not_copied, copied) = copy_shared(self.team, self.engine, &self.file, range, copy);
        let restored = read_only.map_or(Ok(()), |mode| inode.set_mode(mode));
        copied?;
        restored.map_err(|errno: Errno| Fault {
            operation: Operation::SetMode,
            cause: Cause::Os(errno.raw_os_error()),
            detail: None,
        })?;
        not_copied.into_iter().try_for_each(copy)
    }
}

/// Prepares to share the copy of `input`, if it is worth that and the destination allows it.
pub fn share<'a>(
    team: &'a Team,
    engine: &'a Engine<'a>,
    input: &Input<'_>,
    output: &'a Output<'_>,
    options: DataOptions,
) -> Option<OwnedFile<'a>> {
    let is_large = input.metadata.size / 2 > team.settings.range.get();
    if team.size() == 1 || !is_large || input.metadata.kind != Kind::File || !output.is_regular() {
        return None;
    }
    let is_coherent = match (team.settings.split, engine.filesystem(output.on_device())) {
        (Split::Auto, Filesystem::Fuse) => {
            sys::mount_of(output.fd()).is_some_and(|mount| COHERENT_FUSE.contains(&&*mount.kind))
        }
        (Split::Auto, filesystem) => filesystem.takes_scattered_writes(),
        (split, _) => split == Split::Always,
    };
    let file = SharedFile {
        destination_inode: sys::stat(output.fd()).ok().filter(|_| is_coherent)?.identity.inode,
        source: Address::of(input.entry),
        source_version: Version::of(&input.metadata),
        destination: Address::of(output.entry),
        options,
    };
    Some(OwnedFile { team, engine, file, output: output.fd() })
}

fn total_length(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Copies `range` piece by piece, but for what idle ranks steal, and waits for those.
/// Returns what is not copied, and the failure that this rank met.
fn copy_shared(
    team: &Team,
    engine: &Engine<'_>,
    file: &SharedFile,
    range: Range<u64>,
    copy: CopyPiece<'_>,
) -> (Vec<Range<u64>>, Result<(), Fault>) {
    let replies = team.expect_replies();
    let left = Mutex::new((range, 0));
    let remainder = Arc::new(Remainder { file: file.clone(), request: replies.id, left });
    let next_piece = || {
        let left = &mut lock(&remainder.left).0;
        let end = (left.start + 1).next_multiple_of(team.settings.range.get()).min(left.end);
        std::mem::replace(&mut left.start, end)..end
    };
    let (mut piece, mut copied) = (next_piece(), Ok(()));
    lock(&team.remainders).push(Arc::clone(&remainder));
    supply(team, engine);
    while !piece.is_empty() {
        copied = copy(piece.clone());
        if copied.is_err() {
            break;
        }
        piece = next_piece();
    }
    lock(&team.remainders).retain(|other| !Arc::ptr_eq(other, &remainder));
    let (rest, steals) = lock(&remainder.left).clone();
    let mut not_copied = vec![piece, rest];
    team.waiting_for_thieves.fetch_add(1, Relaxed);
    // This waits even after a stop, since nobody may still be writing when the file is discarded.
    for reply in replies.receiver.iter().take(steals) {
        let returned: Vec<Range<u64>> = decode(&reply);
        engine.count_returned(total_length(&returned));
        not_copied.extend(returned);
    }
    team.waiting_for_thieves.fetch_sub(1, Relaxed);
    not_copied.retain(|range| !range.is_empty());
    (not_copied, copied)
}

/// Gives idle neighbours a share of the file that has the most left.
pub fn supply(team: &Team, engine: &Engine<'_>) {
    let (remainders, piece) = (lock(&team.remainders), team.settings.range.get());
    let pieces = |left: &Range<u64>| (left.end - left.start) / piece;
    team.supply(Demand::Anything, |ranks| {
        let remainder = remainders.iter().max_by_key(|it| pieces(&lock(&it.left).0))?;
        let (left, steals) = &mut *lock(&remainder.left);
        // The piece in progress counts towards this rank's share.
        let share = ((pieces(left) + 1) / ranks as u64).max(1).min(pieces(left)) * piece;
        if share == 0 {
            return None;
        }
        (left.end, *steals) = (left.end - share, *steals + 1);
        engine.count_handed_over(share);
        let stolen = left.end..left.end + share;
        Some(WalkMessage::Range(remainder.request, remainder.file.clone(), stolen))
    });
}

/// Copies a range that this rank has stolen. Returns what is not copied.
pub fn copy_stolen(
    team: &Team,
    engine: &Engine<'_>,
    file: &SharedFile,
    range: Range<u64>,
) -> Vec<Range<u64>> {
    engine.count_received(range.end - range.start);
    let not_copied = open_and_copy(team, engine, file, &range).unwrap_or_else(|| vec![range]);
    engine.count_handed_over(total_length(&not_copied));
    not_copied
}

fn open_and_copy(
    team: &Team,
    engine: &Engine<'_>,
    file: &SharedFile,
    range: &Range<u64>,
) -> Option<Vec<Range<u64>>> {
    let (from, to) = (file.source.reach(engine).ok()?, file.destination.reach(engine).ok()?);
    let (source, destination) = (from.entry(&file.source.name), to.entry(&file.destination.name));
    let is_destination = |found: &Metadata| {
        (found.kind, found.identity.inode) == (Kind::File, file.destination_inode)
    };
    // The owner may have been told to follow links. It is the inode that decides.
    if engine.why_stopped().is_some() || !is_destination(&destination.stat(true).ok()?) {
        return None;
    }
    let are_expected = |input: &Metadata, output: &Metadata| {
        Version::of(input) == file.source_version
            && is_destination(output)
            && output.size >= range.end
            // An inode number says nothing on another device.
            && to.dir.identity().is_none_or(|dir| dir.device == output.identity.device)
    };
    // A failure is dropped here: the owner meets it when it tries the range itself.
    let work = |copy: CopyPiece<'_>| copy_shared(team, engine, file, range.clone(), copy).0;
    copy_stolen_range(engine, [source, destination], file.options, are_expected, work)
}
