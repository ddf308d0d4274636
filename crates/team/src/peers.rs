//! A team as the engine sees it.

use std::ffi::{CStr, OsString};
use std::path::PathBuf;

use offcopy_core::unstable::peers::{
    self, AnyVisitor, Claim, Count, DataOptions, Engine, FileId, FindHelpers, Helpers, Input,
    LocalEntry, Location, Output, Peers, Role,
};
use offcopy_core::{Error, Job};

use crate::codec::{decode, encode};
use crate::registry::{Request, home_of};
use crate::team::Team;
use crate::{dispatcher, links, ranges, same_storage};

/// The paths that a team takes in one further walk. Each rank holds them all.
const PATHS_AT_ONCE: usize = 1 << 18;

impl Team {
    /// Makes `job`'s copy, removal or sync this rank's part of the team's. Its report is then of
    /// that part alone.
    pub fn join<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        peers::join(job, self, self.size())
    }
}

impl FindHelpers for Team {
    fn helpers<'a>(
        &'a self,
        engine: &'a Engine<'a>,
        input: &Input<'_>,
        output: &'a Output<'_>,
        options: DataOptions,
    ) -> Option<Box<dyn Helpers + 'a>> {
        Some(Box::new(ranges::share(self, engine, input, output, options)?))
    }
}

impl Peers for Team {
    fn is_leader(&self) -> bool {
        Team::is_leader(self)
    }

    fn share_paths(&self, engine: &Engine<'_>, paths: &[(&CStr, Role)]) -> bool {
        same_storage::check(self, engine, paths)
    }

    fn all(&self, holds: bool) -> bool {
        Team::all(self, holds)
    }

    fn pool_paths(&self, own: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let later = own.len().saturating_sub(PATHS_AT_ONCE.div_ceil(self.size()));
        let now: Vec<OsString> = own.drain(later..).map(Into::into).collect();
        let all = self.broadcast(self.gather(now).map(|all| all.concat()));
        all.into_iter().map(Into::into).collect()
    }

    fn walk(&self, engine: &Engine<'_>, visitor: &AnyVisitor<'_>, operands: usize, ordered: bool) {
        dispatcher::walk(self, engine, visitor, operands, ordered);
    }

    fn common_id(&self, engine: &Engine<'_>, entry: LocalEntry<'_>, id: FileId) -> FileId {
        links::common_id(self, engine, entry, id)
    }

    fn claim<'a>(&'a self, engine: &Engine<'_>, id: &FileId) -> Result<Claim<'a, Location>, Error> {
        links::claim(self, engine, id)
    }

    fn add(&self, count: &Count, amount: u64) -> u64 {
        let key = encode(count);
        let replies = self.request(home_of(&key, self.size()), Request::Add(key, amount));
        decode(&replies.receiver.recv().unwrap_or_default())
    }
}
