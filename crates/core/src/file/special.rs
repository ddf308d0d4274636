//! Writing entries that have no data: symbolic links, hard links, pipes, sockets and devices.

use std::ffi::CStr;

use super::{Attributes, Placement, Staged, Target, Writer};
use crate::dir::{LocalEntry, Turn};
use crate::error::{Operation, Result};
use crate::metadata::{Kind, Metadata};
use crate::sys;

impl Writer<'_> {
    /// Makes a symbolic link to `link_target`, or without one a pipe, socket or device. Returns
    /// whether it has all the attributes that were required.
    pub fn write_special(
        &self,
        (link_target, attributes): (Option<&CStr>, &Attributes),
        (target, placement): (Target<'_>, Placement<'_>),
        turn: &mut Turn<'_>,
    ) -> Result<bool> {
        let Metadata { kind, rdev, .. } = attributes.metadata;
        let initial = target.initial_mode(attributes, self.default_modes, 0);
        let make_node = |at: sys::At<'_>| sys::make_node(at.0, at.1, kind, initial.mode, rdev);
        self.place((target, placement), &attributes.metadata, |entry| {
            let (operation, made) = match (link_target, kind) {
                (Some(link_target), _) => (Operation::MakeSymlink, entry.make_symlink(link_target)),
                (None, Kind::Fifo) => (Operation::MakeFifo, make_node(entry.at())),
                (None, _) => (Operation::MakeSpecial, make_node(entry.at())),
            };
            made.map_err(|errno| entry.error(operation, errno))?;
            turn.release();
            Ok(attributes
                .apply(&self.engine.run, Target { entry, ..target }.subject(attributes, initial)))
        })
    }

    /// Gives `first`, whose metadata is `own`, a further name.
    pub fn write_link(
        &self,
        (first, own): (LocalEntry<'_>, &Metadata),
        (target, placement): (Target<'_>, Placement<'_>),
    ) -> Result<()> {
        // A link is whole as soon as it exists, so only one that replaces an entry is staged.
        let placement =
            if let Placement::Staged(None) = placement { Placement::Fresh } else { placement };
        self.place((target, placement), own, |entry| {
            first.link_as(entry, false).map_err(|e| first.error_to(entry, Operation::MakeLink, e))
        })
    }

    /// Has `make` make an entry like `source`, under its own name or a staged one.
    fn place<T>(
        &self,
        (target, placement): (Target<'_>, Placement<'_>),
        source: &Metadata,
        make: impl FnOnce(LocalEntry<'_>) -> Result<T>,
    ) -> Result<T> {
        let entry = target.entry;
        match self.prepare(target, placement)? {
            (Placement::Fresh, _) => make(entry),
            (Placement::InPlace(_), _) => {
                entry.unlink().map_err(|errno| entry.error(Operation::Remove, errno))?;
                make(entry)
            }
            (Placement::Staged(existing), mark) => {
                let staged = Staged::unique(target, mark);
                let made = make(staged.entry())?;
                let placed = staged.put_in_place(source, existing.is_some());
                // A rename between two names of one inode succeeds and leaves both.
                if placed.is_err() || source.links > 1 {
                    staged.discard();
                }
                placed.map(|()| made)
            }
        }
    }
}
