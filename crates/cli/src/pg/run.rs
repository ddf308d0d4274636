//! `pg run`: a branch that lasts as long as one command.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use offcopy_pg::unstable::{data_directory, io_error, new_run_directory, parent_for_runs};
use offcopy_pg::{Branch, BranchOptions, Error, ErrorKind, Outcome, Task};
use rustix::process::Rlimit;

use super::branch::Request;
use super::output::Output;
use super::users::{ActingUser, sudo_caller};
use super::{child, flags, list, remove};

/// libpq's variables that would lead a client past the branch, or make it refuse the branch.
const OTHER_SERVERS_VARIABLES: &[&str] = &[
    "PGCHANNELBINDING",
    "PGGSSENCMODE",
    "PGHOSTADDR",
    "PGPASSWORD",
    "PGREQUIREAUTH",
    "PGREQUIREPEER",
    "PGREQUIRESSL",
    "PGSERVICE",
    "PGSSLCERTMODE",
    "PGSSLMODE",
    "PGSSLNEGOTIATION",
    "PGSSLROOTCERT",
    "PGTARGETSESSIONATTRS",
];

/// How many names are tried for the directory, which a prune may take away before it is locked.
const ATTEMPTS: u32 = 10;
/// How long the drop waits for a `pg reset` or the like that the command has left running.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns how the command ended, or nothing if a signal came before it began.
pub fn run(
    flags: &flags::Run,
    open_files: Rlimit,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<Option<ExitStatus>, Error> {
    // Nothing in the branch has to survive a power cut.
    let options = BranchOptions::new().temporary().set("fsync", "off")?;
    let mut request = Request::read(&flags.setup, options)?;
    let source = data_directory(&flags.source)?;
    // Only the owner and root can reach the socket.
    let owner = fs::metadata(&source).map_err(|error| io_error("stat", &source, &error))?.uid();
    let is_stranger = sudo_caller().is_some_and(|(uid, _)| uid != owner);
    request.options = request.options.any_port(is_stranger || flags.setup.port.is_some());
    let parent = match &flags.parent {
        Some(parent) => {
            fs::canonicalize(parent).map_err(|error| io_error("open", parent, &error))?
        }
        None => parent_for_runs(&source).into(),
    };

    remove::prune_runs(&parent, task, output);
    let (branch, outcome) = create(&request, &source, &parent, task, output)?;
    output.add_outcome(outcome);
    output.field("branch", list::json(&branch));
    output.console.clear_progress();
    let status = run_command(flags, &branch, open_files).unwrap_or_else(|error| {
        output.fail(&io_error("run", flags.command[0].as_ref(), &error));
        // A shell's statuses for a command that is missing, and for one that cannot be run.
        let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Some(ExitStatus::from_raw(code << 8))
    });
    if let Err(error) = drop_branch(&branch, output) {
        output.fail(&error);
    }
    Ok(status)
}

fn create(
    request: &Request,
    source: &Path,
    parent: &Path,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<(Branch, Outcome), Error> {
    let mut attempt = 1;
    loop {
        let directory = new_run_directory(parent)?;
        match request.create(source, &directory, task, output) {
            Err(error) if attempt < ATTEMPTS && was_pruned(&error, &directory) => attempt += 1,
            result => return result,
        }
    }
}

fn was_pruned(error: &Error, directory: &Path) -> bool {
    error.path() == Some(directory)
        && (error.kind() == ErrorKind::InUse
            || matches!(error.errno(), Some(libc::ENOENT | libc::EACCES)))
}

fn run_command(
    flags: &flags::Run,
    branch: &Branch,
    open_files: Rlimit,
) -> io::Result<Option<ExitStatus>> {
    let mut command = Command::new(&flags.command[0]);
    command.args(&flags.command[1..]);
    for name in OTHER_SERVERS_VARIABLES {
        command.env_remove(name);
    }
    command.envs(branch.variables());
    command.env("PGDATA", branch.data_directory()).env("OFFCOPY_BRANCH", branch.path());

    let caller = sudo_caller().map(|(uid, gid)| ActingUser::new(uid, gid)).transpose()?;
    // sudo has set these for root.
    if let Some(account) = caller.as_ref().and_then(|caller| caller.account.as_ref()) {
        command.env("HOME", &account.home).env("USER", &account.name).env("LOGNAME", &account.name);
    }
    let spawned = child::spawn(&mut command, open_files);
    caller.map_or(Ok(()), ActingUser::leave)?;
    spawned?.map(child::wait).transpose()
}

/// No signal stops this. The command may have dropped the branch itself.
fn drop_branch(branch: &Branch, output: &Output<'_>) -> Result<(), Error> {
    let began = Instant::now();
    loop {
        match remove::drop_one(branch.clone(), &Task::new(), output) {
            Err(_) if remove::is_gone(branch.path()) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::InUse && began.elapsed() < LOCK_TIMEOUT => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}
