//! Copying anything but a directory: choosing how, and having the writer do it.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;

use super::conflict::Way;
use super::copier::Item;
use super::links::{Name, make_name};
use super::{Copier, Follow, Method};
use crate::dir::Turn;
use crate::error::{Cause, Error, Operation, Result};
use crate::feature::Feature;
use crate::file::{
    Attributes, InitialMode, Input, Placement, Preserve, Scratch, link_target, xattrs_to_keep,
};
use crate::metadata::{Kind, Metadata};
use crate::ops::backup::restore;
use crate::policy::Event;
use crate::sys::{self, Errno, Inode};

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
            return self.copy_leaf(item, &input.metadata, turn, scratch).map(Some);
        }
        self.reading(&input.metadata);
        self.announce(item, Kind::File, None, false);
        let complete = self.write_file(item, &input, None, turn, scratch)?;
        self.copied(item, &input.metadata);
        Ok(Some(complete))
    }

    /// Returns whether the copy has everything that was required of it.
    pub(super) fn copy_leaf(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let way = match item.is_in_new_directory() {
            true => Way::Clear { backup: None },
            false => self.clear_way(item, metadata)?,
        };
        let (existing, backup) = match &way {
            Way::Skip => return Ok(true),
            Way::UpToDate => (None, None),
            Way::Occupied(existing) => (Some(existing), None),
            Way::Clear { backup } => (None, backup.as_deref()),
        };
        let name = self.claim(item, metadata, scratch)?;
        if let Way::UpToDate = way {
            match name {
                Name::Later(first) => self.link_to_copy(&first, item.destination)?,
                name => name.copied(item.destination),
            }
            return Ok(true);
        }
        self.reading(metadata);
        let existing = self.unlink_if_in_the_way(item, metadata, existing)?;
        self.announce(item, metadata.kind, backup, matches!(name, Name::Later(_)));
        let mut make = || self.make(item, metadata, existing, turn, scratch);
        let made = match name {
            Name::Later(first) => match self.link_to_copy(&first, item.destination) {
                // The name still gets its data. As with GNU, the lost link is a failure.
                Err(error) if self.cannot_link(item, &error) => {
                    let is_ignored = !self.engine.run.fail(error);
                    make().map(|complete| complete && is_ignored)
                }
                linked => linked.map(|()| true),
            },
            name => make().inspect(|_| name.copied(item.destination)),
        };
        match (&made, backup) {
            (Ok(_), _) => self.copied(item, metadata),
            (Err(_), Some(backup)) => restore(&self.engine.run, item.destination, backup, true),
            (Err(_), None) => {}
        }
        made
    }

    /// Whether a link has failed because the destination has none, or no more for this file.
    fn cannot_link(&self, item: Item<'_>, error: &Error) -> bool {
        error.cause().is(Errno::MLINK) || !item.target().mount_has(self.engine, Feature::HardLinks)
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
        let planned =
            self.operands[item.operand].backup.as_deref().filter(|_| item.parent.is_none());
        let backup = backup.or(planned).map(|name| item.destination.parent.entry(name).public());
        let (source, destination) = (item.source.public(), item.destination.public());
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
        match (self.options.method, metadata.kind) {
            (Method::HardLink, _) if existing.is_some_and(|old| old.is_same_file(metadata)) => {
                Ok(true)
            }
            (Method::HardLink, _) => {
                let link =
                    |name: &CStr| source.link_as(destination.parent.entry(name), item.follow);
                let linked = make_name(destination, force, link);
                linked.map(|()| true).map_err(|errno| item.error(Operation::MakeLink, errno))
            }
            (Method::Symlink, _) => self.make_link_to_source(item, metadata, existing),
            (_, kind) if self.is_read(kind) => {
                let input = Input::open(self.engine, source, kind, item.follow)?;
                if input.metadata.identity != metadata.identity
                    && self.engine.dirs.mount_of(source, metadata).filesystem.has_lasting_inodes()
                {
                    return Err(source.error(Operation::Open, Cause::Changed));
                }
                self.write_file(item, &input, existing, turn, scratch)
            }
            (_, kind) => {
                let target = (kind == Kind::Symlink).then(|| link_target(source)).transpose()?;
                let (attributes, all_read) = self.attributes(
                    item,
                    source.inode(item.follow),
                    metadata,
                    self.options.preserve,
                );
                // Only --attributes-only comes here with an entry in the way.
                let replaced =
                    existing.filter(|old| force && kind == Kind::Symlink && !old.is_dir());
                let placement =
                    replaced.map_or(Placement::Fresh, |old| Placement::Staged(Some(old)));
                Ok(self.writer.write_special(
                    (target.as_deref(), &attributes),
                    (item.target(), placement),
                    turn,
                )? && all_read)
            }
        }
    }

    /// The attributes to give the copy, and whether all that were required could be read.
    fn attributes(
        &self,
        item: Item<'_>,
        inode: Inode<'_>,
        metadata: &Metadata,
        preserve: Preserve,
    ) -> (Attributes, bool) {
        let (xattrs, all_read) =
            xattrs_to_keep(&self.engine.run, preserve, (item.source, inode), metadata.kind);
        (Attributes { metadata: *metadata, xattrs, preserve }, all_read)
    }

    fn write_file(
        &self,
        item: Item<'_>,
        input: &Input<'_>,
        existing: Option<&Metadata>,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let (attributes, all_read) =
            self.attributes(item, input.inode(), &input.metadata, self.options.for_files());
        let mut write = |placement| {
            self.writer.write_file((input, &attributes), (item.target(), placement), turn, scratch)
        };
        let Some(existing) = existing else { return Ok(write(Placement::Fresh)? && all_read) };
        let could_not_open = |error: &Error| {
            error.operation() == Operation::Create && matches!(error.cause(), Cause::Os(_))
        };
        let complete = match write(Placement::InPlace(existing)) {
            Err(error)
                if could_not_open(&error)
                    && error.cause().is(Errno::NOENT)
                    && !existing.is_symlink() =>
            {
                write(Placement::Fresh)
            }
            Err(error) if could_not_open(&error) && self.options.force => {
                self.check_not_only_name(item, &input.metadata, existing)?;
                self.unlink(item.destination, existing)?;
                write(Placement::Fresh)
            }
            written => written,
        };
        Ok(complete? && all_read)
    }

    /// Makes a symbolic link to the source's path.
    fn make_link_to_source(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        existing: Option<&Metadata>,
    ) -> Result<bool> {
        let (Item { source, destination, .. }, force) = (item, self.options.force);
        if let Some(existing) = existing.filter(|_| force) {
            self.check_not_only_name(item, metadata, existing)?;
        }
        let here = || self.engine.dirs.working().entry(c".").stat(true).ok();
        let there = || destination.public().sibling_metadata(".".as_ref(), true).ok();
        let differ = |(a, b): (Metadata, Metadata)| a.identity != b.identity;
        if source.path().is_relative() && here().zip(there()).is_some_and(differ) {
            return Err(destination.error(Operation::MakeSymlink, Cause::RelativeLink));
        }
        let target = CString::new(source.path().as_os_str().as_bytes()).unwrap_or_default();
        make_name(destination, force, |name| sys::make_symlink(&target, destination.at().0, name))
            .map_err(|errno| item.error(Operation::MakeSymlink, errno))?;
        let preserve = Preserve::nothing().times(self.options.preserve.times);
        let (attributes, _) = self.attributes(item, source.inode(item.follow), metadata, preserve);
        Ok(attributes
            .apply(&self.engine.run, item.target().subject(&attributes, InitialMode::default())))
    }
}
