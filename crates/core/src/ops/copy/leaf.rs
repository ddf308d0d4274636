//! Copying anything but a directory: choosing how, and making links and special files.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;

use super::conflict::{Way, restore};
use super::links::{Claim, Key, Location};
use super::{Copier, Follow, Item, Method};
use crate::error::{Cause, Error, IntoCause, Operation, Result};
use crate::file::{Attributes, Input, Keep, Preserve, Scratch, Subject};
use crate::metadata::{Kind, Metadata};
use crate::place::{Entry, temporary_name};
use crate::policy::Event;
use crate::sys::{self, Errno, RenameFlags};
use crate::tree::Turn;

impl Copier<'_> {
    /// Copies a file that was listed as regular into a new directory, without looking at either
    /// name first. Returns `None`, with nothing done, if the source needs a closer look.
    pub(super) fn copy_new_file(
        &self,
        item: Item<'_>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<bool>> {
        let Ok(input) = Input::open(self.engine, item.source, Kind::File, item.follow) else {
            return Ok(None);
        };
        if self.tracks_links(item, &input.metadata) {
            return self.copy_leaf(item, &input.metadata, true, turn, scratch).map(Some);
        }
        self.reading(&input.metadata);
        self.announce(item, Kind::File, None, false);
        let (output, modes) = self.create(item, &input.metadata, turn)?;
        let complete = self.fill_and_close(item, &input, output, modes, scratch)?;
        self.copied(item, &input.metadata);
        Ok(Some(complete))
    }

    /// Returns whether the copy has everything that was required of it.
    pub(super) fn copy_leaf(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        fresh: bool,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let way = if fresh { Way::Clear { backup: None } } else { self.clear_way(item, metadata)? };
        let (existing, backup) = match &way {
            Way::Skip => return Ok(true),
            Way::UpToDate => (None, None),
            Way::Occupied(existing) => (Some(existing), None),
            Way::Clear { backup } => (None, backup.as_ref()),
        };
        let claim = || self.links.claim(self.engine, item.source, self.link_key(metadata));
        let claim = self.tracks_links(item, metadata).then(claim).transpose()?;
        // When links are followed, any number of names may lead to one inode. Across operands,
        // one name may also come twice.
        let counted = self.options.follow == Follow::Never && self.operands.len() == 1;
        let names_left =
            if counted && self.witness.is_none() { metadata.links - 1 } else { u64::MAX };
        if let Way::UpToDate = way {
            match claim {
                Some(Claim::First(first)) => first.copied(item.destination, names_left),
                Some(Claim::Later(first)) => self.link_to_copy(&first, item.destination, true)?,
                None => {}
            }
            return Ok(true);
        }
        self.reading(metadata);
        let existing = self.unlink_if_in_the_way(item, metadata, existing)?;
        let linked = matches!(claim, Some(Claim::Later(_)));
        self.announce(item, metadata.kind, backup.map(CString::as_c_str), linked);
        let made = match claim {
            Some(Claim::Later(first)) => {
                self.link_to_copy(&first, item.destination, false).map(|()| true)
            }
            claim => self.make(item, metadata, existing, turn, scratch).inspect(|_| {
                if let Some(Claim::First(first)) = claim {
                    first.copied(item.destination, names_left);
                }
            }),
        };
        match (&made, backup) {
            (Ok(_), _) => self.copied(item, metadata),
            (Err(_), Some(backup)) => restore(&self.engine.run, item.destination, backup),
            (Err(_), None) => {}
        }
        made
    }

    fn tracks_links(&self, item: Item<'_>, metadata: &Metadata) -> bool {
        self.options.preserve.links
            && self.options.method != Method::HardLink
            // A move removes names between its copies, so the last one may have a count of one.
            && (metadata.links > 1
                || item.follow
                || self.witness.is_some() && self.links.knows(self.link_key(metadata)))
    }

    /// A move must not link to the copy of an earlier state, and then remove the later one.
    fn link_key(&self, metadata: &Metadata) -> Key {
        (metadata.identity, self.witness.map(|_| (metadata.size, metadata.modified)))
    }

    fn is_read(&self, kind: Kind) -> bool {
        kind == Kind::File || (kind != Kind::Symlink && self.options.read_special_files)
    }

    /// Removes an existing destination that cannot be written into, or must not be.
    fn unlink_if_in_the_way<'m>(
        &self,
        item: Item<'_>,
        source: &Metadata,
        existing: Option<&'m Metadata>,
    ) -> Result<Option<&'m Metadata>> {
        let Some(existing) = existing else { return Ok(None) };
        let in_the_way = match self.options.method {
            _ if existing.is_dir() => false,
            // Writing into it would change its other names, which are not the source's.
            Method::Copy if self.options.preserve.links && existing.links > 1 => true,
            Method::Copy => !self.is_read(source.kind),
            Method::AttributesOnly => false,
            _ if existing.identity == source.identity => false,
            _ => {
                self.options.preserve.links && existing.links > 1
                    || self.options.follow == Follow::Never && source.kind != Kind::File
            }
        };
        if !in_the_way {
            return Ok(Some(existing));
        }
        self.check_not_only_name(item, source, existing)?;
        self.unlink(item.destination, existing).map(|()| None)
    }

    pub(super) fn announce(&self, item: Item<'_>, kind: Kind, backup: Option<&CStr>, linked: bool) {
        let Item { source, destination, .. } = item;
        let planned =
            self.operands[item.operand].backup.as_deref().filter(|_| item.parent.is_none());
        let backup = backup.or(planned).map(|name| destination.parent.entry(name));
        self.engine.run.emit(Event::Copying { source, destination, kind, backup, linked });
    }

    fn make(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        existing: Option<&Metadata>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let Item { source, destination, .. } = item;
        let force = self.options.force;
        if let (Some(existing), true) = (existing, force && self.options.method == Method::Symlink)
        {
            self.check_not_only_name(item, metadata, existing)?;
        }
        let symlink = |target: &CStr| {
            make_name(destination, force, |name| {
                sys::make_symlink(target, destination.at().0, name)
            })
        };
        let (mut modes, mut preserve) = ((0, 0), self.options.preserve);
        match (self.options.method, metadata.kind) {
            (Method::HardLink, _) if existing.is_some_and(|e| e.identity == metadata.identity) => {
                return Ok(true);
            }
            (Method::HardLink, _) => {
                let make = |name: &CStr| {
                    sys::make_link(source.at(), (destination.at().0, name), item.follow)
                };
                let linked = make_name(destination, force, make);
                return linked.map(|()| true).map_err(|e| item.error(Operation::MakeLink, e));
            }
            (Method::Symlink, _) => {
                let here = || self.engine.dirs.working().entry(c".").stat(true).ok();
                let there = || destination.sibling_metadata(".".as_ref(), true).ok();
                let differ = |(a, b): (Metadata, Metadata)| a.identity != b.identity;
                if source.path().is_relative() && here().zip(there()).is_some_and(differ) {
                    return Err(destination.error(Operation::MakeSymlink, Cause::RelativeLink));
                }
                symlink(&CString::new(source.path().as_os_str().as_bytes()).unwrap_or_default())
                    .map_err(|errno| item.error(Operation::MakeSymlink, errno))?;
                preserve = Preserve::nothing().times(preserve.times);
            }
            (_, kind) if self.is_read(kind) => {
                return self.copy_regular(item, metadata, existing, turn, scratch);
            }
            (_, Kind::Symlink) => {
                let target = sys::read_link(source.at().0, source.name);
                symlink(&target.map_err(|errno| source.error(Operation::ReadLink, errno))?)
                    .map_err(|errno| destination.error(Operation::MakeSymlink, errno))?;
            }
            (_, kind) => {
                let initial = self.initial_mode(metadata);
                modes = (initial.lent, initial.withheld);
                let (dir, name) = destination.at();
                let operation =
                    if kind == Kind::Fifo { Operation::MakeFifo } else { Operation::MakeSpecial };
                sys::make_node(dir, name, kind, initial.mode, metadata.rdev)
                    .map_err(|errno| destination.error(operation, errno))?;
            }
        }
        turn.release();
        let attributes = Attributes {
            run: &self.engine.run,
            preserve,
            source: Subject { entry: source, inode: source.inode(item.follow) },
            metadata,
            destination: Subject { entry: destination, inode: destination.inode(false) },
            lent_mode: modes.0,
            withheld_mode: modes.1,
            may_have_acl: item.parent.is_none_or(|parent| parent.passes_on_acl),
        };
        Ok(attributes.apply() & attributes.apply_times())
    }

    /// Links to the copy of an earlier name of the same inode.
    fn link_to_copy(&self, first: &Location, destination: Entry<'_>, quiet: bool) -> Result<()> {
        let failed = |errno: Errno| {
            let shown = first.final_name.as_deref().unwrap_or(&first.name);
            Error::new(Operation::MakeLink, first.dir.path_of(Some(shown)), errno.into_cause())
                .with_destination(destination.path())
        };
        let dir = self.engine.dirs.get(&first.dir).map_err(failed)?;
        let make = |name: &CStr| {
            let link = |from| sys::make_link((dir.fd(), from), (destination.at().0, name), false);
            match (link(&first.name), &first.final_name) {
                (Err(Errno::NOENT), Some(final_name)) => link(final_name),
                (result, _) => result,
            }
        };
        let identity = |entry: Entry<'_>| entry.stat(false).map(|metadata| metadata.identity);
        let is_linked =
            || identity(destination).is_ok_and(|own| identity(dir.entry(&first.name)) == Ok(own));
        match make(destination.name) {
            // NFS 3 also says this of a request that worked and was sent again.
            Err(Errno::EXIST) if quiet && is_linked() => Ok(()),
            Err(Errno::EXIST) => destination.stat(false).and_then(|Metadata { kind, .. }| {
                make_name(destination, true, make)?;
                self.engine.run.emit(Event::Removed { entry: destination, kind });
                Ok(())
            }),
            result => result,
        }
        .map_err(failed)
    }

    /// The mode to create a copy with: never wider than the one it will end with, and with what
    /// its owner needs to finish it.
    pub(super) fn initial_mode(&self, source: &Metadata) -> InitialMode {
        let is_file = !source.is_dir() && self.is_read(source.kind);
        let preserve = if is_file { self.options.for_files() } else { self.options.preserve };
        let plain = match (self.options.default_modes && preserve.mode == Keep::No, source.is_dir())
        {
            (true, true) => 0o777,
            (true, false) => 0o666,
            (false, true) => source.mode & 0o1777,
            (false, false) => source.mode & 0o777,
        };
        let needed = match source.kind {
            Kind::Directory => 0o700,
            Kind::File if preserve.xattrs != Keep::No => 0o200,
            _ => 0,
        };
        // Until it has the source's group and access control list, these bits mean other people.
        let private = preserve.owner != Keep::No || preserve.mode != Keep::No;
        let withheld = if private { plain & 0o077 } else { 0 };
        InitialMode {
            mode: (plain | needed) & !withheld,
            lent: needed & !plain,
            withheld,
            early: 0,
        }
    }

    pub(super) fn same_file(&self, item: Item<'_>) -> Error {
        item.error(Operation::Copy, Cause::SameFile)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct InitialMode {
    pub mode: u32,
    pub lent: u32,
    pub withheld: u32,
    /// Permissions that only a private directory keeps from meaning the wrong people.
    pub early: u32,
}

impl InitialMode {
    /// Withholds nothing, which saves most files a `chmod`.
    pub fn in_private_directory(self) -> Self {
        Self { mode: self.mode | self.withheld, withheld: 0, early: self.withheld, ..self }
    }
}

/// Makes a link. With `replace`, one that is in the way is replaced atomically.
fn make_name(
    destination: Entry<'_>,
    replace: bool,
    make: impl Fn(&CStr) -> sys::Result<()>,
) -> sys::Result<()> {
    match make(destination.name) {
        Err(Errno::EXIST) if replace => {}
        result => return result,
    }
    let (dir, temporary) = (destination.at().0, destination.sibling(temporary_name().as_bytes())?);
    make(&temporary)?;
    let renamed = sys::rename((dir, &temporary), destination.at(), RenameFlags::empty());
    // A rename between two names of one inode succeeds and leaves both.
    let _ = sys::unlink(dir, &temporary);
    renamed
}
