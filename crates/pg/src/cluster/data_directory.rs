//! A data directory: its version and its tablespaces.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::error::{At, Result, bail};
use crate::files;

/// The versions whose WAL records and backup functions are known. A newer one might add a record
/// that reaches outside the branch.
const VERSIONS: RangeInclusive<u32> = 13..=18;

/// A data directory.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// Absolute, without links.
    pub path: PathBuf,
    pub version: u32,
}

/// A tablespace outside the data directory proper.
#[derive(Clone, Debug)]
pub(crate) struct Tablespace {
    pub oid: String,
    pub location: PathBuf,
}

impl Cluster {
    /// Opens the data directory at an absolute path without links.
    pub fn open(path: PathBuf) -> Result<Self> {
        let text = files::read(&path.join("PG_VERSION"))?;
        let text = String::from_utf8_lossy(&text[..text.len().min(16)]);
        match text.trim().parse() {
            Ok(version) if VERSIONS.contains(&version) => Ok(Self { path, version }),
            _ => bail!(
                Unsupported,
                "{path:?} is of PostgreSQL {:?}; versions {} to {} are supported",
                text.trim(),
                VERSIONS.start(),
                VERSIONS.end()
            ),
        }
    }

    /// The tablespaces that are links. Those made in place are directories like any other.
    pub fn tablespaces(&self) -> Result<Vec<Tablespace>> {
        let mut found = Vec::new();
        for link in files::list(&self.path.join("pg_tblspc"))? {
            if link.is_symlink() {
                let location = fs::canonicalize(&link).at("follow the tablespace link", &link)?;
                found.push(Tablespace { oid: files::name(&link).into(), location });
            }
        }
        Ok(found)
    }

    /// The directory that this cluster has in each tablespace; other versions may have theirs.
    pub fn tablespace_subdirectory(&self, catalog_version: u32) -> String {
        format!("PG_{}_{catalog_version}", self.version)
    }
}
