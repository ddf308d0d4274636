//! What can be done with a branch: making, starting, stopping, resetting and removing it.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind::PermissionDenied;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::build::Builder;
use super::init_script::InitScript;
use super::layout::{self, Layout};
use super::locate::locate;
use super::options::BranchOptions;
use super::prune::{self, PruneReason};
use super::record::{self, Record};
use super::{address, overlap, reset, server, space, start};
use crate::client::Connection;
use crate::cluster::Cluster;
use crate::error::{At, Error, Result, bail};
use crate::task::{Outcome, Task};
use crate::{files, sharing};

/// An independent, writable copy of a cluster, in a directory that offcopy made.
///
/// Its server outlives this value and this process. A running branch keeps one sleeping thread in
/// the process that started it, which collects the server's exit status.
#[derive(Clone, Debug)]
pub struct Branch {
    path: PathBuf,
    record: Record,
    /// Whether the caller named the directory by a link, which its removal would leave dangling.
    is_behind_link: bool,
    /// Keeps a temporary branch from being pruned.
    run_lock: Option<Arc<File>>,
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
    /// The directory of the server's socket, which is libpq's `host`.
    pub fn socket_directory(&self) -> PathBuf {
        self.layout().socket_directory()
    }

    /// Branches `source` into the directory `folder`, which must be new or empty.
    ///
    /// The source is a data directory, a directory whose `postgresql.conf` names one, or a branch.
    /// It may be running, a standby or stopped. A failure leaves nothing behind, here or there.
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
        let cluster = Cluster::open(locate(source.as_ref())?)?;
        let (path, options) = (resolve(folder.as_ref())?, resolve_options(options, &cluster)?);
        for directory in options.tablespace_dirs.iter().chain([&path]) {
            files::as_text(directory)?;
            overlap::check_path(directory, &cluster)?;
        }
        let mut record = Record::new(cluster.path.clone(), options)?;
        record.contents.version = cluster.version;
        record.keeps_directory = is_link(folder.as_ref());
        let _port = address::reserve_port(&mut record)?;
        let mut branch = Self { path, record, is_behind_link: false, run_lock: None };

        let (_lock, former_mode) = layout::claim(&branch.path)?;
        let mut outcome = Outcome::default();
        if let Err(error) = branch.fill(&cluster, task, &mut outcome) {
            let undone = branch.clear(&task.uncancellable()).and_then(|()| match former_mode {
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
        sharing::inherit_no_cow(&cluster.path, &self.path);
        if self.record.options.is_temporary {
            self.run_lock = Some(prune::hold(self.layout())?.into());
        }
        self.record.write(&self.path)?;
        self.layout().keep_init_script()?;
        let (layout, connection) = (self.layout(), &self.record.options.connection);
        outcome.phase("check", |_| overlap::check_with_markers(layout, cluster))?;
        self.record.contents = Builder { layout, cluster, connection, task }.build(outcome)?;
        self.record.write(&self.path)?;
        self.layout().swap()?;
        self.layout().flush()?;
        if !self.record.options.stays_stopped {
            outcome.phase("start", |_| start::launch(self.layout(), task))?;
        }
        task.check()
    }

    /// The branch in the directory `folder`. Any other is refused, even a copy of a branch.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let path = fs::canonicalize(&folder).at("open", folder.as_ref())?;
        let is_behind_link = is_link(folder.as_ref());
        Ok(Self { record: Record::read(&path)?, path, is_behind_link, run_lock: None })
    }

    /// The branches directly in `folder`, or the one that it is, by name. Each that cannot be
    /// opened gives its error.
    pub fn list(folder: impl AsRef<Path>) -> Result<Vec<Result<Self>>> {
        let directory = folder.as_ref();
        if Record::is_in(directory) {
            return Ok(vec![Self::open(directory)]);
        }
        // A directory that cannot be looked into may be a branch, unless it is root's.
        let is_closed = |path: &Path| {
            let record = path.join(record::NAME).symlink_metadata();
            record.is_err_and(|error| error.kind() == PermissionDenied)
                && path.metadata().is_ok_and(|directory| directory.uid() != 0)
        };
        let mut paths = files::list(directory)?;
        paths.retain(|path| !path.is_symlink() && (Record::is_in(path) || is_closed(path)));
        Ok(paths.iter().map(Self::open).collect())
    }

    /// Starts the server unless it is running. A port replaces the one that the branch had.
    pub fn start(&mut self, port: Option<NonZeroU16>, task: &Task<'_>) -> Result<()> {
        self.start_at(port.map(NonZeroU16::get), None, task)
    }

    /// Like [`Self::start`], but port 0 asks for a free one, and the address can change too.
    #[doc(hidden)]
    pub fn start_at(
        &mut self,
        port: Option<u16>,
        listen: Option<IpAddr>,
        task: &Task<'_>,
    ) -> Result<()> {
        let _lock = self.lock()?;
        self.record = start::start(self.layout(), port, listen, task)?;
        Ok(())
    }

    /// Disconnects the server's clients and shuts it down cleanly, if it is running.
    pub fn stop(&mut self, task: &Task<'_>) -> Result<()> {
        let _lock = self.lock()?;
        server::stop(&self.data_directory(), task)?;
        self.layout().remove_spare_socket_directory(task)
    }

    /// Replaces the branch's data with its source's as that is now. The URI stays, and so does a
    /// running or stopped state. If that fails, the branch keeps the data it had.
    ///
    /// `connection` adds to the parameters that the branch was made with.
    pub fn reset(&mut self, connection: &Connection, task: &Task<'_>) -> Result<Outcome> {
        self.reset_with(connection, None, task)
    }

    /// Like [`Self::reset`], but a script replaces the one that the branch had.
    #[doc(hidden)]
    pub fn reset_with(
        &mut self,
        connection: &Connection,
        script: Option<InitScript>,
        task: &Task<'_>,
    ) -> Result<Outcome> {
        let (began, mut outcome) = (Instant::now(), Outcome::default());
        let _lock = self.lock()?;
        self.record = reset::reset(self.layout(), connection, script, task, &mut outcome)?;
        outcome.report.progress.elapsed = began.elapsed();
        Ok(outcome)
    }

    /// Ends the server, and removes the branch's directory and its tablespaces.
    ///
    /// What others have put in the directory stays, and a note says so. A directory that is a mount
    /// point, was named by a link, or lies where the user may not write, stays too, empty.
    pub fn remove(mut self, task: &Task<'_>) -> Result<Outcome> {
        let _lock = self.lock()?;
        self.remove_locked(task)
    }

    /// Removes the branch if, once it is locked, there is still a reason to.
    #[doc(hidden)]
    pub fn prune(mut self, task: &Task<'_>) -> Result<Option<Outcome>> {
        let _lock = self.lock()?;
        self.prune_reason()?.map(|_| self.remove_locked(task)).transpose()
    }

    fn remove_locked(&mut self, task: &Task<'_>) -> Result<Outcome> {
        self.clear(task)?;
        let mut outcome = Outcome::default();
        if let Some(other) = files::list_if_there(&self.path)?.first() {
            outcome.note(format!(
                "the branch is gone, but its directory stays for files that offcopy did not make, \
                 such as {other:?}"
            ));
        } else if !self.keeps_directory() {
            let is_harmless =
                |errno| matches!(errno, libc::EBUSY | libc::EACCES | libc::EPERM | libc::ENOENT);
            match fs::remove_dir(&self.path) {
                Err(error) if error.raw_os_error().is_some_and(is_harmless) => {}
                result => result.at("remove", &self.path)?,
            }
        }
        Ok(outcome)
    }

    fn clear(&mut self, task: &Task<'_>) -> Result<()> {
        // NFS would keep a file that is removed while it is open, under another name.
        self.run_lock = None;
        self.layout().remove_all(task)
    }

    fn layout(&self) -> Layout<'_> {
        Layout { path: &self.path, record: &self.record }
    }

    /// Locks the directory, and reads what other commands have recorded since it was opened.
    fn lock(&mut self) -> Result<File> {
        let lock = layout::lock(&self.path)?;
        if !layout::is_own(&lock.metadata().at("stat", &self.path)?) {
            bail!(Access, "{:?} belongs to another user", self.path);
        }
        self.record = Record::read(&self.path)?;
        let layout = self.layout();
        // Whatever server works behind such a link is not the branch's to start, stop or remove.
        for path in [layout.data(), layout.staging(), layout.set_aside(), layout.tablespaces()] {
            if path.is_symlink() {
                bail!(NotABranch, "{path:?} is a link that offcopy did not make; remove it first");
            }
        }
        layout.restore_data().map(|()| lock)
    }

    /// What it is doing now.
    pub fn state(&self) -> State {
        match self.data_directory() {
            data if !data.exists() => State::Incomplete,
            data if server::is_running(&data) => State::Running,
            _ => State::Stopped,
        }
    }

    /// The URI of its socket, which admits the branch's owner without a password. With a free
    /// port or an address to listen on, it is the URI for TCP, and holds a password.
    pub fn uri(&self) -> String {
        address::uri(self.layout())
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its data directory, for PostgreSQL's own tools.
    pub fn data_directory(&self) -> PathBuf {
        self.layout().data()
    }

    /// The file that its server logs to.
    pub fn log_file(&self) -> PathBuf {
        self.layout().log_file()
    }

    /// The data directory that it was copied from.
    pub fn source(&self) -> &Path {
        &self.record.source
    }

    /// Its TCP port, if it has one.
    pub fn port(&self) -> Option<NonZeroU16> {
        self.record.port()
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

    /// From when on `offcopy pg prune` removes it.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.record.expires_at()
    }

    /// Measures the space that it shares with no other file, and that its removal would free.
    /// Where the filesystem does not tell what is shared, this is all of its space.
    pub fn exclusive_bytes(&self, task: &Task<'_>) -> Result<u64> {
        space::exclusive_bytes(self.layout(), task)
    }

    /// Why `offcopy pg prune` would remove it now.
    #[doc(hidden)]
    pub fn prune_reason(&self) -> Result<Option<PruneReason>> {
        prune::reason(self.layout())
    }

    /// Whether it is the branch of an `offcopy pg run`.
    #[doc(hidden)]
    pub fn is_temporary(&self) -> bool {
        self.record.options.is_temporary
    }

    /// Whether its directory is to stay when the branch is removed.
    #[doc(hidden)]
    pub fn keeps_directory(&self) -> bool {
        self.is_behind_link || self.record.keeps_directory
    }

    /// `DATABASE_URL` and the `PG*` variables that lead a client to it.
    #[doc(hidden)]
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        address::variables(self.layout())
    }
}

/// The absolute path, without links, of a directory that need not exist yet.
fn resolve(directory: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(directory).at("create directory", directory)?;
    match (fs::canonicalize(&absolute), absolute.parent(), absolute.file_name()) {
        (Err(_), Some(parent), Some(name)) => {
            Ok(fs::canonicalize(parent).at("create directory", directory)?.join(name))
        }
        (resolved, ..) => resolved.at("open", directory),
    }
}

/// Makes the options' paths absolute, and takes over the role of a source that is a branch.
fn resolve_options(options: &BranchOptions, cluster: &Cluster) -> Result<BranchOptions> {
    let mut options = options.clone();
    for directory in &mut options.tablespace_dirs {
        *directory = fs::canonicalize(&*directory).at("open", directory)?;
    }
    if let Some(bindir) = &mut options.bindir {
        *bindir = std::path::absolute(&*bindir).at("open", bindir)?;
    }
    if options.role.is_none() && options.connection.given("user").is_none() {
        options.role = Record::of_data_directory(&cluster.path).and_then(|it| it.options.role);
    }
    Ok(options)
}

fn is_link(path: &Path) -> bool {
    // With a slash at its end, the path would be followed.
    path.components().as_path().is_symlink()
}
