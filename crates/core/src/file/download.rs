//! Writing an object of a bucket, whose ranges arrive in any order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::Release};
use std::sync::{Mutex, OnceLock};

use super::{Input, Object, Output, Sink, read_fully};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::lock::lock;
use crate::metadata::Kind;
use crate::range::{DataOptions, Sparse, runs};
use crate::report::Bytes;
use crate::run::{ByteCounter, Step};
use crate::sys;

/// A smaller object is read in one piece, and is not worth a trial of the destination.
pub(super) const WORTH_SCATTERING: u64 = 64 << 10;

struct Download<'a> {
    engine: &'a Engine<'a>,
    output: &'a Output<'a>,
    size: u64,
    makes_holes: bool,
    reached: &'a AtomicU64,
    bytes: ByteCounter,
    /// Writes to one file take turns, and in the kernel they would spin while they wait.
    turn: Mutex<()>,
    read_back: OnceLock<Result<Input<'a>>>,
}

/// Writes `object` from `reached` on, and raises that as it goes. The output has its full size from
/// the start, so it must be staged.
pub(super) fn download(
    engine: &Engine<'_>,
    (object, size): (&dyn Object, u64),
    (output, data): (&Output<'_>, DataOptions),
    reached: &AtomicU64,
) -> Result<Bytes> {
    let (makes_holes, (bytes, turn, read_back)) =
        (data.sparse != Sparse::Never, Default::default());
    let file = Download { engine, output, size, makes_holes, reached, bytes, turn, read_back };
    let present = reached.load(Relaxed);
    engine.run.tally.bytes_found.add(size);
    file.count(Step::Skip, present);
    file.resize(size)?;
    object.download(&file, present).map(|()| file.bytes.get())
}

impl Download<'_> {
    fn count(&self, step: Step, len: u64) {
        [&self.bytes, &self.engine.run.tally.bytes].iter().for_each(|it| it.add(step, len));
    }

    fn resize(&self, size: u64) -> Result<()> {
        sys::resize(self.output.fd(), size)
            .map_err(|e| self.output.entry.error(Operation::Resize, e))
    }
}

impl Sink for Download<'_> {
    fn write_at(&self, data: &[u8], mut offset: u64) -> Result<()> {
        self.engine.flow.pace(&self.engine.run, data.len() as u64);
        // Zeros have crossed the network like any other byte.
        self.count(Step::Stream, data.len() as u64);
        let _turn = lock(&self.turn);
        for (is_zero, data) in runs(data, offset) {
            if !(is_zero && self.makes_holes) {
                sys::write_all_at(self.output.fd(), data, offset)
                    .map_err(|errno| self.output.entry.error(Operation::Write, errno))?;
            }
            offset += data.len() as u64;
        }
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let entry = self.output.entry;
        let input =
            self.read_back.get_or_init(|| Input::open(self.engine, entry, Kind::File, false));
        match read_fully(input.as_ref().map_err(Clone::clone)?, buffer, offset)? == buffer.len() {
            true => Ok(()),
            false => Err(entry.error(Operation::Verify, Cause::Changed)),
        }
    }

    fn reach(&self, offset: u64) {
        self.reached.store(offset, Release);
    }

    fn clear(&self) -> Result<()> {
        self.reach(0);
        self.engine.run.tally.bytes_found.add(self.size);
        self.resize(0).and_then(|()| self.resize(self.size))
    }
}
