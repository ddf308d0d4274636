//! The log of an upload: the only truth about which parts exist and where their bytes are.
//!
//! Each line is a CRC in hexadecimal, a space and a JSON entry. The first line that does not check
//! out ends the log; it was torn by a crash and so never acknowledged.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::store::digest::{Algorithm, Checksum};
use crate::store::format::json;
use crate::store::record::Labels;

/// The file of an upload that becomes its object.
pub const DATA: &str = "data";

/// Which checksum an upload's object gets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksumming {
    pub algorithm: Algorithm,
    /// Of the parts' checksums, rather than of the bytes.
    pub composite: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub format: u32,
    pub key: String,
    pub labels: Labels,
    pub checksumming: Option<Checksumming>,
    /// The access key that began it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initiator: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// At this offset in the future object.
    Data(u64),
    /// In a file of its own, with this name.
    Spill(String),
}

impl Place {
    pub fn file_name(&self) -> &str {
        match self {
            Self::Data(_) => DATA,
            Self::Spill(name) => name,
        }
    }

    pub fn offset(&self) -> u64 {
        match self {
            Self::Data(offset) => *offset,
            Self::Spill(_) => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub number: u32,
    pub len: u64,
    pub etag: String,
    pub checksum: Option<Checksum>,
    /// In seconds since 1970.
    pub modified: u64,
    pub place: Place,
}

impl Part {
    /// Its bytes in the file that holds it.
    pub fn range(&self) -> Range<u64> {
        self.place.offset()..self.place.offset() + self.len
    }

    pub fn is_in_data(&self) -> bool {
        matches!(self.place, Place::Data(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    Head(Head),
    /// Replaces whatever was said of that part before.
    Part(Part),
    /// A part's extents are about to be moved, so its bytes may be in either place.
    Moving {
        number: u32,
        to: Place,
    },
}

fn crc(text: &[u8]) -> String {
    format!("{:08x} ", crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, text))
}

pub fn encode(entries: &[Entry]) -> Vec<u8> {
    let line = |text: Vec<u8>| [crc(&text).as_bytes(), &text, b"\n"].concat();
    entries.iter().flat_map(|entry| line(json(entry))).collect()
}

/// The entries that are whole, each with the length of its line.
pub fn decode(log: &[u8]) -> impl Iterator<Item = (Entry, u64)> {
    log.split_inclusive(|&byte| byte == b'\n').map_while(|line| {
        let (sum, text) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
        let entry = serde_json::from_slice(text).ok().filter(|_| crc(text).as_bytes() == sum)?;
        Some((entry, line.len() as u64))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_a_flipped_bit_ends_the_log_at_the_line_before() {
        let entries = [1, 2].map(|number| Entry::Moving { number, to: Place::Data(4096) });
        let (log, first) = (encode(&entries), encode(&entries[..1]).len());
        assert_eq!(decode(&log).map(|(entry, _)| entry).collect::<Vec<_>>(), entries);
        for at in first..log.len() {
            let mut flipped = log.clone();
            flipped[at] ^= 1;
            assert_eq!((decode(&log[..at]).count(), decode(&flipped).count()), (1, 1));
        }
    }
}
