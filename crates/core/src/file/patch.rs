//! Turning an old version of a file into the new one, by writing only the blocks that differ.

use super::far::check_running;
use super::{Contents, Output};
use super::{next_data, read_fully};
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::range::{BLOCK, Buffer};
use crate::report::Bytes;
use crate::run::{ByteCounter, Step};
use crate::sys;

/// What is read from each file at a time.
const CHUNK: u64 = 1 << 20;

/// Makes `output`, which holds what `old` does, equal to `source`. The bytes that stay count as
/// having taken the step `kept`.
pub(super) fn patch(
    Engine { run, flow, .. }: &Engine<'_>,
    [source, old]: [&dyn Contents; 2],
    (output, kept): (&Output<'_>, Step),
    buffer: &mut Buffer,
) -> Result<Bytes> {
    let (bytes, size) = (ByteCounter::default(), source.metadata().size);
    let count = |step, len| [&bytes, &run.tally.bytes].iter().for_each(|it| it.add(step, len));
    let failed = |errno| output.entry.error(Operation::Write, errno);
    run.tally.bytes_found.add(size);
    let mut at = 0;
    while at < size {
        let start = next_data(source, at).min(next_data(old, at)).min(size);
        count(Step::Skip, start - at);
        let both = flow.buffers.take(buffer, 2 * flow.allowance(CHUNK.min(size - start)));
        let (new, before) = both.split_at_mut(both.len() / 2);
        let booking = flow.book(run, new.len() as u64);
        check_running(run, source)?;
        if read_fully(source, new, start)? < new.len() {
            return Err(source.entry().error(Operation::Read, Cause::Changed));
        }
        // Past its old end, the output reads as zeros once it has its size.
        let len = read_fully(old, before, start)?;
        before[len..].fill(0);
        flow.settle(run, booking, new.len() as u64);
        let blocks = new.chunks(BLOCK as usize).zip(before.chunks(BLOCK as usize));
        let differs: Vec<bool> = blocks.map(|(new, before)| new != before).collect();
        let mut rest = &new[..];
        at = start;
        for blocks in differs.chunk_by(|a, b| a == b) {
            let data;
            (data, rest) = rest.split_at(rest.len().min(blocks.len() * BLOCK as usize));
            if blocks[0] {
                sys::write_all_at(output.fd(), data, at).map_err(failed)?;
            }
            count(if blocks[0] { Step::Stream } else { kept }, data.len() as u64);
            at += data.len() as u64;
        }
    }
    sys::resize(output.fd(), size).map_err(failed)?;
    Ok(bytes.get())
}
