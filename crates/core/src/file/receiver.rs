//! Writing a file of another host, piece by piece.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::Release};

use super::far::{CHUNK, check_running};
use super::{Contents, FarFile, Output, Piece, Scratch, Wanted, next_data};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::range::{DataOptions, FilePair, Flow, Sparse, Transfer, runs};
use crate::report::Bytes;
use crate::run::{ByteCounter, Settings, Step};
use crate::sys;

/// Where a far file goes.
pub(super) struct Receiver<'a> {
    pub engine: &'a Engine<'a>,
    pub output: &'a Output<'a>,
    pub data: DataOptions,
    /// Whether the output can have gaps.
    pub seeks: bool,
    /// An older version. With `is_in_place` it is the output itself.
    pub old: Option<&'a dyn Contents>,
    pub is_in_place: bool,
}

impl Receiver<'_> {
    /// Writes the file from `reached` on, and raises that as it goes.
    pub fn receive(
        &self,
        (source, far): (&dyn Contents, &dyn FarFile),
        reached: &AtomicU64,
        scratch: &mut Scratch,
    ) -> Result<Bytes> {
        let (Engine { run, flow, .. }, output) = (self.engine, self.output);
        let (bytes, size, mut at) =
            (ByteCounter::default(), source.metadata().size, reached.load(Relaxed));
        let count = |step, len| [&bytes, &run.tally.bytes].iter().for_each(|it| it.add(step, len));
        let write = |data: &[u8], at| {
            sys::write_all_at(output.fd(), data, at)
                .map_err(|errno| output.entry.error(Operation::Write, errno))
        };
        let leaves_gaps = self.seeks && self.data.sparse != Sparse::Never;
        let finds_zeros = leaves_gaps && !self.is_in_place && self.data.sparse != Sparse::Auto;
        let (old, mut reused) =
            (self.old.filter(|old| self.seeks && old.local().is_some()), Bytes::default());
        run.tally.bytes_found.add(size);
        count(Step::Skip, at);
        // The count of blocks cannot tell: it may have fallen since the file was opened, as when
        // XFS gives back what it had allocated ahead.
        let mut ends_in_hole = false;
        let wanted = Wanted { range: at..size, old, is_aligned: self.is_in_place };
        far.pieces(wanted, &mut |piece| {
            let end = at + piece.len();
            ends_in_hole = matches!(piece, Piece::Hole(_));
            match piece {
                Piece::Data(data) => {
                    let booking = flow.book(run, data.len() as u64);
                    let mut offset = at;
                    let whole = (!finds_zeros).then_some((false, data));
                    for (is_zero, data) in whole
                        .into_iter()
                        .chain(runs(&data[..if finds_zeros { data.len() } else { 0 }], at))
                    {
                        (!is_zero).then(|| write(data, offset)).transpose()?;
                        offset += data.len() as u64;
                    }
                    count(Step::Stream, data.len() as u64);
                    flow.settle(run, booking, data.len() as u64);
                }
                Piece::Hole(len) => {
                    let dirty = |at| match self.old.filter(|_| self.is_in_place) {
                        _ if !leaves_gaps => at,
                        Some(old) => next_data(old, at),
                        None => end,
                    };
                    let mut offset = dirty(at);
                    while offset < end && !run.is_stopped() {
                        let zeros = flow.buffers.take(&mut scratch.buffer, CHUNK.min(end - offset));
                        zeros.fill(0);
                        write(zeros, offset)?;
                        offset = dirty(offset + zeros.len() as u64);
                    }
                    count(Step::Skip, len);
                }
                Piece::Old(range) if self.is_in_place => count(Step::Skip, range.end - range.start),
                Piece::Old(range) => reused += self.reuse(range, at, scratch)?,
            }
            check_running(run, source)?;
            at = end;
            // A record may only vouch for what the file's size covers, which a gap does not raise.
            if !ends_in_hole && !finds_zeros {
                reached.store(at, Release);
            }
            Ok(true)
        })?;
        if self.is_in_place || finds_zeros || ends_in_hole {
            sys::resize(output.fd(), size)
                .map_err(|errno| output.entry.error(Operation::Resize, errno))?;
        }
        if reused.total() > 0 {
            old.map(Contents::check_unchanged).transpose()?;
        }
        reused += bytes.get();
        Ok(reused)
    }

    /// Copies a range of the old version by the four steps. The limit on the rate is for the link.
    fn reuse(
        &self,
        range: Range<u64>,
        at: u64,
        Scratch { buffer, route }: &mut Scratch,
    ) -> Result<Bytes> {
        let (run, output) = (&self.engine.run, self.output);
        let old = self
            .old
            .and_then(Contents::local)
            .expect("only a local file is offered as the old one");
        let flow = Flow::new(&Settings { bandwidth: None, ..run.settings.clone() });
        let files = FilePair::new(run, old.open_file(), output.on_device(), route);
        run.tally.bytes_handed_over.add(range.end - range.start);
        let copied = Transfer::new(run, &flow, files, self.data).part(range, at, buffer);
        copied.map_err(|fault| fault.at(|| old.entry.path(), || output.entry.path()))
    }
}
