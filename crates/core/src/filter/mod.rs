//! Which entries of a tree a job takes: rules that match patterns, and lists of paths.

mod index;
mod pattern;
mod selection;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use index::Index;
use pattern::Pattern;
pub(crate) use selection::Scope;
pub use selection::Selection;

use crate::error::{Cause, Error, Operation};

/// Rules that include and exclude entries, with the patterns of rsync.
///
/// The first rule that matches an entry decides, and one that none matches is included. A
/// directory that is excluded is not entered.
///
/// ```
/// use offcopy_core::Filter;
///
/// let filter = Filter::new().include("keep.o")?.exclude("*.o")?.exclude("/build/")?;
/// assert!(filter.includes("src/keep.o", false) && filter.includes("src/build", true));
/// assert!(!filter.includes("src/main.o", false) && !filter.includes("build", true));
/// # Ok::<(), offcopy_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    /// Each pattern, and whether it includes.
    rules: Vec<(Pattern, bool)>,
    /// Built at the first use, when all rules are there.
    index: OnceLock<Index>,
}

impl Filter {
    /// A filter that includes everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule that excludes what `pattern` matches.
    ///
    /// As in rsync, a pattern that starts with `+ ` or `- ` includes or excludes whatever the
    /// method, and `!` drops the rules so far.
    pub fn exclude(self, pattern: impl AsRef<OsStr>) -> Result<Self, Error> {
        self.with_rule(pattern.as_ref(), false)
    }

    /// Adds a rule that includes what `pattern` matches. See [`Self::exclude`].
    pub fn include(self, pattern: impl AsRef<OsStr>) -> Result<Self, Error> {
        self.with_rule(pattern.as_ref(), true)
    }

    fn with_rule(mut self, rule: &OsStr, includes: bool) -> Result<Self, Error> {
        let (pattern, includes) = match rule.as_bytes() {
            b"" => return Ok(self),
            b"!" => return Ok(Self::new()),
            [b'+', b' ', pattern @ ..] => (pattern, true),
            [b'-', b' ', pattern @ ..] => (pattern, false),
            pattern => (pattern, includes),
        };
        let invalid = |why| Error::new(Operation::Match, rule, Cause::Invalid(why));
        self.rules.push((Pattern::parse(pattern).map_err(invalid)?, includes));
        self.index.take();
        Ok(self)
    }

    /// Whether the rules include this path, which is relative to the top of the tree. Its
    /// ancestors are not considered.
    pub fn includes(&self, path: impl AsRef<Path>, is_directory: bool) -> bool {
        let path = path.as_ref().as_os_str().as_bytes();
        let patterns = || self.rules.iter().map(|(pattern, _)| pattern);
        let index = self.index.get_or_init(|| Index::new(patterns()));
        let first = index.first(path, |rule| self.rules[rule].0.matches(path, is_directory));
        first.is_none_or(|rule| self.rules[rule].1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }
}
