//! Copying a directory: making it before its contents, and finishing it after them.

mod terms;

use std::sync::{Arc, OnceLock};

pub(super) use terms::Terms;

use super::conflict::{Way, restore};
use super::leaf::InitialMode;
use super::{Copier, Follow, Item};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::{Attributes, Engine, Keep, Subject, passes_on_acl};
use crate::metadata::{Identity, Kind, Metadata};
use crate::ops::lanes_between;
use crate::place::{Cursor, Dir, Entry, OpenDir, Order, is_inside, is_same};
use crate::sys::{self, Errno, Inode};
use crate::tree::{Listed, Turn, Visit};

/// Names that are listed at a time, so that work starts early in a huge directory.
const LIST_AT_ONCE: usize = 1 << 20;

pub(in crate::ops) struct Folder {
    source: Arc<Dir>,
    destination: Arc<Dir>,
    metadata: Metadata,
    contents: Contents,
    order: Order,
    /// How the destination was created; `None` if it was there already.
    created: Option<InitialMode>,
    /// Whether a name that is free in the destination stays so until its own entry takes it: only
    /// the owner may write there, and no two of the source's names can turn out to be one.
    names_are_safe: OnceLock<bool>,
    /// The device of the operand's source, and the identity of its destination.
    top: (u64, Identity),
    pub(super) operand: usize,
    pub(super) device: u64,
    pub(super) passes_on_acl: bool,
    /// Whether nobody else can reach into the destination until all in it is finished.
    pub(super) is_private: bool,
}

enum Contents {
    Listable(Cursor),
    Unreadable(Errno),
    LeftOut,
}

fn error_at(dir: &Dir, operation: Operation, errno: Errno) -> Error {
    Error::new(operation, dir.path(), errno.into_cause())
}

impl Folder {
    /// Whether this job made the destination, so that nothing in it can be in the way.
    pub(super) fn is_fresh(&self) -> bool {
        self.created.is_some()
    }

    pub(super) fn is_operand(&self) -> bool {
        self.source.depth() == 1
    }

    pub(super) fn open(&self, engine: &Engine<'_>) -> Result<(OpenDir, OpenDir)> {
        let get = |dir| engine.dirs.get(dir).map_err(|errno| error_at(dir, Operation::List, errno));
        Ok((get(&self.source)?, get(&self.destination)?))
    }

    pub(super) fn list(&self, engine: &Engine<'_>) -> Result<Listed> {
        let listed = match &self.contents {
            Contents::LeftOut => return Ok(Listed::default()),
            Contents::Unreadable(errno) => Err(*errno),
            Contents::Listable(cursor) => (engine.dirs.get(&self.source))
                .and_then(|open| cursor.read(open.fd(), LIST_AT_ONCE, self.order)),
        };
        let (names, more) =
            listed.map_err(|errno| error_at(&self.source, Operation::List, errno))?;
        self.names_are_safe.get_or_init(|| !more && names.stays_distinct_anywhere());
        Ok(Listed { names, more, failed: false })
    }

    /// Looks a name up while others hold the directory's lock, where creating it would otherwise
    /// spend a round trip on that with the lock held.
    pub(super) fn is_known_free(&self, entry: Entry<'_>, turn: &Turn<'_>) -> bool {
        self.names_are_safe.get() == Some(&true)
            && turn.is_crowded()
            && entry.stat(false) == Err(Errno::NOENT)
    }
}

impl Copier<'_> {
    pub(super) fn enter(&self, item: Item<'_>, turn: &mut Turn<'_>) -> Result<Visit<Folder>> {
        let run = &self.engine.run;
        let (source, metadata, mut contents) = self.open_source(item)?;
        self.check_no_loop(item, &metadata)?;
        let device = metadata.identity.device;
        let elsewhere = item.parent.is_some_and(|parent| parent.top.0 != device);
        if self.options.without_contents || self.options.one_file_system && elsewhere {
            contents = Contents::LeftOut;
        }
        let Some((destination, made, created)) = self.open_destination(item, &metadata, turn)?
        else {
            return Ok(Visit::Done);
        };
        self.copied(item, &metadata);
        let from = run.mounts.filesystem((source.fd(), device));
        let filesystem = run.mounts.filesystem((destination.fd(), made.identity.device));
        let passes_on_acl = self.options.preserve.mode != Keep::No
            && match item.parent.filter(|_| created.is_some()) {
                Some(parent) => parent.passes_on_acl,
                None => passes_on_acl(Inode::Open(destination.fd())),
            };
        let looks_up_early =
            filesystem.looks_up_under_lock() && created.is_some() && made.mode & 0o022 == 0;
        let folder = Folder {
            source: source.dir,
            destination: destination.dir,
            metadata,
            contents,
            order: if from.is_remote() { Order::Listed } else { Order::Inode },
            created,
            names_are_safe: if looks_up_early { OnceLock::new() } else { false.into() },
            top: item.parent.map_or((device, made.identity), |parent| parent.top),
            operand: item.operand,
            device: made.identity.device,
            passes_on_acl,
            is_private: created.is_some() && made.mode & 0o077 == 0,
        };
        Ok(Visit::Descend { folder, lanes: lanes_between(from, filesystem) })
    }

    fn open_source(&self, item: Item<'_>) -> Result<(OpenDir, Metadata, Contents)> {
        let (dirs, source) = (&self.engine.dirs, item.source);
        let opened = match dirs.open(source, item.follow) {
            Ok((open, metadata)) => Ok((open, metadata, Contents::Listable(Cursor::default()))),
            // The directory itself is still copied.
            Err(Errno::ACCESS) => (dirs.open_unlisted(source, item.follow))
                .map(|(open, metadata)| (open, metadata, Contents::Unreadable(Errno::ACCESS))),
            Err(errno) => Err(errno),
        };
        opened.map_err(|errno| match errno {
            Errno::NOTDIR | Errno::LOOP => source.error(Operation::Open, Cause::Changed),
            Errno::NOENT | Errno::ACCESS => source.error(Operation::Stat, errno),
            _ => source.error(Operation::List, errno),
        })
    }

    /// Refuses a directory whose copy would never end.
    fn check_no_loop(&self, item: Item<'_>, metadata: &Metadata) -> Result<()> {
        let Some(parent) = item.parent else { return Ok(()) };
        if metadata.identity == parent.top.1 {
            let operand = &self.operands[item.operand];
            let shown = operand.final_name.as_ref().unwrap_or(&operand.destination);
            let [source, destination] =
                [&operand.source, shown].map(|name| self.engine.dirs.working().entry(name));
            return Err(source.error_to(destination, Operation::Copy, Cause::IntoItself));
        }
        if self.options.follow == Follow::Always && parent.source.descends_from(metadata.identity) {
            return Err(item.source.error(Operation::Copy, Cause::Cycle));
        }
        Ok(())
    }

    /// Opens the destination, creating it if need be. Returns `None` if the policy skips it.
    fn open_destination(
        &self,
        item: Item<'_>,
        source: &Metadata,
        turn: &mut Turn<'_>,
    ) -> Result<Option<(OpenDir, Metadata, Option<InitialMode>)>> {
        if item.parent.is_some_and(Folder::is_fresh) {
            return self.create_directory(item, source, None, turn).map(Some);
        }
        let into_itself = || match item.parent {
            None if !self.options.without_contents
                && is_inside(item.destination, (item.source, source)) =>
            {
                Err(item.error(Operation::Copy, Cause::IntoItself))
            }
            _ => Ok(()),
        };
        match self.clear_way(item, source)? {
            Way::Skip | Way::UpToDate => Ok(None),
            Way::Clear { backup } => into_itself()
                .and_then(|()| self.create_directory(item, source, backup.as_deref(), turn))
                .inspect_err(|_| {
                    backup
                        .as_ref()
                        .inspect(|name| restore(&self.engine.run, item.destination, name));
                })
                .map(Some),
            Way::Occupied(existing) => {
                turn.release();
                let follow = existing.is_symlink() && self.options.follow_directory_links;
                let (open, metadata) =
                    match self.engine.dirs.open_unlisted(item.destination, follow) {
                        Err(Errno::NOTDIR | Errno::LOOP | Errno::NOENT) => {
                            return Err(item.error(Operation::Copy, Cause::DirectoryOverFile));
                        }
                        opened => opened
                            .map_err(|errno| item.destination.error(Operation::Stat, errno))?,
                    };
                if is_same((item.source, source), (item.destination, &metadata)) {
                    return Err(self.same_file(item));
                }
                into_itself()?;
                Ok(Some((open, metadata, None)))
            }
        }
    }

    fn create_directory(
        &self,
        item: Item<'_>,
        source: &Metadata,
        backup: Option<&std::ffi::CStr>,
        turn: &mut Turn<'_>,
    ) -> Result<(OpenDir, Metadata, Option<InitialMode>)> {
        let destination = item.destination;
        let failed = |errno| destination.error(Operation::MakeDirectory, errno);
        let mut modes = self.initial_mode(source);
        sys::make_directory(destination.at().0, destination.name, modes.mode).map_err(failed)?;
        turn.release();
        let (open, made) = self.engine.dirs.open_unlisted(destination, false).map_err(failed)?;
        // The umask or a default access control list may have taken the owner's own rights. If
        // they cannot be had, creating the contents says so.
        let missing = 0o700 & !made.mode;
        if missing != 0 && Inode::Open(open.fd()).set_mode(made.mode | missing).is_ok() {
            modes.lent |= missing;
        }
        self.announce(item, Kind::Directory, backup, false);
        Ok((open, made, Some(modes)))
    }

    /// Gives a directory its attributes. Returns whether it has all that were required.
    pub(super) fn finish(&self, folder: &Folder) -> Result<bool> {
        let Engine { run, dirs, flusher, .. } = self.engine;
        let modes = folder.created.unwrap_or_default();
        let preserve = self.options.preserve.links(false);
        let mut complete = true;
        if preserve != crate::Preserve::nothing() || modes.lent != 0 || self.options.durable {
            let (source, destination) = folder.open(self.engine)?;
            let attributes = Attributes {
                run,
                preserve,
                source: Subject { entry: source.itself(), inode: Inode::Open(source.fd()) },
                metadata: &folder.metadata,
                destination: Subject {
                    entry: destination.itself(),
                    inode: Inode::Open(destination.fd()),
                },
                lent_mode: modes.lent,
                withheld_mode: modes.withheld,
                may_have_acl: !folder.is_fresh() || folder.passes_on_acl,
            };
            complete = attributes.apply() & attributes.apply_times();
            if self.options.durable {
                let flushed = flusher.flush_directory(run, (destination.fd(), folder.device));
                flushed.map_err(|errno| error_at(&folder.destination, Operation::Flush, errno))?;
            }
        }
        dirs.close(&folder.source);
        dirs.close(&folder.destination);
        run.tally.directories.add(1);
        Ok(complete)
    }
}
