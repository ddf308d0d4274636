//! Finding which attributes of an entry are wrong, and mending them without touching its data.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::sync::Mutex;

use super::staging::Staged;
use super::{Item, Syncer};
use crate::error::{Operation, Result};
use crate::file::{Attributes, Preserve, Subject};
use crate::metadata::{Kind, Metadata, Timestamp};
use crate::ops::pair::{Xattrs, apparent_granule, granule_of, is_same_time};
use crate::policy::Event;
use crate::run::lock;
use crate::sys::{self, Errno, Inode, OFlags};

/// A time that every filesystem can hold, and that any rounding changes.
const AWKWARD_TIME: Timestamp = Timestamp { seconds: 1_000_000_001, nanos: 123_456_789 };

/// Knows what this user and these filesystems can keep, so that nothing else counts as a flaw.
pub(super) struct Judge {
    pub user: u32,
    groups: Vec<u32>,
    /// The step in which each device keeps times, where that had to be measured.
    granules: Mutex<Vec<(u64, Option<i128>)>>,
}

/// What is wrong with an entry besides its data; at least its time.
pub(super) struct Flaws {
    found: Metadata,
    beyond_time: bool,
    surplus_xattrs: Vec<CString>,
}

impl Flaws {
    pub fn go_beyond_time(&self) -> bool {
        self.beyond_time
    }
}

impl Judge {
    pub fn new() -> Self {
        let (user, groups) = sys::credentials();
        Self { user, groups, granules: Mutex::default() }
    }

    /// Gives an entry's owner rights that a change needs. Returns whether its mode was changed; if
    /// that is refused then so is the change, which says so.
    pub fn lend(&self, inode: Inode<'_>, found: &Metadata, rights: u32) -> bool {
        self.user != 0
            && found.mode & rights != rights
            && inode.set_mode(found.mode | rights).is_ok()
    }

    /// Only root can give a file away, and a copy with another owner has no set-id bits.
    fn has_owner_and_mode(&self, source: &Metadata, found: &Metadata) -> bool {
        let same_owner = (source.uid, source.gid) == (found.uid, found.gid);
        let can_set_group = found.uid == self.user && self.groups.contains(&source.gid);
        let can_mend = self.user == 0 || source.gid != found.gid && can_set_group;
        let mode = if same_owner { source.mode } else { source.mode & 0o777 };
        (same_owner || !can_mend) && (found.mode == mode || found.is_symlink())
    }
}

impl Syncer<'_> {
    /// The attributes of `source`, on their way to an entry that may have any.
    pub(super) fn attributes<'a>(
        &'a self,
        source: Subject<'a>,
        metadata: &'a Metadata,
        destination: Subject<'a>,
    ) -> Attributes<'a> {
        Attributes {
            run: &self.engine.run,
            preserve: Preserve::all(),
            source,
            metadata,
            destination,
            lent_mode: 0,
            withheld_mode: 0,
            may_have_acl: true,
        }
    }

    pub(super) fn has_same_time(
        &self,
        item: Item<'_>,
        source: &Metadata,
        found: &Metadata,
    ) -> bool {
        is_same_time(source.modified, found.modified, || {
            let device = found.identity.device;
            let mut known = lock(&self.judge.granules);
            let index = known.iter().position(|known| known.0 == device).unwrap_or_else(|| {
                known.push((device, self.measure_granule(item, device)));
                known.len() - 1
            });
            known[index].1.unwrap_or_else(|| apparent_granule(found))
        })
    }

    /// Sees what becomes of a time on a scratch file beside `item`.
    fn measure_granule(&self, item: Item<'_>, device: u64) -> Option<i128> {
        let staged = Staged::unique(item.destination.filter(|_| !self.options.dry_run)?);
        let entry = staged.entry();
        self.touch(item);
        let file =
            sys::create(entry.at().0, entry.name, OFlags::WRONLY | OFlags::EXCL, 0o600).ok()?;
        let kept = Inode::Open(file.as_fd())
            .set_times(AWKWARD_TIME, AWKWARD_TIME)
            .and_then(|()| sys::stat_uncached(file.as_fd(), c"", false));
        drop(file);
        staged.discard();
        let kept = kept.ok().filter(|kept| kept.identity.device == device)?.modified;
        let granule = granule_of(kept);
        is_same_time(AWKWARD_TIME, kept, || granule).then_some(granule)
    }

    /// Compares the attributes of an entry, whose metadata is `found`, with its source's.
    pub(super) fn flaws(
        &self,
        item: Item<'_>,
        attributes: &Attributes<'_>,
        found: &Metadata,
    ) -> Result<Option<Flaws>> {
        let Attributes { source, metadata, destination, .. } = *attributes;
        let wanted =
            Xattrs::read(source.inode).map_err(|e| source.entry.error(Operation::ReadXattr, e))?;
        let (same_xattrs, surplus_xattrs) = match Xattrs::read(destination.inode) {
            Ok(own) => (own.is_like(&wanted), own.beyond(&wanted).cloned().collect()),
            // Its mode keeps even its owner from reading them. Those it should have are set anew.
            Err(Errno::ACCESS) => (false, destination.inode.xattr_names().unwrap_or_default()),
            Err(errno) => return Err(destination.entry.error(Operation::ReadXattr, errno)),
        };
        let beyond_time = !same_xattrs || !self.judge.has_owner_and_mode(metadata, found);
        let is_flawed = beyond_time || !self.has_same_time(item, metadata, found);
        Ok(is_flawed.then_some(Flaws { found: *found, beyond_time, surplus_xattrs }))
    }

    /// Returns whether the entry now has all that was required.
    pub(super) fn mend(&self, attributes: &Attributes<'_>, flaws: &Flaws) -> bool {
        let Subject { entry, inode } = attributes.destination;
        if !flaws.beyond_time {
            return attributes.apply_times();
        }
        // Changing extended attributes takes the right to write.
        if matches!(flaws.found.kind, Kind::File | Kind::Directory) {
            self.judge.lend(inode, &flaws.found, 0o200);
        }
        for name in &flaws.surplus_xattrs {
            if let Err(errno) = inode.remove_xattr(name)
                && errno != Errno::NODATA
            {
                let error = entry.error(Operation::SetXattr, errno);
                self.engine.run.emit(Event::Warning(&error.with_detail(name.to_string_lossy())));
            }
        }
        attributes.apply() & attributes.apply_times()
    }
}
