//! Syncing as one rank of a team.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::directory::{Pair, PairTerms};
use super::operands::Operands;
use super::{Folder, Syncer};
use crate::file::Engine;
use crate::metadata::Kind;
use crate::place::{Trail, refresh};
use crate::sys;
use crate::team::{Role, Team};
use crate::tree::Lendable;
use crate::wire::wire;

/// Checks the operands on every rank, and returns them if all are content.
pub(super) fn check_together(
    team: &Team,
    engine: &Engine<'_>,
    (source, destination): (&Path, &Path),
    writes: bool,
) -> Option<Operands> {
    let [from, to] = [source, destination]
        .map(|path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default());
    let role = if writes { Role::Written } else { Role::Read };
    if !team.sees_the_same(engine, &[(&from, Role::Read), (&to, role)]) {
        return None;
    }
    let check =
        || Operands::check(engine, source, destination).map_err(|e| engine.run.fail(e)).ok();
    // The leader goes first, so that what is wrong everywhere is said once.
    let mut operands = team.leads().then(check).flatten();
    if team.broadcast(Some(operands.is_some())) && !team.leads() {
        operands = check();
    }
    team.all(operands.is_some()).then_some(operands).flatten()
}

pub(super) enum Terms {
    Pair(Box<PairTerms>),
    Doomed(Trail),
}

wire!(enum Terms { 0 Pair(terms), 1 Doomed(trail) });

pub(super) enum Receipt {
    /// Whether the destination's names were changed, and if so whether rights were lent for that.
    Pair(Option<bool>),
    Doomed((bool, bool)),
}

wire!(enum Receipt { 0 Pair(touched), 1 Doomed(receipt) });

impl Lendable for Syncer<'_> {
    type Terms = Terms;
    type Receipt = Receipt;

    fn terms(&self, folder: &Folder, names: &[(CString, Option<Kind>)]) -> Terms {
        match folder {
            Folder::Pair(pair) => Terms::Pair(Box::new(pair.terms(self, names))),
            Folder::Doomed(folder, _) => Terms::Doomed(self.remover.terms(folder, names)),
        }
    }

    fn borrow(&self, terms: Terms) -> sys::Result<Folder> {
        Ok(match terms {
            Terms::Pair(terms) => Folder::Pair(Box::new(Pair::borrow(self, *terms)?)),
            Terms::Doomed(trail) => Folder::Doomed(Lendable::borrow(self.remover, trail)?, false),
        })
    }

    fn give_back(&self, folder: &Folder) -> Receipt {
        match folder {
            Folder::Pair(pair) => Receipt::Pair(pair.touched()),
            Folder::Doomed(folder, _) => Receipt::Doomed(self.remover.give_back(folder)),
        }
    }

    fn take_back(&self, folder: &Folder, receipt: Receipt) {
        match (folder, receipt) {
            (Folder::Pair(pair), Receipt::Pair(Some(lent))) => pair.was_touched(lent),
            (Folder::Doomed(folder, _), Receipt::Doomed(it)) => self.remover.take_back(folder, it),
            _ => {}
        }
    }

    fn refresh_operand(&self, _: usize) {
        for path in [&self.operands.source, &self.operands.destination] {
            refresh(self.engine, self.engine.dirs.working().entry(path));
        }
    }

    fn refresh(&self, folder: &Folder, name: &CStr) {
        match folder {
            Folder::Pair(pair) => {
                let Ok((source, destination)) = pair.open(self.engine) else { return };
                for dir in
                    [Some(source), destination.filter(|_| !pair.lacks(name))].iter().flatten()
                {
                    refresh(self.engine, dir.entry(name));
                }
            }
            Folder::Doomed(folder, _) => self.remover.refresh(folder, name),
        }
    }
}
