//! A sync of several sources into one directory of this host, by rsync's rules for operands.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::local::LocalSync;
use super::{SyncOptions, SyncReport};
use crate::coordinator::Coordinator;
use crate::dir::c_path;
use crate::end::{LocalEnd, Mention, Merged, Nesting, Source, Tree};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::filter::Selection;
use crate::metadata::{Kind, Metadata};
use crate::names::with_slash;
use crate::sys::{self, Errno};
use crate::tree;

/// With more paths than this, each is looked at beforehand only if its tree and the destination
/// are nested. The walk guards against the rest.
const FEW_PATHS: usize = 64;

/// Some paths of one directory, as a source of [`Job::sync_all`](crate::Job::sync_all). Each has
/// the same path in the destination.
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceTree {
    pub(super) top: PathBuf,
    paths: Selection,
    implies_top: bool,
    implied_attributes: bool,
    follows_implied: bool,
}

impl SourceTree {
    /// The `paths` of the directory `top`. Symbolic links that lead to them are followed, and the
    /// filter is not asked about the directories on the way.
    pub fn new(top: impl Into<PathBuf>, paths: Selection) -> Self {
        Self {
            top: top.into(),
            paths,
            implies_top: false,
            implied_attributes: true,
            follows_implied: true,
        }
    }

    /// Gives the destination the attributes of `top`, as if it led to the paths. Otherwise it gets
    /// them only if `.` is among the paths.
    #[doc(hidden)]
    pub fn implies_top(self, implies_top: bool) -> Self {
        Self { implies_top, ..self }
    }

    /// Whether the directories that only lead to the paths get their attributes, as they do by
    /// default. If not, a link to a directory in their place is followed.
    #[doc(hidden)]
    pub fn implied_attributes(self, implied_attributes: bool) -> Self {
        Self { implied_attributes, ..self }
    }

    /// Follows no link on the way to the paths, so that none leads out of the top.
    #[doc(hidden)]
    pub fn confined(self) -> Self {
        Self { follows_implied: false, ..self }
    }

    /// The same, as a part of a merged source.
    pub(super) fn with_end<S>(&self, end: S) -> Tree<S> {
        let implied = if self.implied_attributes { Mention::Implied } else { Mention::Placeholder };
        let top = if self.implies_top { implied } else { Mention::Placeholder };
        Tree {
            end,
            selection: self.paths.clone(),
            top,
            implied,
            follows_implied: self.follows_implied,
        }
    }
}

pub(super) fn stat(path: &Path, follow: bool) -> Result<Metadata> {
    let found = sys::stat_at(sys::CWD, &c_path(path, Operation::Stat)?, follow);
    found.map_err(|errno| Error::new(Operation::Stat, path, errno.into_cause()))
}

pub(super) fn directory_operand(path: &Path) -> Result<CString> {
    let path = c_path(path, Operation::Stat)?;
    Ok(if path.as_bytes().ends_with(b"/") || path.is_empty() { path } else { with_slash(&path) })
}

/// The result has the counts of changes.
pub(crate) fn sync_all(
    coordinator: &Coordinator<'_>,
    (sources, destination): (&[SourceTree], &Path),
    options: &SyncOptions,
) -> SyncReport {
    let synced = match only_file(coordinator, (sources, destination), options) {
        _ if sources.is_empty() => Ok(SyncReport::default()),
        Some(file) => sync_file(coordinator, [&file, destination], options),
        None => sync_merged(coordinator, (sources, destination), options),
    };
    synced.map_err(|error| coordinator.engine.run.fail(error)).unwrap_or_default()
}

/// The source, if it is a single file that is to have the destination's own name.
fn only_file(
    coordinator: &Coordinator<'_>,
    (sources, destination): (&[SourceTree], &Path),
    options: &SyncOptions,
) -> Option<PathBuf> {
    let [source] = sources else { return None };
    let mut paths = source.paths.paths();
    let (name, _) = paths.next().filter(|_| paths.len() == 0 && !source.implies_top)?;
    let is_directory = destination.as_os_str().as_bytes().ends_with(b"/")
        || stat(destination, true).is_ok_and(|it| it.is_dir());
    let path =
        Some(source.top.join(&name)).filter(|_| name.iter().count() == 1 && !is_directory)?;
    let end = LocalEnd::new(coordinator, c_path(&path, Operation::Stat).ok()?);
    let end = end.taking_operand_as_it_is().following(options.links);
    (!end.metadata(end.top()).ok()??.is_dir() && !source.paths.lists_contents()).then_some(path)
}

fn sync_file(
    coordinator: &Coordinator<'_>,
    [source, destination]: [&Path; 2],
    options: &SyncOptions,
) -> Result<SyncReport> {
    let refuse =
        |cause| Err(Error::new(Operation::Sync, source, cause).with_destination(destination));
    let holders = [source, destination].map(|path| path.with_file_name("."));
    if source.file_name() == destination.file_name()
        && Nesting::of(coordinator.engine, &holders[0], &holders[1]).is_same()
    {
        return refuse(Cause::SameFile);
    }
    let is_device = |own: Metadata| matches!(own.kind, Kind::CharDevice | Kind::BlockDevice);
    if stat(destination, false).is_ok_and(is_device) && !stat(source, false).is_ok_and(is_device) {
        return refuse(Cause::Invalid("a device would be replaced, not written to"));
    }
    if !options.filter.includes(source.file_name().unwrap_or_default(), false) {
        return Ok(SyncReport::default());
    }
    let sync =
        LocalSync::begin(coordinator, (c_path(destination, Operation::Stat)?, None), options)?;
    let end = LocalEnd::new(coordinator, c_path(source, Operation::Stat)?);
    let (end, engine) =
        (end.taking_operand_as_it_is().following(options.links), coordinator.engine);
    Ok(sync.run((&end, &[]), |syncer| tree::walk(&engine.run, &engine.dirs, syncer, 1, false)))
}

fn sync_merged(
    coordinator: &Coordinator<'_>,
    (sources, destination): (&[SourceTree], &Path),
    options: &SyncOptions,
) -> Result<SyncReport> {
    let engine = coordinator.engine;
    if stat(&destination.components().collect::<PathBuf>(), true).is_ok_and(|it| !it.is_dir()) {
        return Err(Error::new(Operation::Stat, destination, Errno::NOTDIR.into_cause()));
    }
    let operand = directory_operand(destination)?;
    let (mut avoided, mut meets_destination) = (Vec::new(), false);
    for source in sources {
        let nesting = Nesting::of(engine, &source.top, destination);
        if nesting.is_same() {
            let error = Error::new(Operation::Sync, &source.top, Cause::SameFile);
            return Err(error.with_destination(destination));
        } else if nesting == Nesting::SourceInside {
            avoided.push(directory_operand(&source.top)?);
        }
        let paths = source.paths.paths();
        let is_worth_checking = paths.len() <= FEW_PATHS || nesting != Nesting::Apart;
        for (path, _) in paths.filter(|(_, has_contents)| is_worth_checking && *has_contents) {
            let (from, to) = (source.top.join(&path), destination.join(&path));
            if stat(&from, false).is_ok_and(|own| own.is_dir()) {
                let nesting =
                    LocalSync::check_nesting(engine, ([&from, &to], &path), options, true)?;
                meets_destination |= matches!(nesting, Nesting::CopyInside(_));
                if avoided.len() < FEW_PATHS || nesting == Nesting::SourceInside {
                    avoided.push(directory_operand(&from)?);
                }
            }
        }
    }
    let list = sources
        .iter()
        .try_fold(0_u64, |sum, SourceTree { paths, .. }| Some(sum.wrapping_add(paths.hash()?)));
    let sync = LocalSync::begin(coordinator, (operand.clone(), list), options)?;
    // A walk that stays on its filesystems enters the destination only to find that it is another.
    let others = &[operand][..usize::from(!(meets_destination && options.one_file_system))];
    let tree = |source: &SourceTree| {
        let end = LocalEnd::new(coordinator, directory_operand(&source.top)?);
        Ok(source.with_end(end.following(options.links).avoiding(others)))
    };
    let merged =
        Merged::new(sources.iter().map(tree).collect::<Result<_>>()?, options.one_file_system);
    Ok(sync
        .run((&merged, &avoided), |syncer| tree::walk(&engine.run, &engine.dirs, syncer, 1, false)))
}
