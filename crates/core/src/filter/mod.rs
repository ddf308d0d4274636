//! Which entries of a tree a job takes: rules that match patterns, and lists of paths.

mod index;
mod lines;
mod pattern;
mod rule;
mod rules;
mod selection;

use std::cell::LazyCell;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use lines::{decode, entries};
use rule::{Match, Merge, Modifiers, Rule};
pub(crate) use rules::{Candidate, DirRules, ReadRules, Side, from_root};
use rules::{Rules, Slot};
pub(crate) use selection::Scope;
pub use selection::Selection;

use crate::error::{Cause, Error, Operation};

/// A file that merges itself, or many files that merge each other, end here.
const MOST_MERGED_FILES: u32 = 256;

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
    rules: Rules,
    xattr_rules: Vec<Match>,
    has_dir_merges: bool,
    has_absolute_rules: bool,
}

type ReadFile<'a> = &'a mut dyn FnMut(&Path) -> io::Result<Vec<u8>>;

fn invalid(rule: &OsStr, why: &'static str) -> Error {
    Error::new(Operation::Match, rule, Cause::Invalid(why))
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
        self.with_pattern(pattern.as_ref(), false)
    }

    /// Adds a rule that includes what `pattern` matches. See [`Self::exclude`].
    pub fn include(self, pattern: impl AsRef<OsStr>) -> Result<Self, Error> {
        self.with_pattern(pattern.as_ref(), true)
    }

    /// Adds a rule in the syntax of rsync's `--filter`, such as `protect *.log`, `merge FILE` or
    /// `dir-merge .rules`. `read` gives the contents of a file that is merged now.
    ///
    /// ```
    /// use offcopy_core::Filter;
    ///
    /// let filter = Filter::new().rule("hide *.o", |path| std::fs::read(path))?;
    /// assert!(!filter.includes("main.o", false));
    /// # Ok::<(), offcopy_core::Error>(())
    /// ```
    pub fn rule(
        mut self,
        rule: impl AsRef<OsStr>,
        mut read: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Self, Error> {
        let (text, mut files_left) = (rule.as_ref(), MOST_MERGED_FILES);
        if !text.is_empty() {
            let parsed = Rule::parse(text.as_bytes(), Modifiers::default());
            self.add(parsed.map_err(|why| invalid(text, why))?, &mut read, &mut files_left)?;
        }
        Ok(self)
    }

    fn with_pattern(mut self, rule: &OsStr, includes: bool) -> Result<Self, Error> {
        let (pattern, includes) = match rule.as_bytes() {
            b"" => return Ok(self),
            b"!" => return Ok(Self::new()),
            [b'+', b' ', pattern @ ..] => (pattern, true),
            [b'-', b' ', pattern @ ..] => (pattern, false),
            pattern => (pattern, includes),
        };
        let parsed = Rule::matching(pattern, includes, Modifiers::default());
        self.add(parsed.map_err(|why| invalid(rule, why))?, &mut |_| Ok(Vec::new()), &mut 0)?;
        Ok(self)
    }

    fn add(&mut self, rule: Rule, read: ReadFile<'_>, files_left: &mut u32) -> Result<(), Error> {
        if let Rule::Merge(merge) | Rule::DirMerge(merge) = &rule
            && merge.excludes_itself
        {
            *self = std::mem::take(self).exclude(OsStr::from_bytes(merge.name()))?;
        }
        match rule {
            Rule::Clear => *self = Self::new(),
            Rule::Match(rule) if rule.modifiers.xattr => self.xattr_rules.push(rule),
            Rule::Match(rule) => {
                self.has_absolute_rules |= rule.modifiers.absolute;
                self.rules.push(Slot::Match(rule));
            }
            Rule::Merge(merge) => return self.merge(&merge, read, files_left),
            Rule::DirMerge(merge) => {
                self.rules.push(Slot::DirMerge(merge));
                self.has_dir_merges = true;
            }
        }
        Ok(())
    }

    fn merge(
        &mut self,
        merge: &Merge,
        read: ReadFile<'_>,
        files_left: &mut u32,
    ) -> Result<(), Error> {
        let path = Path::new(OsStr::from_bytes(merge.file.as_bytes()));
        let failed = |cause| Error::new(Operation::ReadRules, path, cause);
        let too_many =
            || failed(Cause::Invalid("over 256 files are merged; does one merge itself?"));
        *files_left = files_left.checked_sub(1).ok_or_else(too_many)?;
        let text = read(path).and_then(|saved| decode(&saved, false)).map_err(|error| {
            failed(
                error.raw_os_error().map_or_else(|| Cause::Refused(error.to_string()), Cause::Os),
            )
        })?;
        entries(&text, false).try_for_each(|line| {
            let invalid = |why| failed(Cause::Invalid(why)).with_detail(line.to_string_lossy());
            self.add(merge.parse_line(line.as_bytes()).map_err(invalid)?, read, files_left)
        })
    }

    /// Whether the rules include this path of the source, which is relative to the top of the
    /// tree. Its ancestors are not considered, nor rules that need the tree itself: those in its
    /// directories, and those for absolute paths.
    pub fn includes(&self, path: impl AsRef<Path>, is_directory: bool) -> bool {
        let path = path.as_ref().as_os_str().as_bytes();
        let absolute = LazyCell::new(&Vec::new as _);
        let candidate = Candidate { path, absolute, is_directory, side: Side::Sending };
        self.passes(&candidate, &DirRules::default())
    }

    /// Whether it has rules that the directories of a tree hold, in files.
    #[doc(hidden)]
    pub fn reads_directories(&self) -> bool {
        self.has_dir_merges
    }

    /// Whether a path from the top of the tree is not enough to apply it.
    pub(crate) fn needs_tree(&self) -> bool {
        self.has_dir_merges || self.has_absolute_rules
    }

    pub(crate) fn passes(&self, candidate: &Candidate<'_>, held: &DirRules) -> bool {
        self.rules.decide(candidate, candidate.path, held).unwrap_or(true)
    }

    pub(crate) fn includes_xattr(&self, name: &CStr) -> bool {
        let matches =
            |rule: &&Match| rule.pattern.matches(name.to_bytes(), false) != rule.modifiers.negated;
        self.xattr_rules.iter().find(matches).is_none_or(|rule| rule.includes)
    }

    /// The rules that hold in a directory, whose path and its slash are `length` bytes. `above`
    /// are those of its parent. With `is_above`, only rules that look above the tree apply.
    pub(crate) fn rules_in(
        &self,
        above: DirRules,
        (length, is_above): (usize, bool),
        read: ReadRules<'_>,
    ) -> Result<DirRules, Error> {
        self.rules.read_inside(above, (length, is_above), read)
    }

    /// The rules that these tops of a tree get from the directories above them.
    pub(crate) fn rules_above(
        &self,
        tops: &[std::path::PathBuf],
        read: ReadRules<'_>,
    ) -> Result<DirRules, Error> {
        tops.iter()
            .try_fold(DirRules::default(), |held, top| self.rules.read_above(held, top, read))
    }

    /// Protects one directory and everything in it from deletion, whatever the other rules say.
    pub(crate) fn protect_directory(&mut self, directory: &Path) {
        self.protect(&[b"/", &escaped(directory.as_os_str())[..], b"/***"].concat());
    }

    /// The same for the names with this suffix.
    pub(crate) fn protect_suffix(&mut self, suffix: &OsStr) {
        self.protect(&[b"*", &escaped(suffix)[..]].concat());
    }

    fn protect(&mut self, pattern: &[u8]) {
        let modifiers = Modifiers { receiving: true, ..Modifiers::default() };
        // A pattern that is too long could match no path.
        if let Ok(Rule::Match(rule)) = Rule::matching(pattern, false, modifiers) {
            self.rules.push(Slot::Match(rule));
            self.rules.slots.rotate_right(1);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules.slots.is_empty()
    }
}

/// Text as a part of a pattern that has a wildcard.
fn escaped(text: &OsStr) -> Vec<u8> {
    let escape = |&byte| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    text.as_bytes().iter().flat_map(escape).collect()
}
