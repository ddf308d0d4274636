//! A sync into a tree of this host: what comes before and after the walk.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::syncer::Syncer;
use super::walk::sync_ends;
use super::{Lock, SyncOptions, SyncReport};
use crate::coordinator::{Coordinator, Role};
use crate::dir::c_path;
use crate::end::{LocalEnd, Nesting, Operands, RunLock, Source};
use crate::engine::Engine;
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::Writer;
use crate::filter::Selection;
use crate::metadata::Metadata;
use crate::ops::operands::flush_names;
use crate::sys::{self, Errno};

/// The result has the counts of changes.
pub(crate) fn sync(
    coordinator: &Coordinator<'_>,
    paths: [&Path; 2],
    options: &SyncOptions,
) -> SyncReport {
    let engine = coordinator.engine;
    let [from, to] =
        paths.map(|path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default());
    let role = if options.dry_run { Role::Read } else { Role::Written };
    let begin = || {
        let operands = Operands::check(engine, paths[0], paths[1])?;
        let check = || LocalSync::check_nesting(engine, (paths, "".as_ref()), options, false);
        let nesting = operands.are_directories().then(check).transpose()?;
        // A walk that stays on its filesystem enters the destination only to find that it is another.
        let avoids = !(options.one_file_system && matches!(nesting, Some(Nesting::CopyInside(_))));
        let list = options.selection.as_ref().and_then(Selection::hash);
        Ok((
            LocalSync::begin(coordinator, (operands.destination, list), options)?,
            operands.source,
            avoids,
        ))
    };
    let check = || {
        // Several processes make their trials in the destination at once, so that each may put
        // back a time that another has caused. The leader has the last word.
        let top = || sys::stat_uncached(sys::CWD, &to, true).ok().filter(Metadata::is_dir);
        let restores = coordinator.helpers().is_some() && coordinator.reports_for_all();
        let before = restores.then(top).flatten();
        let checked = coordinator.check(begin);
        if let Some(before) = before
            && top().is_some_and(|now| now.modified != before.modified)
        {
            let inode = sys::Inode::Named { dir: sys::CWD, name: &to, follow: true };
            let _ = inode.set_times(before.accessed, before.modified);
        }
        checked
    };
    let Some((sync, source, avoids)) =
        coordinator.can_begin([(&*from, Role::Read), (&*to, role)]).then(check).flatten()
    else {
        return SyncReport::default();
    };
    let others = &[sync.destination.clone()][..avoids.into()];
    let end = LocalEnd::new(coordinator, source.clone()).following(options.links).avoiding(others);
    sync.run((&end, &[source]), |syncer| coordinator.walk(syncer, 1, false))
}

/// A sync whose destination is ready to be walked.
pub(super) struct LocalSync<'a> {
    coordinator: &'a Coordinator<'a>,
    /// A directory ends in a slash.
    destination: CString,
    /// With paths that are relative to the working directory, and rules that protect them.
    options: SyncOptions,
    lock: Option<RunLock>,
}

fn path_of(operand: &CString) -> &Path {
    OsStr::from_bytes(operand.as_bytes()).as_ref()
}

impl<'a> LocalSync<'a> {
    /// Fails if a directory of the source, at `path` in the tree, and its copy overlap. The copy
    /// may be inside if the walk does not reach it. With `may_move_up`, so may the source, unless
    /// anything is deleted.
    pub fn check_nesting(
        engine: &Engine<'_>,
        ([source, copy], path): ([&Path; 2], &Path),
        options: &SyncOptions,
        may_move_up: bool,
    ) -> Result<Nesting> {
        let nesting = Nesting::of(engine, source, copy);
        let cause = match &nesting {
            Nesting::Apart => return Ok(nesting),
            _ if nesting.is_same() => Cause::SameFile,
            Nesting::CopyInside(Some(way)) if options.leaves_out((source, path), way) => {
                return Ok(nesting);
            }
            Nesting::CopyInside(_) => Cause::IntoItself,
            Nesting::SourceInside
                if may_move_up && !options.deletes_any() && !options.remove_sources =>
            {
                return Ok(nesting);
            }
            Nesting::SourceInside => Cause::InsideDestination,
        };
        let [source, copy] = [source, copy].map(|path| path.components().as_path());
        Err(Error::new(Operation::Sync, source, cause).with_destination(copy))
    }

    /// Checks the options, makes the directories above the destination, and takes the lock.
    /// `list` is the hash of the paths that the sync is limited to.
    pub fn begin(
        coordinator: &'a Coordinator<'a>,
        (destination, list): (CString, Option<u64>),
        options: &SyncOptions,
    ) -> Result<Self> {
        let (engine, path) = (coordinator.engine, path_of(&destination));
        let is_directory = destination.as_bytes().ends_with(b"/");
        let holder = path.with_file_name("");
        let options = resolve(engine, if is_directory { path } else { &holder }, options)?;
        if options.dry_run || !coordinator.reports_for_all() {
            return Ok(Self { coordinator, destination, options, lock: None });
        }
        if options.create_path {
            make_directories(engine, &holder, options.durable || options.remove_sources)?;
        }
        let lock = RunLock::take(&destination, list);
        let lock = match options.lock {
            // Without the right to read the directory above, this run goes unnoticed.
            Lock::Share => lock.ok(),
            _ => Some(lock?),
        };
        if let Some(lock) = lock.as_ref().filter(|_| options.lock != Lock::Share) {
            lock.be_alone(&engine.run, path, options.lock == Lock::Wait)?;
        }
        Ok(Self { coordinator, destination, options, lock })
    }

    /// Syncs `source`, whose directories on this host are `avoided`.
    pub fn run<S: Source>(
        &self,
        (source, avoided): (&S, &[CString]),
        walk: impl Fn(&Syncer<'_, S, LocalEnd<'_>>),
    ) -> SyncReport {
        let Self { coordinator, options, .. } = self;
        let engine = coordinator.engine;
        let (helpers, verify, durable) = (coordinator.helpers(), options.verify, options.durable);
        let writer = Writer {
            helpers,
            verify,
            durable,
            takes_prefixes: true,
            ..Writer::new(engine, options.data)
        };
        let destination = LocalEnd::new(coordinator, self.destination.clone())
            .avoiding(avoided)
            .locked_by(self.lock.as_ref())
            .written_by(writer, options.dry_run);
        let plain =
            SyncOptions::new().delete(options.deletes_any()).remove_sources(options.remove_sources);
        let check_apart = |[source, copy]: [&Path; 2], is_whole: bool| {
            let check =
                |source| Self::check_nesting(engine, ([source, copy], "".as_ref()), &plain, true);
            match check(source) {
                Err(error) if is_whole || *error.cause() == Cause::SameFile => return Err(error),
                _ => {}
            }
            // A link in the destination may also lead into any other part of the source.
            let has_left = !matches!(
                Nesting::of(engine, path_of(&self.destination), copy),
                Nesting::CopyInside(_)
            );
            avoided.iter().filter(|_| has_left).try_for_each(|top| check(path_of(top)).map(drop))
        };
        let counts = sync_ends(coordinator, (source, &destination), (options, &check_apart), walk);
        let is_alone = !self.lock.as_ref().is_some_and(RunLock::has_company);
        if !options.dry_run && !engine.run.has_failed() && coordinator.reports_for_all() && is_alone
        {
            Operands::remove_leftovers(engine, &self.destination)
                .unwrap_or_else(|error| _ = engine.run.fail(error));
        }
        if !options.dry_run && (options.durable || options.backup_dir.is_some()) {
            flush_names(engine, [&*self.destination].into_iter());
        }
        counts
    }
}

/// Makes the options' paths, which are relative to the directory `top`, usable without it, and
/// keeps the sync from deleting what it is told to keep there.
fn resolve(engine: &Engine<'_>, top: &Path, options: &SyncOptions) -> Result<SyncOptions> {
    let mut options = options.clone();
    let way_down = |path: &mut PathBuf| {
        *path = below(top, path);
        if let Nesting::CopyInside(way) = Nesting::of(engine, top, path) { way } else { None }
    };
    for way in options.earlier.iter_mut().filter_map(|(path, _)| way_down(path)) {
        if way != Path::new("") {
            options.filter.protect_directory(&way);
        }
    }
    let way = options.backup_dir.as_mut().and_then(way_down);
    protect_backups(&mut options, top, way.as_deref()).map(|()| options)
}

/// Keeps a sync into `top` from deleting its own backups. `way` leads from there down to their
/// directory, if that is inside.
pub(super) fn protect_backups(
    options: &mut SyncOptions,
    top: &Path,
    way: Option<&Path>,
) -> Result<()> {
    let refuse = |path: &Path, why| Err(Error::new(Operation::Backup, path, Cause::Invalid(why)));
    let Some(suffix) = options.backup_suffix().map(OsStr::to_owned) else { return Ok(()) };
    match (&options.backup_dir, way) {
        _ if suffix.as_bytes().iter().any(|byte| b"/\0".contains(byte)) => {
            return refuse(top, "a suffix cannot hold a slash");
        }
        (None, _) if suffix.is_empty() => {
            return refuse(top, "backups beside the files need a suffix");
        }
        (None, _) => options.filter.protect_suffix(&suffix),
        (Some(_), Some(way)) if way != Path::new("") => options.filter.protect_directory(way),
        (Some(path), Some(_)) if suffix.is_empty() => {
            return refuse(path, "backups in the destination itself need a suffix");
        }
        _ => {}
    }
    Ok(())
}

/// `path` as seen from the directory `top`, which need not exist yet.
fn below(top: &Path, path: &Path) -> PathBuf {
    let is_missing = || {
        c_path(top, Operation::Stat).is_ok_and(|top| sys::stat_at(sys::CWD, &top, true).is_err())
    };
    match (path.strip_prefix(".."), top.parent()) {
        (Ok(rest), Some(parent)) if top.file_name().is_some() && is_missing() => {
            below(parent, rest)
        }
        _ => top.join(path),
    }
}

/// Makes a directory and those above it, as `mkdir -p` does.
fn make_directories(engine: &Engine<'_>, path: &Path, durable: bool) -> Result<()> {
    let paths = path.ancestors().filter(|path| !path.as_os_str().is_empty());
    let paths = paths.map(|path| Ok((path, c_path(path, Operation::MakeDirectory)?)));
    let mut missing = paths.collect::<Result<Vec<_>>>()?;
    let exists = |(_, name): &(_, CString)| sys::stat_at(sys::CWD, name, true).is_ok();
    missing.truncate(missing.iter().position(exists).unwrap_or(missing.len()));
    missing.iter().rev().try_for_each(|(path, name)| {
        let entry = engine.dirs.working().entry(name);
        match sys::make_directory(sys::CWD, name, 0o777) {
            Ok(()) if durable => engine.flusher.flush_parent(&engine.run.mounts, entry),
            Err(Errno::EXIST) => Ok(()),
            made => made,
        }
        .map_err(|errno| Error::new(Operation::MakeDirectory, path, errno.into_cause()))
    })
}
