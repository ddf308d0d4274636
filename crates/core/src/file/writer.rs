//! Writing one regular file: create, data, attributes, flush, close and rename, in that order.

use super::download::download;
use super::fill::{Filler, FindHelpers};
use super::original::{Original, abandon, spoils};
use super::patch::patch;
use super::placement::narrow_mode;
use super::receiver::Receiver;
use super::resume::{Partial, WORTH_RESUMING};
use super::{
    Attributes, Contents, InitialMode, Input, Output, Placement, Scratch, Staged, Subject, Target,
    first_difference,
};
use crate::dir::{LocalEntry, Sameness, Turn};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::feature::Feature;
use crate::metadata::{Kind, Metadata};
use crate::range::{DataOptions, Reflink};
use crate::run::Step;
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
    /// Keeps a copy of a source that was only appended to while it was read.
    pub takes_prefixes: bool,
    /// An older version of the file, whose blocks are shared where they are still right.
    pub basis: Option<&'a dyn Contents>,
    /// Gives a notice if the source's blocks cannot be shared.
    pub is_clone: bool,
}

impl<'a> Writer<'a> {
    pub fn new(engine: &'a Engine<'a>, data: DataOptions) -> Self {
        let (attributes_only, default_modes, creates_through_links, verify, durable) =
            Default::default();
        let (helpers, takes_prefixes, basis, is_clone) = Default::default();
        Self {
            engine,
            helpers,
            data,
            attributes_only,
            default_modes,
            creates_through_links,
            verify,
            durable,
            takes_prefixes,
            basis,
            is_clone,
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
        let original = Original {
            contents,
            attributes,
            all_or_nothing,
            is_resumable: false,
            is_update: false,
        };
        let (placement, mark) = self.prepare(target, placement)?;
        if let Placement::InPlace(existing) = placement {
            turn.release();
            return self.write_in_place(original, target, existing, scratch);
        }
        let source = contents.metadata();
        let is_small = source.kind == Kind::File && source.size < SMALL_FILE;
        let seat = target
            .dir
            .filter(|_| is_small && !self.is_clone && self.data.reflink != Reflink::Always);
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

    /// Makes the regular file `old` equal to a source, writing only the blocks that differ where
    /// it can be read and written at any offset.
    pub fn update_in_place(
        &self,
        (contents, attributes): (&dyn Contents, &Attributes),
        (target, old): (Target<'_>, &Metadata),
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, entry) = (self.engine, target.entry);
        let original = Original {
            contents,
            attributes,
            all_or_nothing: false,
            is_resumable: false,
            is_update: true,
        };
        let can_patch = target.mount_has(engine, Feature::RandomWrites);
        let Some(before) =
            can_patch.then(|| Input::open(engine, entry, Kind::File, false).ok()).flatten()
        else {
            return self.write_in_place(original, target, old, scratch);
        };
        let output = Output::open(engine, entry, Kind::File, OFlags::NOFOLLOW)?;
        if !output
            .existing
            .is_some_and(|it| it.kind == Kind::File && it.size == before.metadata.size)
        {
            return Err(entry.error(Operation::Create, Cause::Changed));
        }
        narrow_mode(Inode::Open(output.fd()), attributes, old);
        let filler = self.filler();
        let bytes = match contents.far() {
            Some(far) => {
                Receiver { is_in_place: true, ..filler.receiver(&output, true, Some(&before)) }
                    .receive((contents, far), &0.into(), scratch)?
            }
            None => patch(engine, [contents, &before], (&output, Step::Skip), &mut scratch.buffer)?,
        };
        self.finish(original, (output, target), (InitialMode::default(), Some(bytes)), scratch)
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

    fn initial_mode(&self, original: Original<'_>, target: Target<'_>) -> InitialMode {
        let (attributes, reads_back) =
            (original.attributes, self.verify || original.contents.object().is_some());
        let sets_xattrs = attributes.xattrs.iter().next().is_some();
        let needed = if sets_xattrs { 0o200 } else { 0 } | if reads_back { 0o400 } else { 0 };
        target.initial_mode(attributes, self.default_modes, needed)
    }

    fn create<'t>(
        &self,
        original @ Original { attributes, .. }: Original<'_>,
        target: Target<'t>,
        is_random: bool,
        turn: &Turn<'_>,
    ) -> Result<(Output<'t>, InitialMode)> {
        let mut initial = self.initial_mode(original, target);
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
        let (contents, filler) = (original.contents, self.filler());
        if source.size >= WORTH_RESUMING
            && (contents.far().is_some()
                || contents.object().is_some()
                || contents.local().is_some() && self.basis.is_none())
            && target.mount_has(self.engine, Feature::RandomWrites)
            && let Some(partial) = Partial::lock(self.engine, target, mark)
        {
            let copy =
                |output: &Output<'_>, reached: &_| match (contents.local(), contents.object()) {
                    (Some(input), _) => {
                        filler.transfer(input, (output, true), Some(reached), scratch)
                    }
                    (_, Some(object)) => {
                        download(self.engine, (object, source.size), (output, self.data), reached)
                    }
                    _ => {
                        let far = contents.far().expect("it is local, an object or far");
                        filler.receiver(output, true, self.basis).receive(
                            (contents, far),
                            reached,
                            scratch,
                        )
                    }
                };
            let (output, bytes) = partial.fill(self.engine, contents, copy)?;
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
                let how = (OFlags::empty(), self.initial_mode(original, target).mode);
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
        let fill = || match self.basis {
            Some(basis) => {
                self.filler().fill_from(original.contents, basis, (&output, target), scratch)
            }
            None => self.filler().fill(original.contents, (&output, target), scratch),
        };
        match (!self.attributes_only).then(fill).transpose() {
            Ok(bytes) => self.finish(original, (output, target), (initial, bytes), scratch),
            Err(error) => Err(abandon(output, initial, spoils(original, &error), error)),
        }
    }
}
