//! The end of a file that has all its data: attributes, flush and close.

use super::{Attributes, Engine, Keep, Output, Subject};
use crate::error::{Operation, Result};
use crate::storage::Filesystem;
use crate::sys::{self, Errno, Inode};

/// When a file is to be durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flush {
    Never,
    /// By the time that the job's flusher has finished.
    WithJob,
    Now,
}

impl Output<'_> {
    /// Gives the file its attributes, flushes it and closes it. `named` reaches it by its name.
    /// Returns whether it has all that were required. After an error it has been discarded.
    pub fn finish(self, engine: &Engine<'_>, named: Attributes<'_>, flush: Flush) -> Result<bool> {
        // A device that is written to is not a copy, and keeps its own attributes.
        let is_copy = self.is_regular();
        let destination = Subject { entry: self.entry, inode: Inode::Open(self.fd()) };
        let open = Attributes { destination, ..named };
        // Behind FUSE, flushing or closing may be what uploads the file and stamps it.
        let times_last = is_copy
            && named.preserve.times != Keep::No
            && self.filesystem(engine) == Filesystem::Fuse;
        let complete = !is_copy || (open.apply_to(self.noted) & (times_last || open.apply_times()));
        let flushed = match flush {
            Flush::Never => Ok(()),
            Flush::WithJob => engine.flusher.flush(&engine.run, self.on_device()),
            Flush::Now => sys::sync(self.fd()),
        };
        // Pipes and terminals have nothing to flush.
        if let Err(errno) = flushed
            && (is_copy || errno != Errno::INVAL)
        {
            let error = self.entry.error(Operation::Flush, errno);
            self.discard();
            return Err(error);
        }
        self.close()?;
        Ok(complete & (!times_last || named.apply_times()))
    }
}
