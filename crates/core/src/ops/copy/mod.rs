//! Copying files and trees.
//!
//! In a directory that the job has just made nothing can be in the way, so a file there costs
//! `open`, `fstat`, `open`, one call for its data and two `close`. Everything else is examined on
//! both sides first. If a name in a new directory is taken after all, because the filesystem folds
//! two of the source's into one, that is an error and nothing is overwritten.

mod conflict;
mod directory;
mod leaf;
mod lending;
mod links;
mod options;
mod regular;

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::path::Path;

pub(super) use conflict::{back_up, restore};
use directory::Folder;
pub(super) use links::{Claim, Links, Location};
pub use options::{CopyOptions, Follow, Method};

use super::remove::any_nested;
use super::settle;
use crate::error::{Cause, Operation, Result};
use crate::file::{Engine, Scratch};
use crate::job::Job;
use crate::metadata::{Kind, Metadata};
use crate::place::{Entry, c_path, split_last};
use crate::policy::Policy;
use crate::report::Report;
use crate::sys::Errno;
use crate::tree::{self, Leave, Listed, Turn, Visit, Visitor};

impl Job<'_> {
    /// Copies `source` so that the copy is named `destination`.
    ///
    /// A directory is merged into one that exists, and a file is overwritten in place, unless the
    /// [policy](Policy::conflict) says otherwise. A file has its final size only once all its data
    /// is there.
    pub fn copy(
        &self,
        source: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        options: &CopyOptions,
    ) -> Report {
        self.copy_all([(source, destination)], options)
    }

    /// Copies several sources in one job, which keeps hard links among them. Pairs whose paths
    /// collide go in order.
    pub fn copy_all(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
        options: &CopyOptions,
    ) -> Report {
        let engine = Engine::new(self);
        let operands = Operand::from_pairs(&engine, pairs);
        let links = &Links::default();
        let (policy, operands) = (self.policy, &operands[..]);
        let copier = Copier { engine: &engine, options, policy, operands, links, witness: None };
        match self.team {
            Some(team) => copier.run_with(team),
            None => copier.run(),
        }
        if options.durable {
            flush_names(&engine, operands.iter().map(|operand| &*operand.destination));
        }
        engine.run.report()
    }
}

#[derive(Clone)]
pub(super) struct Operand {
    pub source: CString,
    pub destination: CString,
    /// The name that `destination` is staged for.
    pub final_name: Option<CString>,
    /// The name that what has the final name will get.
    pub backup: Option<CString>,
}

impl Operand {
    pub fn from_pairs(
        engine: &Engine<'_>,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
    ) -> Vec<Self> {
        let operands = pairs.into_iter().map(|(source, destination)| {
            Ok(Self {
                source: c_path(source.as_ref(), Operation::Stat)?,
                destination: c_path(destination.as_ref(), Operation::Create)?,
                final_name: None,
                backup: None,
            })
        });
        operands
            .filter_map(|operand| operand.map_err(|error| engine.run.fail(error)).ok())
            .collect()
    }

    /// Whether the outcome depends on the order of these operands.
    pub fn collide(operands: &[Self]) -> bool {
        let merges = |operand: &Self| split_last(operand.destination.as_bytes()).1 == b".";
        operands.len() > 1
            && (operands.iter().any(merges)
                || any_nested(operands.iter().flat_map(|o| [&o.source, &o.destination])))
    }
}

/// Makes the names of these operands durable, and whatever else the flusher has deferred.
/// Returns whether that worked.
pub(super) fn flush_names<'a>(engine: &Engine<'_>, names: impl Iterator<Item = &'a CStr>) -> bool {
    let Engine { run, dirs, flusher, .. } = engine;
    let mut parents = HashSet::new();
    let mut last = None;
    let mut flushed = Ok(());
    for name in names.filter(|name| parents.insert(split_last(name.to_bytes()).0)) {
        let entry = *last.insert(dirs.working().entry(name));
        flushed = flushed.and_then(|()| match flusher.flush_parent(run, entry) {
            // Nothing was copied there, and that has been reported.
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            result => result.map_err(|errno| entry.error(Operation::Flush, errno)),
        });
    }
    if let Some(entry) = last {
        flushed =
            flushed.and(flusher.finish().map_err(|errno| entry.error(Operation::Flush, errno)));
    }
    flushed.map_err(|error| run.fail(error)).is_ok()
}

/// Watches a copy for an operation that builds on it.
pub(super) trait Witness: Sync {
    /// A source is about to be read.
    fn reading(&self, metadata: &Metadata);
    /// A source in this state has been copied; a directory, as yet without its contents.
    fn copied(&self, source: Entry<'_>, metadata: &Metadata);
    /// An operand has been copied whole.
    fn completed(&self, operand: usize);
}

pub(super) struct Copier<'a> {
    pub engine: &'a Engine<'a>,
    pub options: &'a CopyOptions,
    pub policy: &'a dyn Policy,
    pub operands: &'a [Operand],
    pub links: &'a Links,
    pub witness: Option<&'a dyn Witness>,
}

/// One entry to copy.
#[derive(Clone, Copy)]
struct Item<'a> {
    source: Entry<'a>,
    destination: Entry<'a>,
    /// The directory that it is in, unless it is an operand.
    parent: Option<&'a Folder>,
    operand: usize,
    /// Whether the source is followed if it is a link.
    follow: bool,
}

impl Item<'_> {
    fn error(&self, operation: Operation, cause: impl crate::error::IntoCause) -> crate::Error {
        self.source.error_to(self.destination, operation, cause)
    }
}

impl Copier<'_> {
    pub fn run(&self) {
        let Engine { run, dirs, .. } = self.engine;
        tree::walk(run, dirs, self, self.operands.len(), Operand::collide(self.operands));
    }

    fn copy(
        &self,
        item: Item<'_>,
        listed: Option<Kind>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Visit<Folder>> {
        let stat =
            || item.source.stat(item.follow).map_err(|e| item.source.error(Operation::Stat, e));
        let fresh = item.parent.is_some_and(Folder::is_fresh);
        let (kind, metadata) = match listed {
            Some(Kind::Directory) => (Kind::Directory, None),
            Some(Kind::File) if fresh && self.options.method == Method::Copy => (Kind::File, None),
            _ => stat().map(|metadata| (metadata.kind, Some(metadata)))?,
        };
        if kind == Kind::Directory && !(self.options.recursive || self.options.without_contents) {
            return Err(item.source.error(Operation::Copy, Cause::NotRecursive));
        }
        if !self.policy.filter(&item.source, kind).allows()? {
            return Ok(Visit::Done);
        }
        if kind == Kind::Directory {
            return self.enter(item, turn);
        }
        let complete = match metadata {
            Some(metadata) => self.copy_leaf(item, &metadata, fresh, turn, scratch)?,
            None => match self.copy_new_file(item, turn, scratch)? {
                Some(complete) => complete,
                None => self.copy_leaf(item, &stat()?, true, turn, scratch)?,
            },
        };
        Ok(if complete { Visit::Done } else { Visit::Incomplete })
    }

    fn reading(&self, metadata: &Metadata) {
        self.witness.inspect(|witness| witness.reading(metadata));
    }

    fn copied(&self, item: Item<'_>, metadata: &Metadata) {
        self.engine.run.tally.files.add((!metadata.is_dir()).into());
        self.witness.inspect(|witness| witness.copied(item.source, metadata));
    }
}

impl Visitor for Copier<'_> {
    type Folder = Folder;
    type Scratch = Scratch;

    fn operand(&self, index: usize, turn: &mut Turn<'_>, scratch: &mut Scratch) -> Visit<Folder> {
        let Operand { source, destination, final_name, .. } = &self.operands[index];
        let working = self.engine.dirs.working();
        let item = Item {
            source: working.entry(source),
            destination: Entry { final_name: final_name.as_deref(), ..working.entry(destination) },
            parent: None,
            operand: index,
            follow: self.options.follow != Follow::Never,
        };
        let visit = self.copy(item, None, turn, scratch);
        if let (Ok(Visit::Done), Some(witness)) = (&visit, self.witness) {
            witness.completed(index);
        }
        settle(&self.engine.run, visit)
    }

    fn entry(
        &self,
        folder: &Folder,
        (name, kind): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Folder> {
        let visit = folder.open(self.engine).and_then(|(source, destination)| {
            let item = Item {
                source: source.entry(name),
                destination: destination.entry(name),
                parent: Some(folder),
                operand: folder.operand,
                follow: self.options.follow == Follow::Always,
            };
            self.copy(item, kind, turn, scratch)
        });
        settle(&self.engine.run, visit)
    }

    fn list(&self, folder: &Folder) -> Listed {
        folder.list(self.engine).unwrap_or_else(|error| Listed {
            failed: self.engine.run.fail(error),
            ..Listed::default()
        })
    }

    fn leave(&self, folder: &Folder, complete: bool) -> Leave {
        let finished = self.finish(folder).unwrap_or_else(|error| !self.engine.run.fail(error));
        if !(finished && complete) {
            return Leave::Incomplete;
        }
        if let (true, Some(witness)) = (folder.is_operand(), self.witness) {
            witness.completed(folder.operand);
        }
        Leave::Done
    }
}
