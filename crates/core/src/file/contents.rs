//! Reading files that may be on another host: comparing two, and streaming one.

use std::os::fd::AsFd;

use super::{Contents, Input};
use crate::error::{Cause, Operation, Result};
use crate::range::{Buffer, Compared, Comparison, Flow};
use crate::run::{Run, Step};

/// What is read at a time from a file that is not local.
const CHUNK: u64 = 1 << 20;

fn compared<'a>(input: &'a Input<'_>) -> Compared<'a> {
    Compared { entry: input.entry.public(), fd: input.fd.as_fd(), metadata: &input.metadata }
}

/// Shows `each` the pieces of a file below `limit` and their offsets, until it returns `false`.
/// Returns how far it came.
pub(super) fn stream(
    (run, flow): (&Run<'_>, &Flow),
    (file, limit): (&dyn Contents, u64),
    buffer: &mut Buffer,
    mut each: impl FnMut(&[u8], u64) -> Result<bool>,
) -> Result<u64> {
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
    let (mut found, mut other) = (None, Vec::new());
    let end = stream((run, flow), (first, limit), buffer, |data, at| {
        run.tally.bytes.add(Step::Stream, if counted { data.len() as u64 } else { 0 });
        other.resize(data.len(), 0);
        let mut len = 0;
        while len < data.len()
            && let more @ 1.. = second.read_at(&mut other[len..], at + len as u64)?
        {
            len += more;
        }
        if data != &other[..len] {
            let same = data.iter().zip(&other[..len]).take_while(|(a, b)| a == b).count();
            found = Some(at + same as u64);
        }
        Ok(found.is_none())
    })?;
    let goes_on = found.is_none() && end < limit && second.read_at(&mut [0], end)? > 0;
    Ok(found.or(goes_on.then_some(end)))
}
