//! Removing as one rank of a team.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

use super::{Folder, Remover, any_nested};
use crate::metadata::Kind;
use crate::place::{Trail, refresh};
use crate::sys;
use crate::team::{Role, Team};
use crate::tree::{self, Lendable};

impl Remover<'_> {
    pub(super) fn run_with(&self, team: &Team) {
        let paths: Vec<_> = self.operands.iter().map(|path| (&**path, Role::Removed)).collect();
        if team.sees_the_same(self.engine, &paths) {
            let (count, ordered) = (self.operands.len(), any_nested(self.operands));
            tree::walk_together(team, self.engine, self, count, ordered);
        }
    }
}

impl Lendable for Remover<'_> {
    type Terms = Trail;
    /// Whether anything was removed, and whether anything was declined.
    type Receipt = (bool, bool);

    fn terms(&self, folder: &Folder, _: &[(CString, Option<Kind>)]) -> Trail {
        Trail::of(&folder.dir)
    }

    fn borrow(&self, trail: Trail) -> sys::Result<Folder> {
        let open = trail.follow(self.engine)?;
        // The device matters only to a job that stays on one, and then this is the one.
        let operand_device = sys::stat(open.fd())?.identity.device;
        let filesystem = self.engine.run.mounts.filesystem((open.fd(), operand_device));
        let (cursor, removed_any, passes) = Default::default();
        Ok(Folder { dir: open.dir, cursor, filesystem, operand_device, removed_any, passes })
    }

    fn give_back(&self, folder: &Folder) -> (bool, bool) {
        self.engine.dirs.close(&folder.dir);
        (folder.removed_any.load(Relaxed), self.declined_any.load(Relaxed))
    }

    fn take_back(&self, folder: &Folder, (removed_any, declined_any): (bool, bool)) {
        folder.removed_any.fetch_or(removed_any, Relaxed);
        self.declined_any.fetch_or(declined_any, Relaxed);
    }

    fn refresh_operand(&self, index: usize) {
        refresh(self.engine, self.engine.dirs.working().entry(&self.operands[index]));
    }

    fn refresh(&self, folder: &Folder, name: &CStr) {
        if let Ok(open) = self.engine.dirs.get(&folder.dir) {
            refresh(self.engine, open.entry(name));
        }
    }
}
