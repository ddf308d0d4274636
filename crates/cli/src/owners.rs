//! `--chown`, `--usermap` and `--groupmap`: which owner a copy gets for each owner of the source.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use offcopy_core::{Filter, IdMap};
use offcopy_remote::Names;
pub use offcopy_remote::Table;

use crate::quote::quoted_word;

/// Where the ids of the source get their names.
#[derive(Clone)]
pub enum Origin {
    Here,
    /// They have none, as with `--numeric-ids`.
    Nameless,
    /// From another host. An owner then keeps their name, if this host knows it too.
    FarSource(Names),
    /// From this host, but the copy is on another. Only a comparison looks that way.
    FarCopy(Names),
}

fn parse_to(table: Table, name: &str) -> Result<u32, String> {
    let noun = if table == Table::Users { "user" } else { "group" };
    // The kernel takes the highest id for "leave it as it is".
    let number = name.parse().ok().filter(|&id| id != u32::MAX);
    number
        .or_else(|| table.id_of(name))
        .ok_or_else(|| format!("there is no {noun} {}", quoted_word(name)))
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

/// Reads pairs such as `0-99:nobody,ann:bob,*:guest`, of which the first that matches counts. `None`
/// stands for leaving every id as it is.
pub fn parse_map(
    table: Table,
    text: Option<&str>,
    origin: Origin,
) -> Result<Option<IdMap>, String> {
    let parse = |pair: &str| match pair.split_once(':') {
        Some((from, to)) if !to.is_empty() => Ok((parse_from(from)?, parse_to(table, to)?)),
        _ => Err(format!("{} is not written FROM:TO", quoted_word(pair))),
    };
    let pairs =
        text.into_iter().flat_map(|it| it.split(',')).map(parse).collect::<Result<Vec<_>, _>>()?;
    match origin {
        Origin::Here | Origin::Nameless if pairs.is_empty() => return Ok(None),
        Origin::FarCopy(names) if pairs.is_empty() => {
            // The other host's names become known only as its entries do.
            let name_of = remembered(move |id| table.name_of(id));
            let far_id =
                move |id| name_of(id).and_then(|name| names.id_of(table, &name)).unwrap_or(id);
            return Ok(Some(IdMap::new(far_id)));
        }
        Origin::FarCopy(_) => {
            return Err("--chown, --usermap and --groupmap need --numeric-ids and numbers where the copy is on another host".into());
        }
        _ => {}
    }
    Ok(Some(IdMap::new(remembered(move |id| {
        let name = std::cell::LazyCell::new(|| match &origin {
            Origin::Here => table.name_of(id),
            // Root is root everywhere, and is not sent.
            Origin::FarSource(_) if id == 0 => table.name_of(id),
            Origin::FarSource(names) => names.name_of(table, id),
            _ => None,
        });
        let found = pairs.iter().find(|(from, _)| match from {
            From::Ids(ids) => ids.contains(&id),
            From::Nameless => name.is_none(),
            From::Names(filter) => name.as_ref().is_some_and(|name| !filter.includes(name, false)),
        });
        let namesake =
            || table.id_of(matches!(origin, Origin::FarSource(_)).then(|| name.as_ref())??);
        found.map(|(_, to)| *to).or_else(namesake).unwrap_or(id)
    }))))
}

/// A name may take a request to a directory service.
fn remembered<T: Clone>(find: impl Fn(u32) -> T) -> impl Fn(u32) -> T {
    let known = Mutex::new(HashMap::new());
    move |id| {
        known
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(id)
            .or_insert_with(|| find(id))
            .clone()
    }
}

/// The maps that `--chown USER:GROUP` stands for.
pub fn chown_maps(text: &str) -> [Option<String>; 2] {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    [user, group].map(|name| (!name.is_empty()).then(|| format!("*:{name}")))
}
