//! From the path that a user names to a data directory.

use std::fs;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::record::Record;
use crate::cluster::config;
use crate::error::{At, Result, bail};
use crate::files;

/// The data directory that `path` stands for: itself, a branch's, or the one that the
/// configuration in it names.
pub fn locate(path: &Path) -> Result<PathBuf> {
    let path = fs::canonicalize(path).at("open", path)?;
    match files::read(&path.join("PG_VERSION")) {
        Err(error) if error.is_missing() => {}
        result => return result.map(|_| path),
    }
    if Record::is_in(&path) {
        return Layout { path: &path, record: &Record::read(&path)? }.complete_data();
    }
    match config::data_directory(&path.join("postgresql.conf")) {
        Some(data) => fs::canonicalize(&data).at("open", &data),
        None => bail!(Invalid, "{path:?} is not a PostgreSQL data directory: it has no PG_VERSION"),
    }
}

/// The directory in which a new branch lies beside this data directory, or beside its branch.
pub fn parent_for_runs(data: &Path) -> &Path {
    data.ancestors().skip(1).find(|parent| !Record::is_in(parent)).unwrap_or(data)
}
