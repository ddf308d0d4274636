//! `--chown`, `--usermap` and `--groupmap`: which owner a copy gets for each owner of the source.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use nix::unistd::{Group, User};
use offcopy_core::{Filter, IdMap};

use crate::quote::quoted_word;

#[derive(Clone, Copy)]
pub enum Table {
    Users,
    Groups,
}

impl Table {
    fn id_of(self, name: &str) -> Result<u32, String> {
        let (id, noun) = match self {
            Self::Users => (User::from_name(name).ok().flatten().map(|it| it.uid.as_raw()), "user"),
            Self::Groups => {
                (Group::from_name(name).ok().flatten().map(|it| it.gid.as_raw()), "group")
            }
        };
        // The kernel takes the highest id for "leave it as it is".
        let number = name.parse().ok().filter(|&id| id != u32::MAX);
        number.or(id).ok_or_else(|| format!("there is no {noun} {}", quoted_word(name)))
    }

    /// Empty for an id that has no name.
    fn name_of(self, id: u32) -> String {
        let name = match self {
            Self::Users => User::from_uid(id.into()).ok().flatten().map(|it| it.name),
            Self::Groups => Group::from_gid(id.into()).ok().flatten().map(|it| it.name),
        };
        name.unwrap_or_default()
    }
}

enum From {
    Ids(RangeInclusive<u32>),
    Nameless,
    /// A filter that excludes the names that match.
    Names(Filter),
}

fn parse_from(text: &str) -> Result<From, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (text, low.parse(), high.parse()) {
        ("*", ..) => Ok(From::Ids(0..=u32::MAX)),
        ("", ..) => Ok(From::Nameless),
        (_, Ok(low), Ok(high)) if low <= high => Ok(From::Ids(low..=high)),
        (_, Ok(_), _) => Err(format!("{} is no range of ids, such as 0-99", quoted_word(text))),
        _ => Filter::new().exclude(text).map(From::Names).map_err(|error| error.to_string()),
    }
}

/// Reads pairs such as `0-99:nobody,ann:bob,*:guest`, of which the first that matches counts. With
/// `numeric`, no id of the source has a name.
pub fn parse_map(table: Table, text: &str, numeric: bool) -> Result<IdMap, String> {
    let parse = |pair: &str| match pair.split_once(':') {
        Some((from, to)) if !to.is_empty() => Ok((parse_from(from)?, table.id_of(to)?)),
        _ => Err(format!("{} is not written FROM:TO", quoted_word(pair))),
    };
    let pairs = text.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
    let find = move |id: u32| {
        let name =
            std::cell::LazyCell::new(|| if numeric { String::new() } else { table.name_of(id) });
        let found = pairs.iter().find(|(from, _)| match from {
            From::Ids(ids) => ids.contains(&id),
            From::Nameless => name.is_empty(),
            From::Names(filter) => !name.is_empty() && !filter.includes(&*name, false),
        });
        found.map_or(id, |(_, to)| *to)
    };
    // A name may take a request to a directory service.
    let known = Mutex::new(HashMap::new());
    Ok(IdMap::new(move |id| {
        *known.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_insert_with(|| find(id))
    }))
}

/// The maps that `--chown USER:GROUP` stands for.
pub fn chown_maps(text: &str) -> [Option<String>; 2] {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    [user, group].map(|name| (!name.is_empty()).then(|| format!("*:{name}")))
}
