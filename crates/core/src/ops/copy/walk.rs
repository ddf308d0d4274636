//! A copy as a walk.

use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;

use super::copier::{Directory, Item, Names};
use super::{Copier, CopyOptions, Follow, Method};
use crate::coordinator::{Coordinator, Role};
use crate::dir::{Dir, LocalEntry, OpenDir, Turn};
use crate::error::{Cause, Operation, Result};
use crate::file::{OutputDir, Scratch};
use crate::listing::Listing;
use crate::metadata::Kind;
use crate::ops::operands::{Operand, flush_names};
use crate::sys::{self, Errno};
use crate::tree::{Leave, Listed, Portable, Visit, Visitor, decode, encode};

pub(crate) fn copy(
    coordinator: &Coordinator<'_>,
    pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
    options: &CopyOptions,
) {
    let operands = &Operand::from_pairs(coordinator.engine, pairs);
    let paths =
        operands.iter().map(|it| [(&*it.source, Role::Read), (&*it.destination, Role::Written)]);
    if coordinator.can_begin(paths.flatten()) {
        Copier::new(coordinator, options, operands).run();
    }
    if options.durable {
        flush_names(coordinator.engine, operands.iter().map(|operand| &*operand.destination));
    }
}

impl Copier<'_> {
    pub fn run(&self) {
        self.coordinator.walk(self, self.operands.len(), Operand::collide(self.operands));
    }

    fn copy(
        &self,
        item: Item<'_>,
        listed: Option<Kind>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visit<Directory>> {
        let stat =
            || item.source.stat(item.follow).map_err(|e| item.source.error(Operation::Stat, e));
        let is_plain_copy = item.is_in_new_directory() && self.options.method == Method::Copy;
        let (kind, metadata) = match listed {
            Some(Kind::Directory) => (Kind::Directory, None),
            Some(Kind::File) if is_plain_copy => (Kind::File, None),
            _ => stat().map(|metadata| (metadata.kind, Some(metadata)))?,
        };
        if kind == Kind::Directory && !(self.options.recursive || self.options.without_contents) {
            return Err(item.source.error(Operation::Copy, Cause::NotRecursive));
        }
        if !self.policy.filter(&item.source.public(), kind).allows()? {
            return Ok(Visit::Done);
        }
        if kind == Kind::Directory {
            return self.enter(item, turn);
        }
        Ok(Visit::done_if(match metadata {
            Some(metadata) => self.copy_leaf(item, &metadata, turn, scratch)?,
            None => match self.copy_new_file(item, turn, scratch)? {
                Some(complete) => complete,
                None => self.copy_leaf(item, &stat()?, turn, scratch)?,
            },
        }))
    }
}

impl Visitor for Copier<'_> {
    type Directory = Directory;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Directory> {
        let Operand { source, destination, final_name, .. } = &self.operands[index];
        let working = self.engine.dirs.working();
        let item = Item {
            source: working.entry(source),
            destination: LocalEntry {
                final_name: final_name.as_deref(),
                ..working.entry(destination)
            },
            parent: None,
            operand: index,
            follow: self.options.follow != Follow::Never,
        };
        let visit = self.copy(item, None, turn, scratch);
        if let (Ok(Visit::Done), Some(observer)) = (&visit, self.observer) {
            observer.completed(index);
        }
        Visit::or_report(&self.engine.run, visit)
    }

    fn entry(
        &self,
        directory: &Directory,
        (name, kind): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Directory> {
        let visit = self.open(directory).and_then(|(source, destination)| {
            let item = Item {
                source: source.entry(name),
                destination: destination.entry(name),
                parent: Some(directory),
                operand: directory.operand,
                follow: self.options.follow == Follow::Always,
            };
            self.copy(item, kind, turn, scratch)
        });
        Visit::or_report(&self.engine.run, visit)
    }

    fn list(&self, directory: &Directory) -> Listed {
        Listed::or_report(&self.engine.run, self.next_names(directory))
    }

    fn leave(&self, directory: &Directory, complete: bool) -> Leave {
        let finished = self.finish(directory).unwrap_or_else(|error| !self.engine.run.fail(error));
        if let (true, Some(observer)) =
            (finished && complete && directory.source.depth() == 1, self.observer)
        {
            observer.completed(directory.operand);
        }
        Leave::done_if(finished && complete)
    }
}

impl Portable for Copier<'_> {
    fn operand_paths(&self, index: usize) -> Vec<&CStr> {
        vec![&self.operands[index].source, &self.operands[index].destination]
    }

    fn dirs(
        &self,
        Directory { source, destination, .. }: &Directory,
        _: &CStr,
    ) -> Vec<(Arc<Dir>, bool)> {
        vec![(Arc::clone(source), true), (Arc::clone(&destination.dir), !destination.is_new())]
    }

    fn describe(&self, directory: &Directory, _: &Listing) -> Vec<u8> {
        encode(&(directory.destination.facts(), directory.operand))
    }

    fn attach(&self, dirs: Vec<OpenDir>, description: &[u8]) -> sys::Result<Directory> {
        let [source, destination] = dirs.try_into().map_err(|_| Errno::INVAL)?;
        let ((facts, operand), metadata) = (decode(description)?, sys::stat(source.fd())?);
        let top = destination.dir.lineage().last().and_then(Dir::identity).ok_or(Errno::INVAL)?;
        Ok(Directory {
            source: source.dir,
            metadata,
            contents: Names::LeftOut,
            destination: OutputDir::with_facts(destination.dir, facts),
            // Only a job that stays on one filesystem uses the operand's device, and it is this
            // one.
            top: (metadata.identity.device, top),
            operand,
        })
    }
}
