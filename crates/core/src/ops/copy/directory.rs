//! Copying a directory: making it before its contents, and finishing it after them.

use std::ffi::CStr;

use super::conflict::Way;
use super::copier::{Directory, Item, Names};
use super::{Copier, Follow};
use crate::dir::{Cursor, LocalEntry, OpenDir, Order, Sameness, Turn, queue_limit};
use crate::engine::Engine;
use crate::entry::split_last;
use crate::error::{Cause, Operation, Result};
use crate::file::{Attributes, InitialMode, OutputDir, Preserve, xattrs_to_keep};
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::names::Index;
use crate::ops::backup::restore;
use crate::ops::operands::{FOLDED, folded_error};
use crate::ops::pair::folded_names;
use crate::sys::{Errno, Inode};
use crate::tree::{Listed, Visit};

/// The bytes of names that are listed at a time, so that work starts early in a huge directory.
const LIST_AT_ONCE: usize = 1 << 20;
/// The same where names have to be checked against each other, which takes them all.
const LIST_WHOLE: usize = 24 << 20;

impl Copier<'_> {
    pub(super) fn open(&self, directory: &Directory) -> Result<(OpenDir, OpenDir)> {
        let dirs = &self.engine.dirs;
        Ok((dirs.reopen(&directory.source)?, dirs.reopen(&directory.destination.dir)?))
    }

    pub(super) fn next_names(&self, directory: &Directory) -> Result<Listed> {
        let Directory { source, destination, .. } = directory;
        let cursor = match &directory.contents {
            Names::LeftOut => return Ok(Listed::default()),
            Names::Unreadable(errno) => return Err(source.error(Operation::List, *errno)),
            Names::Listable(cursor) => cursor,
        };
        // A new local directory needs no check: `O_EXCL` notices names that fold together at no
        // cost.
        let checks_names = !destination.is_new() || destination.filesystem().is_remote();
        let (is_first, open) = (cursor.is_at_start(), self.engine.dirs.reopen(source)?);
        let order = if source.is_remote() { Order::Listed } else { Order::Inode };
        let listed =
            cursor.read(open.fd(), if checks_names { LIST_WHOLE } else { LIST_AT_ONCE }, order);
        let (names, more) = listed.map_err(|errno| source.error(Operation::List, errno))?;
        let mut listed = Listed { names, more, failed: false };
        if checks_names {
            let index = Index::of(&listed.names);
            if is_first && !more && index.stay_distinct(&listed.names) {
                destination.set_names_stay_distinct();
            } else if !destination.is_new() {
                self.refuse_folded(directory, &index, &mut listed)?;
            }
        }
        Ok(listed)
    }

    /// Takes out the names that would overwrite another's copy, and reports them.
    fn refuse_folded(
        &self,
        directory: &Directory,
        index: &Index,
        listed: &mut Listed,
    ) -> Result<()> {
        let (source, destination) = self.open(directory)?;
        let spelling = |name: &CStr, other: &CStr| destination.spelling(name, other);
        let folded = folded_names(index.look_alikes(&listed.names), spelling);
        for (name, other) in &folded {
            let error =
                source.entry(name).error_to(destination.entry(name), Operation::Copy, FOLDED);
            listed.failed |= self.engine.run.fail(folded_error(error, other));
        }
        if !folded.is_empty() {
            let kept = listed.names.iter().filter(|(name, _)| !folded.contains_key(name));
            listed.names = Listing::from_iter(kept);
        }
        Ok(())
    }

    pub(super) fn enter(&self, item: Item<'_>, turn: &mut Turn<'_>) -> Result<Visit<Directory>> {
        let (source, metadata, mut contents) = self.open_source(item)?;
        self.check_no_loop(item, &source, &metadata)?;
        let device = metadata.identity.device;
        let elsewhere = item.parent.is_some_and(|parent| parent.top.0 != device);
        if self.options.without_contents || self.options.one_file_system && elsewhere {
            contents = Names::LeftOut;
        }
        let Some((destination, found)) = self.open_destination(item, &metadata, turn)? else {
            return Ok(Visit::Done);
        };
        self.copied(item, &metadata);
        let queue_limit = queue_limit(source.dir.is_remote(), destination.dir.is_remote());
        let top = item.parent.map_or((device, found.identity), |parent| parent.top);
        let (source, operand) = (source.dir, item.operand);
        let directory = Directory { source, metadata, contents, destination, top, operand };
        Ok(Visit::Descend { directory, queue_limit })
    }

    fn open_source(&self, item: Item<'_>) -> Result<(OpenDir, Metadata, Names)> {
        let (dirs, source) = (&self.engine.dirs, item.source);
        let opened = match dirs.open(source, item.follow) {
            Ok((open, metadata)) => Ok((open, metadata, Names::Listable(Cursor::default()))),
            // The directory itself is still copied.
            Err(Errno::ACCESS) => (dirs.open_unlisted(source, item.follow))
                .map(|(open, metadata)| (open, metadata, Names::Unreadable(Errno::ACCESS))),
            Err(errno) => Err(errno),
        };
        opened.map_err(|errno| match errno {
            Errno::NOTDIR | Errno::LOOP => source.error(Operation::Open, Cause::Changed),
            Errno::NOENT | Errno::ACCESS => source.error(Operation::Stat, errno),
            _ => source.error(Operation::List, errno),
        })
    }

    /// Refuses a directory whose copy would never end.
    fn check_no_loop(&self, item: Item<'_>, open: &OpenDir, metadata: &Metadata) -> Result<()> {
        let (Some(parent), Engine { dirs, overlap, .. }) = (item.parent, self.engine) else {
            return Ok(());
        };
        let operand = &self.operands[item.operand];
        let top = dirs.working().entry(&operand.destination);
        // Where numbers are made up, the destination can still be known by its name.
        let is_suspect = metadata.identity == parent.top.1
            || !open.dir.has_lasting_inodes()
                && item.source.name.to_bytes() == split_last(top.name.to_bytes()).1;
        if is_suspect && overlap.are_one_directory((open.fd(), c"."), top.at()) {
            let shown = LocalEntry { final_name: operand.final_name.as_deref(), ..top };
            return Err(dirs.working().entry(&operand.source).error_to(
                shown,
                Operation::Copy,
                Cause::IntoItself,
            ));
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
    ) -> Result<Option<(OutputDir, Metadata)>> {
        let Engine { run, dirs, overlap, .. } = self.engine;
        if item.is_in_new_directory() {
            return self.create_directory(item, source, None, turn).map(Some);
        }
        let is_top = item.parent.is_none() && !self.options.without_contents;
        let into_itself = || match is_top && overlap.is_inside_source(item.destination, item.source)
        {
            true => Err(item.error(Operation::Copy, Cause::IntoItself)),
            false => Ok(()),
        };
        match self.clear_way(item, source)? {
            Way::Skip | Way::UpToDate => Ok(None),
            Way::Clear { backup } => into_itself()
                .and_then(|()| self.create_directory(item, source, backup.as_deref(), turn))
                .inspect_err(|_| {
                    backup.iter().for_each(|name| restore(run, item.destination, name, true))
                })
                .map(Some),
            Way::Occupied(existing) => {
                turn.release();
                let follow = existing.is_symlink() && self.options.follow_directory_links;
                let (open, metadata) = match dirs.open_unlisted(item.destination, follow) {
                    Err(Errno::NOTDIR | Errno::LOOP | Errno::NOENT) => {
                        return Err(item.error(Operation::Copy, Cause::DirectoryOverFile));
                    }
                    opened => {
                        opened.map_err(|errno| item.destination.error(Operation::Stat, errno))?
                    }
                };
                if overlap.compare((item.source, source), (item.destination, &metadata))
                    == Sameness::Same
                {
                    return Err(item.error(Operation::Copy, Cause::SameFile));
                }
                into_itself()?;
                Ok(Some((OutputDir::found(open.dir, &metadata), metadata)))
            }
        }
    }

    fn create_directory(
        &self,
        item: Item<'_>,
        source: &Metadata,
        backup: Option<&CStr>,
        turn: &mut Turn<'_>,
    ) -> Result<(OutputDir, Metadata)> {
        let initial =
            InitialMode::new(source, self.options.preserve, self.options.default_modes, 0o700);
        let made =
            OutputDir::make(self.engine, (item.destination, item.target().dir), initial, turn)?;
        self.announce(item, Kind::Directory, backup, false);
        Ok(made)
    }

    /// Gives a directory its attributes. Returns whether it has all that were required.
    pub(super) fn finish(&self, directory: &Directory) -> Result<bool> {
        let (Engine { run, dirs, .. }, output) = (self.engine, &directory.destination);
        let initial = output.facts().created.unwrap_or_default();
        let preserve = self.options.preserve.links(false);
        let mut complete = true;
        if preserve != Preserve::nothing()
            || initial.temporary | initial.withheld != 0
            || self.options.durable
        {
            let (source, destination) = self.open(directory)?;
            let inode = (source.itself(), Inode::Open(source.fd()));
            let (xattrs, all_read) = xattrs_to_keep(run, preserve, inode, Kind::Directory);
            let attributes = Attributes { metadata: directory.metadata, xattrs, preserve };
            complete = attributes.apply(run, output.subject(&destination, &attributes)) && all_read;
            if self.options.durable {
                output.flush(self.engine, &destination)?;
            }
        }
        dirs.close(&directory.source);
        dirs.close(&output.dir);
        run.tally.directories.add(1);
        Ok(complete)
    }
}
