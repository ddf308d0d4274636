//! The account of a sync's changes, which also steers its deletions.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::{Change, SyncOptions, SyncReport, staging};
use crate::error::{Cause, Error, Operation};
use crate::job::{Job, Listener};
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::pair::relative_path;
use crate::place::Entry;
use crate::policy::{Event, OnError, Policy, Verdict};
use crate::report::{Counter, Report};
use crate::run::lock;
use crate::sys;
use crate::team::{Team, Topic};

/// Counts and announces a sync's changes, and is the policy for its deletions.
pub(super) struct Ledger<'a> {
    pub options: &'a SyncOptions,
    /// The caller's.
    pub policy: &'a dyn Policy,
    listener: Option<Listener<'a>>,
    team: Option<&'a Team>,
    source: OnceLock<Identity>,
    changes: [Counter; 4],
    /// Files and directories that the engine has counted as done by removing them.
    removed: [Counter; 2],
    deletions_wanted: AtomicU64,
    /// The directories that a dry run would have deleted.
    gone: Mutex<HashSet<Identity>>,
}

impl<'a> Ledger<'a> {
    pub fn new(job: &Job<'a>, options: &'a SyncOptions) -> Self {
        let (source, changes, removed, deletions_wanted, gone) = Default::default();
        let Job { policy, listener, team, .. } = *job;
        Self { options, policy, listener, team, source, changes, removed, deletions_wanted, gone }
    }

    /// Keeps the source from being deleted, should it be mounted inside the destination.
    pub fn protect(&self, source: Identity) {
        self.source.get_or_init(|| source);
    }

    /// Records a change to the entry that has this path on either side.
    pub fn note(&self, entry: Entry<'_>, kind: Kind, change: Change) {
        self.changes[change as usize].add(1);
        if let Some(listener) = self.listener {
            listener(&Event::Changed { path: &relative_path(entry), kind, change });
        }
    }

    pub fn hear(&self, event: &Event<'_>) {
        match (event, self.listener) {
            (&Event::Removed { entry, kind }, _) => {
                self.removed[usize::from(kind == Kind::Directory)].add(1);
                self.note(entry, kind, Change::Delete);
            }
            (_, Some(listener)) => listener(event),
            (_, None) => {}
        }
    }

    /// Whether a dry run would have deleted `existing`, which has this path on either side.
    pub fn would_be_gone(&self, entry: Entry<'_>, existing: &Metadata) -> bool {
        match self.team {
            _ if !existing.is_dir() || !self.options.dry_run => false,
            Some(team) => team.add((Topic::Gone, relative_path(entry)), 0) > 0,
            None => lock(&self.gone).contains(&existing.identity),
        }
    }

    /// The failure of a job that had more to delete than it was allowed.
    pub fn over_limit(&self, destination: Entry<'_>) -> Option<Error> {
        let limit = self.options.max_delete.filter(|_| self.team.is_none_or(Team::leads))?;
        let wanted = self.want_deletions(0);
        let left = wanted.checked_sub(limit).filter(|&left| left > 0)?;
        let why =
            format!("the limit on deletions is {limit}, which left {left} of {wanted} undone");
        Some(destination.error(Operation::Sync, Cause::Refused(why)))
    }

    pub fn report(&self, mut report: Report) -> SyncReport {
        let [created, replaced, mended, deleted] = self.changes.each_ref().map(Counter::get);
        report.progress.files -= self.removed[0].get();
        report.progress.directories -= self.removed[1].get();
        SyncReport { report, created, replaced, mended, deleted }
    }

    /// Adds to the deletions that are wanted, and returns how many there were.
    fn want_deletions(&self, count: u64) -> u64 {
        match self.team {
            Some(team) => team.add((Topic::Deletions, ()), count),
            None => self.deletions_wanted.fetch_add(count, Relaxed),
        }
    }

    fn is_excluded(&self, entry: Entry<'_>, kind: Kind) -> bool {
        !self.options.filter.takes(entry, kind) && staging::owner_of(entry.name).is_none()
    }
}

impl Policy for Ledger<'_> {
    fn filter(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        if self.is_excluded(*entry, kind) {
            return Verdict::Skip;
        }
        let verdict = self.policy.filter(entry, kind);
        if let (Verdict::Proceed, Kind::Directory) = (&verdict, kind)
            && let Ok(own) = entry.stat(false)
        {
            if self.source.get() == Some(&own.identity) {
                return Verdict::Fail(entry.error(Operation::Remove, Cause::InsideDestination));
            }
            let may_empty = !self.options.dry_run && self.options.max_delete != Some(0);
            if own.mode & 0o700 != 0o700 && may_empty && !sys::is_root() {
                // If this is refused, so is what follows, and that is reported.
                let _ = entry.inode(false).set_mode(own.mode | 0o700);
            }
        }
        verdict
    }

    fn confirm_removal(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        // A directory that cannot be opened comes here without having met the filter.
        if kind == Kind::Directory && self.is_excluded(*entry, kind) {
            return Verdict::Skip;
        }
        match self.policy.confirm_removal(entry, kind) {
            Verdict::Proceed => {}
            verdict => return verdict,
        }
        if self.options.max_delete.is_some_and(|limit| self.want_deletions(1) >= limit) {
            return Verdict::Skip;
        }
        if self.options.dry_run {
            match self.team {
                _ if kind != Kind::Directory => {}
                Some(team) => _ = team.add((Topic::Gone, relative_path(*entry)), 1),
                None => lock(&self.gone).extend(entry.stat(false).map(|own| own.identity)),
            }
            self.note(*entry, kind, Change::Delete);
            return Verdict::Skip;
        }
        Verdict::Proceed
    }

    fn error(&self, error: &Error) -> OnError {
        self.policy.error(error)
    }
}
