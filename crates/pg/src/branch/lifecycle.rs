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
use super::maintenance::Maintenance;
use super::options::BranchOptions;
use super::prune::{self, PruneReason};
use super::record::{self, Password, Record};
use super::{address, login, overlap, server, settings, space};
use crate::client::Connection;
use crate::cluster::Cluster;
use crate::error::{At, Error, Result, bail};
use crate::files::{self, SCRATCH_PREFIX};
use crate::identity::Marker;
use crate::sharing;
use crate::task::{Outcome, Task};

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
        self.keep_init_script()?;
        let (layout, connection) = (self.layout(), &self.record.options.connection);
        outcome.phase("check", |_| overlap::check_with_markers(layout, cluster))?;
        self.record.contents = Builder { layout, cluster, connection, task }.build(outcome)?;
        self.record.write(&self.path)?;
        self.layout().swap()?;
        self.layout().flush()?;
        if !self.record.options.stays_stopped {
            outcome.phase("start", |_| self.launch(task))?;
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
        let (data, mut started) = (self.layout().complete_data()?, self.clone());
        let (old, new) = (&self.record.options, &mut started.record.options);
        new.port = port.map_or(old.port, NonZeroU16::new);
        new.any_port |= port == Some(0);
        new.listen = listen.or(old.listen);
        let moves = started.port() != self.port()
            || started.record.options.listen != old.listen
            || started.record.options.hands_out_tcp() != old.hands_out_tcp();
        if server::is_running(&data) {
            if moves {
                bail!(InUse, "{:?} is running; stop it to change its port", self.path);
            }
            return Ok(());
        }
        let _port = address::reserve_port(&mut started.record)?;
        if started.record.options.listen != old.listen {
            // Those of an older branch admit only 127.0.0.1.
            settings::write_access_rules(&data)?;
        }
        if started.record.options.needs_password() && started.record.password.is_none() {
            started.add_password(task)?;
        }
        started.launch(task)?;
        let is_renamed = self.record.path.as_ref().is_some_and(|path| *path != self.path);
        let is_changed = moves || is_renamed || started.port() != self.port();
        *self = started;
        if is_changed { self.record.write(&self.path) } else { Ok(()) }
    }

    /// Gives the login of a stopped branch a fresh password.
    fn add_password(&mut self, task: &Task<'_>) -> Result<()> {
        let (layout, password) = (self.layout(), Password::random()?);
        let (data, bindir) = (layout.data(), &self.record.contents.bindir);
        layout.relink_tablespaces()?;
        let set = Maintenance::begin(layout, data, bindir, Vec::new(), task).and_then(|it| {
            it.execute_anywhere(&login::set_password(self.record.login(), &password))?;
            it.finish()
        });
        if set.is_err() {
            server::stop(&layout.data(), &task.uncancellable())?;
        }
        set.map(|()| self.record.password = Some(password))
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
        let cluster = &Cluster::open(locate(&self.record.source)?)?;
        if cluster.path.starts_with(&self.path) {
            bail!(Invalid, "{:?} has taken the place of its own source", self.path);
        }
        overlap::check_path(&self.path, cluster)?;
        overlap::check_with_markers(self.layout(), cluster)?;
        let mut renewed = self.clone();
        renewed.record.options.init = match (script, &self.record.options.init) {
            (None, Some(old)) => Some(old.reread(&self.layout().init_script(), &mut outcome)?),
            (script, _) => script,
        };
        self.layout().remove_unused(task)?;
        let builder = Builder { layout: renewed.layout(), cluster, connection, task };
        let built = builder.build(&mut outcome).and_then(|contents| {
            task.check()?;
            Ok((contents, Marker::put_in(&self.layout().staging(), SCRATCH_PREFIX)?))
        });
        // From here on Ctrl-C would leave the branch stopped, and little is left to do.
        let task = &task.uncancellable();
        let replaced = match built {
            Ok((contents, new_data)) => {
                renewed.record.contents = contents;
                let had_data = files::exists(&self.data_directory())?;
                match self.replace_with(renewed, &new_data, task, &mut outcome) {
                    Err(error) if had_data && !self.has_old_data(&new_data) => {
                        let path = &self.path;
                        return Err(error
                            .and(format_args!("both the old and the new data stay in {path:?}")));
                    }
                    replaced => replaced.and(new_data.remove_from(&self.data_directory())),
                }
            }
            Err(error) => Err(error),
        };
        let removed = outcome.phase("remove", |_| self.layout().remove_unused(task));
        self.layout().remove_spare_socket_directory_if_empty();
        outcome.report.progress.elapsed = began.elapsed();
        replaced.and(removed).map(|()| outcome)
    }

    /// Puts the staged data in use. If its server does not start, the old data comes back.
    fn replace_with(
        &mut self,
        mut renewed: Self,
        new_data: &Marker,
        task: &Task<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (layout, state) = (self.layout(), self.state());
        let is_wanted = state == State::Incomplete && !self.record.options.stays_stopped;
        server::halt(&layout.data(), task)?;
        let replaced = layout.swap().and_then(|()| layout.flush()).and_then(|()| {
            if state == State::Running || is_wanted {
                let _port = address::reserve_port(&mut renewed.record)?;
                outcome.phase("start", |_| renewed.launch(task))?;
            }
            Ok(())
        });
        if let Err(error) = replaced {
            let undo = || {
                layout.restore_data()?;
                if new_data.is_in(&layout.data())? && !files::exists(&layout.set_aside())? {
                    layout.swap().and_then(|()| layout.flush())?;
                }
                let restarts = state == State::Running && self.has_old_data(new_data);
                if restarts { self.launch(task) } else { Ok(()) }
            };
            return Err(undo().err().into_iter().fold(error, Error::and));
        }
        *self = renewed;
        self.keep_init_script()?;
        self.record.write(&self.path)
    }

    /// Whether the data directory is certainly there, and not the one that has the marker.
    fn has_old_data(&self, new_data: &Marker) -> bool {
        let data = self.data_directory();
        matches!((files::exists(&data), new_data.is_in(&data)), (Ok(true), Ok(false)))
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

    fn keep_init_script(&self) -> Result<()> {
        let keep = |script: &InitScript| files::replace(&self.layout().init_script(), &script.text);
        self.record.options.init.as_ref().map_or(Ok(()), keep)
    }

    fn launch(&self, task: &Task<'_>) -> Result<()> {
        let (layout, record, data) = (self.layout(), &self.record, self.data_directory());
        layout.relink_tablespaces()?;
        layout.make_socket_directory()?;
        let (listen, port) = (address::listen_address(record), address::port_number(record));
        settings::write_address(&data, &layout.socket_directory(), listen, port)?;
        let started = server::start(&record.contents.bindir, &data, &[], &layout.log_file(), task);
        // The failure to start is the one to report.
        started.inspect_err(|_| drop(layout.remove_spare_socket_directory(&task.uncancellable())))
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
