//! Keeping a branch and its source out of each other's directories.

use std::fs;
use std::path::{Path, PathBuf};

use super::copy::is_postgres_own;
use super::layout::Layout;
use super::record::Record;
use crate::cluster::Cluster;
use crate::cluster::control::Control;
use crate::error::{ErrorKind, Result, bail};
use crate::files::{self, SCRATCH_PREFIX};
use crate::identity::{self, Marker};

/// The trees that the source keeps its files in.
fn trees_of(cluster: &Cluster) -> Result<Vec<PathBuf>> {
    let own = cluster.tablespace_subdirectory(Control::read(&cluster.path)?.catalog_version);
    // Any of PostgreSQL's own directories may be a link to another disk.
    let mut trees = files::list(&cluster.path)?;
    trees.retain(|path| is_postgres_own(files::name(path)) && path.is_symlink());
    trees.push(cluster.path.clone());
    trees.extend(files::list(&cluster.path.join("pg_tblspc"))?.iter().map(|link| link.join(&own)));
    Ok(trees)
}

/// Refuses a directory whose path shows that it is inside the source, or inside another cluster or
/// branch. It need not exist, and nothing is written.
pub(super) fn check_path(directory: &Path, cluster: &Cluster) -> Result<()> {
    let trees = trees_of(cluster)?;
    for above in directory.ancestors() {
        if trees.iter().any(|tree| identity::is_same(tree, above)) {
            bail!(Invalid, "{directory:?} is inside the source");
        } else if above.join("PG_VERSION").exists() && above.join("global").exists() {
            bail!(Invalid, "{directory:?} is inside the data directory {above:?}");
        } else if above != directory && Record::is_in(above) {
            bail!(Invalid, "{directory:?} is inside the branch {above:?}");
        }
    }
    Ok(())
}

/// Finds the overlaps that paths and inode numbers hide, as a second mount does: it puts a marker
/// in each of the branch's directories, and looks for it from the source's side.
pub(super) fn check_with_markers(layout: Layout<'_>, cluster: &Cluster) -> Result<()> {
    let inside = directories_below(trees_of(cluster)?);
    let above: Vec<_> = cluster.path.ancestors().map(PathBuf::from).collect();
    for directory in [layout.data(), layout.staging(), layout.path.into()] {
        if !files::exists(&directory)? {
            continue;
        }
        let (is_inside, holds_source) = with_marker(&directory, SCRATCH_PREFIX, |marker| {
            (is_found(marker, &directory, &inside), is_found(marker, Path::new(""), &above))
        })?;
        if holds_source {
            bail!(Invalid, "{:?} has taken the place of its own source", layout.path);
        } else if is_inside {
            bail!(Invalid, "{:?} is inside the source", layout.path);
        }
    }
    for directory in &layout.record.options.tablespace_dirs {
        let look = |marker: &Marker| is_found(marker, directory, &inside);
        match with_marker(directory, &layout.tablespace_prefix(), look) {
            Ok(true) => bail!(Invalid, "{directory:?} is inside the source"),
            // Then no tablespace can be put there either.
            Err(error) if error.kind() == ErrorKind::Access => {}
            result => drop(result?),
        }
    }
    Ok(())
}

fn with_marker<T>(directory: &Path, prefix: &str, look: impl FnOnce(&Marker) -> T) -> Result<T> {
    let marker = Marker::put_in(directory, prefix)?;
    let found = look(&marker);
    marker.remove_from(directory).map(|()| found)
}

/// Whether the marker in `marked` shows in one of `directories`. A cached listing may lack a
/// directory that was just made, so that is also looked up by its name.
fn is_found(marker: &Marker, marked: &Path, directories: &[PathBuf]) -> bool {
    let shows_in = |directory: &Path| matches!(marker.is_in(directory), Ok(true));
    directories.iter().any(|directory| {
        shows_in(directory) || marked.file_name().is_some_and(|it| shows_in(&directory.join(it)))
    })
}

/// These directories and all below them. What cannot be listed is left to the copy to report.
fn directories_below(mut directories: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut next = 0;
    while let Some(directory) = directories.get(next) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        directories.extend(below.map(|entry| entry.path()));
        next += 1;
    }
    directories
}
