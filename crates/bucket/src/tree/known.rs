//! The attributes of the objects that this host has seen, kept from one run to the next.
//!
//! A listing does not show an object's metadata. So each directory has a file in the cache, and an
//! entry of it is believed for as long as the listing shows the version that it was noted for.
//!
//! The file is [`HEADER`] and then blocks: a length, a CRC32C, and that many bytes of [`Note`]s in
//! postcard's encoding. What is missing or damaged costs only requests.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};

use crc_fast::CrcAlgorithm::Crc32Iscsi;
use tempfile::NamedTempFile;

use super::table::{Found, Table};
use crate::attributes::{Recorded, Shape};
use crate::cache::Cache;
use crate::object::Version;

const KIND: &str = "objects";
const HEADER: &[u8; 18] = b"offcopy objects 1\n";
const BLOCK: usize = 64 << 10;

/// A name; the size, the hash of the ETag and the time of upload; the recorded time and the rest.
type Note<'a> = (&'a str, (u64, u64, i64), Option<i128>, Shape);

fn crc(block: &[u8]) -> [u8; 4] {
    (crc_fast::checksum(Crc32Iscsi, block) as u32).to_le_bytes()
}

/// Gives the entries of a sorted table the attributes that are known of them.
pub(super) fn recall(cache: &Cache, prefix: &str, table: &mut Table) {
    File::open(cache.path(KIND, prefix)).ok().and_then(|file| read(BufReader::new(file), table));
}

/// Ends at the first flaw.
fn read(mut file: impl Read, table: &mut Table) -> Option<()> {
    let (mut header, mut frame, mut block) = ([0; HEADER.len()], [[0; 4]; 2], Vec::new());
    file.read_exact(&mut header).ok().filter(|()| header == *HEADER)?;
    loop {
        file.read_exact(frame.as_flattened_mut()).ok()?;
        block
            .resize(Some(u32::from_le_bytes(frame[0]) as usize).filter(|&len| len < 2 * BLOCK)?, 0);
        file.read_exact(&mut block).ok().filter(|()| crc(&block) == frame[1])?;
        let mut rest = &block[..];
        while !rest.is_empty() {
            let note: Note<'_>;
            (note, rest) = postcard::take_from_bytes(rest).ok()?;
            let (name, (size, etag, uploaded), modified, shape) = note;
            if let Some(listed) =
                table.get(name).filter(|it| it.version.is_still(&Version { size, etag, uploaded }))
            {
                table.set(
                    name,
                    Found { recorded: Some(Recorded { modified, shape }), ..listed },
                    false,
                );
            }
        }
    }
}

pub(super) fn remember(cache: &Cache, prefix: &str, table: &Table) -> io::Result<()> {
    let mut file = cache.create(KIND, || NamedTempFile::new_in(cache.directory(KIND)))?;
    write(&mut file, table)?;
    file.persist(cache.path(KIND, prefix)).map(drop).map_err(Into::into)
}

fn write(file: &mut impl Write, table: &Table) -> io::Result<()> {
    // Without an ETag, a listing could not tell two versions apart.
    let no_etag = Version::new(0, "", 0).etag;
    let mut notes = table.iter().filter(|(_, found)| found.version.etag != no_etag).filter_map(
        |(name, found)| {
            let (Version { size, etag, uploaded }, Recorded { modified, shape }) =
                (found.version, found.recorded?);
            Some((name.to_str().ok()?, (size, etag, uploaded), modified, shape))
        },
    );
    let mut start = &HEADER[..];
    loop {
        let mut block = Vec::new();
        while block.len() < BLOCK
            && let Some(note) = notes.next()
        {
            block = postcard::to_extend::<Note<'_>, _>(&note, block).map_err(io::Error::other)?;
        }
        if block.is_empty() {
            return Ok(());
        }
        file.write_all(
            &[
                std::mem::take(&mut start),
                &(block.len() as u32).to_le_bytes(),
                &crc(&block),
                &block,
            ]
            .concat(),
        )?;
    }
}

pub(super) fn forget(cache: &Cache, prefix: &str) {
    let _ = fs::remove_file(cache.path(KIND, prefix));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::table::Form;

    const VERSION_1: &str = "6f6666636f7079206f626a6563747320310a1a0000001c472963\
                             016103919acb85c88c9bf8ea01d08c01010901a0830201070000";

    fn table(uploaded: i64, etag: &str, recorded: Option<Recorded>) -> Table {
        let mut table = Table::default();
        table.push(
            "a",
            Found { form: Form::Object, version: Version::new(3, etag, uploaded), recorded },
        );
        table.sort(|_, _| ());
        table
    }

    fn recorded() -> Recorded {
        Recorded {
            modified: Some(-5),
            shape: Shape { mode: Some(0o100_640), uid: Some(7), gid: None, target: None },
        }
    }

    fn recalled(file: &[u8], mut table: Table) -> Option<Recorded> {
        read(file, &mut table);
        table.get("a").unwrap().recorded
    }

    #[test]
    fn version_1_is_believed_only_for_the_same_version_and_undamaged() {
        let mut file = Vec::new();
        write(&mut file, &table(9000, "x", Some(recorded()))).unwrap();
        assert_eq!(hex::encode(&file), VERSION_1);
        assert_eq!(recalled(&file, table(9999, "\"x\"", None)), Some(recorded()));
        assert_eq!(recalled(&file, table(10_000, "x", None)), None);
        assert_eq!(recalled(&file, table(9000, "y", None)), None);
        for at in 0..file.len() {
            let mut damaged = file.clone();
            damaged[at] ^= 1;
            assert_eq!(recalled(&damaged, table(9000, "x", None)), None);
            assert_eq!(recalled(&file[..at], table(9000, "x", None)), None);
        }
    }
}
