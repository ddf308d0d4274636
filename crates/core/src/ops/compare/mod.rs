//! Comparing files and trees. Nothing is written.

mod entries;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::pair::{list_both, reopen, settle_listing, union};
use super::settle;
use crate::error::{Operation, Result};
use crate::file::{Engine, Scratch};
use crate::filter::Filter;
use crate::job::Job;
use crate::metadata::{Identity, Kind, Metadata};
use crate::place::{Dir, Listing, OpenDir, Order, c_path};
use crate::report::Report;
use crate::run::lock;
use crate::tree::{self, Leave, Listed, Turn, Visit, Visitor};

/// What a comparison looks at. By default: names, types, contents and the targets of links.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompareOptions {
    metadata: bool,
    first_only: bool,
    filter: Filter,
}

impl CompareOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also compares modes, owners, times of modification, extended attributes with access
    /// control lists, and which names are hard links to each other.
    pub fn metadata(self, metadata: bool) -> Self {
        Self { metadata, ..self }
    }

    /// Starts on no further entry once a difference is found.
    pub fn first_only(self, first_only: bool) -> Self {
        Self { first_only, ..self }
    }

    /// Leaves out, on both sides, what `filter` excludes.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }
}

/// The way in which two entries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aspect {
    /// Only the first tree has it. What is below a directory is not listed.
    Missing,
    /// Only the second tree has it.
    Extra,
    /// They are of different types.
    Kind,
    /// The files differ in length, and so were not read.
    Size,
    /// The files differ in their bytes.
    #[non_exhaustive]
    Content {
        /// How many bytes at the start are the same.
        offset: u64,
    },
    /// The symbolic links hold different paths, or the devices have different numbers.
    Target,
    /// Permission, set-id or sticky bits.
    Mode,
    /// Owner or group.
    Owner,
    /// The time of modification, by more than the second filesystem rounds.
    Time,
    /// Extended attributes or access control lists.
    Xattrs,
    /// Another name is a hard link to it in one tree and not in the other.
    Links,
}

impl Aspect {
    /// A stable name for programs, such as `content`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::Kind => "type",
            Self::Size => "size",
            Self::Content { .. } => "content",
            Self::Target => "target",
            Self::Mode => "mode",
            Self::Owner => "owner",
            Self::Time => "time",
            Self::Xattrs => "xattrs",
            Self::Links => "links",
        }
    }
}

/// One difference between two trees.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The entry, relative to the top of the trees.
    pub path: PathBuf,
    /// What differs. An entry that differs in several ways has a `Difference` for each.
    pub aspect: Aspect,
    /// The entry in the first tree.
    pub first: Option<Metadata>,
    /// The entry in the second tree.
    pub second: Option<Metadata>,
}

/// The outcome of a comparison.
#[derive(Clone, Debug, Default)]
#[must_use = "a comparison's result is in its report"]
#[non_exhaustive]
pub struct CompareReport {
    /// The entries and bytes that were compared, and what could not be.
    pub report: Report,
    /// The differences by path, up to [`CompareReport::MAX_DIFFERENCES`]. Events carry all of them.
    pub differences: Vec<Difference>,
    /// How many differences there were.
    pub difference_count: u64,
}

impl CompareReport {
    /// The most differences that a report keeps, so that a job's memory stays bounded.
    pub const MAX_DIFFERENCES: usize = 10_000;

    /// Whether everything could be compared, and nothing differed.
    pub fn is_equal(&self) -> bool {
        self.difference_count == 0 && self.report.is_success()
    }
}

impl Job<'_> {
    /// Compares two files or two trees, reading every byte.
    ///
    /// The two operands are followed if they are symbolic links, and read if they are pipes or
    /// devices. Inside a tree neither happens.
    pub fn compare(
        &self,
        first: impl AsRef<Path>,
        second: impl AsRef<Path>,
        options: &CompareOptions,
    ) -> CompareReport {
        let engine = &Engine::new(self);
        let found = Mutex::default();
        match [first.as_ref(), second.as_ref()].map(|path| c_path(path, Operation::Stat)) {
            [Ok(first), Ok(second)] => {
                let (operands, twins) = ([first, second], Mutex::default());
                let comparer = Comparer { engine, options, operands, twins, found: &found };
                tree::walk(&engine.run, &engine.dirs, &comparer, 1, false);
            }
            [Err(error), _] | [_, Err(error)] => _ = engine.run.fail(error),
        }
        let (mut differences, difference_count) = std::mem::take(&mut *lock(&found));
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        CompareReport { report: engine.run.report(), differences, difference_count }
    }
}

struct Comparer<'a> {
    engine: &'a Engine<'a>,
    options: &'a CompareOptions,
    operands: [CString; 2],
    /// For each side, the counterpart of every inode that has several names there.
    twins: Mutex<[HashMap<Identity, Identity>; 2]>,
    found: &'a Mutex<(Vec<Difference>, u64)>,
}

struct Folder {
    dirs: [Arc<Dir>; 2],
    order: Order,
}

impl Comparer<'_> {
    fn open(&self, folder: &Folder) -> Result<[OpenDir; 2]> {
        Ok([reopen(self.engine, &folder.dirs[0])?, reopen(self.engine, &folder.dirs[1])?])
    }

    /// The names that either directory has.
    fn names(&self, folder: &Folder) -> Result<Listing> {
        let [first, second] = &self.open(folder)?;
        let (names, others) = list_both(self.engine, (first, second), folder.order)?;
        Ok(union(names, &others))
    }
}

impl Visitor for Comparer<'_> {
    type Folder = Folder;
    type Scratch = Scratch;

    fn operand(&self, _: usize, _: &mut Turn<'_>, scratch: &mut Scratch) -> Visit<Folder> {
        let entries = self.operands.each_ref().map(|name| self.engine.dirs.working().entry(name));
        settle(&self.engine.run, self.compare(entries, scratch))
    }

    fn entry(
        &self,
        folder: &Folder,
        (name, _): (&CStr, Option<Kind>),
        _: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<Folder> {
        if self.options.first_only && lock(self.found).1 > 0 {
            return Visit::Done;
        }
        let compare =
            |dirs: [OpenDir; 2]| self.compare(dirs.each_ref().map(|dir| dir.entry(name)), scratch);
        settle(&self.engine.run, self.open(folder).and_then(compare))
    }

    fn list(&self, folder: &Folder) -> Listed {
        settle_listing(&self.engine.run, self.names(folder))
    }

    fn leave(&self, folder: &Folder, _: bool) -> Leave {
        folder.dirs.iter().for_each(|dir| self.engine.dirs.close(dir));
        self.engine.run.tally.directories.add(1);
        Leave::Done
    }
}
