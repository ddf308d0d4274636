//! Another host's offer, as a source for the rules of a sync or a comparison.
//!
//! Entering a directory is one request, which brings all its entries with their attributes.

mod ahead;
mod budget;
mod dir;
mod entries;
mod file;
mod plan;
mod scout;

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ahead::Ahead;
use budget::Budgets;
use dir::FarDir;
use entries::{Entries, MOST_LISTED};
use file::OpenFile;
use offcopy_core::unstable::end::{At, Contents, FileId, Listing, Mention, Source, Xattrs};
use offcopy_core::unstable::lock;
use offcopy_core::{Cause, Error, Kind, Metadata, Operation};
use scout::{SCOUTED_BYTES, SCOUTED_DIRECTORIES, Scout};

use crate::link::Link;
use crate::names::Names;
use crate::operands::Operands;
use crate::wire::{Attributes, Failure, Name, Pinned, Reply, Request};

type Result<T> = std::result::Result<T, Error>;

/// Room for a short reply, or a failure.
const SHORT_REPLY: u64 = 1 << 16;
/// A peer could make a tree that never ends, and every level keeps its path.
const LONGEST_PATH: usize = 1 << 15;

pub struct FarSource {
    link: Link,
    budgets: Arc<Budgets>,
    ahead: Ahead,
    names: Names,
    next_dir: AtomicU64,
    /// What the operands imply: directories, how they are mentioned, and how the top is.
    implied: (HashSet<PathBuf>, Mention, Mention),
    /// Holds the top: as `.`, or under its name if it is a file.
    above: FarDir,
    top_name: CString,
    top_attributes: Option<(Attributes, Metadata)>,
    /// The top, from when it was entered to find out what it is.
    first_visit: Mutex<Option<FarDir>>,
}

/// What a far source is to be called, and how fast it may be read.
pub struct Setting<'a> {
    /// Goes before each of its paths.
    pub prefix: &'a OsStr,
    pub names: &'a Names,
    pub bandwidth: Option<u64>,
}

impl FarSource {
    /// With `may_be_file`, a source that is one file is the top itself. Otherwise it is in the top.
    pub fn open(
        link: &Link,
        operands: &Operands,
        may_be_file: bool,
        setting: Setting<'_>,
    ) -> Result<Self> {
        let (budgets, (implied, has_top)) =
            (Arc::new(Budgets::new(setting.bandwidth)), operands.implied());
        let (given, leading) = match operands {
            Operands::One(path) => (path, Mention::Implied),
            Operands::Trees { trees, implied_attributes, .. } => {
                let given = &trees
                    .first()
                    .ok_or_else(|| {
                        Error::new(Operation::Select, "", Cause::Invalid("there is no source"))
                    })?
                    .top;
                (given, if *implied_attributes { Mention::Implied } else { Mention::Placeholder })
            }
        };
        let path = PathBuf::from(OsStr::from_bytes(
            &[setting.prefix.as_bytes(), given.as_bytes()].concat(),
        ));
        let mut source = Self {
            link: link.clone(),
            above: FarDir::above(path.clone(), &budgets),
            ahead: Ahead::new(link, &budgets.ahead),
            budgets,
            names: setting.names.clone(),
            next_dir: AtomicU64::new(0),
            implied: (
                implied,
                leading,
                if has_top { Mention::Named } else { Mention::Placeholder },
            ),
            top_name: c".".into(),
            top_attributes: None,
            first_visit: Default::default(),
        };
        let (mut top, only) = source.fetch((None, None), (path, PathBuf::new()), 1)?;
        let only = match operands {
            Operands::One(_) => only,
            Operands::Trees { .. } => {
                operands.only_name().and_then(|name| CString::new(name.as_bytes()).ok())
            }
        };
        let is_file =
            |name: &CString| top.get(name).is_ok_and(|it| it.is_some_and(|it| !it.1.is_dir()));
        let is_operand = matches!(operands, Operands::One(_));
        match only.filter(|name| is_operand || may_be_file && is_file(name)) {
            Some(name) => {
                (top.depth, top.is_operand) = (0, is_operand);
                (source.top_name, source.above) = (name, top);
            }
            None => {
                (source.top_attributes, source.first_visit) = (top.own.clone(), Some(top).into())
            }
        }
        Ok(source)
    }

    pub fn is_file(&self) -> bool {
        self.above.own.is_some()
    }

    /// Enters and lists a directory. Also returns the name of the one file that is the source.
    fn fetch(
        &self,
        (at, scout): (Option<Name>, Option<&Arc<Scout>>),
        (path, within): (PathBuf, PathBuf),
        depth: usize,
    ) -> Result<(FarDir, Option<CString>)> {
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(Error::new(
                Operation::List,
                path,
                Cause::Invalid("its path has over 32 KiB"),
            ));
        }
        let odd = || self.link.violated("a directory that makes no sense").at(&path);
        let scouted = scout.zip(at.as_ref()).and_then(|(scout, at)| scout.take(at));
        let (scout, mut entries) =
            (scout.filter(|_| scouted.is_some()).cloned(), Entries::new(&self.budgets));
        let mut add = |page: &[u8], owners| {
            self.names.learn(owners);
            entries.add(page).map_err(|what| self.link.violated(what).at(&path))
        };
        let mut failure = None;
        let (number, attributes, is_whole, only) = match scouted {
            Some((number, scouted)) => {
                add(&scouted.page, scouted.owners)?;
                (number, scouted.attributes, scouted.is_whole, None)
            }
            None => {
                let number = self.next_dir.fetch_add(1, Relaxed);
                let pending = self.link.request(Request::Enter(number, at), MOST_LISTED);
                let Reply::Entered { attributes, is_whole, only } =
                    pending.next().map_err(|it| it.at(&path))?.0
                else {
                    return Err(odd());
                };
                let mut more = true;
                while more {
                    match pending.next() {
                        Ok((Reply::Entries(page, owners), goes_on)) => {
                            more = add(&page, owners).map(|()| goes_on)?
                        }
                        Ok(_) => return Err(odd()),
                        Err(failed) => (failure, more) = (Some(failed), false),
                    }
                }
                (number, attributes, is_whole, only)
            }
        };
        // A part of the names would pass for all.
        if failure.is_some() {
            entries = Entries::new(&self.budgets);
        }
        entries.finish().map_err(|what| self.link.violated(what).at(&path))?;
        let metadata = attributes.stat.metadata().filter(Metadata::is_dir).ok_or_else(odd)?;
        let dir = FarDir {
            number,
            link: Some(self.link.clone()),
            path,
            within,
            depth,
            is_operand: false,
            own: Some((attributes, metadata)),
            is_whole,
            scout: scout.or_else(|| entries.has_directories.then(|| self.scout(number))?),
            entries: entries.into(),
            failure,
            expected: Default::default(),
        };
        Ok((dir, only.and_then(|name| CString::new(name.into_vec()).ok())))
    }

    /// Asks for the directories below one, unless enough are on their way.
    fn scout(&self, dir: u64) -> Option<Arc<Scout>> {
        let budget = Some(&self.budgets.scouted).filter(|budget| budget.left() > 0)?;
        let first = self.next_dir.fetch_add(SCOUTED_DIRECTORIES, Relaxed);
        let numbers = first..first + SCOUTED_DIRECTORIES;
        Scout::send(&self.link, dir, numbers, budget.overdraw(SCOUTED_BYTES)).map(Arc::new)
    }

    /// The attributes of an entry, which must exist.
    fn entry(&self, at: At<'_, FarDir>) -> Result<(Attributes, Metadata)> {
        self.find(at)?.ok_or_else(|| Error::new(Operation::Stat, at.entry().path(), Cause::Os(2)))
    }

    fn find(&self, at: At<'_, FarDir>) -> Result<Option<(Attributes, Metadata)>> {
        match at.dir.own {
            None => Ok(self.top_attributes.clone()),
            Some(_) => at.dir.get(at.name).map_err(|failure| failure.at(at.entry().path())),
        }
    }

    /// The path of an entry from the top, as far as that matters for [`Source::mention`]. The peer
    /// has no say there, since the filter is not asked about implied directories.
    fn path_within(&self, at: At<'_, FarDir>) -> PathBuf {
        match self.implied.0.iter().any(|path| !path.as_os_str().is_empty()) {
            true => at.dir.within.join(OsStr::from_bytes(at.name.to_bytes())),
            false => "/".into(),
        }
    }

    /// Asks the other host whether it sees a marker.
    pub fn find_marker(&self, marker: &CStr, [path, rest]: [&Path; 2]) -> Result<Option<Cause>> {
        let request = Request::Overlap {
            marker: marker.to_bytes().to_vec().into(),
            path: path.into(),
            rest: rest.into(),
        };
        match self.link.request(request, SHORT_REPLY).wait().map_err(|it| it.at(&self.above.path)) {
            Err(error) if error.operation() == Operation::Sync => Ok(Some(error.cause().clone())),
            answer => answer.map(|_| None),
        }
    }
}

fn name_of(at: At<'_, FarDir>) -> Name {
    Name { dir: at.dir.number, name: at.name.to_bytes().to_vec().into() }
}

impl Source for FarSource {
    type Dir = FarDir;

    fn top(&self) -> At<'_, FarDir> {
        At { dir: &self.above, name: &self.top_name }
    }

    fn is_remote(&self, _: &FarDir) -> bool {
        true
    }

    fn enter(&self, at: At<'_, FarDir>) -> Result<(FarDir, Metadata)> {
        let (is_top, path) = (at.dir.own.is_none(), at.entry().path());
        let dir = is_top.then(|| lock(&self.first_visit).take()).flatten();
        let within = if is_top { PathBuf::new() } else { self.path_within(at) };
        let place = ((!is_top).then(|| name_of(at)), at.dir.scout.as_ref());
        let fetch = || Ok(self.fetch(place, (path, within), at.dir.depth + 1)?.0);
        let dir: FarDir = dir.map_or_else(fetch, Ok)?;
        let metadata = self.entry(At::itself(&dir))?.1;
        Ok((dir, metadata))
    }

    fn list(&self, dir: &FarDir, _: &mut dyn FnMut()) -> Result<Listing> {
        dir.failure
            .as_ref()
            .map_or_else(|| Ok(dir.entries.listing()), |failure| Err(failure.at(&dir.path)))
    }

    /// The other host is told when the directory is dropped, as it also is after a failure.
    fn leave(&self, _: &FarDir) {}

    fn metadata(&self, at: At<'_, FarDir>) -> Result<Option<Metadata>> {
        Ok(self.find(at)?.map(|(_, metadata)| metadata))
    }

    fn xattrs(&self, at: At<'_, FarDir>) -> Result<Xattrs> {
        Ok(self.entry(at)?.0.xattrs())
    }

    fn link_target(&self, at: At<'_, FarDir>) -> Result<CString> {
        self.entry(at)?
            .0
            .target
            .ok_or_else(|| self.link.violated("a link without a target").at(at.entry().path()))
    }

    fn file_id(&self, at: At<'_, FarDir>, metadata: &Metadata) -> FileId {
        self.entry(at).map_or_else(|_| FileId::doubtful(metadata), |(own, _)| own.file_id(metadata))
    }

    fn read<T>(
        &self,
        at: At<'_, FarDir>,
        _: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T> {
        let (xattrs, ready) =
            (self.xattrs(at)?, at.dir.expected.get().and_then(|it| self.ahead.take(it, at.name)));
        let file =
            OpenFile::open((&self.link, &self.budgets), (at.entry(), name_of(at)), xattrs, ready);
        read(&file.map_err(|failure| failure.at(at.entry().path()))?)
    }

    /// The other host has applied those.
    fn read_rules(&self, _: &FarDir, _: &CStr) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn consume(&self, at: At<'_, FarDir>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<()> {
        // A single file is listed only once, and the other host compares that state with its latest.
        let (attributes, metadata) = self.entry(at)?;
        let request = || Request::Consume(Pinned { at: name_of(at), stat: attributes.stat });
        let consumed = match is_copied(&metadata) {
            true => self.link.request(request(), SHORT_REPLY).wait().map(drop),
            false => Err(Failure::new(Operation::Remove, Cause::Changed)),
        };
        consumed.map_err(|failure| failure.at(at.entry().path()))
    }

    fn mention(&self, at: At<'_, FarDir>) -> Mention {
        let (directories, leading, top) = &self.implied;
        match (at.name.is_empty(), at.dir.depth) {
            (true, 1) => *top,
            (true, _) if directories.contains(&at.dir.within) => *leading,
            (false, 1..) if directories.contains(&self.path_within(at)) => *leading,
            _ => Mention::None,
        }
    }

    fn is_whole(&self, dir: &FarDir) -> bool {
        dir.is_whole
    }

    fn is_far(&self) -> bool {
        true
    }

    fn expect_reads(&self, dir: &FarDir, is_needed: &dyn Fn(&CStr, &Metadata) -> bool) {
        self.ahead.expect((dir.number, &dir.entries), is_needed).map(|it| dir.expected.set(it));
    }

    fn stays_on_its_filesystems(&self) -> bool {
        true
    }
}
