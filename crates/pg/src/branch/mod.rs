//! Branches of whole clusters, from their making to their removal.

mod backup;
mod build;
mod copy;
mod folder;
mod options;
mod record;
mod recovery;
mod server;
mod settings;
mod snapshot;
mod source;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind::{AlreadyExists, PermissionDenied};
use std::num::NonZeroU16;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

pub use options::BranchOptions;
use record::{Contents, Record};

use crate::client::{Connection, percent_encode};
use crate::cluster::Cluster;
use crate::error::{At, Error, Result, bail};
use crate::task::{Outcome, Task};
use crate::{files, sharing};

/// An independent, writable copy of a cluster, in a folder that offcopy made.
///
/// Its server outlives this value and this process. A running branch keeps one sleeping thread in
/// the process that started it, which collects the server's exit status.
#[derive(Clone, Debug)]
pub struct Branch {
    path: PathBuf,
    record: Record,
}

/// What a branch is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Its server is up.
    Running,
    /// It can be started.
    Stopped,
    /// It is being made or removed, or the command that was doing so was killed.
    Incomplete,
}

impl State {
    /// A stable name for programs, such as `running`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Incomplete => "incomplete",
        }
    }
}

impl Branch {
    /// Branches `source` into `folder`, which must be new or empty.
    ///
    /// The source is a data directory, a folder whose `postgresql.conf` names one, or a branch. It
    /// may be running, a standby or stopped. A failure leaves nothing behind, here or there.
    pub fn create(
        source: impl AsRef<Path>,
        folder: impl AsRef<Path>,
        options: &BranchOptions,
        task: &Task<'_>,
    ) -> Result<(Self, Outcome)> {
        let began = Instant::now();
        if offcopy_core::unstable::sys::is_root() {
            bail!(
                Unsupported,
                "PostgreSQL does not run as root, and no other user owns the source"
            );
        }
        let cluster = Cluster::open(source.as_ref())?;
        let (path, mut options) = (resolve(folder.as_ref())?, options.clone());
        for place in &mut options.tablespace_dirs {
            *place = fs::canonicalize(&*place).at("open", place)?;
        }
        for place in options.tablespace_dirs.iter().chain([&path]) {
            files::as_text(place)?;
            build::check_place(place, &cluster)?;
        }
        if let Some(bindir) = &mut options.bindir {
            *bindir = std::path::absolute(&*bindir).at("open", bindir)?;
        }
        let (id, contents) =
            (record::random_id()?, Contents { version: cluster.version, ..Contents::default() });
        let record = Record { id, source: cluster.path.clone(), options, contents };
        let mut branch = Self { path, record };

        let (_lock, former) = claim(&branch.path)?;
        let mut outcome = Outcome::default();
        if let Err(error) = branch.fill(&cluster, task, &mut outcome) {
            let undone = branch.clear(&task.relentless()).and_then(|()| match former {
                Some(mode) => fs::set_permissions(&branch.path, mode).at("restore", &branch.path),
                None => fs::remove_dir(&branch.path).at("remove", &branch.path),
            });
            return Err(undone.err().into_iter().fold(error, Error::and));
        }
        outcome.report.progress.elapsed = began.elapsed();
        Ok((branch, outcome))
    }

    fn fill(&mut self, cluster: &Cluster, task: &Task<'_>, outcome: &mut Outcome) -> Result<()> {
        fs::set_permissions(&self.path, Permissions::from_mode(0o700)).at("protect", &self.path)?;
        sharing::imitate(&cluster.path, &self.path);
        self.record.write(&self.path)?;
        self.record.contents =
            self.build(cluster, &self.record.options.connection, task, outcome)?;
        self.record.write(&self.path)?;
        self.swap()?;
        if !self.record.options.stays_stopped {
            outcome.phase("start", |_| self.launch(task))?;
        }
        task.check()
    }

    /// The branch in `folder`. Any other folder is refused, even a copy of a branch.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let path = fs::canonicalize(&folder).at("open", folder.as_ref())?;
        Ok(Self { record: Record::read(&path)?, path })
    }

    /// The branches directly in `folder`, or the one that it is, by name. Each that cannot be
    /// opened gives its error.
    pub fn list(folder: impl AsRef<Path>) -> Result<Vec<Result<Self>>> {
        let folder = folder.as_ref();
        if Self::is_recorded_in(folder) {
            return Ok(vec![Self::open(folder)]);
        }
        // A folder that cannot be looked into may be a branch, unless it is root's.
        let is_closed = |path: &Path| {
            let record = path.join(record::NAME).symlink_metadata();
            record.is_err_and(|error| error.kind() == PermissionDenied)
                && path.metadata().is_ok_and(|folder| folder.uid() != 0)
        };
        let mut paths = files::list(folder)?;
        paths.retain(|path| !path.is_symlink() && (Self::is_recorded_in(path) || is_closed(path)));
        Ok(paths.iter().map(Self::open).collect())
    }

    /// Starts the server unless it is running. A port replaces the one that the branch had.
    pub fn start(&mut self, port: Option<NonZeroU16>, task: &Task<'_>) -> Result<()> {
        let _lock = self.lock()?;
        let moves = port.is_some() && port != self.port();
        if server::is_running(&self.existing_data()?) {
            if moves {
                bail!(InUse, "{:?} is running; stop it to change its port", self.path);
            }
            return Ok(());
        }
        let mut started = self.clone();
        started.record.options.port = port.or(self.port());
        started.launch(task)?;
        *self = started;
        if moves { self.record.write(&self.path) } else { Ok(()) }
    }

    /// Disconnects the server's clients and shuts it down cleanly, if it is running.
    pub fn stop(&mut self, task: &Task<'_>) -> Result<()> {
        let _lock = self.lock()?;
        server::stop(&self.data_directory(), task)?;
        self.remove_spare_socket_directory(task)
    }

    /// Replaces the branch's data with its source's as that is now. The URI stays, and so does a
    /// running or stopped state. If that fails, the branch keeps the data it had.
    ///
    /// `connection` adds to the parameters that the branch was made with.
    pub fn reset(&mut self, connection: &Connection, task: &Task<'_>) -> Result<Outcome> {
        let began = Instant::now();
        let _lock = self.lock()?;
        let cluster = Cluster::open(&self.record.source)?;
        if cluster.path.starts_with(&self.path) {
            bail!(Invalid, "{:?} has taken the place of its own source", self.path);
        }
        build::check_place(&self.path, &cluster)?;
        self.sweep(task)?;
        let mut outcome = Outcome::default();
        let connection = connection.or(&self.record.options.connection);
        let built = self.build(&cluster, &connection, task, &mut outcome);
        let replaced = built.and_then(|contents| self.replace(contents, task, &mut outcome));
        let swept = outcome.phase("remove", |_| self.sweep(&task.relentless()));
        outcome.report.progress.elapsed = began.elapsed();
        replaced.and(swept).map(|()| outcome)
    }

    fn replace(
        &mut self,
        mut contents: Contents,
        task: &Task<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        task.check()?;
        // From here on Ctrl-C would leave the branch stopped, and little is left to do.
        let (task, state) = (&task.relentless(), self.state());
        let is_wanted = state == State::Incomplete && !self.record.options.stays_stopped;
        let starts = state == State::Running || is_wanted;
        server::halt(&self.data_directory(), task)?;
        self.swap()?;
        std::mem::swap(&mut self.record.contents, &mut contents);
        if starts && let Err(error) = outcome.phase("start", |_| self.launch(task)) {
            self.record.contents = contents;
            self.swap()?;
            let restarted = if state == State::Running { self.launch(task) } else { Ok(()) };
            return Err(restarted.err().into_iter().fold(error, Error::and));
        }
        self.record.write(&self.path)
    }

    /// Ends the server, and removes the branch's folder and its tablespaces.
    ///
    /// What others have put in the folder stays, and a note says so. A folder that is a mount
    /// point, or lies where the user may not write, stays too, empty.
    pub fn remove(mut self, task: &Task<'_>) -> Result<Outcome> {
        let _lock = self.lock()?;
        self.clear(task)?;
        let mut outcome = Outcome::default();
        if let Some(other) = files::list(&self.path)?.first() {
            outcome.note(format!(
                "the branch is gone, but its folder stays for files that offcopy did not make, \
                 such as {other:?}"
            ));
            return Ok(outcome);
        }
        let stays = |errno| matches!(errno, libc::EBUSY | libc::EACCES | libc::EPERM);
        match fs::remove_dir(&self.path) {
            Err(error) if error.raw_os_error().is_some_and(stays) => Ok(outcome),
            result => result.at("remove", &self.path).map(|()| outcome),
        }
    }

    /// Locks the folder, and reads what other commands have recorded since it was opened.
    fn lock(&mut self) -> Result<File> {
        let lock = folder::lock(&self.path)?;
        if !folder::is_own(&lock.metadata().at("stat", &self.path)?) {
            bail!(Access, "{:?} belongs to another user", self.path);
        }
        self.record = Record::read(&self.path)?;
        // Whatever server works behind such a link is not the branch's to start, stop or remove.
        for path in [self.data_directory(), self.staging(), self.tablespaces()] {
            if path.is_symlink() {
                bail!(NotABranch, "{path:?} is a link that offcopy did not make; remove it first");
            }
        }
        Ok(lock)
    }

    fn launch(&self, task: &Task<'_>) -> Result<()> {
        let data = self.data_directory();
        self.relink()?;
        self.make_socket_directory()?;
        settings::write_address(&data, &self.socket_directory(), self.port())?;
        server::start(&self.record.contents.bindir, &data, &self.log_file(), task).inspect_err(
            |_| {
                // The failure to start is the one to report.
                let _ = self.remove_spare_socket_directory(&task.relentless());
            },
        )
    }

    pub(crate) fn is_recorded_in(folder: &Path) -> bool {
        folder.join(record::NAME).exists()
    }

    pub(crate) fn existing_data(&self) -> Result<PathBuf> {
        if self.state() == State::Incomplete {
            bail!(Unsupported, "{:?} is incomplete; reset it or drop it", self.path);
        }
        Ok(self.data_directory())
    }

    /// What it is doing now.
    pub fn state(&self) -> State {
        match self.data_directory() {
            data if !data.exists() => State::Incomplete,
            data if server::is_running(&data) => State::Running,
            _ => State::Stopped,
        }
    }

    /// The URI of its socket, which admits the branch's owner without a password.
    pub fn uri(&self) -> String {
        let Contents { user, database, .. } = &self.record.contents;
        format!(
            "postgresql:///{}?host={}&port={}&user={}",
            percent_encode(database).replace('/', "%2F"),
            percent_encode(&self.socket_directory().to_string_lossy()),
            settings::port_number(self.port()),
            percent_encode(user),
        )
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its data directory, for PostgreSQL's own tools.
    pub fn data_directory(&self) -> PathBuf {
        self.path.join("data")
    }

    /// The file that its server logs to.
    pub fn log_file(&self) -> PathBuf {
        self.path.join("server.log")
    }

    /// The data directory that it was copied from.
    pub fn source(&self) -> &Path {
        &self.record.source
    }

    /// Its TCP port on 127.0.0.1, if it has one.
    pub fn port(&self) -> Option<NonZeroU16> {
        self.record.options.port
    }

    /// PostgreSQL's major version.
    pub fn version(&self) -> u32 {
        self.record.contents.version
    }

    /// When the source was last copied.
    pub fn taken_at(&self) -> Option<SystemTime> {
        let seconds = self.record.contents.taken_at;
        (seconds > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
    }

    /// The position in the source's WAL at which it branched off, such as `0/3000100`.
    pub fn lsn(&self) -> Option<&str> {
        Some(&*self.record.contents.position).filter(|position| !position.is_empty())
    }
}

/// The absolute path, without links, of a folder that need not exist yet.
fn resolve(folder: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(folder).at("create directory", folder)?;
    match (fs::canonicalize(&absolute), absolute.parent(), absolute.file_name()) {
        (Err(_), Some(parent), Some(name)) => {
            Ok(fs::canonicalize(parent).at("create directory", folder)?.join(name))
        }
        (resolved, ..) => resolved.at("open", folder),
    }
}

/// Makes or takes an empty folder, and locks it. Returns its permissions if it was there before.
fn claim(folder: &Path) -> Result<(File, Option<Permissions>)> {
    let existed = match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == AlreadyExists => true,
        result => result.at("create directory", folder).map(|()| false)?,
    };
    let metadata = fs::metadata(folder).at("stat", folder)?;
    if !metadata.is_dir() {
        bail!(Invalid, "{folder:?} exists and is not a folder");
    } else if !folder::is_own(&metadata) {
        bail!(Invalid, "{folder:?} exists and belongs to another user; name a new folder");
    }
    let lock = folder::lock(folder)?;
    if Branch::is_recorded_in(folder) {
        bail!(Invalid, "{folder:?} is a branch already; reset it or drop it");
    } else if !files::list(folder)?.is_empty() {
        bail!(Invalid, "{folder:?} exists and is not empty");
    }
    Ok((lock, existed.then(|| metadata.permissions())))
}
