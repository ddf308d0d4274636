//! A tree that can be changed.

use std::ffi::{CStr, CString};

use super::{At, Source};
use crate::dir::{FileId, Turn};
use crate::error::Result;
use crate::feature::Feature;
use crate::file::{Attributes, Claim, Contents, Scratch};
use crate::itemized::Differences;
use crate::metadata::{Kind, Metadata, Timestamp};
use crate::storage::Spelling;

/// Who changes a destination. Only root can give a file away.
pub struct User {
    /// The effective user.
    pub uid: u32,
    /// All the groups.
    pub groups: Vec<u32>,
}

/// Whether an entry's time is what the destination makes of its source's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeMatch {
    /// It is, apart from rounding.
    Same,
    /// It is not.
    Different,
    /// The destination cannot hold the source's time, so the entry's says nothing.
    Unknown,
}

/// How a regular file is written.
#[derive(Clone, Copy, Default)]
pub struct Writing<'a> {
    /// An older version on the destination's storage, whose blocks are to be shared where equal.
    pub basis: Option<&'a dyn Contents>,
    /// The contents are themselves those of an earlier copy, and are meant to be shared.
    pub is_clone: bool,
    /// A regular file that has the name is written into, instead of replaced.
    pub in_place: bool,
    /// It is flushed before it gets its name, whatever the job says.
    pub durable: bool,
}

/// Anything but a directory, as it is to be made.
#[derive(Clone, Copy)]
pub enum NewEntry<'a> {
    /// A regular file.
    File(&'a dyn Contents, Writing<'a>),
    /// A symbolic link that holds this.
    Symlink(&'a CStr),
    /// A pipe, a socket or a device.
    Special,
}

/// What is wrong with an entry besides its data.
pub struct Flaws {
    /// Its metadata as it is.
    pub found: Metadata,
    /// Which attributes are wrong.
    pub differences: Differences,
    /// Extended attributes that its source lacks.
    pub surplus_xattrs: Vec<CString>,
}

/// What became of a directory that was to be removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// It is gone.
    Done,
    /// It holds names that its listing did not show.
    NotEmpty,
}

/// A tree that can be changed. Methods that set attributes report those failures themselves, and
/// return whether none counted.
pub trait Destination: Source {
    /// Where an entry is, for as long as later names may be linked to it.
    type Link;

    /// Who the changes are made as.
    fn user(&self) -> &User;

    /// Whether the storage at this entry, which need not exist, has `feature`.
    fn keeps(&self, at: At<'_, Self::Dir>, feature: Feature) -> bool;

    /// Whether anything in it could have two names. If not, no method for hard links is called.
    fn has_links(&self) -> bool {
        true
    }

    /// Whether one file there can have this many names.
    fn allows_links(&self, at: At<'_, Self::Dir>, names: u64) -> bool;

    /// Whether the storage there can hold `time`, if only rounded.
    fn holds_time(&self, at: At<'_, Self::Dir>, time: Timestamp) -> bool;

    /// Compares the time of an entry, whose metadata is `found`, with its source's.
    fn match_time(&self, at: At<'_, Self::Dir>, found: &Metadata, source: Timestamp) -> TimeMatch;

    /// What `dir` makes of the name `other` once it holds `name`.
    fn spelling(&self, dir: &Self::Dir, name: &CStr, other: &CStr) -> Spelling;

    /// Says that no storage could take two of the names that `dir` is to get for one.
    fn names_stay_distinct(&self, _dir: &Self::Dir) {}

    /// Opens a directory, whose metadata is `found`, to change what is in it. Fails if it is the
    /// source, or if it is to be emptied and is another mount.
    fn enter_to_change(
        &self,
        at: At<'_, Self::Dir>,
        found: &Metadata,
        to_empty: bool,
    ) -> Result<(Self::Dir, Metadata)>;

    /// Whether `dir` is on another filesystem than the directory above it.
    fn is_other_filesystem(&self, dir: &Self::Dir) -> bool;

    /// Makes a directory that will get `attributes`. Returns `None` if another run has just made it.
    fn make_directory(
        &self,
        at: At<'_, Self::Dir>,
        attributes: &Attributes,
        turn: &mut Turn<'_>,
    ) -> Result<Option<(Self::Dir, Metadata)>>;

    /// Whether `dir` has attributes of its own. The top of a bucket has none.
    fn holds_attributes(&self, _dir: &Self::Dir) -> bool {
        true
    }

    /// Whether `dir` is new, or names in it have been changed.
    fn has_changed(&self, dir: &Self::Dir) -> bool;

    /// Gives a directory whose contents are finished the attributes that it lacks: all if it is new,
    /// its times if its names have changed, and those that `flaws` names.
    fn finish_directory(
        &self,
        dir: &Self::Dir,
        attributes: &Attributes,
        flaws: Option<&Flaws>,
    ) -> Result<bool>;

    /// Makes an entry whole, and then gives it its name, in place of `existing`.
    fn put(
        &self,
        to: (At<'_, Self::Dir>, Option<&Metadata>),
        new: (NewEntry<'_>, &Attributes),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool>;

    /// Corrects the attributes of anything but a directory.
    fn set_attributes(
        &self,
        at: At<'_, Self::Dir>,
        attributes: &Attributes,
        flaws: &Flaws,
    ) -> Result<bool>;

    /// Claims a file of the source, and waits if another of its names is being synced.
    fn claim(&self, id: &FileId) -> Result<Claim<'_, Self::Link>>;

    /// Where an entry is.
    fn locate(&self, at: At<'_, Self::Dir>) -> Self::Link;

    /// Runs `work` on the entry that was located.
    fn at_link<T>(
        &self,
        link: &Self::Link,
        work: impl FnOnce(At<'_, Self::Dir>) -> Result<T>,
    ) -> Result<T>;

    /// Gives the entry `first` a further name, in place of `existing`.
    fn link(
        &self,
        first: (At<'_, Self::Dir>, &Metadata),
        to: (At<'_, Self::Dir>, Option<&Metadata>),
    ) -> Result<()>;

    /// Makes a regular file, or with the empty name the directory, durable by the time that
    /// [`Self::finish_flushing`] returns.
    fn flush(&self, at: At<'_, Self::Dir>) -> Result<()>;

    /// Waits for all that [`Self::flush`] was asked, and makes the operand's own name durable.
    fn finish_flushing(&self) -> Result<()>;

    /// Whether another run is at work on this tree, so that staged entries may be its own.
    fn has_company(&self) -> bool {
        false
    }

    /// Renames an entry to `name` in its directory.
    fn rename(&self, at: At<'_, Self::Dir>, found: &Metadata, name: &[u8]) -> Result<()>;

    /// Removes an entry, or an empty directory. One that is gone already is no failure.
    fn remove(&self, at: At<'_, Self::Dir>, kind: Kind, turn: &mut Turn<'_>) -> Result<Removal>;
}
