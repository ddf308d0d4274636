//! The hidden name under which an entry is made before it gets its own.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use super::Target;
use crate::dir::{Guard, LocalEntry};
use crate::error::{Operation, Result};
use crate::metadata::Metadata;
use crate::names::{random_digits, staged_name};
use crate::sys::Errno;

pub(crate) struct Staged<'a> {
    pub target: Target<'a>,
    name: CString,
}

impl<'a> Staged<'a> {
    /// A name that no other run uses, so that none can put this one's work in place too early.
    pub fn unique(target: Target<'a>, mark: char) -> Self {
        Self::with_suffix(target, mark, &random_digits())
    }

    pub fn with_suffix(target: Target<'a>, mark: char, suffix: &str) -> Self {
        let name = staged_name(mark, target.entry.file_name().as_bytes(), suffix);
        Self { target, name: target.entry.sibling(name.as_bytes()).unwrap_or_default() }
    }

    /// The staged entry, which errors call by its final name.
    pub fn entry(&self) -> LocalEntry<'_> {
        let destination = self.target.entry;
        LocalEntry { name: &self.name, final_name: Some(destination.name), ..destination }
    }

    /// Gives the entry, a copy of `source`, its final name. Unless it `replaces` another, that must
    /// be free: of two names that the destination takes for one, the second would replace the first.
    pub fn put_in_place(&self, source: &Metadata, replaces: bool) -> Result<()> {
        let Target { entry: destination, dir } = self.target;
        let is_distinct = dir.is_some_and(|dir| dir.names_stay_distinct());
        let guard = if is_distinct { Guard::None } else { Guard::Look };
        let renamed = match replaces {
            true => self.entry().rename(source, destination),
            false => self.entry().rename_to_free_name(source, destination, guard),
        };
        renamed.map_err(|errno| match destination.error(Operation::Create, errno) {
            error if errno == Errno::EXIST => {
                error.with_detail("it has just appeared, or the destination ignores case")
            }
            error => error,
        })
    }

    /// This follows a failure that is being reported, and the next run removes what it cannot.
    pub fn discard(&self) {
        let _ = self.entry().unlink();
    }
}
