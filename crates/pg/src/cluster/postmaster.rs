//! `postmaster.pid`, and whether the process that it names is this cluster's server.

use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::error::Result;
use crate::{files, identity};

/// What a server has written to its lock file so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LockFile {
    pub pid: Option<Pid>,
    /// The data directory as the server sees it, which differs in a container.
    pub data: PathBuf,
    pub port: Option<u16>,
    pub socket_directory: String,
    pub listen_address: String,
    /// The ID of its System V shared memory.
    pub memory: Option<i32>,
    pub is_ready: bool,
}

impl LockFile {
    pub fn read(data: &Path) -> Result<Option<Self>> {
        Ok(files::read_text(&data.join("postmaster.pid"))?.map(|text| {
            let line = |number: usize| text.lines().nth(number - 1).unwrap_or_default();
            Self {
                // Single-user mode writes its number as a negative one.
                pid: line(1).trim_start_matches('-').parse().ok().and_then(Pid::from_raw),
                data: line(2).into(),
                port: line(4).parse().ok(),
                socket_directory: line(5).into(),
                listen_address: line(6).into(),
                memory: line(7).split_whitespace().nth(1).and_then(|id| id.parse().ok()),
                is_ready: line(8).trim() == "ready",
            }
        }))
    }

    /// The server, if it is alive. The number in a stale file may be anyone's by now.
    pub fn process(&self, data: &Path) -> Option<Pid> {
        self.pid.filter(|&pid| works_in(pid, data))
    }

    /// The host that reaches the server from this machine.
    pub fn host(&self, data: &Path) -> Option<String> {
        match (&*self.socket_directory, &*self.listen_address) {
            ("", "") => None,
            ("", "*" | "0.0.0.0") => Some("127.0.0.1".into()),
            ("", "::") => Some("::1".into()),
            ("", address) => Some(address.into()),
            (name, _) if name.starts_with('@') => Some(name.into()),
            (directory, _) => data.join(directory).to_str().map(String::from),
        }
    }
}

/// Whether a process is PostgreSQL's and has `data` as its working directory, as all of a
/// server's have. Where that may not be looked at, its name and its user decide.
fn works_in(pid: Pid, data: &Path) -> bool {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let owner = |path: &Path| fs::metadata(path).map(|metadata| metadata.uid()).ok();
    is_postgres(pid)
        && match fs::metadata(process.join("cwd")) {
            Err(error) if error.kind() == PermissionDenied => owner(&process) == owner(data),
            _ => is_seen_in(pid, data),
        }
}

/// Whether a process is certainly one of the server's, and so may be sent a signal.
pub(crate) fn is_seen_in(pid: Pid, data: &Path) -> bool {
    is_postgres(pid) && identity::is_same(Path::new(&format!("/proc/{pid}/cwd")), data)
}

fn is_postgres(pid: Pid) -> bool {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    matches!(name.trim_end(), "postgres" | "postmaster")
}

/// The PostgreSQL processes that are seen to work in `data`. This also finds a container's, whose
/// lock file holds a number from another namespace, and those that outlive a killed server.
pub(crate) fn processes_in(data: &Path) -> Vec<Pid> {
    let directories = files::list(Path::new("/proc")).unwrap_or_default();
    let pids = directories
        .iter()
        .filter_map(|directory| Pid::from_raw(files::name(directory).parse().ok()?));
    pids.filter(|&pid| is_seen_in(pid, data)).collect()
}

/// The program and the arguments that the server was last started with.
pub(crate) fn last_command(data: &Path) -> Option<(PathBuf, Vec<String>)> {
    let text = files::read_text(&data.join("postmaster.opts")).ok()??;
    let text = text.trim_end_matches('\n');
    let (program, arguments) = text.split_once(" \"").unwrap_or((text, ""));
    let arguments = arguments.strip_suffix('"').map(|arguments| arguments.split("\" \""));
    Some((program.into(), arguments.into_iter().flatten().map(String::from).collect()))
}
