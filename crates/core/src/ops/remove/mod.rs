//! Removing files and trees.
//!
//! Each level is opened from its parent without following links, so nothing outside a tree is
//! removed whatever is swapped meanwhile.

mod lending;
mod options;

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub use options::RemoveOptions;

use super::{lanes, settle};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::Engine;
use crate::job::Job;
use crate::metadata::{Identity, Kind, Metadata};
use crate::place::{Cursor, Dir, Entry, Order, c_path, split_last, with_one_slash};
use crate::policy::{Event, Policy};
use crate::report::Report;
use crate::run::Run;
use crate::storage::Filesystem;
use crate::sys::{self, Errno};
use crate::tree::{self, Leave, Listed, Turn, Visit, Visitor};

/// Names that are listed before any is unlinked. Some servers skip names, or crawl, when the two
/// alternate.
const LIST_FIRST: usize = 16 << 20;
/// A server that skips half the names each time is finished long before this, and a directory
/// that something keeps filling is given up on.
const MOST_PASSES: u32 = 64;

impl Job<'_> {
    /// Removes a file, a link or, if the options say so, a tree.
    ///
    /// Links are never followed. The root directory, `.` and `..` are refused.
    pub fn remove(&self, path: impl AsRef<Path>, options: &RemoveOptions) -> Report {
        self.remove_all([path], options)
    }

    /// Removes several paths in one job. If one lies inside another they go in order.
    pub fn remove_all(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &RemoveOptions,
    ) -> Report {
        let engine = Engine::new(self);
        let operands = paths.into_iter().map(|path| c_path(path.as_ref(), Operation::Remove));
        let operands = operands.filter_map(|path| path.map_err(|e| engine.run.fail(e)).ok());
        Remover::new(&engine, options, &operands.collect::<Vec<_>>()).run();
        engine.run.report()
    }
}

/// Removes what a job has staged and cannot use, also after that job has been stopped.
pub(super) fn discard_trees(run: &Run<'_>, paths: &[CString]) {
    if paths.is_empty() {
        return;
    }
    let job = Job::new().workers(run.job.workers);
    let options = RemoveOptions { unlock: true, ..RemoveOptions::new().recursive(true) };
    let engine = Engine::new(&job);
    // What could not even be looked at was never created.
    let exists = |path: &&CString| engine.dirs.working().entry(path).stat(false).is_ok();
    Remover::new(&engine, &options, &paths.iter().filter(exists).cloned().collect::<Vec<_>>())
        .run();
    engine.run.report().errors.into_iter().for_each(|error| _ = run.fail(error));
}

pub(super) struct Remover<'a> {
    engine: &'a Engine<'a>,
    options: &'a RemoveOptions,
    policy: &'a dyn Policy,
    operands: &'a [CString],
    root: OnceLock<Option<Identity>>,
    /// From then on a directory that is not empty is no reason to list it, and ask, again.
    declined_any: AtomicBool,
}

pub(super) struct Folder {
    dir: Arc<Dir>,
    cursor: Cursor,
    filesystem: Filesystem,
    operand_device: u64,
    removed_any: AtomicBool,
    passes: AtomicU32,
}

impl<'a> Remover<'a> {
    pub fn new(
        engine: &'a Engine<'a>,
        options: &'a RemoveOptions,
        operands: &'a [CString],
    ) -> Self {
        Self {
            engine,
            options,
            policy: engine.run.job.policy,
            operands,
            root: OnceLock::new(),
            declined_any: false.into(),
        }
    }

    pub fn run(&self) {
        let Engine { run, dirs, .. } = self.engine;
        match run.job.team {
            Some(team) => self.run_with(team),
            None => tree::walk(run, dirs, self, self.operands.len(), any_nested(self.operands)),
        }
    }

    /// Starts on an entry that another operation's walk has come to, and will go on with.
    pub fn remove_name(
        &self,
        entry: Entry<'_>,
        kind: Kind,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        match kind {
            Kind::Directory => self.enter(entry, None, turn),
            _ => self.remove_file(entry, kind, None, turn),
        }
    }

    fn remove_operand(&self, entry: Entry<'_>, turn: &mut Turn<'_>) -> Result<Visit<Folder>> {
        // A slash leads through a link, but if that leads nowhere it is the link that is named.
        let bare = || entry.sibling_metadata(entry.file_name(), false);
        let metadata = entry.stat(false).map_err(|errno| match errno {
            Errno::NOENT | Errno::LOOP
                if entry.name.to_bytes().ends_with(b"/") && bare().is_ok() =>
            {
                Errno::NOTDIR
            }
            errno => errno,
        });
        let metadata = match metadata {
            Err(Errno::NOENT | Errno::NOTDIR) if self.options.missing_ok => return Ok(Visit::Done),
            metadata => metadata.map_err(|errno| entry.error(Operation::Remove, errno))?,
        };
        if !metadata.is_dir() {
            return self.remove_file(entry, metadata.kind, None, turn);
        }
        let refuse = |cause| Err(entry.error(Operation::Remove, cause));
        if !self.options.recursive && !self.options.empty_directories {
            return refuse(Errno::ISDIR.into_cause());
        }
        if !self.options.recursive {
            return self.remove_directory(entry);
        }
        if matches!(split_last(entry.name.to_bytes()).1, b"." | b"..") {
            return refuse(Cause::Dot);
        }
        self.check_not_root(entry, &metadata)?;
        if self.options.refuse_mount_points {
            let above = CString::new([entry.name.to_bytes(), b"/.."].concat()).unwrap_or_default();
            let above = entry.parent.entry(&above);
            let device =
                above.stat(false).map_err(|e| above.error(Operation::Stat, e))?.identity.device;
            if device != metadata.identity.device {
                return refuse(Cause::OtherFilesystem);
            }
        }
        self.enter(entry, None, turn)
    }

    /// The root is known by its inode, so a bind mount of it or a link to it is refused too.
    fn check_not_root(&self, entry: Entry<'_>, metadata: &Metadata) -> Result<()> {
        let real = || sys::stat_at(sys::CWD, c"/", true).ok().map(|root| root.identity);
        let root = self.root.get_or_init(|| self.options.root.or_else(real));
        match !self.options.allow_root && root.is_none_or(|root| root == metadata.identity) {
            true => Err(entry.error(Operation::Remove, Cause::Root)),
            false => Ok(()),
        }
    }

    fn remove_entry(
        &self,
        folder: &Folder,
        (name, kind): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        let parent = self.engine.dirs.get(&folder.dir).map_err(|errno| folder.error(errno))?;
        let entry = parent.entry(name);
        let kind = match kind {
            Some(kind) if !(folder.filesystem.looks_up_to_remove() && turn.is_crowded()) => kind,
            _ => match entry.stat(false) {
                Ok(metadata) => metadata.kind,
                Err(Errno::NOENT) => return Ok(Visit::Done),
                // The removal will meet the same obstacle, and name it.
                Err(_) => kind.unwrap_or(Kind::File),
            },
        };
        match kind {
            Kind::Directory => self.enter(entry, Some(folder), turn),
            _ => self.remove_file(entry, kind, Some(folder), turn),
        }
    }

    fn remove_file(
        &self,
        entry: Entry<'_>,
        kind: Kind,
        folder: Option<&Folder>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        if !self.policy.filter(&entry, kind).allows()? {
            return Ok(Visit::Incomplete);
        }
        if !self.confirm(entry, kind)? {
            return Ok(Visit::Done);
        }
        let (dir, name) = entry.at();
        // A stale NFS handle earns one more lookup.
        let unlinked = sys::unlink(dir, name).or_else(|errno| {
            if errno == Errno::STALE { sys::unlink(dir, name) } else { Err(errno) }
        });
        turn.release();
        match unlinked {
            Ok(()) => {
                self.engine.run.tally.files.add(1);
                self.engine.run.emit(Event::Removed { entry, kind });
                folder.inspect(|folder| folder.removed_any.store(true, Relaxed));
                Ok(Visit::Done)
            }
            Err(Errno::NOENT) if folder.is_some() || self.options.missing_ok => Ok(Visit::Done),
            Err(Errno::BUSY) if name.to_bytes().starts_with(b".nfs") => {
                Err(entry.error(Operation::Remove, Errno::BUSY).with_detail(
                    "NFS keeps a removed file under this name while a program has it open",
                ))
            }
            Err(errno) => Err(entry.error(Operation::Remove, errno)),
        }
    }

    fn enter(
        &self,
        entry: Entry<'_>,
        parent: Option<&Folder>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Folder>> {
        if self.options.unlock && entry.stat(false).is_ok_and(|own| own.mode & 0o700 != 0o700) {
            // If this is refused, so is what follows, and that is reported.
            let _ = entry.inode(false).set_mode(0o700);
        }
        let (open, metadata) = match self.engine.dirs.open(entry, false) {
            Ok(opened) => opened,
            Err(Errno::NOENT) if parent.is_some() || self.options.missing_ok => {
                return Ok(Visit::Done);
            }
            // It was swapped for a link or a file, which is what the tree now holds.
            Err(Errno::NOTDIR | Errno::LOOP) => {
                let kind = entry.stat(false).map_or(Kind::File, |metadata| metadata.kind);
                return self.remove_file(entry, kind, parent, turn);
            }
            // A directory that cannot be read can still go if it is empty.
            Err(errno) => {
                return self.remove_directory(entry).map_err(|error| match error.cause() {
                    Cause::Os(_) => entry.error(Operation::Remove, errno),
                    _ => error,
                });
            }
        };
        let device = metadata.identity.device;
        let operand_device = parent.map_or(device, |parent| parent.operand_device);
        self.check_not_root(entry, &metadata)?;
        if self.options.one_file_system && device != operand_device {
            return Err(entry.error(Operation::Remove, Cause::OtherFilesystem));
        }
        if !self.policy.filter(&entry, Kind::Directory).allows()? {
            return Ok(Visit::Incomplete);
        }
        parent.inspect(|parent| parent.removed_any.store(true, Relaxed));
        let filesystem = self.engine.run.mounts.filesystem((open.fd(), device));
        let (cursor, removed_any, passes) = Default::default();
        let folder =
            Folder { dir: open.dir, cursor, filesystem, operand_device, removed_any, passes };
        Ok(Visit::Descend { folder, lanes: lanes(filesystem) })
    }

    fn remove_directory(&self, entry: Entry<'_>) -> Result<Visit<Folder>> {
        if !self.confirm(entry, Kind::Directory)? {
            return Ok(Visit::Done);
        }
        self.unlink_directory(entry).map_err(|errno| entry.error(Operation::Remove, errno))?;
        Ok(Visit::Done)
    }

    fn confirm(&self, entry: Entry<'_>, kind: Kind) -> Result<bool> {
        let confirmed = self.policy.confirm_removal(&entry, kind).allows()?;
        if !confirmed {
            self.declined_any.store(true, Relaxed);
        }
        Ok(confirmed)
    }

    fn unlink_directory(&self, entry: Entry<'_>) -> sys::Result<()> {
        match sys::remove_directory(entry.at().0, entry.name) {
            Err(Errno::NOENT) => return Ok(()),
            result => result?,
        }
        self.engine.run.tally.directories.add(1);
        self.engine.run.emit(Event::Removed { entry, kind: Kind::Directory });
        Ok(())
    }

    fn finish(&self, folder: &Folder, complete: bool) -> Result<Leave> {
        let dirs = &self.engine.dirs;
        // NFS cannot remove a directory cleanly while this client has it open.
        dirs.close(&folder.dir);
        let (Some(parent), true) = (folder.dir.parent(), complete) else {
            return Ok(Leave::Incomplete);
        };
        let parent = dirs.get(parent).map_err(|errno| folder.error(errno))?;
        let entry = parent.entry(folder.dir.name());
        let passes = folder.passes.fetch_add(1, Relaxed);
        if passes == 0 && !self.confirm(entry, Kind::Directory)? {
            return Ok(Leave::Done);
        }
        match self.unlink_directory(entry) {
            Ok(()) => Ok(Leave::Done),
            // Servers may skip names in a listing. Look again for as long as that gains anything.
            Err(Errno::NOTEMPTY | Errno::EXIST)
                if folder.removed_any.swap(false, Relaxed)
                    && passes < MOST_PASSES
                    && !self.declined_any.load(Relaxed) =>
            {
                folder.cursor.rewind();
                Ok(Leave::Again)
            }
            Err(errno) => Err(folder.error(errno)),
        }
    }
}

impl Folder {
    fn error(&self, errno: Errno) -> Error {
        Error::new(Operation::Remove, self.dir.path(), errno.into_cause())
    }
}

impl Visitor for Remover<'_> {
    type Folder = Folder;
    type Scratch = ();

    fn operand(&self, index: usize, turn: &mut Turn<'_>, (): &mut ()) -> Visit<Folder> {
        let name =
            CString::new(with_one_slash(self.operands[index].as_bytes())).unwrap_or_default();
        let entry = self.engine.dirs.working().entry(&name);
        settle(&self.engine.run, self.remove_operand(entry, turn))
    }

    fn entry(
        &self,
        folder: &Folder,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        (): &mut (),
    ) -> Visit<Folder> {
        settle(&self.engine.run, self.remove_entry(folder, name, turn))
    }

    fn list(&self, folder: &Folder) -> Listed {
        let on_disk = folder.filesystem.is_ordinary() && folder.filesystem != Filesystem::Tmpfs;
        let order = if on_disk { Order::InodeIfMany } else { Order::Listed };
        let open = self.engine.dirs.get(&folder.dir);
        match open.and_then(|open| folder.cursor.read(open.fd(), LIST_FIRST, order)) {
            Ok((names, more)) => Listed { names, more, failed: false },
            // Something else has removed it.
            Err(Errno::NOENT) => Listed::default(),
            Err(errno) => {
                Listed { failed: self.engine.run.fail(folder.error(errno)), ..Listed::default() }
            }
        }
    }

    fn leave(&self, folder: &Folder, complete: bool) -> Leave {
        self.finish(folder, complete).unwrap_or_else(|error| match self.engine.run.fail(error) {
            true => Leave::Incomplete,
            false => Leave::Done,
        })
    }
}

/// Whether one path names another or something below it, so that their order matters.
pub(super) fn any_nested<'a>(paths: impl IntoIterator<Item = &'a CString>) -> bool {
    use std::os::unix::ffi::OsStrExt;
    let paths =
        paths.into_iter().map(|path| Path::new(std::ffi::OsStr::from_bytes(path.as_bytes())));
    let paths: Vec<_> = paths.map(|path| path.strip_prefix(".").unwrap_or(path)).collect();
    let distinct: HashSet<_> = paths.iter().copied().collect();
    distinct.len() < paths.len()
        || paths.iter().any(|path| path.ancestors().skip(1).any(|above| distinct.contains(above)))
}
