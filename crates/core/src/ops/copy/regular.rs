//! Copying one file's contents, in place.

use std::os::fd::AsFd;

use super::leaf::InitialMode;
use super::{Copier, Item, Method};
use crate::error::{Cause, Error, Operation, Result};
use crate::file::{Attributes, Flush, Input, Keep, Output, Scratch, Subject};
use crate::metadata::{Kind, Metadata};
use crate::place::is_same;
use crate::policy::Event;
use crate::run::means_full;
use crate::sys::{Errno, Inode};
use crate::tree::Turn;

impl Copier<'_> {
    pub(super) fn copy_regular(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        existing: Option<&Metadata>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let input = Input::open(self.engine, item.source, metadata.kind, item.follow)?;
        if input.metadata.identity != metadata.identity {
            return Err(item.source.error(Operation::Open, Cause::Changed));
        }
        let opened = match existing {
            Some(existing) => {
                turn.release();
                self.open_existing(item, &input, existing)?
            }
            None => None,
        };
        let (output, modes) = match opened {
            Some(output) => (output, InitialMode::default()),
            None => self.create(item, &input.metadata, turn)?,
        };
        self.fill_and_close(item, &input, output, modes, scratch)
    }

    pub(super) fn create<'a>(
        &self,
        item: Item<'a>,
        source: &Metadata,
        turn: &mut Turn<'_>,
    ) -> Result<(Output<'a>, InitialMode)> {
        let is_free = item.parent.is_some_and(|dir| dir.is_known_free(item.destination, turn));
        let create = if is_free { Output::create_known_free } else { Output::create };
        let mut modes = self.initial_mode(source);
        if item.parent.is_some_and(|parent| parent.is_private) {
            modes = modes.in_private_directory();
        }
        let device = item.parent.map(|parent| parent.device);
        let created = create(self.engine, item.destination, modes.mode, device);
        turn.release();
        let sets_more_than_times = !self.options.for_files().needs_only_times();
        Ok((if sets_more_than_times { created?.noting_attributes() } else { created? }, modes))
    }

    /// Opens and empties what is there, or returns `None` if it is gone.
    fn open_existing<'a>(
        &self,
        item: Item<'a>,
        input: &Input<'_>,
        existing: &Metadata,
    ) -> Result<Option<Output<'a>>> {
        let destination = item.destination;
        let output = match Output::open(self.engine, destination, existing.is_symlink()) {
            Ok(output) => output,
            Err(error) if error.cause().is(Errno::NOENT) && !existing.is_symlink() => {
                return Ok(None);
            }
            Err(error) if error.cause().is(Errno::NOENT) && self.options.create_through_links => {
                let mode = self.initial_mode(&input.metadata).mode;
                Output::create_through_link(self.engine, destination, mode)?
            }
            Err(error) if error.cause().is(Errno::NOENT) => {
                return Err(destination.error(Operation::Create, Cause::DanglingLink));
            }
            Err(error) if self.options.force && *error.cause() != Cause::Stopped => {
                self.check_not_only_name(item, &input.metadata, existing)?;
                return self.unlink(destination, existing).map(|()| None);
            }
            Err(error) => return Err(error),
        };
        // The descriptors decide, so no link or race can make this truncate the source.
        let Some(target) = output.existing else { return Ok(Some(output)) };
        if is_same((item.source, &input.metadata), (destination, &target)) {
            return Err(self.same_file(item));
        }
        if self.options.method == Method::Copy {
            self.narrow(&output, &input.metadata, &target);
            output.truncate()?;
        }
        Ok(Some(output))
    }

    /// Keeps new contents from people whom only the old permissions would admit.
    fn narrow(&self, output: &Output<'_>, source: &Metadata, target: &Metadata) {
        let other_people = (source.uid, source.gid) != (target.uid, target.gid);
        let wider = target.mode & 0o077 & if other_people { !0 } else { !source.mode };
        if self.options.for_files().mode != Keep::No && target.kind == Kind::File && wider != 0 {
            // If this is refused, so is the final mode, and that is reported.
            let _ = Inode::Open(output.fd()).set_mode(target.mode & 0o777 & !wider);
        }
    }

    pub(super) fn fill_and_close(
        &self,
        item: Item<'_>,
        input: &Input<'_>,
        output: Output<'_>,
        modes: InitialMode,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (engine, destination) = (self.engine, item.destination);
        // A copy that is left without its attributes will not stay behind a private directory.
        let withhold = |output: &Output<'_>| {
            if modes.early != 0 {
                // Another failure is being reported.
                let _ = Inode::Open(output.fd()).set_mode(modes.mode & !modes.early);
            }
        };
        if self.options.method == Method::Copy {
            match output.fill(engine, input, self.options.data, scratch) {
                Ok(bytes) => engine.run.emit(Event::Copied { destination, bytes }),
                Err(error) => {
                    withhold(&output);
                    return Err(abandon(output, error));
                }
            }
            if self.options.verify
                && let Err(error) = output.verify(engine, input, scratch)
            {
                withhold(&output);
                // A copy that merely could not be checked may be the only one, as from a pipe.
                if error.operation() != Operation::Verify || *error.cause() == Cause::Mismatch {
                    output.discard();
                }
                return Err(error);
            }
        }
        let existed = output.existing.is_some();
        let named = Attributes {
            run: &engine.run,
            preserve: self.options.for_files(),
            source: Subject { entry: item.source, inode: Inode::Open(input.fd.as_fd()) },
            metadata: &input.metadata,
            destination: Subject { entry: destination, inode: destination.inode(existed) },
            lent_mode: modes.lent,
            withheld_mode: modes.withheld,
            may_have_acl: existed || item.parent.is_none_or(|parent| parent.passes_on_acl),
        };
        let flush = if self.options.durable { Flush::WithJob } else { Flush::Never };
        output.finish(engine, named, flush)
    }
}

/// Decides what becomes of a partial copy. What could be read from a failing source is worth
/// having; the start of a file that was merely cut off would only pass for a newer copy.
fn abandon(output: Output<'_>, error: Error) -> Error {
    let cut_off = *error.cause() == Cause::Stopped || means_full(&error);
    if cut_off || error.operation() == Operation::Share {
        output.discard();
    }
    error
}
