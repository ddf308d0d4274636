//! Joining files into one.
//!
//! Invariants:
//! - Every part is looked at before anything is written.
//! - The result gets its name by one rename, after its last byte.
//! - A part is removed only when the result is durable, and only if it has not changed.

mod consume;
mod gather;
mod intent;
mod target;
mod workshop;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use gather::{Part, Sink};
use target::Target;

use super::OpenFile;
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::{Engine, Output};
use crate::job::Job;
use crate::metadata::Kind;
use crate::place::{c_path, temporary_name};
use crate::range::{DataOptions, Reflink, Sparse};
use crate::report::{Report, Stop};
use crate::sys::{self, Errno};

/// How [`Job::concat`] joins.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConcatOptions {
    consume: bool,
    durable: bool,
    data: DataOptions,
}

impl ConcatOptions {
    /// Keeps the parts, shares their blocks where the storage can, and keeps their holes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes the parts once the result is durable. They must be regular files, and the result
    /// must not be one of them. On ScoutFS their extents are moved instead of copied.
    ///
    /// If such a join fails or is killed, nothing is lost, and the same call completes it.
    pub fn consume(self, consume: bool) -> Self {
        Self { consume, ..self }
    }

    /// Flushes the result and its name to stable storage. [`Self::consume`] always does.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Whether the result shares the parts' blocks. Only a part that starts on a block boundary
    /// of the result can be shared.
    pub fn reflink(mut self, reflink: Reflink) -> Self {
        self.data.reflink = reflink;
        self
    }

    /// Where the result gets holes.
    pub fn sparse(mut self, sparse: Sparse) -> Self {
        self.data.sparse = sparse;
        self
    }
}

impl Job<'_> {
    /// Joins `parts`, in order, into the file `destination`, which appears whole or not at all.
    ///
    /// A file that has the name is replaced and passes on its permissions; it may be one of the
    /// parts. Symbolic links are followed, and a pipe or a device is written into. A part that
    /// cannot be read or that changes meanwhile fails the whole join, whatever the policy says.
    /// The report counts the parts as its files.
    pub fn concat(
        &self,
        parts: &[impl AsRef<Path>],
        destination: impl AsRef<Path>,
        options: &ConcatOptions,
    ) -> Report {
        let paths: Vec<&Path> = parts.iter().map(AsRef::as_ref).collect();
        Joiner::run(self, options, |joiner| joiner.to_path(&paths, destination.as_ref()))
    }

    /// Writes `parts`, in order, at the position of an open file, pipe or device, and moves the
    /// position on. At the end of a regular file that is not in append mode, blocks are shared and
    /// holes kept. [`ConcatOptions::consume`] is refused.
    pub fn concat_into(
        &self,
        parts: &[impl AsRef<Path>],
        destination: OpenFile<'_>,
        options: &ConcatOptions,
    ) -> Report {
        let paths: Vec<&Path> = parts.iter().map(AsRef::as_ref).collect();
        Joiner::run(self, options, |joiner| joiner.to_open(&paths, destination))
    }
}

/// Names the step and the path of a failed system call.
trait On<T> {
    fn on(self, operation: Operation, path: &Path) -> Result<T>;
}

impl<T> On<T> for sys::Result<T> {
    fn on(self, operation: Operation, path: &Path) -> Result<T> {
        self.map_err(|errno| Error::new(operation, path, errno.into_cause()))
    }
}

fn refusal(operation: Operation, path: &Path, reason: impl Into<String>) -> Error {
    Error::new(operation, path, Cause::Refused(reason.into()))
}

struct Joiner<'a> {
    engine: &'a Engine<'a>,
    options: &'a ConcatOptions,
}

impl Joiner<'_> {
    fn run(
        job: &Job<'_>,
        options: &ConcatOptions,
        join: impl FnOnce(&Joiner<'_>) -> Result<()>,
    ) -> Report {
        let engine = Engine::new(job);
        // No policy can make a success of a join that has no result.
        if let Err(error) = join(&Joiner { engine: &engine, options })
            && !engine.run.fail(error)
        {
            engine.run.stop(Stop::Policy);
        }
        engine.run.report()
    }

    fn to_path(&self, paths: &[&Path], destination: &Path) -> Result<()> {
        let name = c_path(destination, Operation::Create)?;
        let existing = match sys::stat_at(sys::CWD, &name, true) {
            Err(Errno::NOENT) => None,
            found => Some(found.on(Operation::Create, destination)?),
        };
        match existing.map(|existing| existing.kind) {
            Some(Kind::Directory) => Err(Errno::ISDIR).on(Operation::Create, destination),
            Some(Kind::File) | None => {
                let target = Target::new(destination, existing)?;
                match self.options.consume {
                    true => self.consume(paths, &target),
                    false => self.replace(&self.examine(paths)?, &target),
                }
            }
            Some(_) => {
                let entry = self.engine.dirs.working().entry(&name);
                let output = Output::open(self.engine, entry, true)?;
                self.to_open(paths, OpenFile::new(&output.fd(), destination))?;
                output.close()
            }
        }
    }

    fn replace(&self, parts: &[Part<'_>], target: &Target<'_>) -> Result<()> {
        let name = c_path(temporary_name().as_ref(), Operation::Create)?;
        let staged = (target.dir.as_fd(), name.as_c_str());
        let file = target.create(staged)?;
        let filled = Sink::staged(self, OpenFile::new(&file, target.path))
            .and_then(|sink| self.gather(parts, &sink, |_| true));
        let durable = self.options.durable;
        let sealed = filled.and_then(|()| target.seal(file, durable));
        sealed.and_then(|()| target.publish(staged)).inspect_err(|_| {
            // The failure is being reported, and another would add nothing.
            let _ = sys::unlink(staged.0, staged.1);
        })?;
        if durable { self.flush_directory(target.dir.as_fd(), target.path) } else { Ok(()) }
    }

    fn to_open(&self, paths: &[&Path], file: OpenFile<'_>) -> Result<()> {
        if self.options.consume {
            let reason = "parts are consumed only into a regular file that is given by name";
            return Err(refusal(Operation::Write, file.path, reason));
        }
        let (parts, sink) = (self.examine(paths)?, Sink::borrowed(self, file)?);
        if let Some(part) = parts.iter().find(|part| sink.would_feed(part)) {
            let error = Error::new(Operation::Copy, part.path, Cause::SameFile);
            return Err(error.with_destination(file.path));
        }
        self.gather(&parts, &sink, |_| true)?;
        match self.options.durable.then(|| sys::sync(file.fd)) {
            // Pipes and terminals have nothing to flush.
            None | Some(Err(Errno::INVAL)) => Ok(()),
            Some(flushed) => flushed.on(Operation::Flush, file.path),
        }
    }

    fn flush_directory(&self, dir: BorrowedFd<'_>, shown: &Path) -> Result<()> {
        let Engine { flusher, run, .. } = self.engine;
        sys::stat(dir)
            .and_then(|metadata| flusher.flush_directory(run, (dir, metadata.identity.device)))
            .and_then(|()| flusher.finish())
            .on(Operation::Flush, shown)
    }
}
