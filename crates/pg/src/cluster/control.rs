//! `global/pg_control`. The fields that are read here have had their places since PostgreSQL 11.

use std::path::Path;
use std::time::Duration;

use super::fields::{u32_at, u64_at};
use super::wal::Lsn;
use crate::error::{Result, bail};
use crate::files;

pub(crate) const PATH: &str = "global/pg_control";

/// PostgreSQL keeps the structure within one sector, with a checksum at its end.
const SECTOR: usize = 512;
/// A running server rewrites the file in place, and a read at that moment may be torn.
const READS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// Shut down cleanly as a primary.
    Clean,
    /// A standby, or in the midst of restoring an archive.
    Recovering,
    /// Running, or crashed.
    Unclean,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub bytes: Vec<u8>,
    pub system_identifier: u64,
    pub catalog_version: u32,
    pub condition: Condition,
    /// Where replay begins, and on which timeline.
    pub redo: Lsn,
    pub timeline: u32,
}

impl Control {
    pub fn read(data: &Path) -> Result<Self> {
        let path = data.join(PATH);
        for _ in 0..READS {
            if let Some(control) = Self::parse(files::read(&path)?) {
                return Ok(control);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!(Unsupported, "{path:?} is damaged: its checksum is wrong")
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let sector = bytes.get(..SECTOR)?;
        // The structure's length differs between versions, but only zeros follow the checksum.
        let last = sector.iter().rposition(|&byte| byte != 0)? / 4 * 4;
        let is_checksum = |at: usize| crc32c::crc32c(&sector[..at]) == u32_at(sector, at);
        (last > 64 && is_checksum(last)).then(|| Self {
            system_identifier: u64_at(sector, 0),
            catalog_version: u32_at(sector, 12),
            condition: match u32_at(sector, 16) {
                1 => Condition::Clean,
                2 | 5 => Condition::Recovering,
                _ => Condition::Unclean,
            },
            redo: Lsn(u64_at(sector, 40)),
            timeline: u32_at(sector, 48),
            bytes: bytes.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control(length: usize) -> Vec<u8> {
        let mut bytes: Vec<u8> = (0..length).map(|at| at as u8).collect();
        bytes[16..20].copy_from_slice(&1_u32.to_ne_bytes());
        bytes.extend(crc32c::crc32c(&bytes).to_ne_bytes());
        bytes.resize(8192, 0);
        bytes
    }

    #[test]
    fn finds_the_checksum_of_any_version_and_notices_any_torn_byte() {
        for length in [288, 292] {
            assert_eq!(Control::parse(control(length)).unwrap().condition, Condition::Clean);
            for at in 0..length + 4 {
                let mut torn = control(length);
                torn[at] ^= 0x10;
                assert_eq!(Control::parse(torn), None);
            }
        }
        assert_eq!(Control::parse(vec![0; 8192]), None);
        assert_eq!(Control::parse(vec![1; 100]), None);
    }
}
