//! A removal as a walk.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::RemoveOptions;
use crate::coordinator::{Coordinator, Role};
use crate::dir::{Cursor, Dir, LocalEntry, OpenDir, Order, Turn, c_path, queue_limit};
use crate::engine::Engine;
use crate::entry::{split_last, with_one_slash};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::Scratch;
use crate::listing::Listing;
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::operands::any_nested;
use crate::policy::{Event, Policy};
use crate::run::{Run, Settings};
use crate::storage::Filesystem;
use crate::sys::{self, Errno};
use crate::tree::{Leave, Listed, Portable, Visit, Visitor};

/// Names that are listed before any is unlinked. Some servers skip names, or crawl, when the two
/// alternate.
const LIST_FIRST: usize = 16 << 20;
/// A server that skips half the names each time is finished long before this, and a directory
/// that something keeps filling is given up on.
const MOST_PASSES: u32 = 64;

pub(crate) fn remove(
    coordinator: &Coordinator<'_>,
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &RemoveOptions,
) {
    let paths = paths.into_iter().map(|path| c_path(path.as_ref(), Operation::Remove));
    let paths =
        paths.filter_map(|path| path.map_err(|error| coordinator.engine.run.fail(error)).ok());
    remove_paths(coordinator, &paths.collect::<Vec<_>>(), options);
}

pub(in crate::ops) fn remove_paths(
    coordinator: &Coordinator<'_>,
    operands: &[CString],
    options: &RemoveOptions,
) {
    let (engine, (root, declined_any)) = (coordinator.engine, Default::default());
    let remover = Remover {
        engine,
        options,
        policy: engine.run.settings.policy,
        operands,
        root,
        declined_any,
    };
    if coordinator.can_begin(operands.iter().map(|path| (&**path, Role::Removed))) {
        coordinator.walk(&remover, operands.len(), any_nested(operands));
    }
}

/// Removes what a job has staged and cannot use, also after that job has been stopped.
pub(in crate::ops) fn discard_trees(run: &Run<'_>, paths: &[CString]) {
    if paths.is_empty() {
        return;
    }
    let settings = Settings { workers: run.settings.workers, ..Settings::default() };
    let options = RemoveOptions { unlock: true, ..RemoveOptions::new().recursive(true) };
    let engine = Engine::new(&settings);
    // What could not even be looked at was never created.
    let exists = |path: &&CString| engine.dirs.working().entry(path).stat(false).is_ok();
    let paths: Vec<_> = paths.iter().filter(exists).cloned().collect();
    remove_paths(&Coordinator::new(&engine, None), &paths, &options);
    engine.finish().errors.into_iter().for_each(|error| _ = run.fail(error));
}

struct Remover<'a> {
    engine: &'a Engine<'a>,
    options: &'a RemoveOptions,
    policy: &'a dyn Policy,
    operands: &'a [CString],
    root: OnceLock<Option<Identity>>,
    /// Whether the policy has declined any entry. If so, a directory that is not empty is not
    /// listed again, which would repeat the question.
    declined_any: AtomicBool,
}

struct Directory {
    dir: Arc<Dir>,
    cursor: Cursor,
    operand_device: u64,
    removed_any: AtomicBool,
    passes: AtomicU32,
}

impl Remover<'_> {
    fn remove_operand(
        &self,
        entry: LocalEntry<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory>> {
        // A trailing slash follows a symbolic link. If the link dangles, the operand is the link.
        let bare = || entry.public().sibling_metadata(entry.file_name(), false);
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
    fn check_not_root(&self, entry: LocalEntry<'_>, metadata: &Metadata) -> Result<()> {
        let real = || sys::stat_at(sys::CWD, c"/", true).ok().map(|root| root.identity);
        let root = self.root.get_or_init(|| self.options.root.or_else(real));
        match !self.options.allow_root && root.is_none_or(|root| root == metadata.identity) {
            true => Err(entry.error(Operation::Remove, Cause::Root)),
            false => Ok(()),
        }
    }

    fn remove_entry(
        &self,
        directory: &Directory,
        (name, kind): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory>> {
        let parent =
            self.engine.dirs.get(&directory.dir).map_err(|errno| directory.error(errno))?;
        let entry = parent.entry(name);
        let kind = match kind {
            Some(kind) => kind,
            None => match entry.stat(false) {
                Ok(metadata) => metadata.kind,
                Err(Errno::NOENT) => return Ok(Visit::Done),
                // The removal will meet the same obstacle, and name it.
                Err(_) => Kind::File,
            },
        };
        match kind {
            Kind::Directory => self.enter(entry, Some(directory), turn),
            _ => self.remove_file(entry, kind, Some(directory), turn),
        }
    }

    fn remove_file(
        &self,
        entry: LocalEntry<'_>,
        kind: Kind,
        directory: Option<&Directory>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory>> {
        if !self.policy.filter(&entry.public(), kind).allows()? {
            return Ok(Visit::Incomplete);
        }
        if !self.confirm(entry, kind)? {
            return Ok(Visit::Done);
        }
        let unlinked = match self.engine.dirs.unlink(entry, turn) {
            // An operand was there a moment ago, so the reply to its removal may have been lost.
            Err(Errno::NOENT) if directory.is_none() => Ok(()),
            unlinked => unlinked,
        };
        match unlinked {
            Ok(()) => {
                self.engine.run.tally.files.add(1);
                self.engine.run.emit(Event::Removed { entry: entry.public(), kind });
                directory.inspect(|directory| directory.removed_any.store(true, Relaxed));
                Ok(Visit::Done)
            }
            Err(Errno::NOENT) => Ok(Visit::Done),
            Err(Errno::BUSY) if entry.name.to_bytes().starts_with(b".nfs") => {
                Err(entry.error(Operation::Remove, Errno::BUSY).with_detail(
                    "NFS keeps a removed file under this name while a program has it open",
                ))
            }
            Err(errno) => Err(entry.error(Operation::Remove, errno)),
        }
    }

    fn enter(
        &self,
        entry: LocalEntry<'_>,
        parent: Option<&Directory>,
        turn: &mut Turn<'_>,
    ) -> Result<Visit<Directory>> {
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
        if !self.policy.filter(&entry.public(), Kind::Directory).allows()? {
            return Ok(Visit::Incomplete);
        }
        parent.inspect(|parent| parent.removed_any.store(true, Relaxed));
        let queue_limit = queue_limit(false, open.dir.is_remote());
        Ok(Visit::Descend { directory: Directory::new(open.dir, operand_device), queue_limit })
    }

    fn remove_directory(&self, entry: LocalEntry<'_>) -> Result<Visit<Directory>> {
        if !self.confirm(entry, Kind::Directory)? {
            return Ok(Visit::Done);
        }
        self.unlink_directory(entry).map_err(|errno| entry.error(Operation::Remove, errno))?;
        Ok(Visit::Done)
    }

    fn confirm(&self, entry: LocalEntry<'_>, kind: Kind) -> Result<bool> {
        let confirmed = self.policy.confirm_removal(&entry.public(), kind).allows()?;
        if !confirmed {
            self.declined_any.store(true, Relaxed);
        }
        Ok(confirmed)
    }

    fn unlink_directory(&self, entry: LocalEntry<'_>) -> sys::Result<()> {
        match sys::remove_directory(entry.at().0, entry.name) {
            Err(Errno::NOENT) => return Ok(()),
            result => result?,
        }
        self.engine.run.tally.directories.add(1);
        self.engine.run.emit(Event::Removed { entry: entry.public(), kind: Kind::Directory });
        Ok(())
    }

    fn read_names(
        &self,
        Directory { dir, cursor, .. }: &Directory,
    ) -> sys::Result<(Listing, bool)> {
        let (open, filesystem) = (self.engine.dirs.get(dir)?, dir.mount().map(|it| it.filesystem));
        if filesystem.is_some_and(Filesystem::listing_may_count_as_change) && cursor.is_at_start() {
            cursor.settle_access_time(open.fd())?;
        }
        let on_disk = filesystem.is_some_and(Filesystem::is_on_disk);
        cursor.read(open.fd(), LIST_FIRST, if on_disk { Order::InodeIfMany } else { Order::Listed })
    }

    fn finish(&self, directory: &Directory, complete: bool) -> Result<Leave> {
        let dirs = &self.engine.dirs;
        // NFS cannot remove a directory cleanly while this client has it open.
        dirs.close(&directory.dir);
        let (Some(parent), true) = (directory.dir.parent(), complete) else {
            return Ok(Leave::Incomplete);
        };
        let parent = dirs.get(parent).map_err(|errno| directory.error(errno))?;
        let entry = parent.entry(directory.dir.name());
        let passes = directory.passes.fetch_add(1, Relaxed);
        if passes == 0 && !self.confirm(entry, Kind::Directory)? {
            return Ok(Leave::Done);
        }
        match self.unlink_directory(entry) {
            Ok(()) => Ok(Leave::Done),
            // Servers may skip names in a listing. Look again for as long as that gains anything.
            Err(Errno::NOTEMPTY | Errno::EXIST)
                if directory.removed_any.swap(false, Relaxed)
                    && passes < MOST_PASSES
                    && !self.declined_any.load(Relaxed) =>
            {
                directory.cursor.rewind();
                Ok(Leave::Again)
            }
            Err(errno) => Err(directory.error(errno)),
        }
    }
}

impl Directory {
    fn new(dir: Arc<Dir>, operand_device: u64) -> Self {
        let (cursor, removed_any, passes) = Default::default();
        Self { dir, cursor, operand_device, removed_any, passes }
    }

    fn error(&self, errno: Errno) -> Error {
        self.dir.error(Operation::Remove, errno)
    }
}

impl Visitor for Remover<'_> {
    type Directory = Directory;

    fn operand(&self, index: usize, turn: &mut Turn<'_>, _: &mut Scratch) -> Visit<Directory> {
        let name =
            CString::new(with_one_slash(self.operands[index].as_bytes())).unwrap_or_default();
        let entry = self.engine.dirs.working().entry(&name);
        Visit::or_report(&self.engine.run, self.remove_operand(entry, turn))
    }

    fn entry(
        &self,
        directory: &Directory,
        name: (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        _: &mut Scratch,
    ) -> Visit<Directory> {
        Visit::or_report(&self.engine.run, self.remove_entry(directory, name, turn))
    }

    fn list(&self, directory: &Directory) -> Listed {
        match self.read_names(directory) {
            Ok((names, more)) => Listed { names, more, failed: false },
            // Something else has removed it.
            Err(Errno::NOENT) => Listed::default(),
            Err(errno) => {
                Listed { failed: self.engine.run.fail(directory.error(errno)), ..Listed::default() }
            }
        }
    }

    fn leave(&self, directory: &Directory, complete: bool) -> Leave {
        Leave::or_report(&self.engine.run, self.finish(directory, complete))
    }
}

impl Portable for Remover<'_> {
    fn operand_paths(&self, index: usize) -> Vec<&CStr> {
        vec![&self.operands[index]]
    }

    fn dirs(&self, directory: &Directory, _: &CStr) -> Vec<(Arc<Dir>, bool)> {
        vec![(Arc::clone(&directory.dir), true)]
    }

    fn describe(&self, _: &Directory, _: &Listing) -> Vec<u8> {
        Vec::new()
    }

    fn attach(&self, mut dirs: Vec<OpenDir>, _: &[u8]) -> sys::Result<Directory> {
        let dir = dirs.pop().ok_or(Errno::INVAL)?.dir;
        // Only a job that stays on one filesystem uses the operand's device, and it is this one.
        let device = dir.identity().ok_or(Errno::INVAL)?.device;
        Ok(Directory::new(dir, device))
    }

    fn detach(&self, directory: &Directory) -> [bool; 2] {
        self.engine.dirs.close(&directory.dir);
        [directory.removed_any.load(Relaxed), self.declined_any.load(Relaxed)]
    }

    fn merge(&self, directory: &Directory, [removed_any, declined_any]: [bool; 2]) {
        directory.removed_any.fetch_or(removed_any, Relaxed);
        self.declined_any.fetch_or(declined_any, Relaxed);
    }
}
