//! One mount, and what it can be trusted for.
//!
//! An ordinary disk is known by its type and costs no trial. Other storage is tried once, when an
//! answer is first needed, on a scratch file in a directory that the caller names.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};

use super::Filesystem;
use super::trials::{self, Basics, Spelling};
use crate::feature::Feature;
use crate::lock::lock;
use crate::metadata::Timestamp;
use crate::sys::{self, MountInfo};

/// The seconds that any filesystem can hold: from FAT's 1980 to the end of 32 bits in 2038.
const SAFE_SECONDS: RangeInclusive<i64> = 315_705_600..=i32::MAX as i64;
/// The most times outside that range whose fate is remembered.
const MOST_TIMES: usize = 4096;
/// A trial makes no more links than this, which is past the limit of NTFS.
const MOST_LINKS_TRIED: u64 = 1100;

pub(crate) struct Mount {
    pub filesystem: Filesystem,
    /// Its line in the mount table. That is not read for ordinary disks, whose options do not matter.
    pub info: Option<MountInfo>,
    /// Whether `RENAME_NOREPLACE` has been refused, as NFS, CephFS and Lustre do.
    pub lacks_no_replace: AtomicBool,
    features: [OnceLock<bool>; Feature::COUNT],
    basics: OnceLock<Basics>,
    /// Locked during every trial. Each restores its directory's times, so two must not overlap.
    trials: Mutex<Limits>,
}

/// The limits that trials have met so far.
struct Limits {
    /// The seconds that are known to be kept.
    kept: RangeInclusive<i64>,
    /// For seconds that were tried and not kept, the time that the mount stored instead.
    altered: HashMap<i64, Timestamp>,
    /// How many names a file is known to be able to have, and whether that is the limit.
    links: (u64, bool),
}

impl Mount {
    pub(super) fn of(fd: BorrowedFd<'_>) -> Self {
        let filesystem = Filesystem::of(fd);
        Self::new(filesystem, filesystem.is_remote().then(|| sys::mount_of(fd)).flatten())
    }

    /// A mount that could not be looked at, and so is trusted for nothing.
    pub fn unknown() -> Self {
        Self::new(Filesystem::Unknown, None)
    }

    pub(super) fn new(filesystem: Filesystem, info: Option<MountInfo>) -> Self {
        let start = if filesystem.is_posix() { 0 } else { *SAFE_SECONDS.start() };
        let times = Limits {
            kept: start..=*SAFE_SECONDS.end(),
            altered: HashMap::new(),
            links: (1, false),
        };
        let (lacks_no_replace, features, basics) = Default::default();
        Self { filesystem, info, lacks_no_replace, features, basics, trials: times.into() }
    }

    /// The first character of a staged name. Samba marks a file that is made under a dot name as
    /// hidden, and the mark outlasts the rename.
    pub fn staging_mark(&self, dir: BorrowedFd<'_>) -> char {
        let hides = match self.filesystem {
            Filesystem::Smb => true,
            filesystem if filesystem.is_posix() => false,
            _ => self.basics(dir).is_ok_and(|basics| basics.hides_dot_files),
        };
        if hides { '_' } else { '.' }
    }

    fn is_known_to_have(&self, feature: Feature) -> bool {
        use Feature::*;
        match feature {
            UserXattrs | TrustedXattrs | SecurityXattrs | Labels | Acls | Nfs4Acls | ZfsAcls => {
                false
            }
            // A server may squash every user into one.
            Owners => self.filesystem.is_ordinary(),
            ManyLinks => true,
            _ => self.filesystem.is_posix(),
        }
    }

    /// No trial can tell this: rclone shows a directory's new time for as long as it has it cached.
    fn is_known_to_lack(&self, feature: Feature) -> bool {
        feature == Feature::DirectoryTimes
            && self.info.as_ref().is_some_and(|info| info.kind == "fuse.rclone")
    }

    /// Whether the mount has `feature`, if that takes no trial.
    pub fn knows(&self, feature: Feature) -> Option<bool> {
        self.is_known_to_have(feature)
            .then_some(true)
            .or(self.features[feature as usize].get().copied())
    }

    /// Whether `time` is within the range of every filesystem.
    pub fn holds_anywhere(time: Timestamp) -> bool {
        SAFE_SECONDS.contains(&time.seconds)
    }

    /// Whether the mount has `feature`, tried in `dir` if need be. If no trial can be made there
    /// the answer is yes, so that the work itself meets the obstacle and reports it.
    pub fn has(&self, feature: Feature, dir: BorrowedFd<'_>) -> bool {
        self.try_feature(feature, dir).unwrap_or(true)
    }

    /// Like [`Self::has`], but fails if no trial can be made.
    pub fn try_feature(&self, feature: Feature, dir: BorrowedFd<'_>) -> sys::Result<bool> {
        match feature {
            _ if self.is_known_to_have(feature) => Ok(true),
            _ if self.is_known_to_lack(feature) => Ok(false),
            Feature::Owners => Ok(self.basics(dir)?.owners),
            Feature::Modes => Ok(self.basics(dir)?.modes),
            Feature::Rename => Ok(self.basics(dir)?.renames),
            Feature::Times => Ok(self.time_step(dir)?.is_some()),
            Feature::ExactTimes => Ok(self.time_step(dir)? == Some(1)),
            _ => self.once(&self.features[feature as usize], || trials::has(feature, dir)),
        }
    }

    /// The step in which times are kept, in nanoseconds, or `None` if they cannot be set.
    pub fn time_step(&self, dir: BorrowedFd<'_>) -> sys::Result<Option<i128>> {
        Ok(self.basics(dir)?.time_step)
    }

    fn basics(&self, dir: BorrowedFd<'_>) -> sys::Result<Basics> {
        self.once(&self.basics, || trials::basics(dir))
    }

    /// Whether one file can have this many names.
    pub fn allows_links(&self, names: u64, dir: BorrowedFd<'_>) -> bool {
        if let Some(most) = self.filesystem.most_links() {
            return names <= most;
        }
        let (wanted, (known, is_most)) =
            (names.min(MOST_LINKS_TRIED), &mut lock(&self.trials).links);
        if wanted > *known
            && !*is_most
            && let Ok(found) = trials::most_links(wanted, dir)
        {
            (*known, *is_most) = (found, found < wanted);
        }
        !*is_most || names <= *known
    }

    /// What the mount makes of a time that is outside its range, if `time` is.
    pub fn altered_time(&self, time: Timestamp, dir: BorrowedFd<'_>) -> Option<Timestamp> {
        let Limits { kept, altered, .. } = &mut *lock(&self.trials);
        if kept.contains(&time.seconds) || altered.contains_key(&time.seconds) {
            return altered.get(&time.seconds).copied();
        }
        let found = trials::kept_time(time, dir).ok()??;
        if found.seconds.abs_diff(time.seconds) <= 2 {
            *kept = time.seconds.min(*kept.start())..=time.seconds.max(*kept.end());
            return None;
        }
        if altered.len() < MOST_TIMES {
            altered.insert(time.seconds, found);
        }
        Some(found)
    }

    /// What `dir` makes of the name `other` once it holds `name`. Folding can differ between the
    /// directories of one mount and between names, so this is not remembered.
    pub fn spelling(
        &self,
        dir: BorrowedFd<'_>,
        name: &CStr,
        other: &CStr,
    ) -> sys::Result<Spelling> {
        self.alone(|| trials::spelling(dir, name, other))
    }

    /// Runs a trial while no other runs on this mount.
    pub fn alone<T>(&self, trial: impl FnOnce() -> T) -> T {
        let _no_other_trial = lock(&self.trials);
        trial()
    }

    fn once<T: Copy>(
        &self,
        answer: &OnceLock<T>,
        trial: impl FnOnce() -> sys::Result<T>,
    ) -> sys::Result<T> {
        let run = || trial().map(|found| *answer.get_or_init(|| found));
        let known = || answer.get().copied().map(Ok);
        known().unwrap_or_else(|| self.alone(|| known().unwrap_or_else(run)))
    }
}
