//! What a branch keeps where.
//!
//! ```text
//! offcopy-branch.json   the record; first to come and last to go
//! data/                 the data directory; it only ever appears complete
//! staging/              a data directory that is being made or removed
//! tablespaces/          copies of tablespaces, unless they are in a --tablespace-dir
//! server.log
//! .s.PGSQL.5432
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{Branch, record, server};
use crate::error::{At, Result, bail};
use crate::task::Task;
use crate::{files, sharing};

/// A socket's path has at most 107 bytes, and `/.s.PGSQL.65535` takes 15.
const LONGEST_SOCKET_DIRECTORY: usize = 92;
/// Where the old data directory and a tablespace's new link wait in the midst of a rename.
const ASIDE: &str = "data.offcopy-old";
const NEW_LINK: &str = "link.offcopy-new";

/// Keeps other commands away from a branch for as long as the file is open.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).at("open", folder)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(InUse, "another command is working on {folder:?}"),
        // NFS cannot lock a directory.
        _ => Ok(file),
    }
}

pub(super) fn is_own(metadata: &fs::Metadata) -> bool {
    metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw()
}

impl Branch {
    pub(super) fn staging(&self) -> PathBuf {
        self.path.join("staging")
    }

    pub(super) fn tablespaces(&self) -> PathBuf {
        self.path.join("tablespaces")
    }

    /// How the names of this branch's tablespace folders begin.
    pub(super) fn prefix(&self) -> String {
        format!("offcopy-{}-", self.record.id)
    }

    fn spare_socket_directory(&self) -> PathBuf {
        format!("/tmp/offcopy-pg-{}", self.record.id).into()
    }

    /// The folder of the server's socket, which is libpq's `host`.
    pub fn socket_directory(&self) -> PathBuf {
        // libpq would take a comma for the start of a second host.
        let suits = |path: &str| path.len() <= LONGEST_SOCKET_DIRECTORY && !path.contains(',');
        match files::as_text(&self.path).is_ok_and(suits) {
            true => self.path.clone(),
            false => self.spare_socket_directory(),
        }
    }

    pub(super) fn make_socket_directory(&self) -> Result<()> {
        let path = self.socket_directory();
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == AlreadyExists => {}
            result => return result.at("create directory", &path),
        }
        if !is_own(&fs::symlink_metadata(&path).at("stat", &path)?) {
            bail!(Access, "{path:?} belongs to another user");
        }
        Ok(())
    }

    pub(super) fn remove_spare_socket_directory(&self, task: &Task<'_>) -> Result<()> {
        let path = self.spare_socket_directory();
        match fs::symlink_metadata(&path) {
            Ok(metadata) if is_own(&metadata) => files::remove(&path, task),
            _ => Ok(()),
        }
    }

    /// Each tablespace link in the data directory, and its target.
    fn links(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = Vec::new();
        for link in list_if_there(&self.data_directory().join("pg_tblspc"))? {
            if link.is_symlink() {
                links.push((link.clone(), fs::read_link(&link).at("read the link", &link)?));
            }
        }
        Ok(links)
    }

    /// Points the links at the branch's own tablespaces again after its folder has been renamed.
    pub(super) fn relink(&self) -> Result<()> {
        for (link, target) in self.links()? {
            let (name, staged) = (files::name(&target), self.path.join(NEW_LINK));
            let own = self.tablespaces().join(name);
            if name.starts_with(&self.prefix()) && own != target && own.is_dir() {
                files::remove(&staged, &Task::new())?;
                symlink(own, &staged)
                    .and_then(|()| fs::rename(&staged, &link))
                    .at("replace", &link)?;
            }
        }
        Ok(())
    }

    /// Makes the staging directory the data directory, and the other way round.
    pub(super) fn swap(&self) -> Result<()> {
        let (staging, data) = (self.staging(), self.data_directory());
        match renameat_with(CWD, &staging, CWD, &data, RenameFlags::EXCHANGE) {
            _ if !staging.exists() => fs::rename(&data, &staging).at("rename", &data)?,
            _ if !data.exists() => fs::rename(&staging, &data).at("rename", &staging)?,
            // NFS, and ZFS before 2.2.
            Err(Errno::INVAL | Errno::NOSYS) => {
                let aside = self.path.join(ASIDE);
                files::remove(&aside, &Task::new())?;
                for (from, to) in [(&data, &aside), (&staging, &data), (&aside, &staging)] {
                    fs::rename(from, to).at("rename", from)?;
                }
            }
            result => result.at("rename", &staging)?,
        }
        files::flush(&self.path)
    }

    /// Removes the staging directory, and the tablespaces that the data directory does not use.
    pub(super) fn sweep(&self, task: &Task<'_>) -> Result<()> {
        server::halt(&self.staging(), task)?;
        files::remove(&self.staging(), task)?;
        let (links, prefix) = (self.links()?, self.prefix());
        for place in self.record.options.tablespace_dirs.iter().chain([&self.tablespaces()]) {
            for path in list_if_there(place)? {
                let is_used =
                    links.iter().any(|(_, target)| target.file_name() == path.file_name());
                if files::name(&path).starts_with(&prefix) && !is_used {
                    files::remove(&path, task)?;
                }
            }
        }
        Ok(())
    }

    /// Removes all that offcopy has put in the folder, and nothing else. If this is cut short,
    /// what is left is still a branch to drop.
    pub(super) fn clear(&self, task: &Task<'_>) -> Result<()> {
        server::halt(&self.data_directory(), task)?;
        self.sweep(task)?;
        if self.data_directory().exists() {
            self.swap()?;
            self.sweep(task)?;
        }
        self.remove_spare_socket_directory(task)?;
        for path in files::list(&self.path)? {
            if path == self.tablespaces() && files::list(&path)?.is_empty()
                || path == self.log_file()
                || is_scratch(files::name(&path))
            {
                files::remove(&path, task)?;
            }
        }
        files::remove(&self.path.join(record::NAME), task)
    }
}

/// Whether a name in a branch's folder is one that a killed server or command may have left.
fn is_scratch(name: &str) -> bool {
    [ASIDE, NEW_LINK].contains(&name)
        || Path::new(name) == files::staged(Path::new(record::NAME))
        || [".s.PGSQL.", sharing::TRIAL].iter().any(|prefix| name.starts_with(prefix))
}

fn list_if_there(directory: &Path) -> Result<Vec<PathBuf>> {
    match fs::metadata(directory) {
        Err(error) if error.kind() == NotFound => Ok(Vec::new()),
        _ => files::list(directory),
    }
}
