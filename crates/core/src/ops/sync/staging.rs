//! The hidden names under which entries are made before they get their own.
//!
//! A name is `.offcopy-sync1-`, the hash of the name that it is for, a dot and a suffix: `part`
//! and `record` for a file that can be resumed, and otherwise random digits. The `1` is the
//! version of this form. Such names are never copied from a source.

use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;

use crate::error::{Operation, Result};
use crate::ops::pair::hash;
use crate::place::{Entry, Guard, rename_to_free_name};
use crate::sys::{self, Errno, RenameFlags};

const PREFIX: &str = ".offcopy-sync1-";
pub(super) const PART: &str = "part";
pub(super) const RECORD: &str = "record";

/// What stands for an entry in the names that are staged for it.
pub(super) fn owner(entry: Entry<'_>) -> u64 {
    hash(entry.file_name().as_bytes())
}

/// The [`owner`] of a staged name, or `None` for any other name.
pub(super) fn owner_of(name: &CStr) -> Option<u64> {
    let rest = name.to_bytes().strip_prefix(PREFIX.as_bytes())?;
    let (owner, suffix) = std::str::from_utf8(rest).ok()?.split_once('.')?;
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
    let is_staged = is_hash(owner) && (is_hash(suffix) || [PART, RECORD].contains(&suffix));
    u64::from_str_radix(owner, 16).ok().filter(|_| is_staged)
}

pub(super) fn is_for_resuming(staged: &CStr) -> bool {
    [PART, RECORD].iter().any(|suffix| staged.to_bytes().ends_with(suffix.as_bytes()))
}

/// A hidden name beside an entry.
pub(super) struct Staged<'a> {
    pub destination: Entry<'a>,
    name: CString,
}

impl<'a> Staged<'a> {
    /// A name that no other run uses, so that none can put this one's work in place too early.
    pub fn unique(destination: Entry<'a>) -> Self {
        Self::with_suffix(destination, &format!("{:016x}", RandomState::new().hash_one(0)))
    }

    pub fn with_suffix(destination: Entry<'a>, suffix: &str) -> Self {
        let name = format!("{PREFIX}{:016x}.{suffix}", owner(destination));
        Self { destination, name: destination.sibling(name.as_bytes()).unwrap_or_default() }
    }

    /// The staged entry, which errors call by its final name.
    pub fn entry(&self) -> Entry<'_> {
        Entry { name: &self.name, final_name: Some(self.destination.name), ..self.destination }
    }

    /// Gives the entry its final name. Unless `replaces`, that must be free: where two of the
    /// source's names are one name to the destination, the second would silently replace the first.
    pub fn put_in_place(&self, replaces: bool) -> Result<()> {
        let destination = self.destination;
        let renamed = match replaces {
            true => sys::rename(self.entry().at(), destination.at(), RenameFlags::empty()),
            false => rename_to_free_name(self.entry(), destination, Guard::Look),
        };
        renamed.map_err(|errno| creation_error(destination, Operation::Create, errno))
    }

    /// This follows a failure that is being reported, and the next run removes what it cannot.
    pub fn discard(&self) {
        let _ = remove(self.entry());
    }
}

pub(super) fn creation_error(entry: Entry<'_>, operation: Operation, errno: Errno) -> crate::Error {
    let error = entry.error(operation, errno);
    match errno {
        Errno::EXIST => error.with_detail("it has just appeared, or the destination ignores case"),
        _ => error,
    }
}

/// Removes anything but a directory, unless it is gone already.
pub(super) fn remove(entry: Entry<'_>) -> Result<()> {
    match sys::unlink(entry.at().0, entry.name) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(entry.error(Operation::Remove, errno)),
    }
}
