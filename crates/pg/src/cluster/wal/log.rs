//! Positions in the log, its timelines and the names of segments.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Result, bail};
use crate::files;

/// A position in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> Option<Self> {
        let (high, low) = text.split_once('/')?;
        let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
        Some(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// Where a `backup_label` says that replay begins, and on which timeline.
pub(crate) fn start_in_label(label: &str) -> Result<(Lsn, u32)> {
    let parse = || {
        let line = label.lines().next()?.strip_prefix("START WAL LOCATION: ")?;
        let (position, file) = line.split_once(" (file ")?;
        Some((Lsn::parse(position)?, u32::from_str_radix(file.get(..8)?, 16).ok()?))
    };
    parse().map_or_else(|| bail!(Unsupported, "the backup_label cannot be understood"), Ok)
}

/// The segments in a directory that belong to one timeline and to those that follow it.
#[derive(Clone, Debug)]
pub(crate) struct Log {
    pub directory: PathBuf,
    pub segment_size: u64,
    /// Each timeline and where it begins, oldest first.
    pub(super) timelines: Vec<(u32, Lsn)>,
}

impl Log {
    /// The log of one timeline.
    pub fn open(directory: &Path, timeline: u32) -> Result<Self> {
        let is_segment =
            |name: &str| name.len() == 24 && name.bytes().all(|b| b.is_ascii_hexdigit());
        let paths = files::list(directory)?;
        let segments = paths.iter().filter(|path| is_segment(files::name(path)));
        let sizes = segments.filter_map(|path| Some(fs::metadata(path).ok()?.len()));
        // A segment that is being restored may be short for a moment.
        match sizes.filter(|size| size.is_power_of_two() && *size >= 1 << 20).max() {
            Some(segment_size @ ..=0x4000_0000) => Ok(Self {
                directory: directory.into(),
                segment_size,
                timelines: vec![(timeline, Lsn(0))],
            }),
            _ => bail!(Unsupported, "{directory:?} holds no WAL segment"),
        }
    }

    /// Goes on into the newest timeline that descends from this one after `start`, as a standby
    /// does when its upstream is promoted.
    pub fn follow_promotions(&mut self, start: Lsn) -> Result<()> {
        let first = self.timelines[0].0;
        for path in self.histories()?.iter().rev() {
            let Ok(newest) = u32::from_str_radix(&files::name(path)[..8], 16) else { continue };
            let text = files::read_text(path)?.unwrap_or_default();
            let ends = text.lines().filter_map(|line| {
                let mut words = line.split_whitespace();
                Some((words.next()?.parse::<u32>().ok()?, Lsn::parse(words.next()?)?))
            });
            let ends: Vec<_> = ends.skip_while(|(timeline, _)| *timeline != first).collect();
            if ends.first().is_some_and(|(_, end)| *end > start) {
                let next = ends.iter().skip(1).map(|(timeline, _)| *timeline).chain([newest]);
                self.timelines.extend(next.zip(ends.iter().map(|(_, end)| *end)));
                break;
            }
        }
        Ok(())
    }

    /// Forgets the timelines that begin at `end` or later.
    pub fn end_at(&mut self, end: Lsn) {
        self.timelines.retain(|(_, begin)| begin.0 == 0 || *begin < end);
    }

    pub fn last_timeline(&self) -> u32 {
        self.timelines.last().map_or(1, |(timeline, _)| *timeline)
    }

    pub fn histories(&self) -> Result<Vec<PathBuf>> {
        let is_history =
            |name: &str| name.len() == 16 && name.is_ascii() && name.ends_with(".history");
        let mut paths = files::list(&self.directory)?;
        paths.retain(|path| is_history(files::name(path)));
        Ok(paths)
    }

    /// The same log in another directory.
    pub fn in_directory(&self, directory: &Path) -> Self {
        Self { directory: directory.into(), ..self.clone() }
    }

    /// The file of a segment. A timeline's first one repeats what came before it in that segment.
    pub fn segment(&self, number: u64) -> PathBuf {
        let begun = |(_, begin): &&(u32, Lsn)| begin.0 / self.segment_size <= number;
        let timeline = self.timelines.iter().rfind(begun).map_or(1, |(timeline, _)| *timeline);
        let in_4_gib = (1 << 32) / self.segment_size;
        let (high, low) = (number / in_4_gib, number % in_4_gib);
        self.directory.join(format!("{timeline:08X}{high:08X}{low:08X}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_follows_only_the_timelines_that_descend_from_its_own() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
        write("00000004.history", "1\t0/100\tx\n\n2\t1/3000100\tx\n3\t1/5000000\tx\n");
        write("00000005.history", "1\t0/200\tx\n");
        let timelines = vec![(2, Lsn(0))];
        let mut log = Log { directory: directory.path().into(), segment_size: 16 << 20, timelines };
        log.follow_promotions(Lsn(1 << 32)).unwrap();
        let name = |log: &Log, number| files::name(&log.segment(number)).to_owned();
        assert_eq!(name(&log, 258), "000000020000000100000002");
        assert_eq!(name(&log, 259), "000000030000000100000003");
        assert_eq!(name(&log, 261), "000000040000000100000005");
        log.end_at(Lsn::parse("1/3000100").unwrap());
        assert_eq!(name(&log, 259), "000000020000000100000003");
    }
}
