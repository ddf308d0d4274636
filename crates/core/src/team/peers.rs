//! A team as the engine sees it.

use std::ffi::CStr;
use std::path::PathBuf;

use super::{Team, lending};
use crate::coordinator::{Count, Peers, Role};
use crate::dir::{FileId, LocalEntry};
use crate::engine::Engine;
use crate::error::Result;
use crate::file::{Claim, FindHelpers, Input, Location, Output};
use crate::metadata::Identity;
use crate::range::{DataOptions, Helpers};
use crate::tree::AnyVisitor;

/// The paths that a team takes in one further walk. Each rank holds them all.
const PATHS_AT_ONCE: usize = 1 << 18;

impl FindHelpers for Team {
    fn helpers<'a>(
        &'a self,
        engine: &'a Engine<'a>,
        input: &Input<'_>,
        output: &'a Output<'_>,
        options: DataOptions,
    ) -> Option<Box<dyn Helpers + 'a>> {
        Some(Box::new(self.crew(engine, input, output, options)?))
    }
}

impl Peers for Team {
    fn is_leader(&self) -> bool {
        self.leads()
    }

    fn share_paths(&self, engine: &Engine<'_>, paths: &[(&CStr, Role)]) -> bool {
        self.sees_the_same(engine, paths)
    }

    fn all(&self, holds: bool) -> bool {
        Team::all(self, holds)
    }

    fn pool_paths(&self, own: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let later = own.len().saturating_sub(PATHS_AT_ONCE.div_ceil(self.size()));
        self.broadcast(self.gather(own.split_off(later)).map(|all| all.concat()))
    }

    fn walk(&self, engine: &Engine<'_>, visitor: &AnyVisitor<'_>, operands: usize, ordered: bool) {
        lending::walk_together(self, engine, visitor, operands, ordered);
    }

    fn common_id(&self, engine: &Engine<'_>, entry: LocalEntry<'_>, mut id: FileId) -> FileId {
        let (host, identity) =
            self.locate(engine, entry, Identity { device: id.device, inode: id.inode });
        (id.host, id.device) = (host, identity.device);
        id
    }

    fn claim<'a>(&'a self, engine: &Engine<'_>, id: &FileId) -> Result<Claim<'a, Location>> {
        self.claim_file(engine, id)
    }

    fn add(&self, count: &Count, amount: u64) -> u64 {
        self.add_to(count, amount)
    }
}
