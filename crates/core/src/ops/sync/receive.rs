//! A sync into a tree of this host from a source on another, or in a bucket.

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::local::LocalSync;
use super::several::{directory_operand, stat};
use super::{SyncOptions, SyncReport};
use crate::coordinator::Coordinator;
use crate::dir::c_path;
use crate::end::Source;
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::filter::Selection;
use crate::metadata::Kind;
use crate::storage::with_scratch_file;
use crate::sys::{self, Errno, OFlags};
use crate::tree;

/// Asks the source's host about a marker in a directory: its name, the directory's path, and the
/// way from there to the destination. The answer says how the two trees overlap, if they do.
pub type FindMarker<'a> = &'a dyn Fn(&CStr, [&Path; 2]) -> Result<Option<Cause>>;

/// A far `source` has applied the options that choose entries. The result has the counts of changes.
pub(crate) fn receive<S: Source>(
    coordinator: &Coordinator<'_>,
    (source, find_marker): (&S, Option<FindMarker<'_>>),
    destination: &Path,
    options: &SyncOptions,
) -> SyncReport {
    let (engine, top) = (coordinator.engine, source.top());
    let refuse =
        |cause| Err(top.entry().error(Operation::Sync, cause).with_destination(destination));
    let begin = || {
        let missing = || top.entry().error(Operation::Stat, Errno::NOENT);
        let own = source.metadata(top)?.ok_or_else(missing)?;
        let bare: std::path::PathBuf = destination.components().collect();
        match stat(&bare, own.is_dir()).map(|found| found.kind) {
            Ok(Kind::Directory) if !own.is_dir() => return refuse(Cause::FileOverDirectory),
            Ok(Kind::Directory) | Err(_) => {}
            Ok(_) if own.is_dir() => {
                return Err(Error::new(Operation::Stat, destination, Errno::NOTDIR.into_cause()));
            }
            Ok(kind @ (Kind::CharDevice | Kind::BlockDevice)) if kind != own.kind => {
                return refuse(Cause::Invalid("a device would be replaced, not written to"));
            }
            Ok(_) => {}
        }
        let holder = if own.is_dir() { bare.clone() } else { bare.with_file_name("") };
        match find_marker.map_or(Ok(None), |find_marker| overlap(&holder, find_marker))? {
            // A file may be copied to another name in its own directory.
            Some(Cause::SameFile)
                if !own.is_dir() && Some(top.entry().file_name()) != bare.file_name() => {}
            Some(cause) => return refuse(cause),
            None => {}
        }
        let operand = if own.is_dir() {
            directory_operand(destination)?
        } else {
            c_path(&bare, Operation::Stat)?
        };
        let list = options.selection.as_ref().and_then(Selection::hash);
        let transfer =
            options.transfer.prune_empty(options.transfer.prune_empty && !source.is_far());
        LocalSync::begin(coordinator, (operand, list), &options.clone().transfer(transfer))
    };
    engine.run.mounts.note_remote();
    match begin() {
        Ok(sync) => sync
            .run((source, &[]), |syncer| tree::walk(&engine.run, &engine.dirs, syncer, 1, false)),
        Err(error) => {
            engine.run.fail(error);
            SyncReport::default()
        }
    }
}

/// Where no marker can be made, nothing can be lost either.
fn overlap(directory: &Path, find_marker: FindMarker<'_>) -> Result<Option<Cause>> {
    let open = |path: &Path| {
        sys::open(
            sys::CWD,
            &c_path(&Path::new(".").join(path), Operation::Stat).ok()?,
            OFlags::DIRECTORY,
        )
        .ok()
    };
    let Some((nearest, dir)) = directory.ancestors().find_map(|path| Some((path, open(path)?)))
    else {
        return Ok(None);
    };
    let rest = directory.strip_prefix(nearest).unwrap_or("".as_ref());
    let path =
        sys::path_of(dir.as_fd()).filter(|path| path.as_os_str().as_bytes().starts_with(b"/"));
    let ask = |marker: &CStr| Ok(find_marker(marker, [path.as_deref().unwrap_or(nearest), rest]));
    with_scratch_file(dir.as_fd(), ask).unwrap_or(Ok(None))
}
