//! Running SQL in a branch's data while no client can connect to it.
//!
//! Single-user mode is the first choice. It has no socket and no background process, fires no
//! event trigger, and needs no role's name. But it cannot run a psql script, and does not start for
//! a user without a passwd entry. Those cases take a private server: one without a port or
//! workers, on a socket that no URI names.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use super::init_script::InitScript;
use super::layout::Layout;
use super::server::{self, Log};
use super::{address, settings};
use crate::client::{Connection, Session};
use crate::cluster::{programs, roles};
use crate::error::{At, Error, ErrorKind, Result, bail};
use crate::files;
use crate::sys::{self, Account};
use crate::task::Task;

const SERVER_SETTINGS: &[&str] = &[
    "dynamic_shared_memory_type=mmap",
    "hot_standby=off",
    "jit=off",
    "lc_messages=C",
    "log_destination=stderr",
    "wal_init_zero=off",
];

const PRIVATE_SERVER_SETTINGS: &[&str] = &[
    "autovacuum=off",
    "listen_addresses=",
    "logging_collector=off",
    "max_logical_replication_workers=0",
    "max_worker_processes=0",
];

/// For offcopy's own statements. A prepared transaction would hold its locks for ever.
const SESSION_SETTINGS: &[&str] = &[
    "default_transaction_isolation=read committed",
    "default_transaction_read_only=off",
    "exit_on_error=on",
    "lock_timeout=10s",
    "search_path=pg_catalog",
    "session_replication_role=replica",
    "statement_timeout=0",
];

/// For the user's script, which may take longer than the source allows its clients.
const SCRIPT_OPTIONS: &str =
    "-c default_transaction_read_only=off -c statement_timeout=0 -c client_min_messages=error";
/// This follows the script. It fails in a transaction that was left open, which psql would roll
/// back without a word.
const AFTER_SCRIPT: &str = "DISCARD ALL";
/// How many of psql's last lines an error shows.
const LINES_SHOWN: usize = 20;

/// If a method fails, a private server may be left for the caller to halt.
pub(super) struct Maintenance<'a> {
    layout: Layout<'a>,
    data: PathBuf,
    bindir: &'a Path,
    settings: Vec<String>,
    task: &'a Task<'a>,
    /// While the private server runs, the role that it is used as.
    superuser: Option<String>,
}

impl<'a> Maintenance<'a> {
    pub fn begin(
        layout: Layout<'a>,
        data: PathBuf,
        bindir: &'a Path,
        mut settings: Vec<String>,
        task: &'a Task<'a>,
    ) -> Result<Self> {
        settings.extend(SERVER_SETTINGS.iter().map(|setting| setting.to_string()));
        if files::list(&data.join("pg_tblspc"))?.iter().any(|path| !path.is_symlink()) {
            settings.push("allow_in_place_tablespaces=on".into());
        }
        let mut maintenance = Self { layout, data, bindir, settings, task, superuser: None };
        if Account::current().is_none() {
            maintenance.start_private_server()?;
        }
        Ok(maintenance)
    }

    /// Leaves the data cleanly shut down.
    pub fn finish(mut self) -> Result<()> {
        self.stop_private_server()
    }

    /// Runs statements, one on each line. Returns what follows `offcopy:` in their results.
    pub fn execute(&self, database: &[u8], statements: &[u8]) -> Result<Vec<String>> {
        let printed = match &self.superuser {
            None => self.execute_single_user(database, statements)?,
            Some(superuser) => {
                let option = |setting: &&str| format!("-c {} ", setting.replace(' ', r"\ "));
                let mut psql = self.psql(superuser, database);
                psql.env("PGOPTIONS", SESSION_SETTINGS.iter().map(option).collect::<String>());
                // With this encoding, the bytes of names are not converted.
                psql.env("PGCLIENTENCODING", "SQL_ASCII").args(["--no-align", "--tuples-only"]);
                self.run_psql(psql, statements, true)
                    .map_err(|error| error.during("the branch could not be prepared"))?
            }
        };
        let answer = |rest: &str| rest.split(['"', '\n']).next().unwrap_or_default().to_owned();
        Ok(printed.split("offcopy:").skip(1).map(answer).collect())
    }

    /// Runs statements that concern the whole cluster.
    pub fn execute_anywhere(&self, statements: &[u8]) -> Result<Vec<String>> {
        // Nobody changes template0, but it can be dropped, and only single-user mode may enter it.
        let mut result = self.execute(b"template0", statements);
        for database in [&b"template1"[..], b"postgres"] {
            if result.as_ref().is_err_and(|it| it.to_string().contains("FATAL:  database \"")) {
                result = self.execute(database, statements);
            }
        }
        result
    }

    /// Has psql run the user's script as a superuser, up to its first error.
    pub fn run_script(&mut self, database: &str, script: &InitScript) -> Result<()> {
        let (superuser, was_running) = match self.superuser.clone() {
            Some(superuser) => (superuser, true),
            None => (self.start_private_server()?, false),
        };
        let mut psql = self.psql(&superuser, database.as_bytes());
        psql.env("PGOPTIONS", SCRIPT_OPTIONS).env("PGCLIENTENCODING", "UTF8");
        psql.args(["--command", AFTER_SCRIPT]);
        // For the files that the script includes.
        if let Some(parent) = script.path.parent().filter(|parent| parent.join(".").exists()) {
            psql.current_dir(parent);
        }
        if let Err(error) = self.run_psql(psql, &script.text, false) {
            let (path, message) = (&script.path, error.to_string());
            if error.kind() != ErrorKind::Server {
                return Err(error);
            } else if message.starts_with(&format!("ERROR:  {AFTER_SCRIPT} cannot run inside")) {
                bail!(Server, "{path:?} leaves a transaction open; end it with COMMIT");
            }
            bail!(Server, "{path:?} failed: {}", message.replace("psql:<stdin>:", "line "));
        }
        if was_running { Ok(()) } else { self.stop_private_server() }
    }

    fn execute_single_user(&self, database: &[u8], statements: &[u8]) -> Result<String> {
        let (program, log_file) = (&self.bindir.join("postgres"), self.layout.log_file());
        let (log, output) = (Log::open(&log_file)?, files::in_memory(b"").at("run", program)?);
        let mut command = programs::postgres(self.bindir);
        command.current_dir(&self.data).arg("--single").arg("-D").arg(&self.data);
        let own = self.settings.iter().map(String::as_str);
        command.args(own.chain(SESSION_SETTINGS.iter().copied()).flat_map(|it| ["-c", it]));
        command.arg("--").arg(OsStr::from_bytes(database)).stderr(log.writer()?);
        command.stdout(output.try_clone().at("run", program)?);
        let status = self.run(command, statements)?;
        if !status.success() {
            return Err(log.failure("the branch did not recover", status));
        }
        read_back(output).at("run", program)
    }

    /// During a reset the branch's own server has its socket in the same directory.
    fn private_port(&self) -> u16 {
        if address::port_number(self.layout.record) == 1 { 2 } else { 1 }
    }

    /// Returns the name of a superuser.
    fn start_private_server(&mut self) -> Result<String> {
        let (socket, port) = (self.layout.socket_directory(), self.private_port());
        let mut settings = self.settings.clone();
        settings.extend(PRIVATE_SERVER_SETTINGS.iter().map(|setting| setting.to_string()));
        self.layout.make_socket_directory()?;
        settings::write_address(&self.data, &socket, None, port)?;
        server::start(self.bindir, &self.data, &settings, &self.layout.log_file(), self.task)?;
        let connection = Connection::new().at(files::as_text(&socket)?, port);
        let mut failure =
            Error::new(ErrorKind::Unsupported, "the source has no superuser that can log in");
        for name in roles::possible_superusers(&self.data)? {
            let session = Session::open(&connection.with("user", &name), self.task);
            match session.and_then(|session| session.run(|it| it.row("SHOW is_superuser"))) {
                Ok([answer]) if answer == "on" => return Ok(self.superuser.insert(name).clone()),
                Ok(_) => {}
                Err(error) => failure = failure.and(error),
            }
            self.task.check()?;
        }
        Err(failure)
    }

    fn stop_private_server(&mut self) -> Result<()> {
        if self.superuser.take().is_some() {
            server::stop(&self.data, self.task)?;
            self.layout.remove_spare_socket_directory_if_empty();
        }
        Ok(())
    }

    fn psql(&self, user: &str, database: &[u8]) -> Command {
        let mut psql = programs::command(&self.bindir.join("psql"));
        psql.args(["--no-psqlrc", "--no-password", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]);
        // As an argument, a database's name could be taken for a connection string.
        psql.env("PGDATABASE", OsStr::from_bytes(database)).env("PGUSER", user);
        psql.env("PGHOST", self.layout.socket_directory());
        psql.env("PGPORT", self.private_port().to_string()).env("LC_ALL", "C");
        psql
    }

    /// Returns what psql printed, if that is wanted. Its last complaints are the error.
    fn run_psql(&self, mut psql: Command, input: &[u8], wants_output: bool) -> Result<String> {
        let program = &self.bindir.join("psql");
        let memory = || files::in_memory(b"").at("run", program);
        let (output, complaints) = (memory()?, memory()?);
        let writer = |file: &File| file.try_clone().at("run", program);
        psql.stdout(if wants_output { writer(&output)?.into() } else { Stdio::null() });
        psql.stderr(writer(&complaints)?);
        let status = self.run(psql, input)?;
        if status.success() {
            return read_back(output).at("run", program);
        }
        let complaints = read_back(complaints).at("run", program)?;
        match &complaints.lines().collect::<Vec<_>>()[..] {
            [] => bail!(Server, "psql ended with {status}"),
            lines => {
                bail!(Server, "{}", lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n"))
            }
        }
    }

    fn run(&self, mut command: Command, input: &[u8]) -> Result<ExitStatus> {
        let program = &PathBuf::from(command.get_program());
        command.stdin(files::in_memory(input).at("run", program)?);
        let mut child = sys::detach(&mut command).spawn().at("run", program)?;
        let status = self.task.wait(|| child.try_wait().at("wait for", program));
        // In single-user mode, a server that is replaying heeds no other signal.
        status.inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))
    }
}

fn read_back(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// A line that has a quoted name between two pieces of SQL. The name keeps its bytes, in whatever
/// encoding the database has, and stays on that line.
pub(super) fn statement(before: &str, name: &[u8], after: &str) -> Vec<u8> {
    let mut line = format!("{before} U&\"").into_bytes();
    for &byte in name {
        match byte {
            b'"' | b'\\' | ..0x20 => line.extend(format!("\\{byte:04X}").bytes()),
            _ => line.push(byte),
        }
    }
    line.extend(format!("\" {after};\n").bytes());
    line
}
