//! What a branch keeps where, and the removal of it.
//!
//! ```text
//! offcopy-branch.json   the record; first to come and last to go
//! offcopy-init.sql      the script of --init as it last ran
//! offcopy-run.lock      locked while a temporary branch is in use
//! data/                 the data directory; it only ever appears complete
//! staging/              a data directory that is being made or removed
//! tablespaces/          copies of tablespaces, unless they are in a --tablespace-dir
//! server.log
//! .s.PGSQL.5432
//! ```

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::record::{self, Record, SPARE_SOCKET_PREFIX};
use super::server;
use crate::error::{At, Error, ErrorKind, Result, bail};
use crate::files::{self, SCRATCH_PREFIX};
use crate::identity::Marker;
use crate::task::Task;

/// A socket's path has at most 107 bytes, and `/.s.PGSQL.65535` takes 15.
const LONGEST_SOCKET_DIRECTORY: usize = 92;
const INIT_SCRIPT: &str = "offcopy-init.sql";
const RUN_LOCK: &str = "offcopy-run.lock";
/// The name of a tablespace's new link, until it replaces the old one.
const NEW_LINK: &str = "link.offcopy-new";

/// Keeps other commands away from a branch for as long as the file is open.
pub(super) fn lock(directory: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(directory);
    let file = file.at("open", directory)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            let message = format!("another command is working on {directory:?}");
            Err(Error::new(ErrorKind::InUse, message).with_path(directory))
        }
        // NFS cannot lock a directory.
        _ => Ok(file),
    }
}

/// Makes or takes an empty directory, and locks it. Returns its permissions if it was there before.
pub(super) fn claim(directory: &Path) -> Result<(File, Option<Permissions>)> {
    let existed = match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() == AlreadyExists => true,
        result => result.at("create directory", directory).map(|()| false)?,
    };
    if directory.is_symlink() {
        bail!(Invalid, "{directory:?} is a link that leads nowhere");
    }
    let metadata = fs::metadata(directory).at("stat", directory)?;
    if !metadata.is_dir() {
        bail!(Invalid, "{directory:?} exists and is not a directory");
    } else if !is_own(&metadata) {
        bail!(Invalid, "{directory:?} exists and belongs to another user; name a new directory");
    }
    let lock = lock(directory)?;
    if Record::is_in(directory) {
        bail!(Invalid, "{directory:?} is a branch already; reset it or drop it");
    } else if !files::list(directory)?.is_empty() {
        bail!(Invalid, "{directory:?} exists and is not empty");
    }
    Ok((lock, existed.then(|| metadata.permissions())))
}

pub(super) fn is_own(metadata: &fs::Metadata) -> bool {
    metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw()
}

/// Whether a file in a branch's directory is one that a killed server or command may have left.
pub(super) fn is_scratch(path: &Path) -> bool {
    let name = files::name(path);
    [NEW_LINK, RUN_LOCK].contains(&name)
        || [record::NAME, INIT_SCRIPT]
            .iter()
            .any(|it| files::staged(it.as_ref()) == Path::new(name))
        || [".s.PGSQL.", SCRATCH_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}

/// The files of one branch.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a> {
    pub path: &'a Path,
    pub record: &'a Record,
}

impl Layout<'_> {
    pub fn data(self) -> PathBuf {
        self.path.join("data")
    }

    /// The data directory, which an incomplete branch lacks.
    pub fn complete_data(self) -> Result<PathBuf> {
        if !files::exists(&self.data())? {
            bail!(Unsupported, "{:?} is incomplete; reset it or drop it", self.path);
        }
        Ok(self.data())
    }

    pub fn staging(self) -> PathBuf {
        self.path.join("staging")
    }

    /// Where the data directory is during a swap, if the filesystem cannot exchange two names.
    pub fn set_aside(self) -> PathBuf {
        self.path.join("data.offcopy-old")
    }

    pub fn tablespaces(self) -> PathBuf {
        self.path.join("tablespaces")
    }

    pub fn log_file(self) -> PathBuf {
        self.path.join("server.log")
    }

    pub fn init_script(self) -> PathBuf {
        self.path.join(INIT_SCRIPT)
    }

    /// Stores a copy of the script, for a reset that cannot read the original.
    pub fn keep_init_script(self) -> Result<()> {
        let script = self.record.options.init.as_ref();
        script.map_or(Ok(()), |script| files::replace(&self.init_script(), &script.text))
    }

    pub fn run_lock(self) -> PathBuf {
        self.path.join(RUN_LOCK)
    }

    /// How the names of this branch's tablespace directories begin.
    pub fn tablespace_prefix(self) -> String {
        format!("offcopy-{}-", self.record.id)
    }

    /// The copies of tablespaces that this branch has made, wherever they are.
    pub fn tablespace_copies(self) -> Result<Vec<PathBuf>> {
        let (mut copies, prefix) = (Vec::new(), self.tablespace_prefix());
        for parent in self.record.options.tablespace_dirs.iter().chain([&self.tablespaces()]) {
            copies.extend(files::list_if_there(parent)?);
        }
        copies.retain(|path| files::name(path).starts_with(&prefix));
        Ok(copies)
    }

    fn spare_socket_directory(self) -> PathBuf {
        format!("{SPARE_SOCKET_PREFIX}{}", self.record.id).into()
    }

    pub fn socket_directory(self) -> PathBuf {
        // libpq would take a comma for the start of a second host.
        let suits = |path: &str| path.len() <= LONGEST_SOCKET_DIRECTORY && !path.contains(',');
        match files::as_text(self.path).is_ok_and(suits) {
            true => self.path.into(),
            false => self.spare_socket_directory(),
        }
    }

    pub fn make_socket_directory(self) -> Result<()> {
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

    pub fn remove_spare_socket_directory(self, task: &Task<'_>) -> Result<()> {
        let path = self.spare_socket_directory();
        match fs::symlink_metadata(&path) {
            Ok(metadata) if is_own(&metadata) => files::remove(&path, task),
            _ => Ok(()),
        }
    }

    pub fn remove_spare_socket_directory_if_empty(self) {
        // It fails where there is none, or where the branch's server has its socket there.
        let _ = fs::remove_dir(self.spare_socket_directory());
    }

    /// Each tablespace link in the data directory, and its target.
    fn tablespace_links(self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = Vec::new();
        for link in files::list_if_there(&self.data().join("pg_tblspc"))? {
            if fs::symlink_metadata(&link).at("stat", &link)?.is_symlink() {
                links.push((link.clone(), fs::read_link(&link).at("read the link", &link)?));
            }
        }
        Ok(links)
    }

    /// Points the links at the branch's own tablespaces again after its directory has been renamed.
    pub fn relink_tablespaces(self) -> Result<()> {
        for (link, target) in self.tablespace_links()? {
            let (name, staged) = (files::name(&target), self.path.join(NEW_LINK));
            let own = self.tablespaces().join(name);
            if name.starts_with(&self.tablespace_prefix()) && own != target && files::exists(&own)?
            {
                files::remove_file(&staged)?;
                symlink(own, &staged).at("create symbolic link", &staged)?;
                files::rename(&staged, &link)?;
            }
        }
        Ok(())
    }

    /// Makes the staging directory the data directory, and the other way round. One of them may be
    /// missing. A failure undoes what it can, and removes nothing.
    pub fn swap(self) -> Result<()> {
        let (staging, data) = (self.staging(), self.data());
        match (files::exists(&staging)?, files::exists(&data)?) {
            (true, true) => self.exchange(),
            (true, false) => files::rename(&staging, &data),
            (false, _) => files::rename(&data, &staging),
        }
    }

    fn exchange(self) -> Result<()> {
        let (staging, data) = (self.staging(), self.data());
        let marker = Marker::put_in(&staging, SCRATCH_PREFIX)?;
        let result = match renameat_with(CWD, &staging, CWD, &data, RenameFlags::EXCHANGE) {
            // Only the reply was lost.
            Err(_) if marker.is_in(&data)? => Ok(()),
            // NFS, and ZFS before 2.2.
            Err(Errno::INVAL | Errno::NOSYS) => self.exchange_in_steps(),
            result => result.at("rename", &staging),
        };
        result.and(marker.remove_from(&data)).and(marker.remove_from(&staging))
    }

    fn exchange_in_steps(self) -> Result<()> {
        let (staging, data, aside) = (self.staging(), self.data(), self.set_aside());
        let steps = [(&data, &aside), (&staging, &data), (&aside, &staging)];
        for (done, (from, to)) in steps.iter().enumerate() {
            if let Err(error) = files::rename(from, to) {
                let undo =
                    steps[..done].iter().rev().try_for_each(|(from, to)| files::rename(to, from));
                return Err(undo.err().into_iter().fold(error, Error::and));
            }
        }
        Ok(())
    }

    /// Puts the data directory back if a swap was cut short while it was set aside.
    pub fn restore_data(self) -> Result<()> {
        let (data, aside) = (self.data(), self.set_aside());
        if files::exists(&aside)? && !files::exists(&data)? {
            files::rename(&aside, &data)?;
        }
        Ok(())
    }

    /// Removes all other data directories, and the tablespaces that `data` does not use.
    pub fn remove_unused(self, task: &Task<'_>) -> Result<()> {
        self.restore_data()?;
        server::halt(&self.staging(), task)?;
        for path in [self.staging(), self.set_aside()] {
            if files::exists(&path)? {
                files::remove(&path, task)?;
            }
        }
        let links = self.tablespace_links()?;
        for copy in self.tablespace_copies()? {
            if !links.iter().any(|(_, target)| target.file_name() == copy.file_name()) {
                files::remove(&copy, task)?;
            }
        }
        Ok(())
    }

    /// Removes all that offcopy has put in the directory, and nothing else. If this is cut short,
    /// what is left is still a branch to drop.
    pub fn remove_all(self, task: &Task<'_>) -> Result<()> {
        server::halt(&self.data(), task)?;
        self.remove_unused(task)?;
        if files::exists(&self.data())? {
            self.swap()?;
            // After a power cut, half a data directory must not be taken for a whole one.
            self.flush()?;
            self.remove_unused(task)?;
        }
        self.remove_spare_socket_directory(task)?;
        for path in files::list(self.path)? {
            if path == self.tablespaces() && files::list(&path)?.is_empty() {
                files::remove(&path, task)?;
            } else if [self.log_file(), self.init_script()].contains(&path) || is_scratch(&path) {
                files::remove_file(&path)?;
            }
        }
        files::remove_file(&self.path.join(record::NAME))
    }

    /// Makes a swap durable. A temporary branch is of no use after a power cut anyway.
    pub fn flush(self) -> Result<()> {
        if self.record.options.is_temporary { Ok(()) } else { files::flush(self.path) }
    }
}
