//! The names of superusers, read from the file of `pg_authid`.
//!
//! A server takes no connection without the name of a role, and tells no name without a
//! connection. The layouts that are read here are the same in versions 13 to 18.

use std::path::Path;

use super::fields::{u16_at, u32_at};
use crate::error::Result;
use crate::files;

const PG_AUTHID: u32 = 1260;
/// Places in a page's header: the end of the line pointers, the page's size, and the first pointer.
const POINTERS_END: usize = 12;
const PAGE_SIZE: usize = 18;
const POINTERS: usize = 24;
/// The place in a row's header of that header's length.
const HEADER_LENGTH: usize = 22;
/// Places among a row's columns: `rolname`, `rolsuper` and `rolcanlogin`.
const NAME: usize = 4;
const IS_SUPERUSER: usize = 68;
const CAN_LOG_IN: usize = 72;

/// Superusers that may log in. Rows that were deleted count too, so each name has to be tried.
pub(crate) fn possible_superusers(data: &Path) -> Result<Vec<String>> {
    // After a header of 8 bytes, this pairs each shared catalog with the number of its file.
    let map = files::read(&data.join("global/pg_filenode.map"))?;
    let pair = map.chunks_exact(8).skip(1).find(|pair| u32_at(pair, 0) == PG_AUTHID);
    let number = pair.map_or(PG_AUTHID, |pair| u32_at(pair, 4));
    Ok(superusers_in(&files::read(&data.join(format!("global/{number}")))?))
}

fn superusers_in(table: &[u8]) -> Vec<String> {
    let size = table.get(..POINTERS).map_or(0, |header| u16_at(header, PAGE_SIZE) & 0xFF00);
    let mut names = Vec::new();
    for page in table.chunks_exact(usize::from(size).max(POINTERS)) {
        let pointers = page.get(POINTERS..u16_at(page, POINTERS_END).into()).unwrap_or_default();
        for name in pointers.chunks_exact(4).filter_map(|it| superuser_at(page, u32_at(it, 0))) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// A line pointer has 15 bits of offset, 2 of state and 15 of length, in the compiler's order.
fn superuser_at(page: &[u8], pointer: u32) -> Option<String> {
    let (low, high) = ((pointer & 0x7FFF) as usize, (pointer >> 17) as usize);
    let (offset, length) = if cfg!(target_endian = "little") { (low, high) } else { (high, low) };
    let row = page.get(offset..offset + length)?;
    let columns = row.get(usize::from(*row.get(HEADER_LENGTH)?)..)?.get(..=CAN_LOG_IN)?;
    let name = columns[NAME..IS_SUPERUSER].split(|&byte| byte == 0).next()?;
    let suits = columns[IS_SUPERUSER] == 1 && columns[CAN_LOG_IN] == 1;
    String::from_utf8(name.into()).ok().filter(|_| suits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn a_damaged_table_gives_only_possible_names(table in prop::collection::vec(0..3_u8, 0..2000)) {
            prop_assert!(superusers_in(&table).iter().all(|name| name.len() <= 64));
        }
    }
}
