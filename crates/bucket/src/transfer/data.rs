//! What an upload is made of.

use std::ops::Range;

use offcopy_core::unstable::end::{Contents, read_fully};
use offcopy_core::{Cause, Error, Operation};

use super::reader::Reader;
use crate::client::Fill;
use crate::failure::Result;
use crate::object::Head;

/// What is read at a time, and the size up to which an object is held in memory.
pub(super) const CHUNK: u64 = 64 << 10;

/// Cuts `size` bytes into ranges of `len`. Returns how many there are, and what gives each.
pub(super) fn ranges(size: u64, len: u64) -> (u64, impl Fn(u64) -> Range<u64> + Copy) {
    (size.div_ceil(len), move |index: u64| index * len..size.min((index + 1) * len))
}

#[derive(Clone, Copy)]
pub(crate) enum Data<'a> {
    Bytes(&'a [u8]),
    File(&'a dyn Contents),
    Object(&'a Head),
}

impl<'a> Data<'a> {
    pub fn of(contents: &'a dyn Contents) -> Self {
        let head = contents.object().and_then(|object| object.address().downcast_ref());
        head.map_or(Self::File(contents), Self::Object)
    }

    pub fn size(self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(file) => file.metadata().size,
            Self::Object(head) => head.size,
        }
    }

    pub(super) fn open(self, mut range: Range<u64>) -> Fill<'a> {
        let mut reader = Reader::new(range.clone());
        reader.is_nested = true;
        Box::new(move |buffer| {
            let len = (range.end - range.start).min(buffer.len() as u64) as usize;
            let buffer = &mut buffer[..len];
            match self {
                Self::Bytes(bytes) => buffer.copy_from_slice(&bytes[range.start as usize..][..len]),
                Self::Object(head) => _ = reader.read(head, buffer)?,
                Self::File(file) if read_fully(file, buffer, range.start)? == len => {}
                Self::File(file) => {
                    return Err(
                        Error::new(Operation::Read, file.entry().path(), Cause::Changed).into()
                    );
                }
            }
            range.start += len as u64;
            Ok(len)
        })
    }

    /// Shows `each` the pieces of a range.
    pub(super) fn read(
        self,
        range: Range<u64>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; CHUNK.min(range.end - range.start) as usize];
        let mut fill = self.open(range);
        while let len @ 1.. = fill(&mut buffer)? {
            each(&buffer[..len])?;
        }
        Ok(())
    }
}
