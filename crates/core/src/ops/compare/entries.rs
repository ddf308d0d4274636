//! Comparing the two entries that have one name.

use std::os::fd::AsFd;

use super::{Aspect, CompareReport, Comparer, Difference, Folder};
use crate::error::{Cause, Operation, Result};
use crate::file::{Input, Scratch};
use crate::metadata::{Kind, Metadata};
use crate::ops::pair::{
    Xattrs, apparent_granule, is_same_time, link_target, listing_order, relative_path,
};
use crate::place::Entry;
use crate::policy::Event;
use crate::range::Comparison;
use crate::run::lock;
use crate::storage::Filesystem;
use crate::sys::{Errno, Inode};
use crate::tree::Visit;

/// Two entries that both exist.
#[derive(Clone, Copy)]
struct Both<'a> {
    entries: [Entry<'a>; 2],
    metadata: [Metadata; 2],
    are_operands: bool,
}

/// Does a step that may fail for each side.
fn each<T>(step: impl Fn(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([step(0)?, step(1)?])
}

impl Comparer<'_> {
    pub(super) fn compare(
        &self,
        entries: [Entry<'_>; 2],
        scratch: &mut Scratch,
    ) -> Result<Visit<Folder>> {
        let are_operands = entries[0].depth() == 0;
        let found = each(|side| match entries[side].stat(are_operands) {
            Ok(metadata) => Ok(Some(metadata)),
            Err(Errno::NOENT) if !are_operands => Ok(None),
            Err(errno) => Err(entries[side].error(Operation::Stat, errno)),
        })?;
        if found == [None, None] {
            return Err(entries[0].error(Operation::Stat, Cause::Changed));
        }
        let taken = each(|side| {
            let (entry, Some(own)) = (entries[side], found[side]) else { return Ok(None) };
            let taken = (are_operands || self.options.filter.takes(entry, own.kind))
                && self.engine.run.job.policy.filter(&entry, own.kind).allows()?;
            Ok(taken.then_some(own))
        })?;
        match taken {
            [Some(first), Some(second)] => {
                let both = Both { entries, metadata: [first, second], are_operands };
                return self.compare_both(&both, scratch);
            }
            [Some(_), None] if found[1].is_none() => self.note(entries[0], found, Aspect::Missing),
            [None, Some(_)] if found[0].is_none() => self.note(entries[1], found, Aspect::Extra),
            [Some(first), None] if found[1].is_some_and(|second| second.kind != first.kind) => {
                self.note(entries[0], found, Aspect::Kind);
            }
            _ => {}
        }
        Ok(Visit::Done)
    }

    fn compare_both(&self, both: &Both<'_>, scratch: &mut Scratch) -> Result<Visit<Folder>> {
        let Both { entries, metadata: [first, second], are_operands } = *both;
        let aspect = match (first.kind, second.kind) {
            (Kind::Directory, Kind::Directory) => return self.enter(both),
            (Kind::Directory, _) | (_, Kind::Directory) => Some(Aspect::Kind),
            _ if are_operands => self.compare_contents(both, scratch)?,
            (first, second) if first != second => Some(Aspect::Kind),
            (Kind::File, _) => self.compare_contents(both, scratch)?,
            (Kind::Symlink, _) => {
                (link_target(entries[0])? != link_target(entries[1])?).then_some(Aspect::Target)
            }
            _ => (first.rdev != second.rdev).then_some(Aspect::Target),
        };
        if let Some(aspect) = aspect {
            self.note(entries[0], both.metadata.map(Some), aspect);
        }
        if self.options.metadata && aspect != Some(Aspect::Kind) {
            self.compare_metadata(both, entries.map(|entry| entry.inode(are_operands)))?;
        }
        self.engine.run.tally.files.add(1);
        Ok(Visit::Done)
    }

    fn enter(&self, both: &Both<'_>) -> Result<Visit<Folder>> {
        let opened = each(|side| {
            let entry = both.entries[side];
            let opened = self.engine.dirs.open(entry, both.are_operands);
            opened.map_err(|errno| entry.error(Operation::List, errno))
        })?;
        let [order, _] = opened.each_ref().map(|(dir, own)| listing_order(self.engine, dir, own));
        if self.options.metadata {
            let both = Both { entries: opened.each_ref().map(|open| open.0.itself()), ..*both };
            let inodes = opened.each_ref().map(|open| Inode::Open(open.0.fd()));
            if let Err(error) = self.compare_metadata(&both, inodes) {
                self.engine.run.fail(error);
            }
        }
        // Lookups and reads share a directory's lock.
        let folder = Folder { dirs: opened.map(|open| open.0.dir), order };
        Ok(Visit::Descend { folder, lanes: usize::MAX })
    }

    fn compare_contents(&self, both: &Both<'_>, scratch: &mut Scratch) -> Result<Option<Aspect>> {
        let Both { entries, metadata: [first, second], are_operands } = *both;
        let (run, flow) = (&self.engine.run, &self.engine.flow);
        // Two readers of one pipe would each get a part of it.
        if first.identity == second.identity && matches!(first.kind, Kind::Fifo | Kind::Socket) {
            return Ok(None);
        }
        let inputs = each(|side| {
            Input::open(self.engine, entries[side], both.metadata[side].kind, are_operands)
        })?;
        // The sizes in procfs and sysfs say nothing about the contents.
        let has_true_size = |Input { fd, metadata, .. }: &Input<'_>| {
            metadata.kind == Kind::File
                && (metadata.size > 64 << 10
                    || run.mounts.filesystem((fd.as_fd(), metadata.identity.device))
                        != Filesystem::Unknown)
        };
        if inputs[0].metadata.size != inputs[1].metadata.size && inputs.iter().all(has_true_size) {
            return Ok(Some(Aspect::Size));
        }
        run.tally.bytes_found.add(first.size);
        let files = inputs.each_ref().map(Input::compared);
        let comparison = Comparison { run, flow, files, counted: true };
        let offset = comparison.first_difference(u64::MAX, &mut scratch.buffer)?;
        Ok(offset.map(|offset| Aspect::Content { offset }))
    }

    fn compare_metadata(&self, both: &Both<'_>, inodes: [Inode<'_>; 2]) -> Result<()> {
        let [first, second] = &both.metadata;
        let xattrs = each(|side| {
            Xattrs::read(inodes[side])
                .map_err(|e| both.entries[side].error(Operation::ReadXattr, e))
        })?;
        let same_time = is_same_time(first.modified, second.modified, || apparent_granule(second));
        let alike = [
            (Aspect::Mode, first.mode == second.mode || first.is_symlink()),
            (Aspect::Owner, (first.uid, first.gid) == (second.uid, second.gid)),
            (Aspect::Time, same_time),
            (Aspect::Xattrs, xattrs[0].is_like(&xattrs[1])),
            (Aspect::Links, first.is_dir() || self.is_linked_alike(&both.metadata)),
        ];
        for (aspect, _) in alike.into_iter().filter(|(_, alike)| !alike) {
            self.note(both.entries[0], both.metadata.map(Some), aspect);
        }
        Ok(())
    }

    /// Whether each inode has had the same counterpart under all its names so far. Counts of links
    /// cannot tell, because names outside the trees raise them too.
    fn is_linked_alike(&self, metadata: &[Metadata; 2]) -> bool {
        let alike = [0, 1].map(|side| {
            let (own, other) = (&metadata[side], metadata[1 - side].identity);
            own.links < 2 || *lock(&self.twins)[side].entry(own.identity).or_insert(other) == other
        });
        alike == [true; 2]
    }

    fn note(&self, entry: Entry<'_>, [first, second]: [Option<Metadata>; 2], aspect: Aspect) {
        let difference = Difference { path: relative_path(entry), aspect, first, second };
        self.engine.run.emit(Event::Differs(&difference));
        let mut found = lock(self.found);
        found.1 += 1;
        if found.0.len() < CompareReport::MAX_DIFFERENCES {
            found.0.push(difference);
        }
    }
}
