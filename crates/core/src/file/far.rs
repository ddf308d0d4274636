//! Comparing and reading a file of another host, piece by piece.

use std::ops::Range;

use super::{Contents, FarFile, Piece, Wanted, next_data, read_fully};
use crate::error::{Cause, Operation, Result};
use crate::run::{Run, Step};

/// What is compared or zeroed at a time.
pub(super) const CHUNK: u64 = 1 << 20;

pub(super) fn check_running(run: &Run<'_>, file: &dyn Contents) -> Result<()> {
    run.pulse();
    if run.is_stopped() { Err(file.entry().error(Operation::Read, Cause::Stopped)) } else { Ok(()) }
}

/// The first offset below `limit` at which a far file and `other` differ, or at which only one has
/// ended. What is equal is known so by its hashes, and does not cross the link.
pub(super) fn first_difference(
    run: &Run<'_>,
    (file, far): (&dyn Contents, &dyn FarFile),
    other: &dyn Contents,
    (limit, counted): (u64, bool),
) -> Result<Option<u64>> {
    let sizes = [file, other].map(|file| file.metadata().size);
    let (end, mut at, mut found, mut own) =
        (sizes[0].min(sizes[1]).min(limit), 0, None, Vec::new());
    let mut compare = |data: Option<&[u8]>, range: Range<u64>| -> Result<Option<u64>> {
        own.resize((range.end - range.start) as usize, 0);
        let len = read_fully(other, &mut own, range.start)?;
        let same = match data {
            Some(data) if *data == own[..len] => len,
            Some(data) => data.iter().zip(&own[..len]).take_while(|(a, b)| a == b).count(),
            None => own[..len].iter().take_while(|&&byte| byte == 0).count(),
        };
        Ok((same < own.len()).then_some(range.start + same as u64))
    };
    far.pieces(Wanted { range: 0..end, old: Some(other), is_aligned: true }, &mut |piece| {
        let next = at + piece.len();
        let step = if let Piece::Data(_) = piece { Step::Stream } else { Step::Skip };
        match piece {
            Piece::Data(data) => found = compare(Some(data), at..next)?,
            Piece::Hole(_) => {
                let mut offset = next_data(other, at);
                while offset < next && found.is_none() {
                    found = compare(None, offset..next.min(offset + CHUNK))?;
                    offset = next_data(other, offset + CHUNK);
                    check_running(run, file)?;
                }
            }
            Piece::Old(_) => {}
        }
        run.tally.bytes.add(step, if counted { next - at } else { 0 });
        at = next;
        check_running(run, file).map(|()| found.is_none())
    })?;
    Ok(found.or((end < limit && sizes[0] != sizes[1]).then_some(end)))
}

/// Shows `each` all the bytes of a far file below `limit`, zeros too.
pub(super) fn stream(
    far: &dyn FarFile,
    limit: u64,
    mut each: impl FnMut(&[u8], u64) -> Result<bool>,
) -> Result<u64> {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let mut at = 0;
    far.pieces(Wanted { range: 0..limit, old: None, is_aligned: true }, &mut |piece| {
        let end = at + piece.len();
        while at < end {
            let data = if let Piece::Data(data) = piece {
                data
            } else {
                &ZEROS[..ZEROS.len().min((end - at) as usize)]
            };
            if !each(data, at)? {
                return Ok(false);
            }
            at += data.len() as u64;
        }
        Ok(true)
    })?;
    Ok(at)
}
