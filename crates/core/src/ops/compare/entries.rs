//! Comparing the two entries that have one name.

use std::os::fd::AsFd;
use std::sync::OnceLock;

use super::comparer::{Comparer, Directory, Item};
use crate::difference::Aspect;
use crate::end::{At, Source};
use crate::error::{Cause, Operation, Result};
use crate::file::{Contents, Scratch, first_difference, first_difference_in_data};
use crate::filter::{Scope, Side};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::names::with_slash;
use crate::ops::choice::{Place, Search, chosen_xattrs, skip};
use crate::storage::Filesystem;
use crate::sys::Errno;
use crate::times::{apparent_step, is_same_time};
use crate::tree::Visit;

type Visited<A, B> = Visit<Directory<<A as Source>::Dir, <B as Source>::Dir>>;

fn examined<S: Source>(end: &S, at: At<'_, S::Dir>) -> Result<Option<Metadata>> {
    end.metadata(at)?.map_or(Ok(None), |listed| end.examine(at, listed))
}

impl<A: Source, B: Source> Comparer<'_, A, B> {
    pub(super) fn compare(
        &self,
        item: &Item<'_, A, B>,
        scratch: &mut Scratch,
    ) -> Result<Visited<A, B>> {
        let (options, name) = (self.options, item.first.name);
        let entries = [item.first.entry(), item.second.entry()];
        let lacking = item.parent.and_then(|parent| parent.unlisted.get()?.get(name));
        let found = [
            if lacking == Some(&0) { None } else { examined(self.ends.0, item.first)? },
            if lacking == Some(&1) { None } else { examined(self.ends.1, item.second)? },
        ];
        if let [Some(first), Some(second)] = found
            && options.links.keep_directories
            && first.is_dir()
            && second.is_symlink()
            && let followed = (At { name: &with_slash(name), ..item.second })
            && let Ok(Some(target)) = self.ends.1.metadata(followed)
        {
            return self.choose(
                &Item { second: followed, ..*item },
                [found[0], Some(target)],
                scratch,
            );
        }
        match (item.parent, found.iter().position(Option::is_none)) {
            (None, Some(side)) => Err(entries[side].error(Operation::Stat, Errno::NOENT)),
            (_, Some(0)) if self.scope_of(item).is_listed() && !self.ends.0.is_far() => {
                Err(entries[0].error(Operation::Stat, Errno::NOENT))
            }
            _ if found == [None, None] && self.ends.0.is_far() => Ok(Visit::Done),
            _ if found == [None, None] => Err(entries[0].error(Operation::Stat, Cause::Changed)),
            _ => self.choose(item, found, scratch),
        }
    }

    fn scope_of(&self, item: &Item<'_, A, B>) -> Scope {
        match (&self.options.selection, item.parent) {
            (Some(list), Some(parent)) => list.below(&parent.scope, item.first.name),
            (Some(list), None) => list.top(),
            (None, _) => Scope::EVERYTHING,
        }
    }

    /// Compares what the options take of the two entries.
    fn choose(
        &self,
        item: &Item<'_, A, B>,
        found: [Option<Metadata>; 2],
        scratch: &mut Scratch,
    ) -> Result<Visited<A, B>> {
        let (options, policy) = (self.options, self.engine.run.settings.policy);
        let is_sent = |own: &Metadata| {
            let Some(Directory { places: [place, _], top_device, .. }) = item.parent else {
                return true;
            };
            let (run, end, filter) = (&self.engine.run, self.ends.0, &options.filter);
            let (selection, device) =
                (options.selection.as_ref(), options.one_file_system.then_some(*top_device));
            let search = Search { run, end, filter, selection, device };
            place.sends(filter, end, item.first, own.kind)
                && !(own.is_dir()
                    && options.transfer.prune_empty
                    && self.empty_directories.has(
                        &search,
                        (place, item.first),
                        self.scope_of(item),
                    ))
        };
        let first = found[0].filter(is_sent);
        let side = Side::Receiving { delete_excluded: false, in_deleted_directory: false };
        let is_unprotected = |own: &Metadata| {
            item.parent
                .is_none_or(|it| it.places[1].passes(&options.filter, side, item.second, own.kind))
        };
        match (first, found[1]) {
            (Some(first), _) if !policy.filter(&item.first.entry(), first.kind).allows()? => {}
            (Some(first), second)
                if item.parent.is_some() && self.is_skipped(item, &first, second)? => {}
            (Some(_), None) => self.note(item, found, Aspect::Missing),
            (Some(first), Some(second)) => {
                match policy.filter(&item.second.entry(), second.kind).allows()? {
                    true => return self.compare_both(item, [first, second], scratch),
                    false if first.kind != second.kind => self.note(item, found, Aspect::Kind),
                    false => {}
                }
            }
            (None, Some(second)) => {
                let is_extra = found[0].is_none_or(|own| own.is_dir() == second.is_dir())
                    && is_unprotected(&second)
                    && policy.filter(&item.second.entry(), second.kind).allows()?;
                is_extra.then(|| self.note(item, [None, found[1]], Aspect::Extra));
            }
            (None, None) => {}
        }
        Ok(Visit::Done)
    }

    /// Whether a sync with these options would leave the entry alone.
    fn is_skipped(
        &self,
        item: &Item<'_, A, B>,
        first: &Metadata,
        second: Option<Metadata>,
    ) -> Result<bool> {
        let options = self.options;
        Ok(skip(
            (&options.attributes, &options.transfer, options.links),
            (self.ends.0, item.first),
            first,
            second.as_ref(),
        )?
        .is_some())
    }

    fn compare_both(
        &self,
        item: &Item<'_, A, B>,
        metadata: [Metadata; 2],
        scratch: &mut Scratch,
    ) -> Result<Visited<A, B>> {
        let [first, second] = metadata;
        let aspect = match (first.kind, second.kind) {
            (Kind::Directory, Kind::Directory) => return self.enter(item),
            (Kind::Directory, _) | (_, Kind::Directory) => Some(Aspect::Kind),
            _ if item.parent.is_none() => self.compare_contents(item, metadata, scratch)?,
            (first, second) if first != second => Some(Aspect::Kind),
            (Kind::File, _) if self.options.transfer.size_only => {
                (first.size != second.size).then_some(Aspect::Size)
            }
            (Kind::File, _) => self.compare_contents(item, metadata, scratch)?,
            (Kind::Symlink, _) => {
                let targets =
                    (self.ends.0.link_target(item.first)?, self.ends.1.link_target(item.second)?);
                (targets.0 != targets.1).then_some(Aspect::Target)
            }
            _ => (first.rdev != second.rdev).then_some(Aspect::Target),
        };
        if let Some(aspect) = aspect {
            self.note(item, metadata.map(Some), aspect);
        }
        if self.options.metadata && aspect != Some(Aspect::Kind) {
            self.compare_metadata(item, metadata)?;
        }
        self.engine.run.tally.files.add(1);
        Ok(Visit::Done)
    }

    fn enter(&self, item: &Item<'_, A, B>) -> Result<Visited<A, B>> {
        let (first, second) = (self.ends.0.enter(item.first)?, self.ends.1.enter(item.second)?);
        let (dirs, metadata) = ((first.0, second.0), [first.1, second.1]);
        let (filter, device) = (&self.options.filter, metadata[0].identity.device);
        let place = |side: usize| {
            item.parent.map_or_else(Place::default, |it| it.places[side].join(item.first.name))
        };
        let places = [
            place(0).with_rules(filter, self.ends.0, &dirs.0)?,
            place(1).with_rules(filter, self.ends.1, &dirs.1)?,
        ];
        let top_device = item.parent.map_or(device, |parent| parent.top_device);
        let has_left = self.options.one_file_system && device != top_device;
        let scope = if has_left { Scope::NOTHING } else { self.scope_of(item) };
        let directory = Directory { dirs, places, scope, top_device, unlisted: OnceLock::new() };
        let (first, second) = (At::itself(&directory.dirs.0), At::itself(&directory.dirs.1));
        if self.options.metadata
            && let Err(error) =
                self.compare_metadata(&Item { first, second, parent: Some(&directory) }, metadata)
        {
            self.engine.run.fail(error);
        }
        // Lookups and reads share a directory's lock.
        Ok(Visit::Descend { directory, queue_limit: usize::MAX })
    }

    fn compare_contents(
        &self,
        item: &Item<'_, A, B>,
        [first, second]: [Metadata; 2],
        scratch: &mut Scratch,
    ) -> Result<Option<Aspect>> {
        let (run, flow) = (&self.engine.run, &self.engine.flow);
        // Two readers of one pipe would each get a part of it.
        if first.identity == second.identity && matches!(first.kind, Kind::Fifo | Kind::Socket) {
            return Ok(None);
        }
        // The sizes in procfs and sysfs say nothing about the contents.
        let has_true_size = |file: &&dyn Contents| {
            let Metadata { kind, size, identity, .. } = *file.metadata();
            let filesystem =
                || Some(run.mounts.filesystem((file.local()?.fd.as_fd(), identity.device)));
            kind == Kind::File && (size > 64 << 10 || filesystem() != Some(Filesystem::Unknown))
        };
        let mut compare = |files: [&dyn Contents; 2]| {
            if files[0].metadata().size != files[1].metadata().size
                && files.iter().all(has_true_size)
            {
                return Ok(Some(Aspect::Size));
            }
            run.tally.bytes_found.add(first.size);
            let compare =
                if self.options.trust_holes { first_difference_in_data } else { first_difference };
            let offset = compare((run, flow), files, (u64::MAX, true), &mut scratch.buffer)?;
            Ok(offset.map(|offset| Aspect::Content { offset }))
        };
        self.ends.0.read(item.first, first.kind, |a| {
            self.ends.1.read(item.second, second.kind, |b| compare([a, b]))
        })
    }

    fn compare_metadata(&self, item: &Item<'_, A, B>, metadata: [Metadata; 2]) -> Result<()> {
        let (options, second) = (&self.options.attributes, &metadata[1]);
        let first = &options.changed(&metadata[0]);
        let xattrs = [
            chosen_xattrs((options, &self.options.filter), || self.ends.0.xattrs(item.first))?,
            chosen_xattrs((options, &self.options.filter), || self.ends.1.xattrs(item.second))?,
        ];
        let has_time = self.options.transfer.is_within_window(first.modified, second.modified)
            || is_same_time(first.modified, second.modified, || apparent_step(second));
        let unknown = [first.unknown, second.unknown];
        let has_owner =
            (!options.owner || first.uid == second.uid || unknown.iter().any(|it| it.uid))
                && (!options.group || first.gid == second.gid || unknown.iter().any(|it| it.gid));
        let has_mode = first.mode == second.mode || unknown.iter().any(|it| it.mode);
        let alike = [
            (Aspect::Mode, !options.permissions || has_mode || first.is_symlink()),
            (Aspect::Owner, has_owner),
            (
                Aspect::Time,
                !options.takes_time(first.kind) || has_time || unknown.iter().any(|it| it.modified),
            ),
            (Aspect::Xattrs, options.changed_xattrs(xattrs[0].clone(), first).is_like(&xattrs[1])),
            (
                Aspect::Links,
                !options.hard_links || first.is_dir() || self.is_linked_alike(item, &metadata),
            ),
        ];
        for (aspect, _) in alike.into_iter().filter(|(_, alike)| !alike) {
            self.note(item, metadata.map(Some), aspect);
        }
        Ok(())
    }

    /// Whether each file has had the same counterpart under all its names so far. Counts of links
    /// cannot tell, because names outside the trees raise them too.
    fn is_linked_alike(&self, item: &Item<'_, A, B>, metadata: &[Metadata; 2]) -> bool {
        if metadata.iter().all(|own| own.links < 2) {
            return true;
        }
        let ids = [
            self.ends.0.file_id(item.first, &metadata[0]),
            self.ends.1.file_id(item.second, &metadata[1]),
        ];
        let mut counterparts = lock(&self.counterparts);
        let alike = [0, 1].map(|side| {
            let (own, other) = (&ids[side], &ids[1 - side]);
            metadata[side].links < 2
                || counterparts[side].entry(own.clone()).or_insert_with(|| other.clone()) == other
        });
        alike == [true; 2]
    }
}
