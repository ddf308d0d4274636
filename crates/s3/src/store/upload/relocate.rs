//! Giving parts other places within their upload, so that a crash at any moment loses none.
//!
//! A copy leaves the old place intact until the log names the new one. ScoutFS moves extents
//! instead, which empties the old place, so there the log first says what is about to happen and
//! whoever reads it next finishes the move.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use offcopy_core::OpenFile;
use offcopy_core::unstable::extents::{MOVE_BLOCK, move_range};
use offcopy_core::unstable::sys::{self, Errno};

use super::log::{Entry, Part, Place};
use super::{DATA, State, Upload};
use crate::store::disk::File;
use crate::store::error::{Doing, Result};

impl Upload<'_> {
    pub(super) fn moves_extents(&self) -> bool {
        sys::is_scoutfs(self.dir.as_fd())
    }

    pub(super) fn file_at(&self, place: &Place) -> Result<File> {
        self.dir.update(place.file_name()).doing("open a file of the upload")
    }

    /// Takes parts to places that nothing else uses. Writers must be shut out.
    pub(super) fn relocate(&self, state: &mut State, moves: Vec<(u32, Place)>) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let (store, data) = (self.bucket.store, self.dir.update(DATA).doing("open the upload")?);
        let (mut copied, mut moving) = (Vec::new(), BTreeMap::new());
        for (number, to) in moves {
            let part = state.parts[&number].clone();
            let target = match &to {
                Place::Data(offset) => {
                    state.grow(&data, offset + part.len)?;
                    self.file_at(&to)?
                }
                Place::Spill(name) => self.dir.create(name).doing("create a file for a part")?,
            };
            if self.can_move(&part, &to, &target)? {
                moving.insert(number, to);
                continue;
            }
            store.overwrite(&self.file_at(&part.place)?, part.range(), &target, to.offset())?;
            if let Place::Spill(_) = to {
                store.flush(target.as_fd()).doing("flush a part")?;
            }
            target.close().doing("write a part")?;
            copied.push(Entry::Part(Part { place: to, ..part }));
        }
        store.flush(data.as_fd()).and_then(|()| store.flush_dir(&self.dir)).doing("flush parts")?;
        let intents = moving.iter().map(|(&number, to)| Entry::Moving { number, to: to.clone() });
        self.append(state, copied.into_iter().chain(intents).collect())?;
        // Until the moves are finished the parts are not where the state says.
        self.finish_moves(state, moving).inspect_err(|_| self.unload(state))
    }

    /// A move can be finished only over zeros, and gains only where blocks line up.
    fn can_move(&self, part: &Part, to: &Place, target: &File) -> Result<bool> {
        let is_aligned = (part.place.offset() | to.offset()).is_multiple_of(MOVE_BLOCK);
        let mut can_move = is_aligned && self.moves_extents();
        if can_move && let Place::Data(offset) = to {
            let check = |piece: &[u8]| can_move &= piece.iter().fold(0, |or, byte| or | byte) == 0;
            target.scan(*offset, part.len, check).doing("read the upload")?;
        }
        Ok(can_move)
    }

    /// Does the moves that the log has announced, or what is left of them.
    pub(super) fn finish_moves(
        &self,
        state: &mut State,
        moves: BTreeMap<u32, Place>,
    ) -> Result<()> {
        let (store, mut moved) = (self.bucket.store, Vec::new());
        for (number, to) in moves {
            let part = state.parts.get(&number).ok_or(Errno::BADMSG).doing("read the log")?;
            let (source, target) = (self.file_at(&part.place)?, self.file_at(&to)?);
            let ends = (OpenFile::new(&source, "a part"), OpenFile::new(&target, "a part"));
            let bytes = move_range(&store.job(), ends.0, part.range(), ends.1, to.offset())?;
            store.tally.count_copy(bytes);
            store.flush(target.as_fd()).and_then(|()| target.close()).doing("flush a part")?;
            moved.push(Entry::Part(Part { place: to, ..part.clone() }));
        }
        if moved.is_empty() { Ok(()) } else { self.append(state, moved) }
    }
}
