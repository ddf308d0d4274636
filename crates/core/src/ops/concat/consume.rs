//! A join that removes its parts, and that another run can finish wherever it is cut short.
//!
//! It works in a hidden directory beside the result, named after it:
//! 1. The parts that cannot be moved are copied into `out`, which is flushed.
//! 2. `intent` is written and flushed. Until here nothing outside the directory has changed.
//! 3. On ScoutFS each other part is renamed into the directory, so that a hollow file never has a
//!    part's name, and its extents are moved to `out`.
//! 4. `out` is flushed and renamed to the result.
//! 5. The parts are removed, and last the record. Without it, a second run with a pattern that
//!    matches only the remaining parts would replace the result by a piece of itself.
//!
//! Where nothing can be renamed, step 1 writes the result itself, and steps 3 and 4 fall away.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::failure::{On, refusal};
use super::gather::{Part, Sink, offsets};
use super::intent::{Intent, Recorded, Stamp};
use super::joiner::Joiner;
use super::staging::{OUT, StagingDir, look_up, taken_name};
use super::target::{Target, absolute, open_parent, parent};
use crate::dir::{Sameness, c_path};
use crate::error::{Cause, Error, Operation, Result};
use crate::file::{Contents, Input};
use crate::metadata::{Kind, Metadata};
use crate::ops::extents::{MOVE_BLOCK, move_range};
use crate::ops::part::{OpenFile, copy_range};
use crate::range::{Reflink, Sparse};
use crate::run::Step;
use crate::sys::{self, OFlags};

/// How the parts that are named now relate to those of a record.
#[derive(PartialEq)]
enum Relation {
    /// They are its parts, or what is left of them, or a pattern that no longer matches.
    Same,
    Overlapping,
    Unrelated,
}

fn intent_of(parts: &[Part<'_>], moves: &[bool], result: &Metadata) -> Intent {
    let recorded = |(part, &moves): (&Part<'_>, _)| Recorded {
        path: absolute(part.path),
        stamp: Stamp::of(&part.metadata),
        moves,
    };
    Intent { inode: result.identity.inode, parts: parts.iter().zip(moves).map(recorded).collect() }
}

impl Joiner<'_> {
    fn fits(&self, path: &Path, stamp: &Stamp, now: &Metadata) -> bool {
        stamp.fits(now, self.has_lasting_inode(path, now))
    }

    fn relate(&self, paths: &[&Path], intent: &Intent) -> Result<Relation> {
        let stamps: HashMap<_, _> =
            intent.parts.iter().map(|part| (&part.path, part.stamp)).collect();
        let (mut in_order, mut any_known, mut any_new) = (intent.parts.iter(), false, false);
        for path in paths {
            let (now, path) = (look_up(path)?, absolute(path));
            match stamps.get(&path) {
                Some(stamp) if now.is_none_or(|now| self.fits(&path, stamp, &now)) => {
                    any_known = true;
                    any_new |= !in_order.any(|part| part.path == path);
                }
                _ => any_new |= now.is_some(),
            }
        }
        Ok(match (any_new, any_known) {
            (false, _) => Relation::Same,
            (true, true) => Relation::Overlapping,
            (true, false) => Relation::Unrelated,
        })
    }

    pub(super) fn consume(&self, paths: &[&Path], target: &Target<'_>) -> Result<()> {
        if sys::is_append_only(target.dir.fd(), c"") {
            return self.consume_without_record(paths, target);
        }
        let staging = StagingDir::enter(self.engine, target)?;
        let intent = match self.resumable(paths, target, &staging)? {
            Some(intent) => Ok(intent),
            None => staging.clear().and_then(|()| self.prepare(paths, target, &staging)),
        };
        // A failure is being reported, and one to tidy up would add nothing.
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

    /// In a directory from which no record could be removed again. Here it is the refusal to replace
    /// a result that keeps a second run from rebuilding it from the parts that are left.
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

    /// Whether the result holds the bytes of every part that is left.
    fn holds_parts(&self, intent: &Intent, target: &Target<'_>) -> Result<bool> {
        let (result, mut offset) =
            (Input::open(self.engine, target.entry(), Kind::File, false)?, 0);
        let (mut own, mut joined) = (vec![0; 1 << 18], vec![0; 1 << 18]);
        for Recorded { path, stamp, .. } in &intent.parts {
            if look_up(path)?.is_some_and(|now| self.fits(path, stamp, &now)) {
                let name = c_path(path, Operation::Open)?;
                let part = Input::open(
                    self.engine,
                    self.engine.dirs.working().entry(&name),
                    Kind::File,
                    false,
                )?;
                let mut at = 0;
                while let len @ 1.. = part.read_at(&mut own, at)? {
                    let len = result.read_at(&mut joined[..len], offset + at)?;
                    if self.engine.run.is_stopped() {
                        return Err(Error::new(Operation::Read, path, Cause::Stopped));
                    } else if len == 0 || own[..len] != joined[..len] {
                        return Ok(false);
                    }
                    at += len as u64;
                }
            }
            offset += stamp.size;
        }
        Ok(true)
    }

    /// The record of an earlier run, if this one is to finish it.
    fn resumable(
        &self,
        paths: &[&Path],
        target: &Target<'_>,
        staging: &StagingDir,
    ) -> Result<Option<Intent>> {
        let Some(intent) = staging.intent()? else { return Ok(None) };
        let is_published = match target.existing.filter(|now| now.size == intent.size()) {
            _ if staging.has(OUT)? => false,
            Some(now) if target.dir.dir.has_lasting_inodes() => now.identity.inode == intent.inode,
            Some(_) => self.holds_parts(&intent, target)?,
            None => false,
        };
        // What has the result's name may hold the only copy of the parts that are gone.
        let is_gone = |part: &Recorded| look_up(&part.path).is_ok_and(|now| now.is_none());
        let may_hold_parts =
            !staging.has(OUT)? && target.existing.is_some() && intent.parts.iter().any(is_gone);
        let is_precious = staging.is_precious()?;
        if !is_published && !is_precious && !may_hold_parts {
            return Ok(None);
        }
        match self.relate(paths, &intent)? {
            Relation::Same if is_published || is_precious => Ok(Some(intent)),
            Relation::Unrelated if !is_precious => Ok(None),
            Relation::Same => {
                let reason = format!(
                    "it is no longer the result of the unfinished join that {:?} records, and some of \
                     the parts are gone",
                    staging.path.join("intent")
                );
                Err(refusal(Operation::Create, target.path, reason))
            }
            _ => {
                let reason = format!(
                    "a join of other parts into it is unfinished; run that again first, with the \
                     parts that {:?} lists",
                    staging.path.join("intent")
                );
                Err(refusal(Operation::Create, target.path, reason))
            }
        }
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

    /// Says for each part whether its extents are to be moved.
    fn plan(&self, parts: &[Part<'_>], out: &OwnedFd, result: &Metadata) -> Vec<bool> {
        let data = self.options.data;
        let may_move = data.reflink == Reflink::Auto
            && data.sparse == Sparse::Auto
            && parts.iter().all(|part| part.is_sized)
            && sys::is_scoutfs(out.as_fd());
        let mut mentions = HashMap::new();
        parts.iter().for_each(|part| *mentions.entry(part.metadata.identity).or_insert(0) += 1);
        let moves = |(Part { metadata, .. }, offset): (&Part<'_>, u64)| {
            may_move
                && offset.is_multiple_of(MOVE_BLOCK)
                && metadata.size >= MOVE_BLOCK
                && metadata.identity.device == result.identity.device
                // Another name or mention would be left hollow.
                && (metadata.links, mentions[&metadata.identity]) == (1, 1)
        };
        parts.iter().zip(offsets(parts)).map(moves).collect()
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
        let moves = self.plan(&parts, &out, &result);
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

    fn move_part(
        &self,
        Recorded { path, stamp, .. }: &Recorded,
        staging: &StagingDir,
        taken: &CStr,
        (out, offset): (OpenFile<'_>, u64),
    ) -> Result<()> {
        let (run, name) = (&self.engine.run, c_path(path, Operation::Open)?);
        if run.is_stopped() {
            return Err(Error::new(Operation::Rename, path, Cause::Stopped));
        }
        let mut is_taken = staging.has(taken)?;
        if !is_taken {
            if !look_up(path)?.is_some_and(|now| self.fits(path, stamp, &now)) {
                return Err(Error::new(Operation::Read, path, Cause::Changed));
            }
            is_taken = sys::check_writable(sys::CWD, &name).is_ok()
                && sys::rename(
                    (sys::CWD, &name),
                    staging.entry(taken).at(),
                    sys::RenameFlags::empty(),
                )
                .is_ok();
        }
        let bytes = if is_taken {
            self.flush_directory(staging.dir.fd(), &staging.path)?;
            let file = sys::open(staging.dir.fd(), taken, OFlags::RDWR | OFlags::NOFOLLOW);
            let file = file.on(Operation::Open, path)?;
            move_range(run.settings, (OpenFile::new(&file, path), 0..stamp.size), (out, offset))
        } else {
            let file = sys::open(sys::CWD, &name, OFlags::NOFOLLOW).on(Operation::Open, path)?;
            let (file, options) = (OpenFile::new(&file, path), Default::default());
            copy_range(run.settings, (file, 0..stamp.size), (out, offset), options)
        };
        // The inner job has its own record of being stopped.
        let bytes = bytes.inspect_err(|_| _ = run.is_stopped())?;
        let steps = [Step::Skip, Step::Share, Step::Offload, Step::Stream];
        let counts = [bytes.skipped, bytes.shared, bytes.offloaded, bytes.streamed];
        steps.into_iter().zip(counts).for_each(|(step, count)| run.tally.bytes.add(step, count));
        run.tally.bytes_found.add(stamp.size);
        self.count_part();
        run.pulse();
        Ok(())
    }

    /// Step 5. Says whether it is over, or another run could remove more.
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
                Some(now) if self.fits(path, stamp, &now) => {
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
        // Or a power cut could bring parts back that no record explains.
        for path in directories
            .into_values()
            .filter(|path| look_up(parent(path)).is_ok_and(|it| it.is_some()))
        {
            self.flush_directory(open_parent(self.engine, path, Operation::Flush)?.fd(), path)?;
        }
        Ok(is_over)
    }
}
