//! `shutil`'s rules for a copy, as options and a policy.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use offcopy_core::{
    Cause, Conflict, CopyOptions, Entry, Error, Follow, Keep, Kind, OnError, Operation, Policy,
    Preserve, Resolution, Verdict,
};
use pyo3::prelude::*;

use crate::bridge::Caller;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct CopySettings {
    tree: bool,
    follow: bool,
    /// What regular files keep: `copy` the mode, and `copy2` all that `copystat` does.
    mode: bool,
    stat: bool,
    durable: bool,
    dirs_exist_ok: bool,
    ignore_dangling: bool,
    /// Whether the caller chooses among each directory's names.
    chooses: bool,
}

impl CopySettings {
    pub fn options(&self) -> CopyOptions {
        let mode = Preserve::nothing().mode(Keep::Required).acls_like_xattrs(true);
        let stat = mode.times(Keep::Required).xattrs(Keep::IfPossible);
        let files = match (self.stat, self.mode) {
            (true, _) => stat,
            (false, true) => mode,
            (false, false) => Preserve::nothing(),
        };
        let follow = match (self.follow, self.tree) {
            (true, _) => Follow::Always,
            (false, true) => Follow::Operands,
            (false, false) => Follow::Never,
        };
        CopyOptions::new()
            .recursive(self.tree)
            .follow(follow)
            .preserve(if self.tree { stat } else { files })
            .preserve_in_files(Some(files))
            .durable(self.durable)
            .default_modes(true)
            .read_special_files(true)
            .follow_directory_links(true)
            .create_through_links(true)
    }
}

pub struct Rules<'a> {
    settings: &'a CopySettings,
    caller: &'a Caller,
    /// Entries that the caller's `ignore` has kept, until the walk reaches them.
    chosen: Mutex<HashSet<PathBuf>>,
}

fn os_error(operation: Operation, path: &Path, errno: i32) -> Error {
    Error::new(operation, path, Cause::Os(errno))
}

/// Opening one would wait for ever.
fn named_pipe(entry: &Entry<'_>) -> Error {
    Error::new(Operation::Open, entry.path(), Cause::Refused("it is a named pipe".into()))
}

impl<'a> Rules<'a> {
    pub fn new(settings: &'a CopySettings, caller: &'a Caller) -> Self {
        Self { settings, caller, chosen: Mutex::default() }
    }

    fn chosen(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.chosen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn choose_in(&self, directory: PathBuf) -> std::io::Result<()> {
        let names = std::fs::read_dir(&directory)?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<std::io::Result<Vec<OsString>>>()?;
        let kept = self.caller.choose(directory.clone(), names);
        self.chosen().extend(kept.iter().map(|name| directory.join(name)));
        Ok(())
    }
}

impl Policy for Rules<'_> {
    fn filter(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        let chooses = self.settings.chooses;
        if chooses && entry.depth() > 0 && !self.chosen().remove(&entry.path()) {
            return Verdict::Skip;
        }
        match kind {
            Kind::Fifo => Verdict::Fail(named_pipe(entry)),
            Kind::Directory if chooses => match self.choose_in(entry.path()) {
                Ok(()) => Verdict::Proceed,
                Err(error) => {
                    let errno = error.raw_os_error().unwrap_or(libc::EIO);
                    Verdict::Fail(os_error(Operation::List, &entry.path(), errno))
                }
            },
            _ => Verdict::Proceed,
        }
    }

    fn conflict(&self, conflict: &Conflict<'_>) -> Resolution {
        let Conflict { source_metadata: source, destination, .. } = conflict;
        let target = destination.metadata(true).unwrap_or(conflict.destination_metadata);
        let is_refused = match source.kind {
            Kind::Directory => !self.settings.dirs_exist_ok || !target.is_dir(),
            kind => kind == Kind::Symlink,
        };
        match (is_refused, target.kind) {
            (true, _) => {
                Resolution::Fail(os_error(Operation::Create, &destination.path(), libc::EEXIST))
            }
            (false, Kind::Fifo) => Resolution::Fail(named_pipe(destination)),
            (false, _) => Resolution::Overwrite,
        }
    }

    fn error(&self, error: &Error) -> OnError {
        // The engine follows a link before it asks the filter, so an ignored link can fail too.
        let is_broken_link = self.settings.tree
            && error.operation() == Operation::Stat
            && error.path().is_symlink()
            && !error.path().exists();
        let is_unwanted = || self.settings.chooses && !self.chosen().contains(error.path());
        match is_broken_link && (self.settings.ignore_dangling || is_unwanted()) {
            true => OnError::Ignore,
            false => OnError::Continue,
        }
    }
}
