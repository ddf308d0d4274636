//! A join that removes its parts, and that another run can finish wherever it is cut short.
//!
//! It works in a hidden folder beside the result, named after it:
//! 1. The parts that cannot be moved are copied into `out`, which is flushed.
//! 2. `intent` is written and flushed. Until here nothing outside the folder has changed.
//! 3. On ScoutFS each other part is renamed into the folder, so that a hollow file never has a
//!    part's name, and its extents are moved to `out`.
//! 4. `out` is flushed and renamed to the result.
//! 5. The parts are removed, and last the record. Without it, a second run with a pattern that
//!    matches only the remaining parts would replace the result by a piece of itself.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::gather::{Part, Sink, offsets};
use super::intent::{Intent, Recorded, Stamp};
use super::target::{Target, absolute, open_parent, parent};
use super::workshop::{OUT, Workshop, look_up, taken_name};
use super::{Joiner, On, refusal};
use crate::error::{Cause, Error, Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::ops::{MOVE_BLOCK, OpenFile, move_range};
use crate::place::{c_path, is_same};
use crate::range::{Reflink, Sparse};
use crate::report::Step;
use crate::sys::{self, OFlags, RenameFlags};

/// How the parts that are named now relate to those of a record.
#[derive(PartialEq)]
enum Relation {
    /// They are its parts, or what is left of them, or a pattern that no longer matches.
    Same,
    Overlapping,
    Unrelated,
}

fn relate(paths: &[&Path], intent: &Intent) -> Result<Relation> {
    let stamps: HashMap<_, _> = intent.parts.iter().map(|part| (&part.path, part.stamp)).collect();
    let (mut in_order, mut any_known, mut any_new) = (intent.parts.iter(), false, false);
    for path in paths {
        let (now, path) = (look_up(path)?, absolute(path));
        match stamps.get(&path) {
            Some(stamp) if now.is_none_or(|now| stamp.fits(&now)) => {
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

impl Joiner<'_> {
    pub(super) fn consume(&self, paths: &[&Path], target: &Target<'_>) -> Result<()> {
        let shop = Workshop::enter(target)?;
        let intent = match self.resumable(paths, target, &shop)? {
            Some(intent) => Ok(intent),
            None => shop.clear().and_then(|()| self.prepare(paths, target, &shop)),
        };
        // A failure is being reported, and one to tidy up would add nothing.
        let intent = intent.inspect_err(|_| _ = shop.remove(target))?;
        if shop.has(OUT)?
            && let Err(error) = self.assemble(&intent, target, &shop)
        {
            if shop.is_precious() == Ok(true) {
                let note = format!("nothing is lost: run it again, and keep {:?}", shop.path);
                return Err(error.with_detail(note));
            }
            if shop.is_precious() == Ok(false) && shop.has(OUT) == Ok(true) {
                let _ = shop.remove(target);
            }
            return Err(error);
        }
        self.flush_directory(target.dir.as_fd(), target.path)?;
        self.flush_directory(shop.dir.as_fd(), &shop.path)?;
        if self.remove_parts(&intent)? { shop.remove(target) } else { Ok(()) }
    }

    /// The record of an earlier run, if this one is to finish it.
    fn resumable(
        &self,
        paths: &[&Path],
        target: &Target<'_>,
        shop: &Workshop,
    ) -> Result<Option<Intent>> {
        let Some(intent) = shop.intent()? else { return Ok(None) };
        let is_result =
            |now: Metadata| (now.identity.inode, now.size) == (intent.inode, intent.size());
        let is_published = !shop.has(OUT)? && target.existing.is_some_and(is_result);
        let is_precious = shop.is_precious()?;
        if !is_published && !is_precious {
            return Ok(None);
        }
        match relate(paths, &intent)? {
            Relation::Same => Ok(Some(intent)),
            Relation::Unrelated if is_published => Ok(None),
            _ => {
                let reason = format!(
                    "a join of other parts into it is unfinished; run that again first, with the \
                     parts that {:?} lists",
                    shop.path.join("intent")
                );
                Err(refusal(Operation::Create, target.path, reason))
            }
        }
    }

    fn check_consumable(&self, part: &Part<'_>, target: &Target<'_>) -> Result<()> {
        let (working, real) = (self.engine.dirs.working(), c_path(&target.real, Operation::Stat)?);
        let entry = working.entry(&part.name);
        if let Some(existing) = &target.existing
            && is_same((entry, &part.metadata), (working.entry(&real), existing))
        {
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
    fn prepare(&self, paths: &[&Path], target: &Target<'_>, shop: &Workshop) -> Result<Intent> {
        let parts = self.examine(paths)?;
        parts.iter().try_for_each(|part| self.check_consumable(part, target))?;
        let out = target.create(shop.at(OUT))?;
        let result = sys::stat(out.as_fd()).on(Operation::Stat, target.path)?;
        let moves = self.plan(&parts, &out, &result);
        let sink = Sink::staged(self, OpenFile::new(&out, target.path))?;
        self.gather(&parts, &sink, |index| !moves[index])?;
        let recorded = parts.iter().zip(&moves).map(|(part, &moves)| Recorded {
            path: absolute(part.path),
            stamp: Stamp::of(&part.metadata),
            moves,
        });
        let intent = Intent { inode: result.identity.inode, parts: recorded.collect() };
        if moves.contains(&true) {
            // The file reaches only as far as the last extent that is moved into it.
            sys::resize(out.as_fd(), intent.size()).on(Operation::Resize, target.path)?;
            sys::sync(out.as_fd()).on(Operation::Flush, target.path)?;
            sys::close(out).on(Operation::Close, target.path)?;
        } else {
            target.seal(out, true)?;
        }
        shop.record(&intent).on(Operation::Write, &shop.path)?;
        Ok(intent)
    }

    /// Steps 3 and 4.
    fn assemble(&self, intent: &Intent, target: &Target<'_>, shop: &Workshop) -> Result<()> {
        self.flush_directory(shop.dir.as_fd(), &shop.path)?;
        self.flush_directory(target.dir.as_fd(), target.path)?;
        if intent.parts.iter().any(|part| part.moves) {
            let out = sys::open(shop.dir.as_fd(), OUT, OFlags::WRONLY | OFlags::NOFOLLOW);
            let (out, mut offset) = (out.on(Operation::Open, &shop.path)?, 0);
            for (index, part) in intent.parts.iter().enumerate() {
                if part.moves {
                    let to = (OpenFile::new(&out, target.path), offset);
                    self.move_part(part, shop, &taken_name(index), to)?;
                }
                offset += part.stamp.size;
            }
            target.seal(out, true)?;
        }
        target.publish(shop.at(OUT))
    }

    fn move_part(
        &self,
        Recorded { path, stamp, .. }: &Recorded,
        shop: &Workshop,
        taken: &CStr,
        (out, offset): (OpenFile<'_>, u64),
    ) -> Result<()> {
        let (run, name) = (&self.engine.run, c_path(path, Operation::Open)?);
        if run.is_stopped() {
            return Err(Error::new(Operation::Rename, path, Cause::Stopped));
        }
        let mut is_taken = shop.has(taken)?;
        if !is_taken {
            if !look_up(path)?.is_some_and(|now| stamp.fits(&now)) {
                return Err(Error::new(Operation::Read, path, Cause::Changed));
            }
            is_taken = sys::check_writable(sys::CWD, &name).is_ok()
                && sys::rename((sys::CWD, &name), shop.at(taken), RenameFlags::empty()).is_ok();
        }
        let bytes = if is_taken {
            self.flush_directory(shop.dir.as_fd(), &shop.path)?;
            let file = sys::open(shop.dir.as_fd(), taken, OFlags::RDWR | OFlags::NOFOLLOW);
            let file = file.on(Operation::Open, path)?;
            move_range(run.job, OpenFile::new(&file, path), 0..stamp.size, out, offset)
        } else {
            let file = sys::open(sys::CWD, &name, OFlags::NOFOLLOW).on(Operation::Open, path)?;
            let (file, options) = (OpenFile::new(&file, path), Default::default());
            run.job.copy_range(file, 0..stamp.size, out, offset, &options)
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
        let (mut folders, mut seen) = (HashMap::new(), HashSet::new());
        for Recorded { path, stamp, .. } in &intent.parts {
            if run.is_stopped() {
                return Ok(false);
            }
            if !seen.insert(path) {
                continue;
            }
            let removed = look_up(path).and_then(|now| match now {
                None => Ok(()),
                Some(now) if stamp.fits(&now) => {
                    let name = c_path(path, Operation::Remove)?;
                    sys::unlink(sys::CWD, &name).on(Operation::Remove, path)
                }
                Some(_) => Err(Error::new(Operation::Remove, path, Cause::Changed)),
            });
            if let Err(error) = removed {
                is_over &= *error.cause() == Cause::Changed;
                run.fail(error);
            }
            folders.insert(parent(path), path);
        }
        // Or a power cut could bring parts back that no record explains.
        for path in folders.into_values().filter(|path| parent(path).exists()) {
            self.flush_directory(open_parent(path, Operation::Flush)?.as_fd(), path)?;
        }
        Ok(is_over)
    }
}
