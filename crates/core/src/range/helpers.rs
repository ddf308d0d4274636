//! Letting other processes copy some of a file's ranges.

use std::ops::Range;

use super::{Buffer, Helpers, Result, Transfer, fault};
use crate::error::{Cause, Operation};

impl<'a> Transfer<'a> {
    pub fn with_helpers(self, helpers: Option<&'a dyn Helpers>) -> Self {
        Self { helpers, ..self }
    }

    /// Makes this the transfer of a helper.
    pub fn among_others(self) -> Self {
        Self { is_only_writer: false, ..self }
    }

    /// Copies a range that the destination already covers.
    pub fn copy_piece(&self, piece: Range<u64>, buffer: &mut Buffer) -> Result<()> {
        match self.copy(piece.clone(), buffer)? < piece.end {
            true => Err(fault(Operation::Read, Cause::Changed)),
            false => Ok(()),
        }
    }

    /// Copies the file from `start` up to its last piece, if there are helpers for that. Returns
    /// where the caller is to go on. `reached` hears how far the copy has come without a gap.
    pub(super) fn copy_with_helpers(
        &self,
        start: u64,
        buffer: &mut Buffer,
        mut reached: impl FnMut(u64),
    ) -> Result<u64> {
        let Some(helpers) = self.helpers else { return Ok(start) };
        let last = (self.files.source_metadata.size - 1) / helpers.piece() * helpers.piece();
        if last <= start {
            return Ok(start);
        }
        self.prepare_objects();
        self.extend_to(last)?;
        let mut gapless = start;
        helpers.spread(start..last, &mut |piece| {
            self.copy_piece(piece.clone(), buffer)?;
            if piece.start == gapless {
                gapless = piece.end;
                reached(gapless);
            }
            Ok(())
        })?;
        Ok(last)
    }
}
