//! Making, renaming and removing names on storage that may misreport the outcome.
//!
//! When a reply is lost, a network client sends its request again, and the server then says that
//! the name exists or is missing. So after a failure these look before they believe it, and
//! before they undo anything.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use super::{Dirs, LocalEntry, Turn};
use crate::metadata::Metadata;
use crate::sys::{self, Errno, RenameFlags};

/// The kernel visits every ancestor of an entry that is renamed. Past this depth that takes longer
/// than to link and unlink it, and would make a deep tree take quadratic time.
const DEEPEST_RENAME: usize = 1000;

/// What stands in for `RENAME_NOREPLACE`, which NFS, CephFS and Gluster lack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// Nothing, because the name may be replaced should it have appeared.
    None,
    /// Look first. This misses only what appears in that very moment.
    Look,
    /// Link and unlink, which misses nothing and costs more round trips.
    Link,
}

/// Whether `found` is the entry that was `before`, as far as can be told without inode numbers.
fn resembles(found: &Metadata, before: &Metadata) -> bool {
    let same_time = found.modified.seconds.abs_diff(before.modified.seconds) <= 2;
    found.kind == before.kind && (found.is_dir() || found.size == before.size && same_time)
}

impl LocalEntry<'_> {
    fn look(&self) -> sys::Result<Metadata> {
        sys::stat_uncached(self.parent.fd(), self.name, false)
    }

    /// Whether a call on this entry that failed may have worked. An operand may be anywhere.
    fn may_lose_replies(&self) -> bool {
        self.parent.dir.mount().is_none_or(|mount| mount.filesystem.may_lose_replies())
    }

    /// Removes anything but a directory. A name that is gone already is no failure.
    pub(crate) fn unlink(&self) -> sys::Result<()> {
        match sys::unlink(self.parent.fd(), self.name) {
            Err(Errno::NOENT) => Ok(()),
            result => result,
        }
    }

    /// Renames this entry, whose metadata is `own`, over whatever has the name `to`.
    pub(crate) fn rename(&self, own: &Metadata, to: LocalEntry<'_>) -> sys::Result<()> {
        self.rename_with(own, to, RenameFlags::empty())
    }

    fn rename_with(
        &self,
        own: &Metadata,
        to: LocalEntry<'_>,
        flags: RenameFlags,
    ) -> sys::Result<()> {
        match sys::rename(self.at(), to.at(), flags) {
            Err(Errno::NOENT | Errno::EXIST | Errno::IO | Errno::TIMEDOUT | Errno::STALE)
                if self.may_lose_replies()
                    && self.look() == Err(Errno::NOENT)
                    && to.look().is_ok_and(|found| resembles(&found, own)) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// Like [`Self::rename`], but fails with `EEXIST` rather than replace anything.
    pub(crate) fn rename_to_free_name(
        &self,
        own: &Metadata,
        to: LocalEntry<'_>,
        guard: Guard,
    ) -> sys::Result<()> {
        let lacks_flag = to.parent.dir.mount().map(|mount| &mount.lacks_no_replace);
        // Directories cannot be linked, and some filesystems link nothing.
        let by_link =
            || (!own.is_dir() && self.link_as(to, false).is_ok()).then(|| self.drop_for(to));
        if let Some(result) = (to.depth() > DEEPEST_RENAME).then(by_link).flatten() {
            return result;
        }
        if !lacks_flag.is_some_and(|lacks| lacks.load(Relaxed)) {
            match self.rename_with(own, to, RenameFlags::NOREPLACE) {
                Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {}
                result => return result,
            }
            lacks_flag.inspect(|lacks| lacks.store(true, Relaxed));
        }
        if let Some(result) = (guard == Guard::Link).then(by_link).flatten() {
            return result;
        }
        match (guard != Guard::None).then(|| to.stat(false)) {
            None | Some(Err(Errno::NOENT)) => self.rename(own, to),
            Some(there) => there.and(Err(Errno::EXIST)),
        }
    }

    /// Removes this name of an entry that has just got the name `to`, or else that one again.
    fn drop_for(&self, to: LocalEntry<'_>) -> sys::Result<()> {
        self.unlink().or_else(|errno| match self.look() {
            Err(Errno::NOENT) => Ok(()),
            Ok(_) => to.unlink().and(Err(errno)),
            // Two names are better than none.
            Err(_) => Err(errno),
        })
    }

    /// Makes `to` a further name of this entry, or with `follow` of its target.
    pub(crate) fn link_as(&self, to: LocalEntry<'_>, follow: bool) -> sys::Result<()> {
        let is_linked = || {
            let own = sys::stat_uncached(self.parent.fd(), self.name, follow);
            own.is_ok_and(|own| own.links > 1 && to.look().is_ok_and(|it| it.is_same_file(&own)))
        };
        match sys::make_link(self.at(), to.at(), follow) {
            Err(Errno::EXIST) if to.may_lose_replies() && is_linked() => {}
            result => result?,
        }
        // A sync that came next would otherwise take the two names for two files.
        if self.parent.dir.mount().is_some_and(|mount| mount.filesystem.caches_by_name()) {
            let _ = self.look();
        }
        Ok(())
    }

    /// Makes a symbolic link, at a name that was free a moment ago.
    pub(crate) fn make_symlink(&self, target: &CStr) -> sys::Result<()> {
        let is_made = || sys::read_link(self.parent.fd(), self.name).is_ok_and(|it| *it == *target);
        match sys::make_symlink(target, self.parent.fd(), self.name) {
            Err(Errno::EXIST) if self.may_lose_replies() && is_made() => Ok(()),
            result => result,
        }
    }

    /// Makes a directory, at a name that was free a moment ago and that no other entry of the job
    /// can be taken for.
    pub(crate) fn make_directory(&self, mode: u32) -> sys::Result<()> {
        let is_made = || {
            self.look().is_ok_and(|found| found.uid == sys::credentials().0)
                && self.public().is_empty_directory().unwrap_or(false)
        };
        match sys::make_directory(self.parent.fd(), self.name, mode) {
            Err(Errno::EXIST) if self.may_lose_replies() && is_made() => Ok(()),
            result => result,
        }
    }
}

impl Dirs {
    /// Removes a name that was listed as anything but a directory, and ends the turn.
    pub(crate) fn unlink(&self, entry: LocalEntry<'_>, turn: &mut Turn<'_>) -> sys::Result<()> {
        let seat = self.extra.seat(entry.parent, false, turn);
        let dir = seat.as_ref().map_or(entry.parent, |seat| &seat.view);
        let looks_up = dir.dir.mount().is_some_and(|mount| mount.filesystem.looks_up_to_remove());
        // Done first, the lookup overlaps with others. Left to the removal, it holds the lock.
        if looks_up && turn.is_contended() && !sys::may_be_cached(dir.fd(), entry.name) {
            let _ = sys::open(dir.fd(), entry.name, sys::OFlags::PATH | sys::OFlags::NOFOLLOW);
        }
        let unlinked = match sys::unlink(dir.fd(), entry.name) {
            // A stale NFS handle earns one more lookup.
            Err(Errno::STALE) => sys::unlink(dir.fd(), entry.name),
            result => result,
        };
        turn.release();
        unlinked
    }
}
