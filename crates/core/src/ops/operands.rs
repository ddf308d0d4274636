//! The pairs of paths that a copy or a move is given, and whether their order matters.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::dir::{LocalEntry, c_path};
use crate::engine::Engine;
use crate::entry::split_last;
use crate::error::{Cause, Error, Operation, Result};
use crate::names::folded_hash;
use crate::storage::Spelling;
use crate::sys::Errno;

#[derive(Clone)]
pub(super) struct Operand {
    pub source: CString,
    pub destination: CString,
    /// The name that `destination` is staged for.
    pub final_name: Option<CString>,
    /// The backup name for the entry that now has `final_name`.
    pub backup: Option<CString>,
    /// Earlier operands' names in the same directory that some filesystem takes for this one's.
    look_alikes: Vec<CString>,
}

impl Operand {
    pub fn new(source: CString, destination: CString) -> Self {
        Self { source, destination, final_name: None, backup: None, look_alikes: Vec::new() }
    }

    pub fn from_pairs(
        engine: &Engine<'_>,
        pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
    ) -> Vec<Self> {
        let mut spellings: HashMap<_, Vec<CString>> = HashMap::new();
        let operands = pairs.into_iter().map(|(source, destination)| {
            let source = c_path(source.as_ref(), Operation::Stat)?;
            let mut operand = Self::new(source, c_path(destination.as_ref(), Operation::Create)?);
            let (holder, name) = split_last(operand.destination.as_bytes());
            let earlier = spellings.entry((folded_hash(holder), folded_hash(name))).or_default();
            let name = CString::new(name).unwrap_or_default();
            operand.look_alikes = earlier.iter().filter(|other| **other != name).cloned().collect();
            if operand.look_alikes.len() == earlier.len() {
                earlier.push(name);
            }
            Ok(operand)
        });
        operands
            .filter_map(|operand| operand.map_err(|error| engine.run.fail(error)).ok())
            .collect()
    }

    /// Whether the outcome depends on the order of these operands.
    pub fn collide(operands: &[Self]) -> bool {
        let merges = |operand: &Self| split_last(operand.destination.as_bytes()).1 == b".";
        operands.len() > 1
            && (operands.iter().any(|operand| merges(operand) || !operand.look_alikes.is_empty())
                || any_nested(operands.iter().flat_map(|o| [&o.source, &o.destination])))
    }

    /// Refuses to replace a destination that is an earlier operand's, under another spelling.
    pub fn check_not_folded(&self, engine: &Engine<'_>) -> Result<()> {
        let [source, destination] =
            [&self.source, &self.destination].map(|it| engine.dirs.working().entry(it));
        let name = CString::new(destination.file_name().as_bytes()).unwrap_or_default();
        let folds = |earlier: &&CString| folds(engine, destination, earlier, &name);
        match self.look_alikes.iter().find(folds) {
            Some(earlier) => {
                Err(folded_error(source.error_to(destination, Operation::Copy, FOLDED), earlier))
            }
            None => Ok(()),
        }
    }
}

/// Why the second of two names that fold together is refused.
pub(super) const FOLDED: Cause = Cause::Invalid("the destination takes two names for one");

pub(super) fn folded_error(error: Error, other: &CStr) -> Error {
    error.with_detail(format!("the other is {}", other.to_string_lossy()))
}

/// Whether the directory that holds `entry` takes these two names for one.
pub(super) fn folds(engine: &Engine<'_>, entry: LocalEntry<'_>, name: &CStr, other: &CStr) -> bool {
    let holder = engine.dirs.holder_of(entry);
    holder.is_ok_and(|holder| holder.spelling(name, other) != Spelling::Distinct)
}

/// Makes the names of these operands durable, and whatever else the flusher has deferred.
/// Returns whether that worked.
pub(super) fn flush_names<'a>(engine: &Engine<'_>, names: impl Iterator<Item = &'a CStr>) -> bool {
    let Engine { run, dirs, flusher, .. } = engine;
    let mut parents = HashSet::new();
    let mut last = None;
    let mut flushed = Ok(());
    for name in names.filter(|name| parents.insert(split_last(name.to_bytes()).0)) {
        let entry = *last.insert(dirs.working().entry(name));
        flushed = flushed.and_then(|()| match flusher.flush_parent(&run.mounts, entry) {
            // Nothing was copied there, and that has been reported.
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            result => result.map_err(|errno| entry.error(Operation::Flush, errno)),
        });
    }
    if let Some(entry) = last {
        flushed =
            flushed.and(flusher.finish().map_err(|errno| entry.error(Operation::Flush, errno)));
    }
    flushed.map_err(|error| run.fail(error)).is_ok()
}

/// Whether one path names another or something below it, so that their order matters.
pub(super) fn any_nested<'a>(paths: impl IntoIterator<Item = &'a CString>) -> bool {
    let paths = paths.into_iter().map(|path| Path::new(OsStr::from_bytes(path.as_bytes())));
    let paths: Vec<_> = paths.map(|path| path.strip_prefix(".").unwrap_or(path)).collect();
    let distinct: HashSet<_> = paths.iter().copied().collect();
    distinct.len() < paths.len()
        || paths.iter().any(|path| path.ancestors().skip(1).any(|above| distinct.contains(above)))
}
