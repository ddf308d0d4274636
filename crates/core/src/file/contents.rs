//! Reading files that may be on another host: comparing two, and streaming one.

use std::os::fd::AsFd;

use super::{Contents, Input, far, next_data, read_fully};
use crate::error::{Cause, Operation, Result};
use crate::metadata::Kind;
use crate::range::{Buffer, Compared, Comparison, Flow};
use crate::run::{Run, Step};
use crate::sys;

/// What is read at a time from a file that is not local.
const CHUNK: u64 = 1 << 20;

fn compared<'a>(input: &'a Input<'_>) -> Compared<'a> {
    Compared { entry: input.entry.public(), fd: input.fd.as_fd(), metadata: &input.metadata }
}

/// Shows `each` the pieces of a file below `limit` and their offsets, until it returns `false`.
/// Returns how far it came.
pub(crate) fn stream(
    (run, flow): (&Run<'_>, &Flow),
    (file, limit): (&dyn Contents, u64),
    buffer: &mut Buffer,
    mut each: impl FnMut(&[u8], u64) -> Result<bool>,
) -> Result<u64> {
    if let Some(far) = file.far() {
        return far::stream(far, limit.min(file.metadata().size), each);
    }
    let mut at = 0;
    loop {
        let data = flow.buffers.take(buffer, flow.allowance(CHUNK.min(limit - at)));
        let booking = flow.book(run, data.len() as u64);
        run.pulse();
        if run.is_stopped() {
            return Err(file.entry().error(Operation::Read, Cause::Stopped));
        }
        let len = if data.is_empty() { 0 } else { file.read_at(data, at)? };
        flow.settle(run, booking, len as u64);
        if len == 0 || !each(&data[..len], at)? {
            return Ok(at);
        }
        at += len as u64;
    }
}

/// The first offset below `limit` at which two files differ, or at which only one has ended.
/// With `counted`, reading them is the job's own work, and counts as streamed.
pub(crate) fn first_difference(
    (run, flow): (&Run<'_>, &Flow),
    [first, second]: [&dyn Contents; 2],
    (limit, counted): (u64, bool),
    buffer: &mut Buffer,
) -> Result<Option<u64>> {
    if let Some((first, second)) = first.local().zip(second.local()) {
        let files = [compared(first), compared(second)];
        return Comparison { run, flow, files, counted }.first_difference(limit, buffer);
    }
    for (file, other) in [(first, second), (second, first)] {
        if let Some(far) = file.far() {
            return far::first_difference(run, (file, far), other, (limit, counted));
        }
    }
    let (mut found, mut other) = (None, Vec::new());
    let end = stream((run, flow), (first, limit), buffer, |data, at| {
        run.tally.bytes.add(Step::Stream, if counted { data.len() as u64 } else { 0 });
        other.resize(data.len(), 0);
        let len = read_fully(second, &mut other, at)?;
        if data != &other[..len] {
            let same = data.iter().zip(&other[..len]).take_while(|(a, b)| a == b).count();
            found = Some(at + same as u64);
        }
        Ok(found.is_none())
    })?;
    let goes_on = found.is_none() && end < limit && second.read_at(&mut [0], end)? > 0;
    Ok(found.or(goes_on.then_some(end)))
}

/// Like [`first_difference`], but takes the word of the filesystems where both report a hole.
pub(crate) fn first_difference_in_data(
    (run, flow): (&Run<'_>, &Flow),
    files: [&dyn Contents; 2],
    (limit, counted): (u64, bool),
    buffer: &mut Buffer,
) -> Result<Option<u64>> {
    let size = files[0].metadata().size;
    let is_sparse = |it: &&Input<'_>| {
        it.metadata.kind == Kind::File && it.metadata.size == size && it.metadata.allocated < size
    };
    let [Some(first), Some(second)] = files.map(|file| file.local().filter(is_sparse)) else {
        return first_difference((run, flow), files, (limit, counted), buffer);
    };
    let comparison = Comparison { run, flow, files: [compared(first), compared(second)], counted };
    let mut at = 0;
    while at < size {
        let start = next_data(first, at).min(next_data(second, at)).min(size);
        run.tally.bytes.add(Step::Skip, if counted { start - at } else { 0 });
        let hole = |it: &Input<'_>| sys::next_hole(it.fd.as_fd(), start).unwrap_or(size);
        at = hole(first).max(hole(second)).max(start + 1).min(size);
        if let Some(offset) = comparison.scan(start..at, buffer)? {
            return Ok(Some(offset));
        }
    }
    Ok(None)
}
