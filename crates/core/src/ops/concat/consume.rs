//! A join that removes its parts, and that another run can finish wherever it is cut short.
//!
//! It works in a hidden directory beside the result, named after it:
//! 1. The parts that cannot be moved are copied into `out`, which is flushed.
//! 2. `intent` is written and flushed. Until here nothing outside the directory has changed.
//! 3. On ScoutFS the extents of each other part are moved to `out`; see `moves`.
//! 4. `out` is flushed and renamed to the result.
//! 5. The parts are removed, and last the record. Without it, a second run with a pattern that
//!    matches only the remaining parts would replace the result by a piece of itself.
//!
//! Where nothing can be renamed, step 1 writes the result itself, and steps 3 and 4 fall away.
//! `resume` decides whether a run finishes an earlier one.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::path::Path;

use super::failure::{On, refusal};
use super::gather::{Part, Sink};
use super::intent::{Intent, Recorded, Stamp};
use super::joiner::Joiner;
use super::staging::{OUT, StagingDir, look_up, taken_name};
use super::target::{Target, absolute, open_parent, parent};
use crate::dir::{Sameness, c_path};
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::ops::part::OpenFile;
use crate::sys::{self, OFlags};

fn intent_of(parts: &[Part<'_>], moves: &[bool], result: &Metadata) -> Intent {
    let recorded = |(part, &moves): (&Part<'_>, _)| Recorded {
        path: absolute(part.path),
        stamp: Stamp::of(&part.metadata),
        moves,
    };
    Intent { inode: result.identity.inode, parts: parts.iter().zip(moves).map(recorded).collect() }
}

impl Joiner<'_> {
    pub(super) fn consume(&self, paths: &[&Path], target: &Target<'_>) -> Result<()> {
        if sys::is_append_only(target.dir.fd(), c"") {
            return self.consume_without_record(paths, target);
        }
        let staging = StagingDir::enter(self.engine, target)?;
        let intent = match self.resumable(paths, target, &staging)? {
            Some(intent) => Ok(intent),
            None => staging.clear().and_then(|()| self.prepare(paths, target, &staging)),
        };
        // The first failure is the one to report, so a failure to tidy up is dropped.
        let intent = intent.inspect_err(|_| _ = staging.remove(target))?;
        if staging.has(OUT)?
            && let Err(error) = self.assemble(&intent, target, &staging)
        {
            if staging.is_precious() == Ok(true) {
                let note = format!("nothing is lost: run it again, and keep {:?}", staging.path);
                return Err(error.with_detail(note));
            }
            if staging.is_precious() == Ok(false) && staging.has(OUT) == Ok(true) {
                let _ = staging.remove(target);
            }
            return Err(error);
        }
        self.flush_directory(target.dir.fd(), target.path)?;
        self.flush_directory(staging.dir.fd(), &staging.path)?;
        if self.remove_parts(&intent)? { staging.remove(target) } else { Ok(()) }
    }

    /// Joins in an append-only directory, where a record could never be removed again. Without one,
    /// a second run would rebuild the result from the parts that are left, so an existing result is
    /// refused.
    fn consume_without_record(&self, paths: &[&Path], target: &Target<'_>) -> Result<()> {
        if target.existing.is_some() {
            return Err(refusal(
                Operation::Create,
                target.path,
                "it exists, in an append-only directory",
            ));
        }
        let intent = self.consume_in_place(&self.consumable(paths, target)?, target)?;
        self.flush_directory(target.dir.fd(), target.path)?;
        self.remove_parts(&intent).map(drop)
    }

    /// Writes the result under its own name, and returns the record of that.
    fn consume_in_place(&self, parts: &[Part<'_>], target: &Target<'_>) -> Result<Intent> {
        self.write_in_place(parts, target, true)?;
        let result = target.entry().stat(false).on(Operation::Stat, target.path)?;
        Ok(intent_of(parts, &vec![false; parts.len()], &result))
    }

    fn consumable<'p>(&self, paths: &[&'p Path], target: &Target<'_>) -> Result<Vec<Part<'p>>> {
        let parts = self.examine(paths)?;
        parts.iter().try_for_each(|part| self.check_consumable(part, target)).map(|()| parts)
    }

    fn check_consumable(&self, part: &Part<'_>, target: &Target<'_>) -> Result<()> {
        let entry = self.engine.dirs.working().entry(&part.name);
        if self.sameness(part, target)? == Sameness::Same {
            return Err(entry
                .error(Operation::Copy, Cause::SameFile)
                .with_destination(target.path));
        }
        let is_file = entry.stat(false).on(Operation::Stat, part.path)?.kind == Kind::File;
        match is_file && (part.is_sized || part.metadata.size == 0) {
            true => Ok(()),
            false => Err(refusal(Operation::Remove, part.path, "only regular files are consumed")),
        }
    }

    /// Steps 1 and 2.
    fn prepare(
        &self,
        paths: &[&Path],
        target: &Target<'_>,
        staging: &StagingDir,
    ) -> Result<Intent> {
        let parts = self.consumable(paths, target)?;
        if target.staging_mark.is_none() {
            let intent = self.consume_in_place(&parts, target)?;
            return staging
                .record(&intent, false)
                .on(Operation::Write, &staging.path)
                .map(|()| intent);
        }
        let out = target.create(staging.entry(OUT))?;
        let result = sys::stat(out.as_fd()).on(Operation::Stat, target.path)?;
        let moves = self.plan_moves(&parts, &out, &result);
        let sink = Sink::for_target(self, &out, target)?;
        self.gather(&parts, &sink, |index| !moves[index])?;
        let intent = intent_of(&parts, &moves, &result);
        if moves.contains(&true) {
            // The file reaches only as far as the last extent that is moved into it.
            sys::resize(out.as_fd(), intent.size()).on(Operation::Resize, target.path)?;
            sys::sync(out.as_fd()).on(Operation::Flush, target.path)?;
            sys::close(out).on(Operation::Close, target.path)?;
        } else {
            target.seal(out, true)?;
        }
        staging.record(&intent, true).on(Operation::Write, &staging.path)?;
        Ok(intent)
    }

    /// Steps 3 and 4.
    fn assemble(&self, intent: &Intent, target: &Target<'_>, staging: &StagingDir) -> Result<()> {
        self.flush_directory(staging.dir.fd(), &staging.path)?;
        self.flush_directory(target.dir.fd(), target.path)?;
        if intent.parts.iter().any(|part| part.moves) {
            let out = sys::open(staging.dir.fd(), OUT, OFlags::WRONLY | OFlags::NOFOLLOW);
            let (out, mut offset) = (out.on(Operation::Open, &staging.path)?, 0);
            for (index, part) in intent.parts.iter().enumerate() {
                if part.moves {
                    let to = (OpenFile::new(&out, target.path), offset);
                    self.move_part(part, staging, &taken_name(index), to)?;
                }
                offset += part.stamp.size;
            }
            target.seal(out, true)?;
        }
        target.publish(staging.entry(OUT))
    }

    /// Step 5. Returns `false` if another run could remove more, and so needs the record.
    fn remove_parts(&self, intent: &Intent) -> Result<bool> {
        let (run, mut is_over) = (&self.engine.run, true);
        let (mut directories, mut seen) = (HashMap::new(), HashSet::new());
        for Recorded { path, stamp, .. } in &intent.parts {
            if run.is_stopped() {
                return Ok(false);
            }
            if !seen.insert(path) {
                continue;
            }
            let removed = look_up(path).and_then(|now| match now {
                None => Ok(()),
                Some(now) if self.is_unchanged(path, stamp, &now) => {
                    let name = c_path(path, Operation::Remove)?;
                    self.engine.dirs.working().entry(&name).unlink().on(Operation::Remove, path)
                }
                Some(_) => Err(Error::new(Operation::Remove, path, Cause::Changed)),
            });
            if let Err(error) = removed {
                is_over &= *error.cause() == Cause::Changed;
                run.fail(error);
            }
            directories.insert(parent(path), path);
        }
        // Flushed before the record goes, or a power cut could bring parts back without it.
        for path in directories
            .into_values()
            .filter(|path| look_up(parent(path)).is_ok_and(|it| it.is_some()))
        {
            self.flush_directory(open_parent(self.engine, path, Operation::Flush)?.fd(), path)?;
        }
        Ok(is_over)
    }
}
