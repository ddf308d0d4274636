//! Consuming a part by moving its extents into the result, which only ScoutFS can do.
//!
//! A move empties its source. So the part is first renamed into the hidden directory, and a hollow
//! file never has a part's name.

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};

use super::failure::On;
use super::gather::{Part, offsets};
use super::intent::Recorded;
use super::joiner::Joiner;
use super::staging::{StagingDir, look_up};
use crate::dir::c_path;
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::Metadata;
use crate::ops::extents::{MOVE_BLOCK, move_range};
use crate::ops::part::{OpenFile, copy_range};
use crate::range::{Reflink, Sparse};
use crate::run::Step;
use crate::sys::{self, OFlags};

impl Joiner<'_> {
    /// Says for each part whether its extents are to be moved.
    pub(super) fn plan_moves(
        &self,
        parts: &[Part<'_>],
        out: &OwnedFd,
        result: &Metadata,
    ) -> Vec<bool> {
        let data = self.options.data;
        let may_move = data.reflink == Reflink::Auto
            && data.sparse == Sparse::Auto
            && parts.iter().all(|part| part.is_sized)
            && sys::is_scoutfs(out.as_fd());
        let mut mentions = HashMap::new();
        parts.iter().for_each(|part| *mentions.entry(part.metadata.identity).or_insert(0) += 1);
        let moves = |(Part { metadata, .. }, offset): (&Part<'_>, u64)| {
            may_move
                && offset.is_multiple_of(MOVE_BLOCK)
                && metadata.size >= MOVE_BLOCK
                && metadata.identity.device == result.identity.device
                // A hard link to it, or a second mention among the parts, would be left hollow.
                && (metadata.links, mentions[&metadata.identity]) == (1, 1)
        };
        parts.iter().zip(offsets(parts)).map(moves).collect()
    }

    /// Renames a part to `taken` in the hidden directory, and moves its extents to an offset of
    /// `out`. A part that cannot be renamed is copied instead.
    pub(super) fn move_part(
        &self,
        Recorded { path, stamp, .. }: &Recorded,
        staging: &StagingDir,
        taken: &CStr,
        (out, offset): (OpenFile<'_>, u64),
    ) -> Result<()> {
        let (run, name) = (&self.engine.run, c_path(path, Operation::Open)?);
        if run.is_stopped() {
            return Err(Error::new(Operation::Rename, path, Cause::Stopped));
        }
        let mut is_taken = staging.has(taken)?;
        if !is_taken {
            if !look_up(path)?.is_some_and(|now| self.is_unchanged(path, stamp, &now)) {
                return Err(Error::new(Operation::Read, path, Cause::Changed));
            }
            is_taken = sys::check_writable(sys::CWD, &name).is_ok()
                && sys::rename(
                    (sys::CWD, &name),
                    staging.entry(taken).at(),
                    sys::RenameFlags::empty(),
                )
                .is_ok();
        }
        let bytes = if is_taken {
            self.flush_directory(staging.dir.fd(), &staging.path)?;
            let file = sys::open(staging.dir.fd(), taken, OFlags::RDWR | OFlags::NOFOLLOW);
            let file = file.on(Operation::Open, path)?;
            move_range(run.settings, (OpenFile::new(&file, path), 0..stamp.size), (out, offset))
        } else {
            let file = sys::open(sys::CWD, &name, OFlags::NOFOLLOW).on(Operation::Open, path)?;
            let (file, options) = (OpenFile::new(&file, path), Default::default());
            copy_range(run.settings, (file, 0..stamp.size), (out, offset), options)
        };
        // Both calls run a job of their own. If a signal stopped that, this one has to note it too.
        let bytes = bytes.inspect_err(|_| _ = run.is_stopped())?;
        let steps = [Step::Skip, Step::Share, Step::Offload, Step::Stream];
        let counts = [bytes.skipped, bytes.shared, bytes.offloaded, bytes.streamed];
        steps.into_iter().zip(counts).for_each(|(step, count)| run.tally.bytes.add(step, count));
        run.tally.bytes_found.add(stamp.size);
        self.count_part();
        run.pulse();
        Ok(())
    }
}
