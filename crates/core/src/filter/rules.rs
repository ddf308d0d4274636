//! Deciding about an entry: by a filter's own rules, and by those that directories hold.

use std::cell::LazyCell;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::index::Index;
use super::lines::{decode, entries};
use super::rule::{Match, Merge, Modifiers, Rule};
use crate::error::{Cause, Error, Operation, Result};

/// Which of rsync's two sides a decision is for.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    /// Whether an entry of the source is taken.
    Sending,
    /// Whether an entry of the destination may be deleted.
    Receiving { delete_excluded: bool, in_deleted_directory: bool },
}

/// An entry that the rules are asked about.
pub(crate) struct Candidate<'a> {
    /// From the top of the tree.
    pub path: &'a [u8],
    /// From the root, without the first slash. It is worked out only if a rule needs it.
    pub absolute: LazyCell<Vec<u8>, &'a dyn Fn() -> Vec<u8>>,
    pub is_directory: bool,
    pub side: Side,
}

#[derive(Clone, Debug)]
pub(super) enum Slot {
    Match(Match),
    /// The place of the rules that directories hold in a file of this name.
    DirMerge(Merge),
}

/// Rules in their order.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub slots: Vec<Slot>,
    /// Built at the first use, when all rules are there.
    index: OnceLock<Index>,
}

/// The rules that a directory and its ancestors hold in files, nearest first.
#[derive(Clone, Default)]
pub(crate) struct DirRules(Option<Arc<RuleFile>>);

struct RuleFile {
    above: DirRules,
    /// The position of the [`Slot::DirMerge`] that it fills.
    slot: usize,
    rules: Rules,
    anchor: Anchor,
    /// Whether it drops the rules of its ancestors.
    clears: bool,
}

/// The directory that holds a file of rules, which a pattern's leading slash stands for.
enum Anchor {
    /// In the tree. This much of a path leads to it.
    Inside(usize),
    /// Above the tree, with this absolute path: no slash before it, and one after.
    Above(Vec<u8>),
}

/// Reads a file of rules by its name or its absolute path. A missing one is empty.
pub(crate) type ReadRules<'a> = &'a dyn Fn(&CStr) -> Result<(PathBuf, Vec<u8>)>;

/// A path from the root, with `..` resolved by its text and without the first slash.
pub(crate) fn from_root(path: &Path) -> Vec<u8> {
    let mut clean = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_default().components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean.into_os_string().into_encoded_bytes()
}

impl Modifiers {
    fn applies_to(self, side: Side) -> bool {
        match side {
            Side::Sending => self.sending || !self.receiving,
            Side::Receiving { in_deleted_directory: true, .. } if self.perishable => false,
            Side::Receiving { delete_excluded, .. } => {
                self.receiving || !self.sending && !delete_excluded
            }
        }
    }
}

impl Rules {
    pub fn push(&mut self, slot: Slot) {
        self.slots.push(slot);
        self.index.take();
    }

    /// Whether the first rule that matches includes. `below` is the candidate's path from the
    /// directory that these rules belong to.
    pub fn decide(&self, candidate: &Candidate<'_>, below: &[u8], held: &DirRules) -> Option<bool> {
        let index = self.index.get_or_init(|| Index::new(self.slots.iter().map(Slot::indexed)));
        let decide = |at: usize| match &self.slots[at] {
            Slot::Match(Match { modifiers, .. }) if !modifiers.applies_to(candidate.side) => None,
            Slot::Match(Match { pattern, includes, modifiers }) => {
                let path = match (modifiers.absolute, pattern.is_anchored()) {
                    (true, _) => &candidate.absolute[..],
                    (false, true) => below,
                    (false, false) => candidate.path,
                };
                let matches = pattern.matches(path, candidate.is_directory);
                (matches != modifiers.negated).then_some(*includes)
            }
            Slot::DirMerge(merge) => held.decide(candidate, at, merge.is_inherited),
        };
        let longer = if below.len() > candidate.path.len() { below } else { candidate.path };
        decide(index.first(longer, |at| decide(at).is_some())?)
    }

    fn dir_merges(&self) -> impl Iterator<Item = (usize, &Merge)> {
        self.slots.iter().enumerate().filter_map(|(at, slot)| match slot {
            Slot::DirMerge(merge) => Some((at, merge)),
            Slot::Match(_) => None,
        })
    }

    /// Adds the files of a directory, whose path and its slash are `length` bytes, to `held`.
    pub fn read_inside(
        &self,
        held: DirRules,
        (length, is_above): (usize, bool),
        read: ReadRules<'_>,
    ) -> Result<DirRules> {
        self.dir_merges().filter(|(_, merge)| !is_above || merge.looks_above()).try_fold(
            held,
            |held, (slot, merge)| {
                let name = CString::new(merge.name()).unwrap_or_default();
                held.with_file((slot, merge), Anchor::Inside(length), read(&name)?)
            },
        )
    }

    /// Adds the files above `top` to `held`, for rules that name the directory to start from.
    pub fn read_above(
        &self,
        mut held: DirRules,
        top: &Path,
        read: ReadRules<'_>,
    ) -> Result<DirRules> {
        let absolute = from_root(top);
        let absolute = Path::new(OsStr::from_bytes(&absolute));
        for (slot, merge) in self.dir_merges().filter(|(_, it)| it.looks_above()) {
            let start = from_root(&top.join(OsStr::from_bytes(merge.file.as_bytes())).join(".."));
            let is_reached = |dir: &&Path| dir.starts_with(OsStr::from_bytes(&start));
            let dirs: Vec<_> = absolute.ancestors().skip(1).take_while(is_reached).collect();
            for dir in dirs.into_iter().rev() {
                let dir = dir.join("").into_os_string().into_encoded_bytes();
                let file =
                    CString::new([b"/", &dir[..], merge.name()].concat()).unwrap_or_default();
                held = held.with_file((slot, merge), Anchor::Above(dir), read(&file)?)?;
            }
        }
        Ok(held)
    }
}

impl Slot {
    /// Its pattern, if it can match only a path that holds the pattern's literal text.
    fn indexed(&self) -> Option<&super::pattern::Pattern> {
        match self {
            Self::Match(Match { pattern, modifiers, .. }) => {
                (!modifiers.negated && !modifiers.absolute).then_some(pattern)
            }
            Self::DirMerge(_) => None,
        }
    }
}

impl DirRules {
    fn with_file(
        self,
        (slot, merge): (usize, &Merge),
        anchor: Anchor,
        (path, saved): (PathBuf, Vec<u8>),
    ) -> Result<Self> {
        if saved.is_empty() {
            return Ok(self);
        }
        let failed = |cause| Error::new(Operation::ReadRules, &path, cause);
        let text = decode(&saved, false).map_err(|_| failed(Cause::Invalid("it is not text")))?;
        let (mut rules, mut clears) = (Rules::default(), false);
        for line in entries(&text, false) {
            let invalid = |why| failed(Cause::Invalid(why)).with_detail(line.to_string_lossy());
            match merge.parse_line(line.as_bytes()).map_err(invalid)? {
                Rule::Match(rule) if !rule.modifiers.xattr => rules.push(Slot::Match(rule)),
                Rule::Clear => (rules, clears) = (Rules::default(), true),
                _ => {
                    return Err(invalid("a directory's rules can only include, exclude and clear"));
                }
            }
        }
        Ok(Self(Some(Arc::new(RuleFile { above: self, slot, rules, anchor, clears }))))
    }

    fn decide(&self, candidate: &Candidate<'_>, slot: usize, is_inherited: bool) -> Option<bool> {
        let files = std::iter::successors(self.0.as_deref(), |file| file.above.0.as_deref());
        for file in files.filter(|file| file.slot == slot) {
            let below = match &file.anchor {
                Anchor::Inside(length) => candidate.path.get(*length..),
                Anchor::Above(dir) => candidate.absolute.strip_prefix(&dir[..]),
            };
            let Some(below) = below.filter(|it| is_inherited || !it.contains(&b'/')) else {
                continue;
            };
            let decided = file.rules.decide(candidate, below, &Self::default());
            if decided.is_some() || file.clears {
                return decided;
            }
        }
        None
    }
}
