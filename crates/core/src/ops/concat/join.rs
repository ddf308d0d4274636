//! Joining into a name or into an open file.

use std::path::Path;

use super::ConcatOptions;
use super::failure::{On, refusal};
use super::gather::{Part, Sink};
use super::joiner::Joiner;
use super::target::Target;
use crate::dir::c_path;
use crate::engine::Engine;
use crate::error::{Cause, Error, Operation, Result};
use crate::file::Output;
use crate::metadata::Kind;
use crate::ops::part::OpenFile;
use crate::report::{Report, Stop};
use crate::run::Settings;
use crate::sys::{self, Errno, OFlags};

pub(crate) fn concat(
    settings: &Settings<'_>,
    parts: &[&Path],
    destination: &Path,
    options: &ConcatOptions,
) -> Report {
    run(settings, options, |joiner| joiner.to_path(parts, destination))
}

pub(crate) fn concat_into(
    settings: &Settings<'_>,
    parts: &[&Path],
    destination: OpenFile<'_>,
    options: &ConcatOptions,
) -> Report {
    run(settings, options, |joiner| joiner.to_open(parts, destination))
}

fn run(
    settings: &Settings<'_>,
    options: &ConcatOptions,
    join: impl FnOnce(&Joiner<'_>) -> Result<()>,
) -> Report {
    let engine = Engine::new(settings);
    // A join without a result has failed, even if the policy ignores the error.
    if let Err(error) = join(&Joiner { engine: &engine, options })
        && !engine.run.fail(error)
    {
        engine.run.stop(Stop::Policy);
    }
    engine.finish()
}

impl Joiner<'_> {
    fn to_path(&self, paths: &[&Path], destination: &Path) -> Result<()> {
        let name = c_path(destination, Operation::Create)?;
        let existing = match sys::stat_at(sys::CWD, &name, true) {
            Err(Errno::NOENT) => None,
            found => Some(found.on(Operation::Create, destination)?),
        };
        match existing.map(|existing| existing.kind) {
            Some(Kind::Directory) => Err(Errno::ISDIR).on(Operation::Create, destination),
            Some(Kind::File) | None => {
                let target = Target::new(self.engine, destination, existing)?;
                match self.options.consume {
                    true => self.consume(paths, &target),
                    false => self.replace(&self.examine(paths)?, &target),
                }
            }
            Some(kind) => {
                let entry = self.engine.dirs.working().entry(&name);
                let output = Output::open(self.engine, entry, kind, OFlags::empty())?;
                self.to_open(paths, OpenFile::new(&output.fd(), destination))?;
                output.close()
            }
        }
    }

    fn replace(&self, parts: &[Part<'_>], target: &Target<'_>) -> Result<()> {
        let durable = self.options.durable;
        if let Some(mark) = target.staging_mark {
            let (name, _lock) = target.staged_name(mark);
            let (staged, file) = (target.dir.entry(&name), target.create(target.dir.entry(&name))?);
            Sink::for_target(self, &file, target)
                .and_then(|sink| self.gather(parts, &sink, |_| true))
                .and_then(|()| target.seal(file, durable))
                .and_then(|()| target.publish(staged))
                // The failure is being reported, and another would add nothing.
                .inspect_err(|_| _ = staged.unlink())?;
        } else {
            self.write_in_place(parts, target, durable)?;
        }
        if durable { self.flush_directory(target.dir.fd(), target.path) } else { Ok(()) }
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
}
