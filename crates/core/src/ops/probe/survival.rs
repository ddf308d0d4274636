//! What a copy keeps besides the data. The answers come from the destination's [`Mount`], which
//! jobs ask too, and nothing is written in the source.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::Finding;
use super::causes::{Sides, cannot_write};
use crate::feature::Feature;
use crate::metadata::Timestamp;
use crate::storage::{Mount, Spelling};
use crate::sys::{self, Errno, Inode};
use crate::xattrs::{ACCESS_ACL, NFS4_ACL, ZFS_ACL};

/// Times that real files have and some filesystems cannot hold, with the words for each.
const FAR_TIMES: [(i64, &str); 3] =
    [(-100_000_000, "before 1970"), (86_400, "before 1980"), (4_000_000_000, "after 2038")];

/// A finding, or else the one that says why no trial could be made.
pub(super) type Tried<T = Finding> = Result<T, Finding>;

pub(super) struct Survival<'a> {
    sides: Sides<'a>,
    mount: Arc<Mount>,
    /// Whether the destination is the very directory in which nothing may be written.
    is_untouchable: bool,
}

fn yes_or(works: bool, cause: impl Into<String>) -> Finding {
    if works { Finding::yes() } else { Finding::no(cause) }
}

impl<'a> Survival<'a> {
    pub fn new(sides: Sides<'a>, read_only_source: bool) -> Self {
        let Sides { from, to } = sides;
        Self {
            sides,
            mount: Arc::clone(&to.account),
            is_untouchable: read_only_source && !from.is_file() && from.identity == to.identity,
        }
    }

    /// The directory for trials.
    fn dir(&self) -> Tried<BorrowedFd<'a>> {
        match self.is_untouchable {
            true => Err(Finding::unknown("nothing was written in the source")
                .cured_by("name another directory as the destination")),
            false => Ok(self.sides.to.dir.fd()),
        }
    }

    fn has(&self, feature: Feature) -> Tried<bool> {
        let trial = || self.mount.try_feature(feature, self.dir()?).map_err(cannot_write);
        self.mount.knows(feature).map_or_else(trial, Ok)
    }

    fn keeps(&self, feature: Feature, what: &str) -> Tried {
        Ok(yes_or(self.has(feature)?, format!("{} keeps no {what}", self.sides.to.kind())))
    }

    pub fn owners(&self) -> Tried {
        if !sys::is_root() {
            return Ok(Finding::no("only root can give a file away, so every copy is yours")
                .cured_by("run as root"));
        }
        Ok(match (self.has(Feature::Owners)?, self.mount.filesystem.is_posix()) {
            (false, true) => Finding::no("the server does not let root give files away")
                .cured_by("turn root squashing off for this client"),
            (has, _) => yes_or(has, format!("{} keeps no owners", self.sides.to.kind())),
        })
    }

    pub fn modes(&self) -> Tried {
        self.keeps(Feature::Modes, "modes")
    }

    /// ACLs are not translated, so the destination needs the kind that the source has.
    pub fn acls(&self) -> Tried {
        let ask = |name| Inode::Open(self.sides.from.dir.fd()).xattr(name).map(drop);
        // ZFS shows no ACL that only restates the mode, but then refuses the POSIX kind outright.
        let has_zfs_kind = || match ask(ZFS_ACL) {
            Err(Errno::NODATA) => ask(ACCESS_ACL) == Err(Errno::OPNOTSUPP),
            shown => shown.is_ok(),
        };
        if ask(NFS4_ACL).is_ok() {
            self.keeps(Feature::Nfs4Acls, "NFSv4 ACLs, which is the source's kind")
        } else if has_zfs_kind() {
            self.keeps(Feature::ZfsAcls, "NFSv4 ACLs in the encoding of ZFS")
        } else {
            self.keeps(Feature::Acls, "POSIX ACLs")
        }
    }

    pub fn xattrs(&self) -> Tried {
        if !self.has(Feature::UserXattrs)? {
            return self.keeps(Feature::UserXattrs, "extended attributes");
        }
        let mut lacking = Vec::new();
        for (feature, names) in
            [(Feature::TrustedXattrs, "trusted.*"), (Feature::SecurityXattrs, "security.*")]
        {
            if !self.has(feature)? {
                lacking.push(names);
            }
        }
        Ok(Finding::yes_except(&lacking))
    }

    pub fn hard_links(&self) -> Tried {
        if !self.has(Feature::HardLinks)? {
            return self.keeps(Feature::HardLinks, "hard links, so each name needs its own copy");
        }
        let hidden = "but this mount shows them as separate files";
        let cause = (!self.has(Feature::VisibleLinks)?).then(|| hidden.into());
        Ok(Finding { cause, ..Finding::yes() })
    }

    pub fn symlinks(&self) -> Tried {
        self.keeps(Feature::Symlinks, "symbolic links")
    }

    pub fn case(&self) -> Tried {
        let dir = self.dir()?;
        let spelling = |name, other| self.mount.spelling(dir, name, other).map_err(cannot_write);
        Ok(match spelling(c"Case", c"cASE")? {
            Spelling::Folded => Finding::no("names that differ only in case are one name"),
            Spelling::Rewritten => Finding::no("the case of a name is not kept"),
            // An e with an acute accent, as one character and as two.
            Spelling::Distinct => match spelling(c"\u{e9}", c"e\u{301}") {
                Ok(Spelling::Folded | Spelling::Rewritten) => {
                    Finding::yes_except(&["names that differ only in Unicode normalization"])
                }
                _ => Finding::yes(),
            },
        })
    }

    pub fn times(&self) -> Tried {
        let dir = self.dir()?;
        let Some(step) = self.mount.time_step(dir).map_err(cannot_write)? else {
            return self.keeps(Feature::Times, "times of modification");
        };
        let is_altered = |&(seconds, _): &(i64, &str)| {
            self.mount.altered_time(Timestamp { seconds, nanos: 0 }, dir).is_some()
        };
        let mut lacking: Vec<_> =
            FAR_TIMES.into_iter().filter(is_altered).map(|(_, words)| words).collect();
        if lacking.contains(&FAR_TIMES[1].1) {
            lacking.retain(|&words| words != FAR_TIMES[0].1);
        }
        if !self.has(Feature::DirectoryTimes)? {
            lacking.push("for directories");
        }
        let exact = Finding::yes_except(&lacking);
        // Within one filesystem the source's times are already rounded, so none is lost.
        if step == 1 || self.sides.is_one_filesystem() {
            return Ok(exact);
        }
        let limits = exact.cause.map(|limits| format!(", {limits}")).unwrap_or_default();
        Ok(Finding::no(format!("kept in steps of {:?}{limits}", Duration::from_nanos(step as u64))))
    }

    pub fn atomic(&self) -> Tried {
        let to = self.sides.to;
        if sys::is_append_only(to.dir.fd(), c"") {
            return Ok(Finding::no("the directory is append-only, so files are written in place")
                .cured_by("chattr -a the destination"));
        }
        if !self.has(Feature::Rename)? {
            let cause = format!("{} cannot rename, so files are written in place", to.kind());
            return Ok(Finding::no(cause));
        }
        Ok(match self.has(Feature::DirectoryRename)? {
            true => Finding::yes(),
            false => Finding::yes_except(&["for a directory that is moved there"]),
        })
    }
}
