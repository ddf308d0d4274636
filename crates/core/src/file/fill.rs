//! Putting the data into a file that the writer has opened.

use std::sync::atomic::AtomicU64;

use super::contents::stream;
use super::download::{WORTH_SCATTERING, download};
use super::patch::patch;
use super::receiver::Receiver;
use super::{Contents, Input, Output, Scratch, Target};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::feature::{Feature, Topic};
use crate::metadata::Metadata;
use crate::range::{BLOCK, DataOptions, FilePair, Helpers, Reflink, Sparse, Transfer, runs};
use crate::report::Bytes;
use crate::run::{ByteCounter, Step};
use crate::sys::{self, Errno};

/// Finds other processes that can copy some of a large file's ranges.
pub trait FindHelpers: Sync {
    /// The processes that would help to copy `input` to `output`, or `None` to copy it alone.
    fn helpers<'a>(
        &'a self,
        engine: &'a Engine<'a>,
        input: &Input<'_>,
        output: &'a Output<'_>,
        options: DataOptions,
    ) -> Option<Box<dyn Helpers + 'a>>;
}

pub(super) struct Filler<'a> {
    pub engine: &'a Engine<'a>,
    pub helpers: Option<&'a dyn FindHelpers>,
    pub data: DataOptions,
}

impl Filler<'_> {
    pub fn fill(
        &self,
        source: &dyn Contents,
        (output, target): (&Output<'_>, Target<'_>),
        scratch: &mut Scratch,
    ) -> Result<Bytes> {
        let Metadata { size, allocated, .. } = *source.metadata();
        let may_leave_gaps = match self.data.sparse {
            Sparse::Never => false,
            // An object has no map of holes, so its zeros are taken for them.
            Sparse::Auto => size > BLOCK && (allocated < size || source.object().is_some()),
            _ => true,
        };
        let has = |feature| target.mount_has(self.engine, feature);
        if let Some(object) = source.object()
            && size > WORTH_SCATTERING
            && has(Feature::RandomWrites)
            && output.entry.final_name.is_some()
        {
            return download(self.engine, (object, size), (output, self.data), &0.into());
        }
        // Only a file with gaps is worth the trial. Any other is written in order as it is.
        let seeks = output.is_regular() && (!may_leave_gaps || has(Feature::RandomWrites));
        match (source.local(), source.far()) {
            (Some(input), _) => self.transfer(input, (output, seeks), None, scratch),
            (_, Some(far)) => {
                self.receiver(output, seeks, None).receive((source, far), &0.into(), scratch)
            }
            _ => self.receive(source, output, seeks && may_leave_gaps, scratch),
        }
    }

    pub fn receiver<'r>(
        &'r self,
        output: &'r Output<'r>,
        seeks: bool,
        old: Option<&'r dyn Contents>,
    ) -> Receiver<'r> {
        Receiver { engine: self.engine, output, data: self.data, seeks, old, is_in_place: false }
    }

    /// Like [`Self::fill`], but shares the blocks of `basis` that the source still has.
    pub fn fill_from(
        &self,
        source: &dyn Contents,
        basis: &dyn Contents,
        (output, target): (&Output<'_>, Target<'_>),
        scratch: &mut Scratch,
    ) -> Result<Bytes> {
        if let Some(far) = source.far() {
            let seeks = target.mount_has(self.engine, Feature::RandomWrites);
            return self.receiver(output, seeks, Some(basis)).receive(
                (source, far),
                &0.into(),
                scratch,
            );
        }
        let share = |file: &dyn Contents| match file.local() {
            Some(input) if self.data.reflink != Reflink::Never => {
                sys::clone_file(input.open_file().0, output.fd())
            }
            _ => Err(Errno::XDEV),
        };
        // A source that can be shared itself need not even be read.
        if share(source).is_err() {
            match share(basis) {
                Ok(()) => {
                    let files = [source, basis];
                    let bytes =
                        patch(self.engine, files, (output, Step::Share), &mut scratch.buffer)?;
                    return basis.check_unchanged().map(|()| bytes);
                }
                Err(_) => self.engine.run.notice(Topic::EarlierNotShared, output.entry.public()),
            }
        }
        // A clone that failed may have left anything, and the steps expect an empty file.
        sys::resize(output.fd(), 0)
            .map_err(|errno| output.entry.error(Operation::Resize, errno))?;
        self.fill(source, (output, target), scratch)
    }

    /// Copies a local file by the four steps. With `reached`, it goes on from there.
    pub fn transfer(
        &self,
        input: &Input<'_>,
        (output, seekable): (&Output<'_>, bool),
        reached: Option<&AtomicU64>,
        Scratch { buffer, route }: &mut Scratch,
    ) -> Result<Bytes> {
        let Engine { run, flow, .. } = self.engine;
        let files = FilePair {
            seekable,
            ..FilePair::new(run, input.open_file(), output.on_device(), route)
        };
        let helpers = self.helpers.and_then(|it| it.helpers(self.engine, input, output, self.data));
        let transfer = Transfer::new(run, flow, files, self.data).with_helpers(helpers.as_deref());
        let copied = match reached {
            Some(reached) => transfer.resume(reached, buffer),
            None => transfer.whole(buffer),
        };
        copied.map_err(|fault| fault.at(|| input.entry.path(), || output.entry.path()))
    }

    /// Streams a file that can only be read, in order. With `makes_holes`, zeros are left out.
    fn receive(
        &self,
        source: &dyn Contents,
        output: &Output<'_>,
        makes_holes: bool,
        scratch: &mut Scratch,
    ) -> Result<Bytes> {
        let Engine { run, flow, .. } = self.engine;
        let (bytes, size) = (ByteCounter::default(), source.metadata().size);
        let failed = |errno| output.entry.error(Operation::Write, errno);
        run.tally.bytes_found.add(size);
        let end = stream((run, flow), (source, size), &mut scratch.buffer, |data, mut at| {
            for (is_zero, data) in runs(data, at) {
                let step = if is_zero && makes_holes { Step::Skip } else { Step::Stream };
                if step == Step::Stream {
                    sys::write_all_at(output.fd(), data, at).map_err(failed)?;
                }
                [&bytes, &run.tally.bytes]
                    .iter()
                    .for_each(|count| count.add(step, data.len() as u64));
                at += data.len() as u64;
            }
            Ok(true)
        })?;
        if end < size {
            return Err(source.entry().error(Operation::Read, Cause::Changed));
        }
        if makes_holes {
            sys::resize(output.fd(), size).map_err(failed)?;
        }
        Ok(bytes.get())
    }
}
