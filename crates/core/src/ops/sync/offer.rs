//! The sources of a sync, as another host may see them.
//!
//! The filter, the lists and the options are applied here, at every request. So a peer can name
//! only one entry of a directory that it has been shown, and gets only what a sync would take.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::SyncOptions;
use super::several::{SourceTree, directory_operand};
use crate::coordinator::Coordinator;
use crate::dir::{FileId, c_path};
use crate::end::{At, LocalDir, LocalEnd, Mention, Merged, MergedDir, Nesting, Source};
use crate::error::{Cause, Operation, Result};
use crate::file::Contents;
use crate::filter::Scope;
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::names::{is_scratch_name, staged_for};
use crate::ops::choice::{EmptyDirectories, Place, Search, chosen_xattrs};
use crate::policy::Event;
use crate::run::Run;
use crate::sys::{self, Errno};
use crate::xattrs::Xattrs;

const NOT_OFFERED: Cause = Cause::Invalid("it is no part of this sync");

/// What a sync needs to know of an entry, besides a file's data.
#[derive(Clone)]
pub struct Described {
    /// As the entry has it.
    pub metadata: Metadata,
    /// Those that the options take.
    pub xattrs: Xattrs,
    /// What a symbolic link holds.
    pub target: Option<CString>,
    /// Only for a file with several names.
    pub id: Option<FileId>,
}

/// A directory that a peer has entered.
pub struct OfferedDir {
    dir: MergedDir<LocalDir>,
    place: Place,
    is_behind_link: bool,
}

/// The sources of one sync or comparison.
pub struct Offer<'a> {
    run: &'a Run<'a>,
    source: Merged<LocalEnd<'a>>,
    options: &'a SyncOptions,
    tops: Vec<PathBuf>,
    empty_directories: EmptyDirectories,
}

impl<'a> Offer<'a> {
    pub(crate) fn new(
        coordinator: &'a Coordinator<'a>,
        sources: &[SourceTree],
        options: &'a SyncOptions,
    ) -> Result<Self> {
        let tree = |source: &SourceTree| {
            let end = LocalEnd::new(coordinator, directory_operand(&source.top)?);
            Ok(source.with_end(end.following(options.links)))
        };
        let trees = sources.iter().map(tree).collect::<Result<_>>()?;
        let (run, source) = (&coordinator.engine.run, Merged::new(trees, options.one_file_system));
        let tops = sources.iter().map(|source| source.top.clone()).collect();
        Ok(Self { run, source, options, tops, empty_directories: EmptyDirectories::default() })
    }

    /// Whether sources may be removed, so that their times of change matter.
    pub fn removes(&self) -> bool {
        self.options.remove_sources
    }

    /// Enters the top, or the subdirectory `name` of `above`.
    pub fn enter(&self, above: Option<(&OfferedDir, &CStr)>) -> Result<(OfferedDir, Described)> {
        let (at, place, is_behind_link) = match above {
            None => (self.source.top(), Place::default(), false),
            Some((above, name)) => {
                let (at, _) = self.offered(above, name, Operation::List)?;
                if self.options.skips_directories && self.source.mention(at) == Mention::Named {
                    return Err(at.entry().error(Operation::List, NOT_OFFERED));
                }
                let is_link = self.options.links.follows_any()
                    && self.source.mention(at) == Mention::None
                    && at.entry().metadata(false).is_ok_and(|own| own.is_symlink());
                (at, above.place.join(name), above.is_behind_link || is_link)
            }
        };
        let (dir, metadata) = self.source.enter(at)?;
        let place = place.with_rules(&self.options.filter, &self.source, &dir)?;
        let described = self.describe_taken(At::itself(&dir), metadata)?;
        Ok((OfferedDir { dir, place, is_behind_link }, described))
    }

    /// Whether its names are all that a copy of it is to hold.
    pub fn is_whole(&self, dir: &OfferedDir) -> bool {
        self.source.is_whole(&dir.dir)
    }

    /// Whether calls in it mostly wait.
    pub fn is_remote(&self, dir: &OfferedDir) -> bool {
        self.source.is_remote(&dir.dir)
    }

    /// The names that may be offered. [`Self::describe`] has the last word.
    pub fn names(&self, OfferedDir { dir, place, .. }: &OfferedDir) -> Result<Listing> {
        let names = self.source.list(dir, &mut || ())?;
        let is_sent =
            |name, kind| place.sends(&self.options.filter, &self.source, At { dir, name }, kind);
        Ok(names
            .iter()
            .filter(|&(name, kind)| kind.is_none_or(|kind| is_sent(name, kind)))
            .collect())
    }

    /// `None` for an entry that the sync does not take.
    pub fn describe(&self, dir: &OfferedDir, name: &CStr) -> Result<Option<Described>> {
        let at = At { dir: &dir.dir, name };
        let Some(metadata) = self.taken(dir, at)? else { return Ok(None) };
        if metadata.is_dir() && self.options.transfer.prune_empty {
            let (run, end, filter) = (self.run, &self.source, &self.options.filter);
            let search = Search { run, end, filter, selection: None, device: None };
            if self.empty_directories.has(&search, (&dir.place, at), Scope::EVERYTHING) {
                return Ok(None);
            }
        }
        self.describe_taken(at, metadata).map(Some)
    }

    fn describe_taken(
        &self,
        at: At<'_, MergedDir<LocalDir>>,
        metadata: Metadata,
    ) -> Result<Described> {
        let (source, options) = (&self.source, self.options);
        Ok(Described {
            metadata,
            xattrs: chosen_xattrs((&options.attributes, &options.filter), || source.xattrs(at))?,
            target: metadata.is_symlink().then(|| source.link_target(at)).transpose()?,
            id: (metadata.links > 1 && !metadata.is_dir()).then(|| source.file_id(at, &metadata)),
        })
    }

    /// The metadata of an entry, if the sync takes it.
    fn taken(&self, dir: &OfferedDir, at: At<'_, MergedDir<LocalDir>>) -> Result<Option<Metadata>> {
        let is_sent = |kind| dir.place.sends(&self.options.filter, &self.source, at, kind);
        let is_one_name = !matches!(at.name.to_bytes(), b"" | b"." | b"..")
            && !at.name.to_bytes().contains(&b'/');
        if !is_one_name
            || staged_for(at.name).is_some()
            || !is_sent(Kind::File) && !is_sent(Kind::Directory)
        {
            return Ok(None);
        }
        let metadata = self
            .source
            .metadata(at)?
            .ok_or_else(|| at.entry().error(Operation::Stat, Errno::NOENT))?;
        Ok(Some(metadata).filter(|own| is_sent(own.kind)))
    }

    fn offered<'d>(
        &self,
        dir: &'d OfferedDir,
        name: &'d CStr,
        operation: Operation,
    ) -> Result<(At<'d, MergedDir<LocalDir>>, Metadata)> {
        let at = At { dir: &dir.dir, name };
        let refused = || at.entry().error(operation, NOT_OFFERED);
        Ok((at, self.taken(dir, at)?.ok_or_else(refused)?))
    }

    /// Opens a regular file, and runs `read` on it.
    pub fn read<T>(
        &self,
        dir: &OfferedDir,
        name: &CStr,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T> {
        let (at, metadata) = self.offered(dir, name, Operation::Open)?;
        if metadata.kind != Kind::File {
            return Err(at.entry().error(Operation::Open, Cause::Changed));
        } else if self.removes() {
            self.run.wait_out_tick(&metadata);
        }
        self.source.read(at, Kind::File, read)
    }

    /// Removes anything but a directory, if the options allow it and `is_copied` accepts it.
    pub fn consume(
        &self,
        dir: &OfferedDir,
        name: &CStr,
        is_copied: &dyn Fn(&Metadata) -> bool,
    ) -> Result<()> {
        let (at, metadata) = self.offered(dir, name, Operation::Remove)?;
        let refuse = |why| Err(at.entry().error(Operation::Remove, Cause::Invalid(why)));
        if !self.removes() || self.options.dry_run || metadata.is_dir() {
            return refuse("that was not asked for");
        } else if dir.is_behind_link {
            return refuse("a link leads to it, and so it is outside the source");
        }
        self.source.consume(at, is_copied)?;
        self.run.emit(Event::Removed { entry: at.entry(), kind: metadata.kind });
        Ok(())
    }

    /// Says that a directory is finished.
    pub fn leave(&self, dir: &OfferedDir) {
        self.source.leave(&dir.dir);
    }

    /// Looks for a marker that the peer has made in a directory of its own, which it calls `path`.
    /// `rest` leads from there to the destination. Hosts often share their storage.
    pub fn overlap(&self, marker: &CStr, [path, rest]: [&Path; 2]) -> Option<Cause> {
        let name = Path::new(std::ffi::OsStr::from_bytes(marker.to_bytes()));
        let holds = |dir: &Path| {
            c_path(&dir.join(name), Operation::Stat)
                .is_ok_and(|it| sys::stat_uncached(sys::CWD, &it, false).is_ok())
        };
        let names: Vec<_> =
            path.iter().filter(|name| !["/", ".", ".."].iter().any(|odd| name == odd)).collect();
        let ways = (0..=names.len()).rev().map(|skipped| PathBuf::from_iter(&names[skipped..]));
        let nesting = |top: &PathBuf| match ways.clone().find(|way| holds(&top.join(way))) {
            Some(way) => Nesting::CopyInside(Some(way.join(rest).components().collect())),
            None if rest == Path::new("")
                && sys::real_path(top).is_ok_and(|it| it.ancestors().any(holds)) =>
            {
                Nesting::SourceInside
            }
            None => Nesting::Apart,
        };
        is_scratch_name(marker).then_some(())?;
        self.tops.iter().find_map(|top| match nesting(top) {
            nesting if nesting.is_same() => Some(Cause::SameFile),
            Nesting::CopyInside(Some(way)) => self.reaches(&way).then_some(Cause::IntoItself),
            Nesting::SourceInside => {
                let is_whole = || self.enter(None).is_ok_and(|(top, _)| self.is_whole(&top));
                ((self.options.deletes_any() || self.removes()) && is_whole())
                    .then_some(Cause::InsideDestination)
            }
            _ => None,
        })
    }

    /// Whether a walk would take the contents of the directory at `way`, were it there.
    fn reaches(&self, way: &Path) -> bool {
        let Ok((mut dir, _)) = self.enter(None) else { return false };
        for name in way {
            let name = CString::new(name.as_bytes()).unwrap_or_default();
            match self.enter(Some((&dir, &name))) {
                Ok((below, _)) => dir = below,
                Err(error) if error.cause().is(Errno::NOENT) => break,
                Err(_) => return false,
            }
        }
        self.is_whole(&dir)
    }
}
