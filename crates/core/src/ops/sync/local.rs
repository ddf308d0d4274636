//! A sync between two trees of this host.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::syncer::{Directory, Listings, Pair, Pruned, Syncer};
use super::walk::sync_ends;
use super::{SyncOptions, SyncReport};
use crate::coordinator::{Coordinator, Role};
use crate::dir::{Dir, OpenDir};
use crate::end::{LocalDir, LocalEnd, Operands, Source};
use crate::file::{DirectoryFacts, Writer};
use crate::filter::Scope;
use crate::listing::Listing;
use crate::metadata::Metadata;
use crate::names::Index;
use crate::ops::operands::flush_names;
use crate::ops::pair::TreePath;
use crate::sys::{self, Errno};
use crate::tree::{Portable, decode, encode};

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
    let check = || {
        // Several processes make their trials in the destination at once, so that each may put
        // back a time that another has caused. The leader has the last word.
        let top = || sys::stat_uncached(sys::CWD, &to, true).ok().filter(Metadata::is_dir);
        let restores = coordinator.helpers().is_some() && coordinator.reports_for_all();
        let before = restores.then(top).flatten();
        let checked = coordinator.check(|| Operands::check(engine, paths[0], paths[1]));
        if let Some(before) = before
            && top().is_some_and(|now| now.modified != before.modified)
        {
            let inode = sys::Inode::Named { dir: sys::CWD, name: &to, follow: true };
            let _ = inode.set_times(before.accessed, before.modified);
        }
        checked
    };
    let Some(operands) =
        coordinator.can_begin([(&*from, Role::Read), (&*to, role)]).then(check).flatten()
    else {
        return SyncReport::default();
    };
    let (helpers, verify, durable) = (coordinator.helpers(), options.verify, options.durable);
    let writer = Writer { helpers, verify, durable, ..Writer::new(engine, options.data) };
    let source =
        LocalEnd::new(coordinator, operands.source.clone()).avoiding(&operands.destination);
    let destination =
        LocalEnd::new(coordinator, operands.destination.clone()).avoiding(&operands.source);
    let ends = (&source, &destination.written_by(writer, options.dry_run));
    let counts = sync_ends(coordinator, ends, options, |syncer| coordinator.walk(syncer, 1, false));
    if !options.dry_run && !engine.run.has_failed() && coordinator.reports_for_all() {
        operands.remove_leftovers(engine).unwrap_or_else(|error| _ = engine.run.fail(error));
    }
    if !options.dry_run && options.durable {
        flush_names(engine, [&*operands.destination].into_iter());
    }
    counts
}

/// A directory, for a process that is to visit some of its names.
#[derive(Serialize, Deserialize)]
struct Description {
    path: Vec<u8>,
    facts: DirectoryFacts,
    began_empty: bool,
    /// `None` for a directory that is being deleted.
    pair: Option<PairDescription>,
}

#[derive(Serialize, Deserialize)]
struct PairDescription {
    /// The destination's owner, as it was found or made.
    owner: (u32, u32),
    is_new: bool,
    is_spared: bool,
    is_pruning: bool,
    scope: Scope,
    /// Those of the names to visit that the destination may have.
    present: Vec<CString>,
    resumable: Vec<CString>,
    respelt: Vec<CString>,
}

type LocalDirectory = Directory<LocalDir, LocalDir>;

fn destination(directory: &LocalDirectory) -> Option<&LocalDir> {
    match directory {
        Directory::Pair(pair) => pair.destination.as_deref(),
        Directory::Pruned(pruned) => Some(&pruned.dir),
    }
}

impl Portable for Syncer<'_, LocalEnd<'_>, LocalEnd<'_>> {
    fn operand_paths(&self, _: usize) -> Vec<&CStr> {
        vec![self.source.top().name, self.destination.top().name]
    }

    fn dirs(&self, directory: &LocalDirectory, name: &CStr) -> Vec<(Arc<Dir>, bool)> {
        let (source, may_exist) = match directory {
            Directory::Pair(pair) => (Some((&pair.source, true)), !pair.lacks(name)),
            Directory::Pruned(_) => (None, true),
        };
        let dirs = source.into_iter().chain(destination(directory).map(|dir| (dir, may_exist)));
        dirs.map(|(dir, may_exist)| (Arc::clone(dir.dir()), may_exist)).collect()
    }

    fn describe(&self, directory: &LocalDirectory, names: &Listing) -> Vec<u8> {
        let (path, pair) = match directory {
            Directory::Pruned(pruned) => (&pruned.path, None),
            Directory::Pair(pair) => {
                let listed = pair.listed.get_or_init(Listings::default);
                let present = names.iter().filter(|(name, _)| !pair.lacks(name));
                let description = PairDescription {
                    owner: (pair.found.uid, pair.found.gid),
                    is_new: pair.is_new,
                    is_spared: pair.is_spared,
                    is_pruning: pair.is_pruning(),
                    scope: pair.scope.clone(),
                    present: present.map(|(name, _)| name.into()).collect(),
                    resumable: listed.resumable.clone(),
                    respelt: listed.respelt.clone(),
                };
                (&pair.path, Some(description))
            }
        };
        let facts = destination(directory).map(LocalDir::facts).unwrap_or_default();
        let began_empty = self.state.began_empty.load(Relaxed);
        encode(&Description { path: path.to_bytes(), facts, began_empty, pair })
    }

    fn attach(&self, dirs: Vec<OpenDir>, description: &[u8]) -> sys::Result<LocalDirectory> {
        let Description { path, facts, began_empty, pair } = decode(description)?;
        let (path, mut dirs) = (TreePath::from_bytes(path), dirs.into_iter());
        let known = |open: OpenDir| LocalDir::known(&self.coordinator.engine.dirs, open.dir, facts);
        self.state.began_empty.fetch_or(began_empty, Relaxed);
        let first = dirs.next().ok_or(Errno::INVAL)?;
        let Some(pair) = pair else {
            let (holder, is_topmost, removed_any, listings) = Default::default();
            let dir = known(first).into();
            return Ok(Directory::Pruned(Pruned {
                dir,
                path,
                holder,
                is_topmost,
                removed_any,
                listings,
            }));
        };
        let metadata = sys::stat(first.fd())?;
        let present = Index::of(&pair.present.iter().map(|name| (&**name, None)).collect());
        Ok(Directory::Pair(Box::new(Pair {
            source: known(first),
            metadata,
            destination: dirs.next().map(|open| known(open).into()),
            found: Metadata { uid: pair.owner.0, gid: pair.owner.1, ..metadata },
            is_new: pair.is_new,
            path,
            scope: pair.scope,
            // The device matters only to a job that stays on one, and then this is the one.
            top_device: metadata.identity.device,
            is_spared: pair.is_spared,
            waiting: Mutex::new(pair.is_pruning.then(Listing::default)),
            listed: Listings { present, resumable: pair.resumable, respelt: pair.respelt }.into(),
        })))
    }

    fn detach(&self, directory: &LocalDirectory) -> [bool; 2] {
        destination(directory).inspect(|dir| self.destination.leave(dir));
        match directory {
            Directory::Pair(pair) => {
                pair.destination.as_ref().map(|dir| dir.changes()).unwrap_or_default()
            }
            Directory::Pruned(pruned) => {
                [&pruned.removed_any, &self.state.spared_any].map(|it| it.load(Relaxed))
            }
        }
    }

    fn merge(&self, directory: &LocalDirectory, flags: [bool; 2]) {
        match directory {
            Directory::Pair(pair) => pair.destination.iter().for_each(|dir| dir.add_changes(flags)),
            Directory::Pruned(pruned) => {
                pruned.removed_any.fetch_or(flags[0], Relaxed);
                self.state.spared_any.fetch_or(flags[1], Relaxed);
            }
        }
    }
}
