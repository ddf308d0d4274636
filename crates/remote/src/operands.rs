//! Which sources a sync takes. Both hosts know this, and each holds the other to it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use offcopy_core::{Cause, Error, Operation, Selection, SourceTree};
use serde::{Deserialize, Serialize};

/// Some paths of a directory, as in [`SourceTree`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub top: OsString,
    pub paths: Vec<OsString>,
    pub implies_top: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operands {
    /// A directory or a file, of which the destination is the copy.
    One(OsString),
    /// Paths that have the same place in the destination.
    Trees { trees: Vec<Tree>, recursive: bool, implied_attributes: bool },
}

fn names(path: &OsString) -> impl Iterator<Item = Component<'_>> {
    Path::new(path).components().filter(|it| matches!(it, Component::Normal(_)))
}

impl Operands {
    /// The paths on the source's host that they start from.
    pub fn tops_mut(&mut self) -> Vec<&mut OsString> {
        match self {
            Self::One(path) => vec![path],
            Self::Trees { trees, .. } => trees.iter_mut().map(|tree| &mut tree.top).collect(),
        }
    }

    /// The sources on this host. The name is that of a single file, if that is all that they are.
    pub fn sources(&self) -> Result<(Vec<SourceTree>, Option<OsString>), Error> {
        let (trees, recursive, implied_attributes) = match self {
            Self::One(path) => return one(path.as_ref()),
            Self::Trees { trees, .. } if trees.is_empty() => {
                return Err(Error::new(
                    Operation::Select,
                    "",
                    Cause::Invalid("there is no source"),
                ));
            }
            Self::Trees { trees, recursive, implied_attributes } => {
                (trees, *recursive, *implied_attributes)
            }
        };
        let source = |Tree { top, paths, implies_top }: &Tree| {
            let source = SourceTree::new(top, Selection::new(paths)?.recursive(recursive));
            Ok(source.implies_top(*implies_top).implied_attributes(implied_attributes))
        };
        Ok((trees.iter().map(source).collect::<Result<_, _>>()?, self.only_name().cloned()))
    }

    /// The one path, if it is a bare name.
    pub(crate) fn only_name(&self) -> Option<&OsString> {
        let Self::Trees { trees, .. } = self else { return None };
        let [Tree { paths, implies_top: false, .. }] = &trees[..] else { return None };
        paths
            .first()
            .filter(|name| paths.len() == 1 && *name != "." && !name.as_bytes().contains(&b'/'))
    }

    /// All the paths together, or `None` for everything.
    pub(crate) fn selection(&self) -> Result<Option<Selection>, Error> {
        let Self::Trees { trees, recursive, .. } = self else { return Ok(None) };
        Ok(Some(Selection::new(trees.iter().flat_map(|tree| &tree.paths))?.recursive(*recursive)))
    }

    /// The directories that only lead to paths, and whether the top gets the source's attributes.
    pub(crate) fn implied(&self) -> (HashSet<PathBuf>, bool) {
        let Self::Trees { trees, implied_attributes, .. } = self else {
            return (HashSet::new(), true);
        };
        let paths =
            || trees.iter().flat_map(|tree| &tree.paths).map(|it| PathBuf::from_iter(names(it)));
        let mut implied = HashSet::new();
        for path in paths() {
            path.ancestors().skip(1).all(|above| implied.insert(above.to_owned()));
        }
        let has_top = paths().any(|path| path.as_os_str().is_empty())
            || *implied_attributes && trees.iter().any(|tree| tree.implies_top);
        paths().for_each(|path| _ = implied.remove(&path));
        (implied, has_top)
    }
}

fn one(path: &Path) -> Result<(Vec<SourceTree>, Option<OsString>), Error> {
    let failed = |error: std::io::Error| {
        Error::new(Operation::Stat, path, Cause::Os(error.raw_os_error().unwrap_or(22)))
    };
    let bare: PathBuf = path.components().collect();
    if bare.metadata().map_err(failed)?.is_dir() {
        return Ok((vec![SourceTree::new(bare, Selection::new(["."])?.recursive(true))], None));
    }
    let file = if bare.is_symlink() { bare.canonicalize().map_err(failed)? } else { bare };
    let name = file.file_name().unwrap_or_default();
    Ok((
        vec![SourceTree::new(file.with_file_name("."), Selection::new([name])?)],
        Some(name.into()),
    ))
}
