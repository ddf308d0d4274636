//! Which entries of a tree take part in a sync or a comparison: the filter with the rules that
//! directories hold, and whether a directory leads to any file.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use super::pair::TreePath;
use crate::end::{At, Mention, Source};
use crate::entry::Parent;
use crate::error::Result;
use crate::filter::{Candidate, DirRules, Filter, Scope, Selection, Side, from_root};
use crate::itemized::Skip;
use crate::listing::Listing;
use crate::lock::lock;
use crate::metadata::{Kind, Metadata};
use crate::names::{staged_for, union};
use crate::options::{AttributeOptions, LinkOptions, TransferRules, is_unsafe_link};
use crate::run::Run;
use crate::xattrs::{Xattrs, is_acl};

/// A directory's path from the top of its tree, and the rules that hold in it.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub path: TreePath,
    rules: DirRules,
}

impl From<TreePath> for Place {
    fn from(path: TreePath) -> Self {
        Self { path, rules: DirRules::default() }
    }
}

impl Place {
    /// A subdirectory, without any rules of its own.
    pub fn join(&self, name: &CStr) -> Self {
        Self { path: self.path.join(name), rules: self.rules.clone() }
    }

    fn without_rules(&self) -> Self {
        self.path.clone().into()
    }

    /// Adds the rules that `dir`, the directory at this place, holds.
    pub fn with_rules<E: Source>(self, filter: &Filter, end: &E, dir: &E::Dir) -> Result<Self> {
        if !filter.reads_directories() {
            return Ok(self);
        }
        let read = |name: &CStr| Ok((dir.path_of(name), end.read_rules(dir, name)?));
        let (length, read_absolute) = (self.path.to_bytes().len(), |name: &CStr| {
            Ok((std::ffi::OsStr::from_bytes(name.to_bytes()).into(), end.read_rules(dir, name)?))
        });
        let above = match length {
            0 => filter.rules_above(&end.paths_of(dir), &read_absolute)?,
            _ => self.rules,
        };
        // A top that only holds the named sources is one of the directories above them.
        let is_above = length == 0 && !end.is_whole(dir);
        Ok(Self { rules: filter.rules_in(above, (length, is_above), &read)?, path: self.path })
    }

    /// Whether `filter` lets an entry of this directory through, on `side`.
    pub fn passes(&self, filter: &Filter, side: Side, at: At<'_, impl Parent>, kind: Kind) -> bool {
        filter.is_empty() || {
            let (path, absolute) = (self.path.of(at.name), || from_root(&at.entry().path()));
            let candidate = Candidate {
                path: path.as_os_str().as_bytes(),
                absolute: LazyCell::new(&absolute),
                is_directory: kind == Kind::Directory,
                side,
            };
            filter.passes(&candidate, &self.rules)
        }
    }

    /// Whether `filter` lets an entry of a source through. What leads to a listed path always passes.
    pub fn sends<S: Source>(
        &self,
        filter: &Filter,
        end: &S,
        at: At<'_, S::Dir>,
        kind: Kind,
    ) -> bool {
        if end.is_far() && filter.needs_tree() {
            return true;
        }
        let is_operand = || at.dir.depth() == 1 && !end.is_whole(at.dir);
        let passes = match filter.reads_directories() && is_operand() {
            // As in rsync, no directory's rules exclude a source that is named by itself.
            true => self.without_rules().passes(filter, Side::Sending, at, kind),
            false => self.passes(filter, Side::Sending, at, kind),
        };
        passes || matches!(end.mention(at), Mention::Implied | Mention::Placeholder)
    }
}

/// Why the options leave an entry of a source alone, if they do. `existing` has its name in the
/// destination.
pub(super) fn skip<S: Source>(
    (attributes, transfer, links): (&AttributeOptions, &TransferRules, LinkOptions),
    (end, at): (&S, At<'_, S::Dir>),
    metadata: &Metadata,
    existing: Option<&Metadata>,
) -> Result<Option<Skip>> {
    Ok(match transfer.skip(metadata, existing) {
        None if !attributes.takes_kind(metadata.kind) => Some(Skip::Kind),
        None if metadata.is_symlink() && links.skip_unsafe => {
            let (target, depth) = (end.link_target(at)?, at.entry().depth().max(1) - 1);
            is_unsafe_link(target.as_bytes(), depth).then_some(Skip::UnsafeLink)
        }
        skip => skip,
    })
}

/// Those of the extended attributes that `read` gives which the options take.
pub(super) fn chosen_xattrs(
    (options, filter): (&AttributeOptions, &Filter),
    read: impl FnOnce() -> Result<Xattrs>,
) -> Result<Xattrs> {
    let mut xattrs = options.takes_any_xattr().then(read).transpose()?.unwrap_or_default();
    xattrs.retain(|name, _| {
        options.takes_xattr(name) && (is_acl(name) || filter.includes_xattr(name))
    });
    Ok(xattrs)
}

/// Finds out which directories of a source hold nothing but directories.
#[derive(Default)]
pub(super) struct EmptyDirectories {
    /// What a search has found out on its way and will be asked next, by path.
    known: Mutex<HashMap<Vec<u8>, bool>>,
}

/// What limits a search.
pub(super) struct Search<'a, S> {
    pub run: &'a Run<'a>,
    pub end: &'a S,
    pub filter: &'a Filter,
    pub selection: Option<&'a Selection>,
    /// The device to stay on, if any.
    pub device: Option<u64>,
}

/// A directory that is being searched.
struct Frame<D> {
    dir: D,
    place: Place,
    scope: Scope,
    subdirectories: Vec<CString>,
    /// The paths of the subdirectories that were found empty.
    empty: Vec<Vec<u8>>,
}

impl<S: Source> Search<'_, S> {
    /// Enters a directory. `None` says that it is not empty, or that the walk has to find out why
    /// it cannot be read.
    fn enter(&self, above: &Place, at: At<'_, S::Dir>, scope: Scope) -> Option<Frame<S::Dir>> {
        let Self { end, filter, .. } = *self;
        // As in rsync, a global rule that protects a directory also keeps it from being pruned.
        let side = Side::Receiving { delete_excluded: true, in_deleted_directory: false };
        (above.without_rules().passes(filter, side, at, Kind::Directory) && !self.run.is_stopped())
            .then_some(())?;
        let (dir, metadata) = end.enter(at).ok()?;
        let has_left = self.device.is_some_and(|device| device != metadata.identity.device);
        let scope = if has_left { Scope::NOTHING } else { scope };
        let place = above.join(at.name).with_rules(filter, end, &dir).ok()?;
        let listed = scope.takes_all_names().then(|| end.list(&dir, &mut || ()));
        let selected = self.selection.map(|list| list.names(&scope)).unwrap_or_default();
        let names: Listing = union(listed.transpose().ok()?.unwrap_or_default(), &selected);
        let mut subdirectories = Vec::new();
        for (name, kind) in names.iter().filter(|(name, _)| staged_for(name).is_none()) {
            let at = At { dir: &dir, name };
            let kind = kind.or_else(|| Some(end.metadata(at).ok()??.kind))?;
            if place.sends(filter, end, at, kind) {
                subdirectories.push((kind == Kind::Directory).then(|| name.into())?);
            }
        }
        Some(Frame { dir, place, scope, subdirectories, empty: Vec::new() })
    }
}

impl EmptyDirectories {
    /// Whether nothing but directories is taken below `at`, which is in the directory at `above`.
    /// The search ends at the first file.
    pub fn has<S: Source>(
        &self,
        search: &Search<'_, S>,
        (above, at): (&Place, At<'_, S::Dir>),
        scope: Scope,
    ) -> bool {
        if let Some(is_empty) = lock(&self.known).remove(&above.path.join(at.name).to_bytes()) {
            return is_empty;
        }
        let mut stack = Vec::from_iter(search.enter(above, at, scope));
        while let Some(frame) = stack.last_mut() {
            let Some(name) = frame.subdirectories.pop() else {
                search.end.leave(&frame.dir);
                let path = frame.place.path.to_bytes();
                stack.pop();
                match stack.last_mut() {
                    Some(parent) => parent.empty.push(path),
                    None => return true,
                }
                continue;
            };
            let below = |list: &Selection| list.below(&frame.scope, &name);
            let scope = search.selection.map_or(Scope::EVERYTHING, below);
            match search.enter(&frame.place, At { dir: &frame.dir, name: &name }, scope) {
                Some(frame) => stack.push(frame),
                None => break,
            }
        }
        let mut known = lock(&self.known);
        for (depth, frame) in stack.into_iter().enumerate() {
            known.extend(frame.empty.into_iter().map(|path| (path, true)));
            known.extend((depth > 0).then(|| (frame.place.path.to_bytes(), false)));
        }
        false
    }
}
