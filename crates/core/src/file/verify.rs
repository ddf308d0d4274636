//! Reading a copy back from storage.

use std::os::fd::AsFd;

use super::{Engine, Input, Output, Scratch};
use crate::error::{Cause, Operation, Result};
use crate::metadata::Kind;
use crate::range::{Compared, Comparison};
use crate::sys::{self, OFlags};

impl Input<'_> {
    pub fn compared(&self) -> Compared<'_> {
        Compared { entry: self.entry, fd: self.fd.as_fd(), metadata: &self.metadata }
    }

    /// Fails if the file has been written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = sys::stat(self.fd.as_fd()).map_err(|e| self.entry.error(Operation::Stat, e))?;
        match (now.size, now.modified) == (self.metadata.size, self.metadata.modified) {
            true => Ok(()),
            false => Err(self.entry.error(Operation::Read, Cause::Changed)),
        }
    }
}

impl Output<'_> {
    /// Writes the file out, drops it from the page cache, and compares it with `input`.
    pub fn verify(
        &self,
        engine: &Engine<'_>,
        input: &Input<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let entry = self.entry;
        let failed = |errno| entry.error(Operation::Verify, errno);
        let written = sys::stat(self.fd()).map_err(failed)?;
        let rereadable = |kind| matches!(kind, Kind::File | Kind::BlockDevice);
        if !rereadable(written.kind) || !rereadable(input.metadata.kind) {
            let cause = Cause::Invalid("pipes and character devices cannot be read again");
            return Err(entry.error(Operation::Verify, cause));
        }
        sys::sync(self.fd()).map_err(|errno| entry.error(Operation::Flush, errno))?;
        // The inode decides below, so it does not matter where a link may lead.
        let reopen = || sys::open(entry.at().0, entry.name, OFlags::RDONLY | OFlags::NONBLOCK);
        let fd = engine.dirs.with_room(reopen).map_err(failed)?;
        let metadata = &sys::stat(fd.as_fd()).map_err(failed)?;
        if metadata.identity != written.identity {
            return Err(entry.error(Operation::Verify, Cause::Changed));
        }
        sys::drop_cache(fd.as_fd()).map_err(failed)?;
        // A device goes on after the copy that was written to it.
        let limit = match written.kind {
            Kind::File => u64::MAX,
            _ => sys::end_of(input.fd.as_fd()).map_err(failed)?,
        };
        let files = [input.compared(), Compared { entry, fd: fd.as_fd(), metadata }];
        let comparison = Comparison { run: &engine.run, flow: &engine.flow, files, counted: false };
        let Some(offset) = comparison.first_difference(limit, &mut scratch.buffer)? else {
            return Ok(());
        };
        input
            .check_unchanged()
            .map_err(|error| input.entry.error(Operation::Verify, error.cause().clone()))?;
        let detail = format!("at offset {offset}");
        Err(entry.error(Operation::Verify, Cause::Mismatch).with_detail(detail))
    }
}
