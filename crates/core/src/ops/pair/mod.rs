//! What operations on a pair of trees share: listing both sides, and telling whether two entries
//! are alike.

mod names;
mod times;
mod xattrs;

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) use names::{Index, each, hash, list_both, list_whole, listing_order, union};
pub(super) use times::{apparent_granule, granule_of, is_same_time};
pub(super) use xattrs::Xattrs;

use crate::error::{Error, IntoCause, Operation, Result};
use crate::file::Engine;
use crate::filter::Filter;
use crate::metadata::Kind;
use crate::place::{Dir, Entry, Listing, OpenDir};
use crate::run::Run;
use crate::sys;
use crate::tree::Listed;

/// An entry's path from the top of its tree. The top itself is `.`, or its name if it is a file.
pub(super) fn relative_path(entry: Entry<'_>) -> PathBuf {
    if entry.depth() == 0 {
        return entry.file_name().into();
    }
    let lineage = entry.parent.dir.lineage().take(entry.depth() - 1).map(|dir| dir.name());
    let own = Some(entry.name).filter(|name| !name.is_empty());
    let names: Vec<_> = own.into_iter().chain(lineage).collect();
    match names.is_empty() {
        true => ".".into(),
        false => names.iter().rev().map(|name| OsStr::from_bytes(name.to_bytes())).collect(),
    }
}

impl Filter {
    pub(super) fn takes(&self, entry: Entry<'_>, kind: Kind) -> bool {
        self.is_empty() || self.includes(relative_path(entry), kind == Kind::Directory)
    }
}

pub(super) fn link_target(entry: Entry<'_>) -> Result<CString> {
    sys::read_link(entry.at().0, entry.name).map_err(|e| entry.error(Operation::ReadLink, e))
}

/// The descriptor of a directory that is being walked.
pub(super) fn reopen(engine: &Engine<'_>, dir: &Arc<Dir>) -> Result<OpenDir> {
    engine.dirs.get(dir).map_err(|e| Error::new(Operation::List, dir.path(), e.into_cause()))
}

/// Turns a failure to list into a report, so that the walk can go on elsewhere.
pub(super) fn settle_listing(run: &Run<'_>, names: Result<Listing>) -> Listed {
    match names {
        Ok(names) => Listed { names, ..Listed::default() },
        Err(error) => Listed { failed: run.fail(error), ..Listed::default() },
    }
}
