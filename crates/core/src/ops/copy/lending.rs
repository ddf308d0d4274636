//! Copying as one rank of a team.

use std::ffi::{CStr, CString};

use super::directory::{Folder, Terms};
use super::{Copier, Operand};
use crate::metadata::Kind;
use crate::place::refresh;
use crate::sys;
use crate::team::{Role, Team};
use crate::tree::{self, Lendable};

impl Copier<'_> {
    pub(super) fn run_with(&self, team: &Team) {
        let sides = self
            .operands
            .iter()
            .map(|it| [(&*it.source, Role::Read), (&*it.destination, Role::Written)]);
        if team.sees_the_same(self.engine, &sides.flatten().collect::<Vec<_>>()) {
            let (count, ordered) = (self.operands.len(), Operand::collide(self.operands));
            tree::walk_together(team, self.engine, self, count, ordered);
        }
    }
}

impl Lendable for Copier<'_> {
    type Terms = Terms;
    type Receipt = ();

    fn terms(&self, folder: &Folder, _: &[(CString, Option<Kind>)]) -> Terms {
        folder.terms()
    }

    fn borrow(&self, terms: Terms) -> sys::Result<Folder> {
        Folder::borrow(self.engine, terms)
    }

    fn give_back(&self, _: &Folder) {}

    fn refresh_operand(&self, index: usize) {
        let Operand { source, destination, .. } = &self.operands[index];
        for path in [source, destination] {
            refresh(self.engine, self.engine.dirs.working().entry(path));
        }
    }

    fn refresh(&self, folder: &Folder, name: &CStr) {
        let Ok((source, destination)) = folder.open(self.engine) else { return };
        refresh(self.engine, source.entry(name));
        if !folder.is_fresh() {
            refresh(self.engine, destination.entry(name));
        }
    }
}
