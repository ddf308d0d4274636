//! Deciding whether a join that consumes its parts is to finish an earlier one, from that one's
//! record.

use std::collections::HashMap;
use std::path::Path;

use super::failure::refusal;
use super::intent::{Intent, Recorded};
use super::joiner::Joiner;
use super::staging::{OUT, StagingDir, look_up};
use super::target::{Target, absolute};
use crate::dir::c_path;
use crate::error::{Cause, Error, Operation, Result};
use crate::file::{Contents, Input};
use crate::metadata::Kind;

/// How the parts that are named now relate to those of a record.
#[derive(PartialEq)]
enum Relation {
    /// They are its parts, or what is left of them, or a pattern that no longer matches.
    Same,
    Overlapping,
    Unrelated,
}

impl Joiner<'_> {
    /// The record of an earlier run, if this one is to finish it.
    pub(super) fn resumable(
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

    fn relate(&self, paths: &[&Path], intent: &Intent) -> Result<Relation> {
        let stamps: HashMap<_, _> =
            intent.parts.iter().map(|part| (&part.path, part.stamp)).collect();
        let (mut in_order, mut any_known, mut any_new) = (intent.parts.iter(), false, false);
        for path in paths {
            let (now, path) = (look_up(path)?, absolute(path));
            match stamps.get(&path) {
                Some(stamp) if now.is_none_or(|now| self.is_unchanged(&path, stamp, &now)) => {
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

    /// Whether the result holds the bytes of every part that is left.
    fn holds_parts(&self, intent: &Intent, target: &Target<'_>) -> Result<bool> {
        let (result, mut offset) =
            (Input::open(self.engine, target.entry(), Kind::File, false)?, 0);
        let (mut own, mut joined) = (vec![0; 1 << 18], vec![0; 1 << 18]);
        for Recorded { path, stamp, .. } in &intent.parts {
            if look_up(path)?.is_some_and(|now| self.is_unchanged(path, stamp, &now)) {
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
}
