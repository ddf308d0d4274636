//! The names of users and groups. Ids differ between hosts, so owners are matched by name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nix::unistd::{Group, User};
use offcopy_core::unstable::lock;
use serde::{Deserialize, Serialize};

/// More names than this from one peer, or longer ones, are not kept.
const MOST_NAMES: usize = 1 << 18;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Table {
    Users,
    Groups,
}

impl Table {
    /// The id that a name has on this host.
    pub fn id_of(self, name: &str) -> Option<u32> {
        match self {
            Self::Users => User::from_name(name).ok()?.map(|it| it.uid.as_raw()),
            Self::Groups => Group::from_name(name).ok()?.map(|it| it.gid.as_raw()),
        }
    }

    /// The name that an id has on this host.
    pub fn name_of(self, id: u32) -> Option<String> {
        match self {
            Self::Users => User::from_uid(id.into()).ok()?.map(|it| it.name),
            Self::Groups => Group::from_gid(id.into()).ok()?.map(|it| it.name),
        }
    }
}

/// The names of one host, as far as they have come up. Clones share them.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<HashMap<(Table, u32), String>>>);

impl Names {
    pub fn name_of(&self, table: Table, id: u32) -> Option<String> {
        lock(&self.0).get(&(table, id)).filter(|name| !name.is_empty()).cloned()
    }

    pub fn id_of(&self, table: Table, name: &str) -> Option<u32> {
        lock(&self.0)
            .iter()
            .find(|((own, _), it)| *own == table && *it == name)
            .map(|((_, id), _)| *id)
    }

    pub(crate) fn learn(&self, told: Vec<(Table, u32, String)>) {
        let mut known = lock(&self.0);
        for (table, id, name) in told.into_iter().filter(|it| it.2.len() <= LONGEST_NAME) {
            if known.len() < MOST_NAMES {
                known.entry((table, id)).or_insert(name);
            }
        }
    }

    /// The name of an id of this host. Finding it may take a request to a directory service.
    pub(crate) fn look_up(&self, table: Table, id: u32) -> String {
        lock(&self.0)
            .entry((table, id))
            .or_insert_with(|| table.name_of(id).unwrap_or_default())
            .clone()
    }
}
