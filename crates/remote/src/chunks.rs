//! Cutting a file where its contents say, so that data which has shifted gives the same chunks.

use std::ops::Range;

use fastcdc::v2020::FastCDC;
use offcopy_core::unstable::end::Contents;
use offcopy_core::unstable::remote::{next_extent, read_fully};
use offcopy_core::{Cause, Error, Operation};

pub type Hash = [u8; 16];

/// Smaller chunks send less of an edit, and more hashes.
pub const SMALLEST_AVERAGE: u32 = 8 << 10;
pub const LARGEST_AVERAGE: u32 = 256 << 10;
/// How many chunks a file has, about, until they have their largest size.
const CHUNKS: u64 = 1 << 17;
/// What is read at a time: a few of the longest chunks.
const BUFFER: u64 = 16 * LARGEST_AVERAGE as u64;

pub fn hash(data: &[u8]) -> Hash {
    let hash = blake3::hash(data);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

/// The average size of the chunks of a file of this size.
pub fn average_for(size: u64) -> u32 {
    (size / CHUNKS).next_power_of_two().clamp(SMALLEST_AVERAGE.into(), LARGEST_AVERAGE.into())
        as u32
}

/// Shows `each` the chunks of the data in a range, in order, while it returns `true`. Holes have none.
pub fn cut(
    file: &dyn Contents,
    mut range: Range<u64>,
    average: u32,
    mut each: impl FnMut(Range<u64>, Hash) -> bool,
) -> Result<(), Error> {
    let mut buffer =
        vec![0; BUFFER.min(16 * u64::from(average)).min(range.end - range.start) as usize];
    let average = average as usize;
    while let extent = next_extent(file, range.clone())
        && !extent.is_empty()
    {
        let len = (extent.end - extent.start).min(buffer.len() as u64) as usize;
        if read_fully(file, &mut buffer[..len], extent.start)? < len {
            return Err(Error::new(Operation::Read, file.entry().path(), Cause::Changed));
        }
        let goes_on = extent.start + (len as u64) < extent.end;
        for chunk in FastCDC::new(&buffer[..len], average / 4, average, average * 4) {
            let end = chunk.offset + chunk.length;
            // The buffer's end is no cut of the file's own.
            if goes_on && end == len {
                break;
            }
            range.start = extent.start + end as u64;
            if !each(
                extent.start + chunk.offset as u64..range.start,
                hash(&buffer[chunk.offset..end]),
            ) {
                return Ok(());
            }
        }
    }
    Ok(())
}
