//! Comparing the two entries that have one name.

use std::os::fd::AsFd;
use std::sync::OnceLock;

use super::comparer::{Comparer, Directory, Item};
use crate::difference::Aspect;
use crate::end::{At, Source};
use crate::entry::Entry;
use crate::error::{Cause, Operation, Result};
use crate::file::{Contents, Scratch, first_difference};
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::ops::pair::TreePath;
use crate::storage::Filesystem;
use crate::sys::Errno;
use crate::times::{apparent_step, is_same_time};
use crate::tree::Visit;

type Visited<A, B> = Visit<Directory<<A as Source>::Dir, <B as Source>::Dir>>;

impl<A: Source, B: Source> Comparer<'_, A, B> {
    pub(super) fn compare(
        &self,
        item: &Item<'_, A, B>,
        scratch: &mut Scratch,
    ) -> Result<Visited<A, B>> {
        let entries = [item.first.entry(), item.second.entry()];
        let lacking = item.parent.and_then(|parent| parent.unlisted.get()?.get(item.first.name));
        let found = [
            if lacking == Some(&0) { None } else { self.ends.0.metadata(item.first)? },
            if lacking == Some(&1) { None } else { self.ends.1.metadata(item.second)? },
        ];
        match (item.parent, found.iter().position(Option::is_none)) {
            (None, Some(side)) => return Err(entries[side].error(Operation::Stat, Errno::NOENT)),
            _ if found == [None, None] => {
                return Err(entries[0].error(Operation::Stat, Cause::Changed));
            }
            _ => {}
        }
        let take = |entry: Entry<'_>, own: Option<Metadata>| -> Result<_> {
            let Some(own) = own else { return Ok(None) };
            let taken = item
                .parent
                .is_none_or(|it| it.path.passes(&self.options.filter, item.first.name, own.kind))
                && self.engine.run.settings.policy.filter(&entry, own.kind).allows()?;
            Ok(taken.then_some(own))
        };
        match [take(entries[0], found[0])?, take(entries[1], found[1])?] {
            [Some(first), Some(second)] => {
                return self.compare_both(item, [first, second], scratch);
            }
            [Some(_), None] if found[1].is_none() => self.note(item, found, Aspect::Missing),
            [None, Some(_)] if found[0].is_none() => self.note(item, found, Aspect::Extra),
            [Some(first), None] if found[1].is_some_and(|second| second.kind != first.kind) => {
                self.note(item, found, Aspect::Kind);
            }
            _ => {}
        }
        Ok(Visit::Done)
    }

    fn compare_both(
        &self,
        item: &Item<'_, A, B>,
        metadata: [Metadata; 2],
        scratch: &mut Scratch,
    ) -> Result<Visited<A, B>> {
        let [first, second] = metadata;
        let aspect = match (first.kind, second.kind) {
            (Kind::Directory, Kind::Directory) => return self.enter(item, metadata),
            (Kind::Directory, _) | (_, Kind::Directory) => Some(Aspect::Kind),
            _ if item.parent.is_none() => self.compare_contents(item, metadata, scratch)?,
            (first, second) if first != second => Some(Aspect::Kind),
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

    fn enter(&self, item: &Item<'_, A, B>, metadata: [Metadata; 2]) -> Result<Visited<A, B>> {
        let dirs = (self.ends.0.enter(item.first)?.0, self.ends.1.enter(item.second)?.0);
        let path = item.parent.map_or_else(TreePath::default, |it| it.path.join(item.first.name));
        let directory = Directory { dirs, path, unlisted: OnceLock::new() };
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
            let offset =
                first_difference((run, flow), files, (u64::MAX, true), &mut scratch.buffer)?;
            Ok(offset.map(|offset| Aspect::Content { offset }))
        };
        self.ends.0.read(item.first, first.kind, |a| {
            self.ends.1.read(item.second, second.kind, |b| compare([a, b]))
        })
    }

    fn compare_metadata(&self, item: &Item<'_, A, B>, metadata: [Metadata; 2]) -> Result<()> {
        let [first, second] = &metadata;
        let xattrs = (self.ends.0.xattrs(item.first)?, self.ends.1.xattrs(item.second)?);
        let alike = [
            (Aspect::Mode, first.mode == second.mode || first.is_symlink()),
            (Aspect::Owner, (first.uid, first.gid) == (second.uid, second.gid)),
            (Aspect::Time, is_same_time(first.modified, second.modified, || apparent_step(second))),
            (Aspect::Xattrs, xattrs.0.is_like(&xattrs.1)),
            (Aspect::Links, first.is_dir() || self.is_linked_alike(item, &metadata)),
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
