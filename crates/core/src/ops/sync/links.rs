//! Hard links: names that are one inode in the source are one in the destination, and no others.
//!
//! The first name of an inode to be visited may be a new one, while a later name has a good copy.
//! So a name that would need data is deferred. When the walk is over every good copy is known, and
//! a second walk over just the deferred names links them, or copies after all.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::staging::{Staged, creation_error};
use super::{Item, Syncer};
use crate::error::{Error, IntoCause, Operation, Result};
use crate::file::Engine;
use crate::filter::Selection;
use crate::metadata::{Identity, Metadata};
use crate::ops::copy::{Claim, Links, Location};
use crate::ops::pair::relative_path;
use crate::place::{Entry, OpenDir};
use crate::run::lock;
use crate::sys::{self, Errno};
use crate::team::{Team, Topic};

/// The deferred names that a team takes in one walk. Each rank holds them all.
const DEFERRED_AT_ONCE: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Linkage {
    links: Links,
    /// Inodes of the destination that have several names, and are taken as some source's copy.
    kept: Mutex<HashSet<Identity>>,
    deferred: Mutex<Vec<PathBuf>>,
    no_copies: AtomicBool,
}

impl Linkage {
    pub fn claim<'a>(
        &'a self,
        engine: &Engine<'a>,
        entry: Entry<'_>,
        source: &Metadata,
    ) -> Result<Option<Claim<'a>>> {
        let key = (source.identity, Some((source.size, source.modified)));
        (source.links > 1).then(|| self.links.claim(engine, entry, key)).transpose()
    }

    /// Takes an inode as the copy of one source, unless another source has taken it.
    pub fn keep(&self, engine: &Engine<'_>, entry: Entry<'_>, found: &Metadata) -> bool {
        match engine.run.job.team {
            _ if found.links < 2 => true,
            Some(team) => {
                team.add((Topic::Kept, team.locate(engine, entry, found.identity)), 1) == 0
            }
            None => lock(&self.kept).insert(found.identity),
        }
    }

    /// Says that the destination is empty, so that nothing is worth waiting for.
    pub fn expect_no_copies(&self) {
        self.no_copies.store(true, Relaxed);
    }

    pub fn expects_copies(&self) -> bool {
        !self.no_copies.load(Relaxed)
    }

    /// The names for a second walk. Every rank of a team needs the same, so they come in rounds.
    pub fn take_deferred(&self, team: Option<&Team>) -> Option<Selection> {
        let mut own = lock(&self.deferred);
        let deferred = match team {
            Some(team) => {
                let later = own.len().saturating_sub(DEFERRED_AT_ONCE.div_ceil(team.size()));
                team.broadcast(team.gather(own.split_off(later)).map(|all| all.concat()))
            }
            None => std::mem::take(&mut *own),
        };
        Some(deferred)
            .filter(|paths| !paths.is_empty())
            .and_then(|paths| Selection::new(paths).ok())
    }
}

/// The copy that an earlier name of the same source has.
pub(super) struct Earlier {
    dir: OpenDir,
    location: Location,
    pub metadata: Metadata,
}

impl Syncer<'_> {
    /// Leaves an entry to the second walk if that may save copying it, and says whether it did.
    pub(super) fn defer(&self, item: Item<'_>) -> bool {
        let defers = !self.is_second_pass
            && self.linkage.expects_copies()
            && item.parent.is_some_and(|pair| !pair.can_resume(item.source));
        if defers {
            lock(&self.linkage.deferred).push(relative_path(item.source));
        }
        defers
    }

    pub(super) fn earlier(&self, location: Location) -> Result<Earlier> {
        let failed = |errno: Errno| {
            let path = location.dir.path_of(Some(&location.name));
            Error::new(Operation::Stat, path, errno.into_cause())
        };
        let dir = self.engine.dirs.get(&location.dir).map_err(failed)?;
        let metadata = dir.entry(&location.name).stat(false).map_err(failed)?;
        Ok(Earlier { dir, location, metadata })
    }
}

impl Earlier {
    /// Gives the copy one more name.
    pub fn link(&self, destination: Entry<'_>, replaces: bool) -> Result<()> {
        let own = self.dir.entry(&self.location.name);
        let link = |to: Entry<'_>| match sys::make_link(own.at(), to.at(), false) {
            // NFS 3 also says this of a request that worked and was sent again.
            Err(Errno::EXIST)
                if to.stat(false).is_ok_and(|m| m.identity == self.metadata.identity) =>
            {
                Ok(())
            }
            Err(Errno::EXIST) => Err(creation_error(to, Operation::Create, Errno::EXIST)),
            linked => linked.map_err(|errno| own.error_to(to, Operation::MakeLink, errno)),
        };
        if !replaces {
            return link(destination);
        }
        let staged = Staged::unique(destination);
        link(staged.entry())?;
        let placed = staged.put_in_place(true);
        // A rename between two names of one inode succeeds and leaves both.
        staged.discard();
        placed
    }
}
