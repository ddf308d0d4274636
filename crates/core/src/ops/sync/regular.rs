//! Copying one regular file under a hidden name, and then giving it its own.

use std::os::fd::AsFd;

use super::Syncer;
use super::leaf::Leaf;
use super::resume::{Partial, WORTH_RESUMING};
use super::staging::Staged;
use crate::error::Result;
use crate::file::{Attributes, Flush, Input, Output, Scratch, Subject};
use crate::metadata::Kind;
use crate::place::Entry;
use crate::policy::Event;
use crate::report::Bytes;
use crate::sys::Inode;
use crate::tree::Turn;

/// A smaller file is back at its directory's lock so soon that it keeps its place in the queue.
const LONG_COPY: u64 = 1 << 20;

impl Syncer<'_> {
    /// Returns whether the copy has all the attributes that were required.
    pub(super) fn copy_file(
        &self,
        leaf: Leaf<'_>,
        destination: Entry<'_>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let engine = self.engine;
        let input = &Input::open(engine, leaf.item.source, Kind::File, leaf.follows())?;
        if input.metadata.size >= LONG_COPY || self.options.verify || self.options.durable {
            turn.release();
        }
        if input.metadata.size >= WORTH_RESUMING
            && let Some(partial) = Partial::lock(engine, destination, self.judge.user)
        {
            let (output, bytes) = partial.fill(engine, input, self.options.data, scratch)?;
            let placed = self.complete(leaf, input, (output, bytes), &partial.staged, scratch);
            partial.conclude(placed.as_ref().err());
            return placed;
        }
        let staged = Staged::unique(destination);
        let device = leaf.item.target().map(|target| target.metadata.identity.device);
        let output = Output::create(engine, staged.entry(), 0o600, device)?.noting_attributes();
        let filled = output.fill(engine, input, self.options.data, scratch);
        let placed = match filled {
            Ok(bytes) => self.complete(leaf, input, (output, bytes), &staged, scratch),
            Err(error) => {
                output.discard();
                return Err(error);
            }
        };
        placed.inspect_err(|_| staged.discard())
    }

    /// Checks a file that has all its data, gives it its attributes, and puts it in place.
    fn complete(
        &self,
        leaf: Leaf<'_>,
        input: &Input<'_>,
        (output, bytes): (Output<'_>, Bytes),
        staged: &Staged<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, entry) = (self.engine, staged.entry());
        // A mixture of two states is worse than the old one.
        input.check_unchanged()?;
        if self.options.verify {
            output.verify(engine, input, scratch)?;
        }
        let source = Subject { entry: input.entry, inode: Inode::Open(input.fd.as_fd()) };
        let named = Subject { entry, inode: entry.inode(false) };
        let named = Attributes {
            may_have_acl: output.existing.is_some() || leaf.item.inherits_acl(),
            ..self.attributes(source, &input.metadata, named)
        };
        // Left for later, a crash could give the name to a file without data.
        let flush = if self.options.durable { Flush::Now } else { Flush::Never };
        let complete = output.finish(engine, named, flush)?;
        staged.put_in_place(leaf.replaces())?;
        engine.run.emit(Event::Copied { destination: staged.destination, bytes });
        Ok(complete)
    }
}
