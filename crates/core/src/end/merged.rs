//! Several trees as one source, each limited to a list of its paths. This is how rsync sees its
//! operands: `a/b` is the path `b` of the tree `a`, and `a/b/` is everything in the tree `a/b`.
//!
//! Where several trees have one name, directories are merged and hide anything else. Otherwise the
//! first tree wins.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::path::PathBuf;

use super::{At, Mention, Source};
use crate::dir::FileId;
use crate::entry::Parent;
use crate::error::{Operation, Result};
use crate::file::Contents;
use crate::filter::{Scope, Selection};
use crate::listing::Listing;
use crate::metadata::{Kind, Metadata};
use crate::names::{union, with_slash};
use crate::sys::{self, Errno};
use crate::xattrs::Xattrs;

pub(crate) struct Tree<S> {
    pub end: S,
    pub selection: Selection,
    /// What its top is, unless the list takes the top's contents.
    pub top: Mention,
    /// What the directories are that only lead to listed paths.
    pub implied: Mention,
    /// Whether a link in the place of such a directory is followed.
    pub follows_implied: bool,
}

pub(crate) struct Merged<S: Source> {
    trees: Vec<Tree<S>>,
    one_file_system: bool,
    /// Holds the top.
    above: MergedDir<S::Dir>,
}

/// One tree's share of a directory.
struct Part<D> {
    tree: usize,
    dir: D,
    selection: Selection,
    scope: Scope,
    /// The device of the listed path that it lies in.
    device: u64,
    follows_implied: bool,
}

pub(crate) struct MergedDir<D> {
    /// Only what is above the top has none.
    parts: Vec<Part<D>>,
    /// The part whose attributes the directory has.
    giver: usize,
    /// With several parts: those that take all names, and for each listed name those that list it.
    whole: Vec<usize>,
    listed: HashMap<CString, Vec<usize>>,
    mention: Mention,
    /// What errors call the top before it is entered.
    top_path: PathBuf,
}

/// An entry as one tree has it.
struct Found<'a, D> {
    part: &'a Part<D>,
    scope: Scope,
    /// With a slash if the list leads through it, so that a link to a directory is followed.
    name: Cow<'a, CStr>,
}

impl<D> Found<'_, D> {
    fn at(&self) -> At<'_, D> {
        At { dir: &self.part.dir, name: &self.name }
    }
}

impl<D: Parent> MergedDir<D> {
    fn new(parts: Vec<Part<D>>, mention: Mention) -> Self {
        let (mut whole, mut listed) = (Vec::new(), HashMap::<CString, Vec<usize>>::new());
        for (index, part) in parts.iter().enumerate().filter(|_| parts.len() > 1) {
            if part.scope.takes_all_names() {
                whole.push(index);
                continue;
            }
            for (name, _) in part.selection.names(&part.scope).iter() {
                listed.entry(name.into()).or_default().push(index);
            }
        }
        Self { parts, giver: 0, whole, listed, mention, top_path: PathBuf::new() }
    }

    /// The parts that would take `name` if they have it, in order.
    fn candidates<'a>(&'a self, name: &'a CStr) -> impl Iterator<Item = Found<'a, D>> {
        let listed = self.listed.get(name).into_iter().flatten();
        let mut indexes: Vec<usize> = self.whole.iter().chain(listed).copied().collect();
        indexes.sort_unstable();
        let only = (self.parts.len() == 1).then_some(0);
        only.into_iter().chain(indexes).filter_map(move |index| {
            let part = &self.parts[index];
            let scope = part.selection.below(&part.scope, name);
            let name = if scope.leads_on() && part.follows_implied {
                with_slash(name).into()
            } else {
                name.into()
            };
            (part.scope.takes_all_names() || scope.is_listed()).then_some(Found {
                part,
                scope,
                name,
            })
        })
    }

    /// The entry that stands for `name`. If there is none, any part can say that it is missing.
    fn find<'a>(&'a self, name: &'a CStr) -> Option<Found<'a, D>> {
        if name.is_empty() {
            let (scope, name) = (Scope::NOTHING, name.into());
            return self.parts.get(self.giver).map(|part| Found { part, scope, name });
        }
        let mut candidates = self.candidates(name).peekable();
        let first = candidates.next()?;
        if candidates.peek().is_none() {
            return Some(first);
        }
        [first].into_iter().chain(candidates).min_by_key(|found| {
            match found.part.dir.metadata_of(&found.name, false) {
                Ok(own) if own.is_dir() => 0,
                Err(Errno::NOENT) => 2,
                _ => 1,
            }
        })
    }

    fn ask<T>(&self, name: &CStr, ask: impl FnOnce(&D, &CStr) -> sys::Result<T>) -> sys::Result<T> {
        self.find(name).map_or(Err(Errno::NOENT), |found| ask(&found.part.dir, &found.name))
    }
}

impl<D: Parent> Parent for MergedDir<D> {
    fn path_of(&self, name: &CStr) -> PathBuf {
        let part = self.find(name).map(|found| found.part).or(self.parts.first());
        part.map_or_else(|| self.top_path.clone(), |part| part.dir.path_of(name))
    }

    fn depth(&self) -> usize {
        self.parts.first().map_or(0, |part| part.dir.depth())
    }

    fn metadata_of(&self, name: &CStr, follow: bool) -> sys::Result<Metadata> {
        let part = self.find(name).ok_or(Errno::NOENT)?.part;
        part.dir.metadata_of(name, follow)
    }

    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> sys::Result<()> {
        self.ask(name, |dir, name| dir.names_in(name, each))
    }
}

impl<S: Source> Merged<S> {
    /// There must be at least one tree. With `one_file_system`, each listed path stays on its own.
    pub fn new(trees: Vec<Tree<S>>, one_file_system: bool) -> Self {
        let top_path = trees[0].end.top().entry().path();
        let above = MergedDir { top_path, ..MergedDir::new(Vec::new(), Mention::Placeholder) };
        Self { trees, one_file_system, above }
    }

    /// Runs `work` on the entry in the tree that it comes from.
    fn with<T>(
        &self,
        at: At<'_, MergedDir<S::Dir>>,
        work: impl FnOnce(&S, At<'_, S::Dir>) -> Result<T>,
    ) -> Result<T> {
        let first = &self.trees[0].end;
        match at.dir.find(at.name) {
            Some(found) => work(&self.trees[found.part.tree].end, found.at()),
            None if at.dir.parts.is_empty() => work(first, first.top()),
            None => Err(at.entry().error(Operation::Stat, Errno::NOENT)),
        }
    }

    fn top_mention(tree: &Tree<S>) -> Mention {
        if tree.selection.top().takes_all_names() { Mention::Named } else { tree.top }
    }

    fn enter_top(&self) -> Result<(MergedDir<S::Dir>, Metadata)> {
        let mut entered = Vec::new();
        for (tree, own) in self.trees.iter().enumerate() {
            let (dir, metadata) = own.end.enter(own.end.top())?;
            let (selection, scope) = (own.selection.clone(), own.selection.top());
            let part = Part {
                tree,
                dir,
                selection,
                scope,
                device: metadata.identity.device,
                follows_implied: own.follows_implied,
            };
            entered.push((part, metadata, Self::top_mention(own)));
        }
        let giver = entered.iter().position(|it| it.2 != Mention::Placeholder).unwrap_or(0);
        let (_, metadata, mention) = entered[giver];
        let parts = entered.into_iter().map(|it| it.0).collect();
        Ok((MergedDir { giver, ..MergedDir::new(parts, mention) }, metadata))
    }

    fn mention_of(&self, found: &Found<'_, S::Dir>) -> Mention {
        match (found.scope.is_listed(), found.part.scope.takes_all_names()) {
            (false, _) => Mention::None,
            (true, false) if found.scope.leads_on() && !found.scope.takes_all_names() => {
                self.trees[found.part.tree].implied
            }
            (true, _) => Mention::Named,
        }
    }
}

impl<S: Source> Source for Merged<S> {
    type Dir = MergedDir<S::Dir>;

    fn top(&self) -> At<'_, Self::Dir> {
        At { dir: &self.above, name: c"." }
    }

    fn is_remote(&self, dir: &Self::Dir) -> bool {
        dir.parts.iter().any(|part| self.trees[part.tree].end.is_remote(&part.dir))
    }

    fn enter(&self, at: At<'_, Self::Dir>) -> Result<(Self::Dir, Metadata)> {
        if at.dir.parts.is_empty() {
            return self.enter_top();
        }
        let (mut parts, mut first) = (Vec::new(), None);
        for found in at.dir.candidates(at.name) {
            let Part { tree, ref selection, device, follows_implied, .. } = *found.part;
            let end = &self.trees[tree].end;
            if at.dir.parts.len() > 1 && !end.metadata(found.at())?.is_some_and(|it| it.is_dir()) {
                continue;
            }
            let (dir, metadata) = end.enter(found.at())?;
            first.get_or_insert((metadata, self.mention_of(&found)));
            let device = if found.scope.is_listed() { metadata.identity.device } else { device };
            let has_left = self.one_file_system && metadata.identity.device != device;
            let scope = if has_left { Scope::NOTHING } else { found.scope };
            parts.push(Part {
                tree,
                dir,
                selection: selection.clone(),
                scope,
                device,
                follows_implied,
            });
        }
        let gone = || at.entry().error(Operation::List, Errno::NOENT);
        first.map(|(metadata, mention)| (MergedDir::new(parts, mention), metadata)).ok_or_else(gone)
    }

    fn list(&self, dir: &Self::Dir, is_large: &mut dyn FnMut()) -> Result<Listing> {
        let (mut all, mut is_large) = (Vec::new(), Some(is_large));
        for Part { tree, dir, selection, scope, .. } in &dir.parts {
            let once = &mut || is_large.take().into_iter().for_each(|tell| tell());
            let listed = scope.takes_all_names().then(|| self.trees[*tree].end.list(dir, once));
            all.push(union(listed.transpose()?.unwrap_or_default(), &selection.names(scope)));
        }
        if let [only] = &mut all[..] {
            return Ok(std::mem::take(only));
        }
        // Which tree a name comes from, and so its kind, is decided when it is visited.
        let mut names: Vec<&CStr> = all.iter().flat_map(Listing::iter).map(|it| it.0).collect();
        names.sort_unstable();
        names.dedup();
        Ok(names.into_iter().map(|name| (name, None)).collect())
    }

    fn leave(&self, dir: &Self::Dir) {
        dir.parts.iter().for_each(|part| self.trees[part.tree].end.leave(&part.dir));
    }

    fn metadata(&self, at: At<'_, Self::Dir>) -> Result<Option<Metadata>> {
        match self.with(at, S::metadata) {
            Err(error) if error.cause().is(Errno::NOENT) => Ok(None),
            found => found,
        }
    }

    fn xattrs(&self, at: At<'_, Self::Dir>) -> Result<Xattrs> {
        self.with(at, S::xattrs)
    }

    fn link_target(&self, at: At<'_, Self::Dir>) -> Result<CString> {
        self.with(at, S::link_target)
    }

    fn file_id(&self, at: At<'_, Self::Dir>, metadata: &Metadata) -> FileId {
        let id = self.with(at, |end, at| Ok(end.file_id(at, metadata)));
        id.unwrap_or_else(|_| FileId::doubtful(metadata))
    }

    fn read<T>(
        &self,
        at: At<'_, Self::Dir>,
        kind: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T>,
    ) -> Result<T> {
        self.with(at, |end, at| end.read(at, kind, read))
    }

    fn read_rules(&self, dir: &Self::Dir, name: &CStr) -> Result<Vec<u8>> {
        // An absolute path is the same file for all.
        let most = if name.to_bytes().starts_with(b"/") { 1 } else { usize::MAX };
        let read = |part: &Part<S::Dir>| self.trees[part.tree].end.read_rules(&part.dir, name);
        let mut texts = dir.parts.iter().take(most).map(read).collect::<Result<Vec<_>>>()?;
        texts.retain(|text| !text.is_empty());
        Ok(texts.join(&b'\n'))
    }

    fn consume(&self, at: At<'_, Self::Dir>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<()> {
        self.with(at, |end, at| end.consume(at, is_copied))
    }

    fn paths_of(&self, dir: &Self::Dir) -> Vec<PathBuf> {
        dir.parts.iter().map(|part| part.dir.path_of(c"")).collect()
    }

    fn mention(&self, at: At<'_, Self::Dir>) -> Mention {
        match at.name.is_empty() {
            true => at.dir.mention,
            false => at.dir.find(at.name).map_or(Mention::None, |found| self.mention_of(&found)),
        }
    }

    fn is_whole(&self, dir: &Self::Dir) -> bool {
        dir.parts.iter().any(|part| part.scope.takes_all_names())
    }

    fn stays_on_its_filesystems(&self) -> bool {
        self.one_file_system
    }
}
