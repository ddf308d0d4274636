//! Reading records, to prove that a stretch of the log is whole and to find those whose replay is
//! not safe in a branch.
//!
//! The log ends where PostgreSQL would find it ending: at a missing segment, a page with another
//! address, or a record with a wrong checksum. The layout is the same in versions 13 to 18.

use std::fs::File;
use std::io::ErrorKind::{NotFound, UnexpectedEof};
use std::os::unix::fs::FileExt;

use super::log::{Log, Lsn};
use crate::cluster::fields::{u16_at, u32_at, u64_at};
use crate::error::{At, Error, Result};
use crate::task::Task;

/// The smallest segment, so a whole number of pages of any size.
const CHUNK: u64 = 1 << 20;
const RECORD_HEADER: usize = 24;
const SHORT_PAGE_HEADER: u64 = 24;
const LONG_PAGE_HEADER: u64 = 40;
/// Page flags: it begins with the rest of a record; it replaces such a rest, which a crash lost.
const CONTINUES: u16 = 1;
const OVERWRITES: u16 = 8;
/// Resource managers and their record types.
const SWITCH: (u8, u8) = (0, 0x40);
const COPY_DATABASE: (u8, u8) = (4, 0x00);
const CREATE_TABLESPACE: (u8, u8) = (5, 0x00);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scan {
    /// Where the last whole record ends.
    pub end: Lsn,
    /// Replay would link the branch to a directory of the source.
    pub creates_tablespace: bool,
    /// Replay would copy a database's files again, from a state that may be too new.
    pub copies_database: bool,
}

/// Reads from the record at `start` to the end of the log.
pub(crate) fn scan(log: &Log, start: Lsn, task: &Task<'_>) -> Result<Scan> {
    let chunk = vec![0; CHUNK as usize];
    let mut reader = Reader { log, task, chunk, loaded: None, page_size: 0, at: start.0 };
    let mut scan = Scan { end: start, ..Scan::default() };
    loop {
        let kind = match reader.record() {
            Ok(kind) => kind,
            Err(Halt::Overwritten) => continue,
            Err(Halt::End) => return Ok(scan),
            Err(Halt::Failed(error)) => return Err(error),
        };
        scan.creates_tablespace |= kind == CREATE_TABLESPACE;
        scan.copies_database |= kind == COPY_DATABASE;
        reader.at = reader.at.next_multiple_of(if kind == SWITCH { log.segment_size } else { 8 });
        scan.end = Lsn(reader.at);
    }
}

enum Halt {
    End,
    /// The record was never finished, and the next one begins on the page that was reached.
    Overwritten,
    Failed(Error),
}

type Step<T> = std::result::Result<T, Halt>;

struct Reader<'a> {
    log: &'a Log,
    task: &'a Task<'a>,
    chunk: Vec<u8>,
    /// The position of `chunk`.
    loaded: Option<u64>,
    page_size: u64,
    at: u64,
}

impl Reader<'_> {
    /// Reads one record and returns its resource manager and type.
    fn record(&mut self) -> Step<(u8, u8)> {
        if self.page_size == 0 {
            let first = self.bytes_at(self.at - self.at % self.log.segment_size)?;
            let size = Some(u64::from(u32_at(first, 36)));
            let size = size.filter(|size| size.is_power_of_two() && (1024..=65536).contains(size));
            self.page_size = size.ok_or(Halt::End)?;
        }
        if self.at.is_multiple_of(self.page_size) {
            self.enter_page(false)?;
        }
        let mut header = Vec::with_capacity(RECORD_HEADER);
        self.take(RECORD_HEADER, |bytes| header.extend_from_slice(bytes))?;
        let body = (u32_at(&header, 0) as usize).checked_sub(RECORD_HEADER).ok_or(Halt::End)?;
        let mut checksum = 0;
        self.take(body, |bytes| checksum = crc32c::crc32c_append(checksum, bytes))?;
        match crc32c::crc32c_append(checksum, &header[..20]) == u32_at(&header, 20) {
            true => Ok((header[17], header[16] & 0xF0)),
            false => Err(Halt::End),
        }
    }

    /// Passes the next bytes of a record to `each`, without the page headers among them.
    fn take(&mut self, mut length: usize, mut each: impl FnMut(&[u8])) -> Step<()> {
        while length > 0 {
            if self.at.is_multiple_of(self.page_size) {
                self.enter_page(true)?;
            }
            let part = length.min((self.page_size - self.at % self.page_size) as usize);
            each(&self.bytes_at(self.at)?[..part]);
            self.at += part as u64;
            length -= part;
        }
        Ok(())
    }

    fn enter_page(&mut self, within_record: bool) -> Step<()> {
        let at = self.at;
        let header = self.bytes_at(at)?;
        let flags = u16_at(header, 2);
        // A recycled segment is full of valid pages from an earlier place.
        if u64_at(header, 8) != at {
            return Err(Halt::End);
        } else if within_record && flags & OVERWRITES != 0 {
            return Err(Halt::Overwritten);
        } else if within_record != (flags & CONTINUES != 0) {
            return Err(Halt::End);
        }
        let begins_segment = at.is_multiple_of(self.log.segment_size);
        self.at += if begins_segment { LONG_PAGE_HEADER } else { SHORT_PAGE_HEADER };
        Ok(())
    }

    /// The log from a position to at least the end of its page.
    fn bytes_at(&mut self, at: u64) -> Step<&[u8]> {
        let start = at - at % CHUNK;
        if self.loaded != Some(start) {
            self.task.check().map_err(Halt::Failed)?;
            let path = self.log.segment(start / self.log.segment_size);
            let offset = start % self.log.segment_size;
            match File::open(&path).and_then(|file| file.read_exact_at(&mut self.chunk, offset)) {
                Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => {
                    return Err(Halt::End);
                }
                result => result.at("read", &path).map_err(Halt::Failed)?,
            }
            self.loaded = Some(start);
        }
        Ok(&self.chunk[(at - start) as usize..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGE: usize = 8192;
    const SEGMENT: usize = 1 << 20;
    const HEAP: (u8, u8) = (10, 0x00);

    /// A log that begins at position 0.
    #[derive(Default)]
    struct Writer(Vec<u8>);

    impl Writer {
        fn page_header(&mut self, flags: u16) {
            let at = self.0.len();
            self.0.resize(at + if at.is_multiple_of(SEGMENT) { 40 } else { 24 }, 0);
            self.0[at + 2..at + 4].copy_from_slice(&flags.to_ne_bytes());
            self.0[at + 8..at + 16].copy_from_slice(&(at as u64).to_ne_bytes());
            if at.is_multiple_of(SEGMENT) {
                self.0[at + 36..].copy_from_slice(&(PAGE as u32).to_ne_bytes());
            }
        }

        fn record(&mut self, kind: (u8, u8), length: usize) -> Lsn {
            let mut record = vec![7; RECORD_HEADER + length];
            record[..4].copy_from_slice(&((RECORD_HEADER + length) as u32).to_ne_bytes());
            (record[17], record[16]) = kind;
            let checksum = crc32c::crc32c_append(crc32c::crc32c(&record[24..]), &record[..20]);
            record[20..24].copy_from_slice(&checksum.to_ne_bytes());
            for (index, byte) in record.into_iter().enumerate() {
                if self.0.len().is_multiple_of(PAGE) {
                    self.page_header(if index > 0 { CONTINUES } else { 0 });
                }
                self.0.push(byte);
            }
            let unit = if kind == SWITCH { SEGMENT } else { 8 };
            self.0.resize(self.0.len().next_multiple_of(unit), 0);
            Lsn(self.0.len() as u64)
        }

        fn scan(mut self) -> Scan {
            let directory = tempfile::tempdir().unwrap();
            let (directory, timelines) = (directory.path().into(), vec![(1, Lsn(0))]);
            let log = Log { directory, segment_size: SEGMENT as u64, timelines };
            self.0.resize(self.0.len().next_multiple_of(SEGMENT), 0);
            for (number, segment) in self.0.chunks(SEGMENT).enumerate() {
                std::fs::write(log.segment(number as u64), segment).unwrap();
            }
            scan(&log, Lsn(0), &Task::new()).unwrap()
        }
    }

    #[test]
    fn reads_on_after_a_record_that_a_crash_cut_short() {
        let mut writer = Writer::default();
        writer.record(HEAP, 3 * PAGE);
        writer.0.truncate(PAGE);
        writer.page_header(OVERWRITES);
        let end = writer.record(CREATE_TABLESPACE, 9);
        assert_eq!(writer.scan(), Scan { end, creates_tablespace: true, copies_database: false });
    }

    #[test]
    fn ends_at_a_recycled_segment_or_a_damaged_record() {
        let mut writer = Writer::default();
        let first = writer.record(HEAP, 100);
        let end = writer.record(SWITCH, 0);
        assert_eq!(Writer(writer.0.repeat(2)).scan().end, end);
        writer.0[first.0 as usize + 5] ^= 1;
        assert_eq!(writer.scan().end, first);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            rng_seed: RngSeed::Fixed(8),
            ..Default::default()
        })]

        #[test]
        fn finds_a_record_wherever_pages_and_segments_split_it(
            lengths in prop::collection::vec(prop_oneof![0..64_usize, 8080..8200_usize], 0..6),
            near_the_end in any::<bool>(),
            copies in any::<bool>(),
        ) {
            let mut writer = Writer::default();
            if near_the_end {
                writer.record(HEAP, SEGMENT - PAGE - 128 * 24);
            }
            for length in lengths {
                writer.record(HEAP, length);
            }
            let end = writer.record(if copies { COPY_DATABASE } else { CREATE_TABLESPACE }, 40);
            let expected = Scan { end, creates_tablespace: !copies, copies_database: copies };
            prop_assert_eq!(writer.scan(), expected);
        }
    }
}
