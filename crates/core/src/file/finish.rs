//! The end of a regular file's way: checks, attributes, flush and close.

use super::original::{Original, abandon, fails_check};
use super::output::{discard, verify};
use super::{Contents, InitialMode, Keep, Output, Scratch, Subject, Target, Writer};
use crate::error::{Cause, Operation, Result};
use crate::feature::{Notice, Topic};
use crate::metadata::{Kind, Metadata};
use crate::policy::Event;
use crate::report::Bytes;
use crate::sys::{self, Errno, Inode};

impl Writer<'_> {
    /// Checks a file that has all its data, gives it its attributes, flushes it and closes it.
    pub(super) fn finish(
        &self,
        original: Original<'_>,
        (output, target): (Output<'_>, Target<'_>),
        (initial, bytes): (InitialMode, Option<Bytes>),
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, run, attributes) = (self.engine, &self.engine.run, original.attributes);
        let (entry, existing) = (output.entry, output.existing);
        // A device that is written to is not a copy, and keeps its own attributes.
        let is_copy = output.is_regular();
        // Behind FUSE, closing may be what uploads the file and stamps it.
        let is_made_by_close = || {
            let known = target.dir.filter(|_| existing.is_none()).map(|dir| dir.filesystem());
            is_copy
                && known
                    .unwrap_or_else(|| run.mounts.filesystem(output.on_device()))
                    .uploads_on_close()
        };
        let verifies = self.verify && bytes.is_some();
        let waits_for_close =
            (verifies || attributes.preserve.times != Keep::No) && is_made_by_close();
        // What is appended after the source was found unchanged is no part of this copy.
        let limit = self.takes_prefixes.then(|| original.contents.metadata().size);
        let mut check = || {
            // A mixture of two states is worse than the old one.
            if (original.all_or_nothing || original.is_update)
                && let Err(error) = original.contents.check_unchanged()
            {
                self.keep_prefix(original.contents, &output, scratch).ok_or(error)?;
            }
            let written =
                verifies.then(|| self.flush_to_verify(original.contents, &output)).transpose()?;
            if let Some(written) = written.filter(|_| !waits_for_close) {
                verify(engine, (entry, &written), (original.contents, limit), &mut scratch.buffer)?;
            }
            Ok(written)
        };
        let written = match check() {
            Ok(written) => written,
            Err(error) => {
                return Err(abandon(output, initial, fails_check(original, &error), error));
            }
        };
        let mut named = target.subject(attributes, initial);
        if existing.is_some() {
            (named.inode, named.may_have_acl) = (entry.inode(true), true);
        }
        let open = Subject { inode: Inode::Open(output.fd()), ..named };
        let mut complete = !is_copy
            || attributes.apply_all_but_times(run, open, output.created)
                & (waits_for_close || attributes.apply_times(run, open));
        let flushed = match (self.durable, original.all_or_nothing) {
            (false, _) => Ok(()),
            // Left for later, a crash could give the name to a file without data.
            (true, true) => sys::sync(output.fd()),
            (true, false) => engine.flusher.flush(&run.mounts, output.on_device()),
        };
        // Pipes and terminals have nothing to flush.
        if let Some(errno) = flushed.err().filter(|&errno| is_copy || errno != Errno::INVAL) {
            output.discard();
            return Err(entry.error(Operation::Flush, errno));
        }
        output.close()?;
        if waits_for_close {
            if let Some(written) = written {
                verify(engine, (entry, &written), (original.contents, limit), &mut scratch.buffer)
                    .inspect_err(|error| {
                        _ = fails_check(original, error).then(|| discard(entry, existing))
                    })?;
            }
            complete &= attributes.apply_times(run, named);
        }
        let was_copied = |bytes: Bytes| bytes.streamed + bytes.offloaded > 0;
        if self.is_clone && bytes.is_some_and(was_copied) {
            run.notice(Topic::EarlierNotShared, entry.public());
        }
        bytes.inspect(|&bytes| run.emit(Event::Copied { destination: entry.public(), bytes }));
        Ok(complete)
    }

    /// Succeeds if a source that has changed was only appended to. The copy then has the size that
    /// the source had when it was opened, and a second read has found the same bytes.
    fn keep_prefix(
        &self,
        source: &dyn Contents,
        output: &Output<'_>,
        scratch: &mut Scratch,
    ) -> Option<()> {
        self.takes_prefixes.then_some(())?;
        let size = source.metadata().size;
        let has_grown = match (source.local(), source.far()) {
            (Some(input), _) => input.grows_beyond(size),
            (_, far) => far?.has_grown(),
        };
        has_grown.then_some(())?;
        // Sharing and streaming may have taken some of what was appended.
        sys::resize(output.fd(), size).ok()?;
        let written = output.stat().ok()?;
        verify(self.engine, (output.entry, &written), (source, Some(size)), &mut scratch.buffer)
            .ok()?;
        self.engine.run.emit(Event::Notice(&Notice::new(Topic::Grew, source.entry().path())));
        Some(())
    }

    /// Writes a file out, so that it can be read back. Returns its metadata.
    fn flush_to_verify(&self, source: &dyn Contents, output: &Output<'_>) -> Result<Metadata> {
        let entry = output.entry;
        let written =
            sys::stat(output.fd()).map_err(|errno| entry.error(Operation::Verify, errno))?;
        if ![written.kind, source.metadata().kind]
            .iter()
            .all(|it| matches!(it, Kind::File | Kind::BlockDevice))
        {
            let cause = Cause::Invalid("pipes and character devices cannot be read again");
            return Err(entry.error(Operation::Verify, cause));
        }
        sys::sync(output.fd()).map_err(|errno| entry.error(Operation::Flush, errno))?;
        Ok(written)
    }
}
