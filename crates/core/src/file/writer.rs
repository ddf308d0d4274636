//! Writing one regular file: create, data, attributes, flush, close and rename, in that order.

use super::fill::{Filler, FindHelpers};
use super::output::{discard, verify};
use super::placement::narrow_mode;
use super::resume::{Partial, WORTH_RESUMING};
use super::{
    Attributes, Contents, InitialMode, Input, Keep, Output, Placement, Scratch, Staged, Subject,
    Target, first_difference,
};
use crate::dir::{LocalEntry, Sameness, Turn};
use crate::engine::Engine;
use crate::error::{Cause, Error, Operation, Result};
use crate::feature::Feature;
use crate::metadata::{Kind, Metadata};
use crate::policy::Event;
use crate::range::{DataOptions, Reflink};
use crate::report::Bytes;
use crate::run::{Step, means_full};
use crate::sys::{self, Errno, Inode, OFlags};

/// A smaller file spends most of its time waiting for its directory, and a larger one on its data.
const SMALL_FILE: u64 = 1 << 20;

/// How an operation writes its entries.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub engine: &'a Engine<'a>,
    pub helpers: Option<&'a dyn FindHelpers>,
    pub data: DataOptions,
    /// Leaves the data out: an existing file keeps its own, and a new one stays empty.
    pub attributes_only: bool,
    /// Starts a mode that is not preserved from 666 or 777, instead of from the source's.
    pub default_modes: bool,
    /// Creates the file that a dangling link in the destination points at.
    pub creates_through_links: bool,
    pub verify: bool,
    pub durable: bool,
}

/// One file on its way.
#[derive(Clone, Copy)]
struct Original<'a> {
    contents: &'a dyn Contents,
    attributes: &'a Attributes,
    /// Whether only a whole copy of one state of the source may stay.
    all_or_nothing: bool,
    /// Whether a later run can go on with a copy that was stopped.
    is_resumable: bool,
}

impl<'a> Writer<'a> {
    pub fn new(engine: &'a Engine<'a>, data: DataOptions) -> Self {
        let (attributes_only, default_modes, creates_through_links, verify, durable) =
            Default::default();
        let helpers = None;
        Self {
            engine,
            helpers,
            data,
            attributes_only,
            default_modes,
            creates_through_links,
            verify,
            durable,
        }
    }

    /// Returns whether the copy has all the attributes that were required.
    pub fn write_file(
        &self,
        (contents, attributes): (&dyn Contents, &Attributes),
        (target, placement): (Target<'_>, Placement<'_>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let all_or_nothing = matches!(placement, Placement::Staged(_));
        let original = Original { contents, attributes, all_or_nothing, is_resumable: false };
        let (placement, mark) = self.prepare(target, placement)?;
        if let Placement::InPlace(existing) = placement {
            turn.release();
            return self.write_in_place(original, target, existing, scratch);
        }
        let source = contents.metadata();
        let is_small = source.kind == Kind::File && source.size < SMALL_FILE;
        let seat = target.dir.filter(|_| is_small && self.data.reflink != Reflink::Always);
        let seat = seat
            .and_then(|dir| self.engine.dirs.extra.seat(target.entry.parent, dir.is_new(), turn));
        let (mut writer, mut target) = (*self, target);
        if let Some(seat) = &seat {
            (writer.data.is_across_mounts, target.entry.parent) =
                (seat.is_on_extra_mount(), &seat.view);
        }
        let Placement::Staged(existing) = placement else {
            let (output, initial) = writer.create(original, target, false, turn)?;
            turn.release();
            return writer.fill_and_finish(original, (output, target), initial, scratch);
        };
        // A small file is back at its directory's lock so soon that it keeps its place in the queue.
        if !is_small || self.verify || self.durable {
            turn.release();
        }
        writer.write_staged(original, (target, mark), existing.is_some(), turn, scratch)
    }

    /// The placement that the storage allows, and the first character of a staged name.
    pub(super) fn prepare<'p>(
        &self,
        target: Target<'_>,
        placement: Placement<'p>,
    ) -> Result<(Placement<'p>, char)> {
        let Placement::Staged(existing) = placement else { return Ok((placement, '.')) };
        let placement = match (target.staging_mark(self.engine, Feature::Rename), existing) {
            (Some(mark), _) => return Ok((placement, mark)),
            (None, Some(old))
                if old.kind == Kind::File && old.links == 1 && old.mode & 0o200 != 0 =>
            {
                Placement::InPlace(old)
            }
            (None, Some(_)) => {
                let entry = target.entry;
                entry.unlink().map_err(|errno| entry.error(Operation::Remove, errno))?;
                Placement::Fresh
            }
            (None, None) => Placement::Fresh,
        };
        Ok((placement, '.'))
    }

    fn filler(&self) -> Filler<'a> {
        Filler { engine: self.engine, helpers: self.helpers, data: self.data }
    }

    fn initial_mode(&self, attributes: &Attributes) -> InitialMode {
        let sets_xattrs = attributes.xattrs.iter().next().is_some();
        let needed = if sets_xattrs { 0o200 } else { 0 } | if self.verify { 0o400 } else { 0 };
        InitialMode::new(&attributes.metadata, attributes.preserve, self.default_modes, needed)
    }

    fn create<'t>(
        &self,
        Original { attributes, .. }: Original<'_>,
        target: Target<'t>,
        is_random: bool,
        turn: &Turn<'_>,
    ) -> Result<(Output<'t>, InitialMode)> {
        let mut initial = self.initial_mode(attributes);
        if initial.withheld != 0 && target.allows_final_mode(attributes) {
            initial = initial.withholding_nothing();
        }
        let mut output = target.create(self.engine, (initial.mode, is_random), turn)?;
        // A network client still has the answer from creating it. After a write, it would flush
        // the file and ask its server. A failure is met again later.
        if !attributes.preserve.needs_only_times() {
            output.created = output.created.or_else(|| output.stat().ok());
        }
        if let Some((dir, created)) = target.dir.zip(output.created) {
            dir.new_owner.get_or_init(|| (created.uid, created.gid));
        }
        Ok((output, initial))
    }

    fn write_staged(
        &self,
        original: Original<'_>,
        (target, mark): (Target<'_>, char),
        replaces: bool,
        turn: &Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let source = original.contents.metadata();
        if let Some(input) = original.contents.local().filter(|_| source.size >= WORTH_RESUMING)
            && target.mount_has(self.engine, Feature::RandomWrites)
            && let Some(partial) = Partial::lock(self.engine, target, mark)
        {
            let (output, bytes) = partial.fill(self.engine, input, |output, reached| {
                self.filler().transfer(input, (output, true), Some(reached), scratch)
            })?;
            let staged = Target { entry: partial.staged.entry(), ..target };
            let original = Original { is_resumable: true, ..original };
            let placed = self
                .finish(original, (output, staged), (InitialMode::default(), Some(bytes)), scratch)
                .and_then(|complete| {
                    partial.staged.put_in_place(source, replaces).map(|()| complete)
                });
            partial.conclude(placed.as_ref().err());
            return placed;
        }
        let staged = Staged::unique(target, mark);
        let target = Target { entry: staged.entry(), ..target };
        let (output, initial) = self.create(original, target, true, turn)?;
        self.fill_and_finish(original, (output, target), initial, scratch)
            .and_then(|complete| staged.put_in_place(source, replaces).map(|()| complete))
            .inspect_err(|_| staged.discard())
    }

    fn write_in_place(
        &self,
        original: Original<'_>,
        target: Target<'_>,
        existing: &Metadata,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, entry, follow) = (self.engine, target.entry, existing.is_symlink());
        let old = match follow.then(|| entry.stat(true)) {
            Some(Err(Errno::NOENT)) if self.creates_through_links => {
                let how = (OFlags::empty(), self.initial_mode(original.attributes).mode);
                let output = Output::create(engine, entry, how, None)?.examined()?;
                return self.fill_and_finish(
                    original,
                    (output, target),
                    InitialMode::default(),
                    scratch,
                );
            }
            Some(Err(Errno::NOENT)) => {
                return Err(entry.error(Operation::Create, Cause::DanglingLink));
            }
            Some(found) => found.map_err(|errno| entry.error(Operation::Create, errno))?,
            None => *existing,
        };
        let flags = if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        let empties = |old: &Metadata| old.kind == Kind::File && !self.attributes_only;
        // Object mounts open an existing file only to replace it, so there the names must decide
        // whether it is the source. Elsewhere the descriptor does, which no race can deceive.
        let needs_truncating_open =
            empties(&old) && !engine.dirs.mount_of(entry, &old).filesystem.is_posix();
        let opened = (!needs_truncating_open).then(|| Output::open(engine, entry, old.kind, flags));
        let opened = opened.transpose()?;
        let old = opened.as_ref().and_then(|output| output.existing).unwrap_or(old);
        let inode = opened.as_ref().map_or(entry.inode(follow), |output| Inode::Open(output.fd()));
        if self.may_be_source(original.contents, (entry, &old), scratch)? {
            let subject =
                Subject { entry, inode, initial: InitialMode::default(), may_have_acl: true };
            return Ok(original.attributes.apply(&engine.run, subject));
        }
        if empties(&old) {
            narrow_mode(inode, original.attributes, &old);
        }
        let output = match opened {
            Some(output) if empties(&old) => {
                sys::resize(output.fd(), 0)
                    .map_err(|errno| entry.error(Operation::Create, errno))?;
                output
            }
            Some(output) => output,
            None => Output::open(engine, entry, old.kind, flags | OFlags::TRUNC)?,
        };
        self.fill_and_finish(original, (output, target), InitialMode::default(), scratch)
    }

    /// Fails if `old` is the source. Says whether it might be and has all the source's bytes, in
    /// which case leaving its data alone is right either way.
    fn may_be_source(
        &self,
        source: &dyn Contents,
        (entry, old): (LocalEntry<'_>, &Metadata),
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let Engine { run, flow, overlap, .. } = self.engine;
        let Some(input) = source.local() else { return Ok(false) };
        match overlap.compare((input.entry, &input.metadata), (entry, old)) {
            Sameness::Same => Err(input.entry.error_to(entry, Operation::Copy, Cause::SameFile)),
            Sameness::MaybeLinked if old.kind == Kind::File && !self.attributes_only => {
                // What cannot be read is not the source, which can.
                let Ok(old) = Input::open(self.engine, entry, Kind::File, true) else {
                    return Ok(false);
                };
                let buffer = &mut scratch.buffer;
                let is_equal =
                    first_difference((run, flow), [source, &old], (u64::MAX, false), buffer)?
                        .is_none();
                let skipped = if is_equal { input.metadata.size } else { 0 };
                run.tally.bytes_found.add(skipped);
                run.tally.bytes.add(Step::Skip, skipped);
                Ok(is_equal)
            }
            _ => Ok(false),
        }
    }

    fn fill_and_finish(
        &self,
        original: Original<'_>,
        (output, target): (Output<'_>, Target<'_>),
        initial: InitialMode,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let fill = || self.filler().fill(original.contents, (&output, target), scratch);
        match (!self.attributes_only).then(fill).transpose() {
            Ok(bytes) => self.finish(original, (output, target), (initial, bytes), scratch),
            Err(error) => Err(abandon(output, initial, spoils(original, &error), error)),
        }
    }

    /// Checks a file that has all its data, gives it its attributes, flushes it and closes it.
    fn finish(
        &self,
        original: Original<'_>,
        (output, target): (Output<'_>, Target<'_>),
        (initial, bytes): (InitialMode, Option<Bytes>),
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, run, attributes) = (self.engine, &self.engine.run, original.attributes);
        let (entry, existing) = (output.entry, output.existing);
        // A device that is written to is not a copy, and keeps its own attributes.
        let is_copy = output.is_regular();
        // Behind FUSE, closing may be what uploads the file and stamps it.
        let is_made_by_close = || {
            let known = target.dir.filter(|_| existing.is_none()).map(|dir| dir.filesystem());
            is_copy
                && known
                    .unwrap_or_else(|| run.mounts.filesystem(output.on_device()))
                    .uploads_on_close()
        };
        let verifies = self.verify && bytes.is_some();
        let waits_for_close =
            (verifies || attributes.preserve.times != Keep::No) && is_made_by_close();
        let mut check = || {
            // A mixture of two states is worse than the old one.
            original.all_or_nothing.then(|| original.contents.check_unchanged()).transpose()?;
            let written =
                verifies.then(|| self.flush_to_verify(original.contents, &output)).transpose()?;
            if let Some(written) = written.filter(|_| !waits_for_close) {
                verify(engine, (entry, &written), original.contents, &mut scratch.buffer)?;
            }
            Ok(written)
        };
        let written = match check() {
            Ok(written) => written,
            Err(error) => {
                return Err(abandon(output, initial, fails_check(original, &error), error));
            }
        };
        let mut named = target.subject(attributes, initial);
        if existing.is_some() {
            (named.inode, named.may_have_acl) = (entry.inode(true), true);
        }
        let open = Subject { inode: Inode::Open(output.fd()), ..named };
        let mut complete = !is_copy
            || attributes.apply_all_but_times(run, open, output.created)
                & (waits_for_close || attributes.apply_times(run, open));
        let flushed = match (self.durable, original.all_or_nothing) {
            (false, _) => Ok(()),
            // Left for later, a crash could give the name to a file without data.
            (true, true) => sys::sync(output.fd()),
            (true, false) => engine.flusher.flush(&run.mounts, output.on_device()),
        };
        // Pipes and terminals have nothing to flush.
        if let Some(errno) = flushed.err().filter(|&errno| is_copy || errno != Errno::INVAL) {
            output.discard();
            return Err(entry.error(Operation::Flush, errno));
        }
        output.close()?;
        if waits_for_close {
            if let Some(written) = written {
                verify(engine, (entry, &written), original.contents, &mut scratch.buffer)
                    .inspect_err(|error| {
                        _ = fails_check(original, error).then(|| discard(entry, existing))
                    })?;
            }
            complete &= attributes.apply_times(run, named);
        }
        bytes.inspect(|&bytes| run.emit(Event::Copied { destination: entry.public(), bytes }));
        Ok(complete)
    }

    /// Writes a file out, so that it can be read back. Returns its metadata.
    fn flush_to_verify(&self, source: &dyn Contents, output: &Output<'_>) -> Result<Metadata> {
        let entry = output.entry;
        let written =
            sys::stat(output.fd()).map_err(|errno| entry.error(Operation::Verify, errno))?;
        if ![written.kind, source.metadata().kind]
            .iter()
            .all(|it| matches!(it, Kind::File | Kind::BlockDevice))
        {
            let cause = Cause::Invalid("pipes and character devices cannot be read again");
            return Err(entry.error(Operation::Verify, cause));
        }
        sys::sync(output.fd()).map_err(|errno| entry.error(Operation::Flush, errno))?;
        Ok(written)
    }
}

/// Whether a copy that has met `error` must go. What could be read from a failing source is worth
/// having. The start of a file that was cut off would only pass for a newer copy.
fn spoils(original: Original<'_>, error: &Error) -> bool {
    if *error.cause() == Cause::Stopped {
        return !original.is_resumable;
    }
    original.all_or_nothing
        || *error.cause() == Cause::Mismatch
        || matches!(error.operation(), Operation::Share | Operation::Flush)
        || means_full(error)
}

/// The same for an error in checking a whole copy. One that cannot be read back goes. One whose
/// check could not begin stays, since it may be the only one, as from a pipe.
fn fails_check(original: Original<'_>, error: &Error) -> bool {
    spoils(original, error)
        || error.operation() != Operation::Verify && *error.cause() != Cause::Stopped
}

fn abandon(output: Output<'_>, initial: InitialMode, is_spoilt: bool, error: Error) -> Error {
    if is_spoilt {
        output.discard();
    } else if initial.early != 0 {
        // A copy that is left without its attributes will not stay behind a private directory.
        let _ = Inode::Open(output.fd()).set_mode(initial.mode & !initial.early);
    }
    error
}
