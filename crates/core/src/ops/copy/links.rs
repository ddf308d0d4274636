//! Keeping hard links: the first name of a file is copied, and the others are linked to that copy.

use std::ffi::CStr;

use super::copier::Item;
use super::{Copier, Follow, Method};
use crate::dir::{FileId, LocalEntry};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::file::{Claim, FirstName, Input, Location, Scratch, first_difference, link_target};
use crate::metadata::{Kind, Metadata};
use crate::names::temporary_name;
use crate::policy::Event;
use crate::sys::{self, Errno};

/// Which of a file's names this is.
pub(super) enum Name<'a> {
    /// Its other names do not matter.
    Only,
    /// The first, and how many more are expected.
    First(FirstName<'a, Location>, u64),
    Later(Location),
}

impl Name<'_> {
    /// Lets later names link to `copy`.
    pub fn copied(self, copy: LocalEntry<'_>) {
        if let Name::First(first, names_left) = self {
            first.copied(Some(Location::of(copy)), names_left);
        }
    }
}

impl Copier<'_> {
    pub(super) fn tracks_links(&self, item: Item<'_>, metadata: &Metadata) -> bool {
        // A move removes names between its copies, so the last one may have a count of one.
        let had_links = || {
            self.observer.is_some() && self.coordinator.links.knows(|| self.file_id(item, metadata))
        };
        self.options.preserve.links
            && self.options.method != Method::HardLink
            && (metadata.links > 1 || item.follow || had_links())
    }

    fn file_id(&self, item: Item<'_>, metadata: &Metadata) -> FileId {
        let id = self.coordinator.file_id(item.source, metadata);
        // A move must not link to the copy of an earlier state, and then remove the later one.
        if self.observer.is_some() { id.in_state(metadata) } else { id }
    }

    /// Finds out which name this is, and waits if an earlier one is being copied.
    pub(super) fn claim(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        scratch: &mut Scratch,
    ) -> Result<Name<'_>> {
        if !self.tracks_links(item, metadata) {
            return Ok(Name::Only);
        }
        let mut id = self.file_id(item, metadata);
        // When links are followed, any number of names may lead to one file. Across operands, one
        // name may also come twice.
        let is_counted = self.options.follow == Follow::Never
            && self.operands.len() == 1
            && self.observer.is_none()
            && id.is_certain;
        loop {
            match self.coordinator.claim(&id)? {
                Claim::First(first) => {
                    return Ok(Name::First(
                        first,
                        if is_counted { metadata.links - 1 } else { u64::MAX },
                    ));
                }
                Claim::Later(Some(copy))
                    if id.is_certain || self.has_same_data(item, metadata, &copy, scratch) =>
                {
                    return Ok(Name::Later(copy));
                }
                Claim::Later(_) => id.variant += 1,
            }
        }
    }

    /// Whether `copy` is sure to hold what the source does.
    fn has_same_data(
        &self,
        item: Item<'_>,
        metadata: &Metadata,
        copy: &Location,
        scratch: &mut Scratch,
    ) -> bool {
        let Engine { run, dirs, flow, .. } = self.engine;
        let compare = |copy: LocalEntry<'_>| match metadata.kind {
            Kind::Symlink => Ok(link_target(item.source)? == link_target(copy)?),
            Kind::File => {
                let source = Input::open(self.engine, item.source, Kind::File, item.follow)?;
                let copy = Input::open(self.engine, copy, Kind::File, true)?;
                let found = first_difference(
                    (run, flow),
                    [&source, &copy],
                    (u64::MAX, false),
                    &mut scratch.buffer,
                );
                Ok(found?.is_none())
            }
            _ => Ok(true),
        };
        copy.with(dirs, compare).unwrap_or(false)
    }

    /// Links `destination` to the copy of an earlier name, replacing whatever is in the way.
    pub(super) fn link_to_copy(&self, first: &Location, destination: LocalEntry<'_>) -> Result<()> {
        first.with(&self.engine.dirs, |first| {
            let link = |name: &CStr| first.link_as(destination.parent.entry(name), false);
            let linked = match link(destination.name) {
                Err(Errno::EXIST) => destination.stat(false).and_then(|old| {
                    if first.stat(false).is_ok_and(|first| first.is_same_file(&old)) {
                        return Ok(());
                    }
                    make_name(destination, true, link)?;
                    self.engine
                        .run
                        .emit(Event::Removed { entry: destination.public(), kind: old.kind });
                    Ok(())
                }),
                linked => linked,
            };
            linked.map_err(|errno| first.error_to(destination, Operation::MakeLink, errno))
        })
    }
}

/// Makes a link. With `replace`, an entry that is in the way is replaced atomically.
pub(super) fn make_name(
    destination: LocalEntry<'_>,
    replace: bool,
    make: impl Fn(&CStr) -> sys::Result<()>,
) -> sys::Result<()> {
    match make(destination.name) {
        Err(Errno::EXIST) if replace => {}
        result => return result,
    }
    let temporary = destination.sibling(temporary_name('.').as_bytes())?;
    let temporary = destination.parent.entry(&temporary);
    make(temporary.name)?;
    let renamed = temporary.stat(false).and_then(|own| temporary.rename(&own, destination));
    // A rename between two names of one inode succeeds and leaves both.
    let _ = temporary.unlink();
    renamed
}
