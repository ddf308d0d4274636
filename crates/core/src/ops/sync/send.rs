//! A sync into a destination that is no tree of this host, such as a bucket.

use std::path::{Component, Path, PathBuf};

use super::local::protect_backups;
use super::walk::sync_ends;
use super::{SyncOptions, SyncReport};
use crate::coordinator::Coordinator;
use crate::end::{Destination, Source};
use crate::error::{Cause, Operation, Result};
use crate::sys::Errno;
use crate::tree;

/// The caller has made sure that the two do not overlap. The result has the counts of changes.
pub(crate) fn send<S: Source, D: Destination>(
    coordinator: &Coordinator<'_>,
    (source, destination): (&S, &D),
    options: &SyncOptions,
) -> SyncReport {
    let (engine, from, to) = (coordinator.engine, source.top(), destination.top());
    let begin = || -> Result<SyncOptions> {
        let missing = || from.entry().error(Operation::Stat, Errno::NOENT);
        let is_dir = source.metadata(from)?.ok_or_else(missing)?.is_dir();
        if destination.metadata(to)?.is_some_and(|found| found.is_dir() != is_dir) {
            let cause = if is_dir { Cause::DirectoryOverFile } else { Cause::FileOverDirectory };
            return Err(from.entry().error_to(to.entry(), Operation::Sync, cause));
        }
        let (mut options, mut top) = (options.clone(), to.entry().path());
        if !is_dir {
            top.pop();
        }
        options.backup_dir = options.backup_dir.map(|way| without_dots(&top.join(way)));
        let inside = options.backup_dir.as_ref().and_then(|path| path.strip_prefix(&top).ok());
        let way = inside.map(Path::to_owned);
        protect_backups(&mut options, &top, way.as_deref()).map(|()| options)
    };
    engine.run.mounts.note_remote();
    match begin() {
        Ok(options) => {
            sync_ends(coordinator, (source, destination), (&options, &|_, _| Ok(())), |it| {
                tree::walk(&engine.run, &engine.dirs, it, 1, false);
            })
        }
        Err(error) => {
            engine.run.fail(error);
            SyncReport::default()
        }
    }
}

/// Resolves `.` and `..` by the text alone, as there are no links to lead elsewhere. A URL keeps its
/// two slashes.
fn without_dots(path: &Path) -> PathBuf {
    let has_dots = |path: &&Path| path.components().any(|it| it == Component::ParentDir);
    let plain = path.ancestors().find(|path| !has_dots(path)).unwrap_or(path);
    let mut resolved = plain.components().as_path().to_owned();
    for component in path.components().skip(plain.components().count()) {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            name => resolved.push(name),
        }
    }
    resolved
}
