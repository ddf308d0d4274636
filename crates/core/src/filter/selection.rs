//! A list of paths in a tree, as a walk needs it: the listed names directory by directory.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Operation};
use crate::listing::Listing;

/// Ends a path that asks for a directory's contents. No name can start with it.
const CONTENTS: u8 = b'/';
/// No filesystem has longer names.
const LONGEST_NAME: usize = 4096;

/// The paths of a tree that a job is limited to, with the directories that lead to them.
///
/// As with rsync's `--files-from`, a directory stands for itself alone, or with a slash after it
/// for the entries directly in it too.
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    /// Sorted, with a NUL after each component, so that a directory's descendants lie together.
    paths: Arc<Vec<Box<[u8]>>>,
    recursive: bool,
}

impl Selection {
    /// Takes paths relative to the top of the tree. A leading slash is ignored, and `..` refused.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let paths = paths.into_iter().filter(|path| !path.as_ref().as_os_str().is_empty());
        let mut paths = paths.map(|path| pack(path.as_ref())).collect::<Result<Vec<_>, _>>()?;
        paths.sort_unstable();
        Ok(Self { paths: Arc::new(paths), recursive: false })
    }

    /// Makes a directory stand for everything below it.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// The paths, each with whether anything in it is taken if it is a directory.
    pub(crate) fn paths(&self) -> impl ExactSizeIterator<Item = (PathBuf, bool)> {
        self.paths.iter().map(|packed| {
            let names =
                packed.split(|&byte| byte == 0).filter(|name| !matches!(name, [] | [CONTENTS]));
            (
                names.map(OsStr::from_bytes).collect(),
                self.recursive || packed.ends_with(&[CONTENTS]),
            )
        })
    }

    /// Whether a path has a slash after it.
    pub(crate) fn lists_contents(&self) -> bool {
        self.paths.iter().any(|path| path.ends_with(&[CONTENTS]))
    }

    /// A hash that is equal for equal lists. `None` for one that takes the top's contents.
    pub(crate) fn hash(&self) -> Option<u64> {
        let add = |sum, path: &[u8]| crate::names::hash(path).wrapping_add(sum);
        (!self.top().takes_all_names()).then(|| self.paths.iter().fold(0, |sum, it| add(sum, it)))
    }

    pub(crate) fn top(&self) -> Scope {
        self.scope(0..self.paths.len(), 0)
    }

    /// The scope of an entry of a directory that has the scope `within`.
    pub(crate) fn below(&self, within: &Scope, name: &CStr) -> Scope {
        if within.reach == Reach::Everything && !within.leads_on {
            return Scope::EVERYTHING;
        }
        let name = name.to_bytes_with_nul();
        let paths = &self.paths[within.paths.clone()];
        let before = paths.partition_point(|path| &path[within.prefix..] < name);
        let count = paths[before..].partition_point(|path| path[within.prefix..].starts_with(name));
        let start = within.paths.start + before;
        let scope = self.scope(start..start + count, within.prefix + name.len());
        match within.reach {
            Reach::Everything => Scope { reach: Reach::Everything, ..scope },
            _ => scope,
        }
    }

    fn scope(&self, paths: Range<usize>, prefix: usize) -> Scope {
        let own = &self.paths[paths.clone()];
        let has = |rest: &[u8]| own.binary_search_by(|path| path[prefix..].cmp(rest)).is_ok();
        let reach = match has(&[CONTENTS]) {
            contents if self.recursive && (contents || has(&[])) => Reach::Everything,
            true => Reach::Contents,
            false => Reach::Listed,
        };
        let leads_on = own.last().is_some_and(|path| path.len() > prefix);
        Scope { paths, prefix, reach, leads_on }
    }

    /// The names that the list has in a directory.
    pub(crate) fn names(&self, within: &Scope) -> Listing {
        let mut names = Listing::default();
        let mut last = None;
        for path in &self.paths[within.paths.clone()] {
            if let Ok(name) = CStr::from_bytes_until_nul(&path[within.prefix..])
                && last.replace(name) != Some(name)
            {
                names.push(name, None);
            }
        }
        names
    }
}

fn pack(path: &Path) -> Result<Box<[u8]>, Error> {
    let text = path.as_os_str().as_bytes();
    let invalid = |why| Err(Error::new(Operation::Select, path, Cause::Invalid(why)));
    let mut packed = Vec::with_capacity(text.len() + 1);
    let mut wants_contents = false;
    for name in text.split(|&byte| byte == b'/') {
        wants_contents = matches!(name, b"" | b".");
        match name {
            b".." => return invalid("'..' could lead out of the tree"),
            _ if name.contains(&0) => return invalid("it holds a NUL byte"),
            _ if name.len() > LONGEST_NAME => return invalid("a name in it is too long"),
            _ if wants_contents => {}
            _ => packed.extend(name.iter().chain(&[0])),
        }
    }
    packed.extend(wants_contents.then_some(CONTENTS));
    Ok(packed.into())
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Reach {
    Listed,
    Contents,
    Everything,
}

/// What a selection takes below one entry.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    paths: Range<usize>,
    /// How much of each of those paths leads to this entry.
    prefix: usize,
    reach: Reach,
    leads_on: bool,
}

impl Scope {
    pub const EVERYTHING: Self =
        Self { paths: 0..0, prefix: 0, reach: Reach::Everything, leads_on: false };
    pub const NOTHING: Self = Self { reach: Reach::Listed, ..Self::EVERYTHING };

    /// Whether all the entries directly in the directory are taken.
    pub fn takes_all_names(&self) -> bool {
        self.reach != Reach::Listed
    }

    /// Whether everything below the directory is taken.
    pub fn takes_everything(&self) -> bool {
        self.reach == Reach::Everything
    }

    /// Whether the list has the entry, or a path below it.
    pub fn is_listed(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether the list says that the entry is a directory.
    pub fn leads_on(&self) -> bool {
        self.leads_on
    }
}
