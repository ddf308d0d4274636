//! A branch's server process. Signals go only to processes that are seen to work in the branch.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::postmaster::{LockFile, is_seen_in, processes_in};
use crate::cluster::programs;
use crate::error::{At, Error, ErrorKind, Result, bail};
use crate::task::Task;
use crate::{files, sys};

/// How long a process gets to obey SIGQUIT. The server gives its own children five seconds.
const GRACE: Duration = Duration::from_secs(10);
/// How much of the log a failure shows.
const SHOWN_BYTES: u64 = 16 << 10;
const SHOWN_LINES: usize = 20;

/// The part of the server's log that one server process writes.
pub(super) struct Log<'a> {
    path: &'a Path,
    file: File,
    start: u64,
}

impl<'a> Log<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).append(true).create(true).mode(0o600).open(path);
        let file = file.at("open", path)?;
        Ok(Self { path, start: file.metadata().at("stat", path)?.len(), file })
    }

    pub fn writer(&self) -> Result<File> {
        self.file.try_clone().at("open", self.path)
    }

    /// An error with the end of the log, which is about to be removed with the branch.
    pub fn failure(&self, what: &str, status: ExitStatus) -> Error {
        let end = self.file.metadata().map_or(0, |metadata| metadata.len());
        let start = self.start.max(end.saturating_sub(SHOWN_BYTES));
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        let length = self.file.read_at(&mut bytes, start).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        let lines: Vec<_> = text.lines().collect();
        let error = Error::new(ErrorKind::Server, format!("{what} ({status}); its log ends:"));
        let shown = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
        shown.iter().fold(error, |error, line| error.and(format_args!("  {}", line.trim())))
    }
}

pub(super) fn is_running(data: &Path) -> bool {
    LockFile::read(data).ok().flatten().is_some_and(|lock| lock.process(data).is_some())
}

/// Starts a server and waits until it accepts writes. On failure none of it is left.
pub(super) fn start(
    bindir: &Path,
    data: &Path,
    settings: &[String],
    log: &Path,
    task: &Task<'_>,
) -> Result<()> {
    let (program, log) = (&bindir.join("postgres"), Log::open(log)?);
    let mut command = programs::postgres(bindir);
    // In its directory from the first moment, so that `halt` finds it if this process is killed.
    command.current_dir(data).arg("-D").arg(data);
    command.args(settings.iter().flat_map(|setting| ["-c", setting]));
    command.stdout(log.writer()?).stderr(log.writer()?);
    let mut child = sys::detach(&mut command).spawn().at("run", program)?;
    let pid = Pid::from_child(&child);
    let ready = task.wait(|| match child.try_wait().at("wait for", program)? {
        Some(status) => Err(log.failure("the branch did not start", status)),
        None => Ok(LockFile::read(data)?.filter(|lock| lock.is_ready && lock.pid == Some(pid))),
    });
    ready.inspect_err(|_| abort(&mut child))?;
    // Otherwise the server would stay a zombie for as long as the caller lives.
    let _ = std::thread::Builder::new().spawn(move || child.wait());
    Ok(())
}

/// Ends a server that this process started. SIGQUIT lets it end its own children.
fn abort(child: &mut Child) {
    let (began, mut signal) = (Instant::now(), Some(Signal::QUIT));
    while let Ok(None) = child.try_wait() {
        if let Some(signal) = signal.take().or((began.elapsed() > GRACE).then_some(Signal::KILL)) {
            let _ = kill_process(Pid::from_child(child), signal);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Sends the server a signal, if it runs, and waits until `is_over` or the server is gone.
fn signal(data: &Path, signal: Signal, task: &Task<'_>, is_over: impl Fn() -> bool) -> Result<()> {
    let Some(pid) = LockFile::read(data)?.and_then(|lock| lock.process(data)) else {
        return Ok(());
    };
    if is_seen_in(pid, data) {
        kill_process(pid, signal).at("stop the server of", data)?;
    } else if is_running(data) {
        bail!(
            Server,
            "process {pid} may be the server of {data:?}, but cannot be examined; stop it"
        );
    }
    task.wait(|| Ok((is_over() || !is_seen_in(pid, data)).then_some(())))
}

/// Disconnects the clients and shuts down cleanly.
pub(super) fn stop(data: &Path, task: &Task<'_>) -> Result<()> {
    signal(data, Signal::INT, task, || false)
}

/// Ends the server without a checkpoint, and any process that has outlived one.
pub(super) fn halt(data: &Path, task: &Task<'_>) -> Result<()> {
    if !files::exists(data)? {
        return Ok(());
    }
    let began = Instant::now();
    signal(data, Signal::QUIT, task, || began.elapsed() > GRACE)?;
    task.wait(|| {
        let left = processes_in(data);
        let signal = if began.elapsed() > GRACE { Signal::KILL } else { Signal::QUIT };
        for &pid in &left {
            match kill_process(pid, signal) {
                Err(rustix::io::Errno::SRCH) => {}
                result => result.at("stop the server of", data)?,
            }
        }
        Ok(left.is_empty().then_some(()))
    })?;
    // A killed server leaves its shared memory for its next start to remove, and there is none.
    if let Some(LockFile { pid: Some(pid), memory: Some(memory), .. }) = LockFile::read(data)? {
        sys::remove_abandoned_memory(memory, pid.as_raw_pid());
    }
    Ok(())
}
