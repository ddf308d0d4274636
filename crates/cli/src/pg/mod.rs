//! `offcopy pg`: branches of PostgreSQL clusters, and clones of databases.

mod flags;
mod list;
mod owner;
mod secrets;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use flags::{Action, Login};
use offcopy_core::unstable::sys;
use offcopy_core::{Progress, Report, Stop};
use offcopy_pg::unstable::{data_directory, io_error, socket_and_user};
use offcopy_pg::{
    Branch, CloneOptions, Connection, Error, ErrorKind, Outcome, Task, clone_database,
};
use owner::Owner;
use serde_json::{Map, Value, json};

use crate::console::{Console, Extra, put_path};
use crate::quote::{harmless, quoted};
use crate::shared::Shared;
use crate::{Invocation, MISUSE, signals};

type Result<T> = std::result::Result<T, Error>;

/// The code with which a server turns a role away before it asks for a password.
const NOT_ADMITTED: &str = "28000";

pub fn define() -> clap::Command {
    Action::command().name("pg")
}

pub fn run(invocation: Invocation) -> u8 {
    if secrets::is_misplaced(&invocation.arguments) {
        let message = "a connection string goes after --dbname, of branch, reset or clone";
        Console::new(&invocation, &Shared::default()).complain(message);
        return MISUSE;
    }
    let action: Action = match invocation.parse(define()) {
        Ok(action) => action,
        Err(status) => return status,
    };
    let shared = match &action {
        Action::Branch(flags::Branch { shared, .. })
        | Action::Clone(flags::Clone { shared, .. })
        | Action::Reset { shared, .. } => shared.clone(),
        _ => Shared::default(),
    };
    let (console, is_root) = (Console::new(&invocation, &shared), sys::is_root());
    if let Err(error) = action.check() {
        console.complain(&error.to_string());
        return MISUSE;
    }
    let show = |progress: &Progress| console.progress(progress);
    let task = Task::new().workers(shared.jobs).window(shared.window);
    let task = task.cancel_on(signals::cancel_on_signals());
    let mut command = Command {
        console: &console,
        task: task.on_progress(&show),
        operation: action.name(),
        json: shared.json,
        report: Report::default(),
        extra: Extra::default(),
        errors: Vec::new(),
        wants_sudo: false,
    };
    if let Err(error) = command.run(action) {
        command.fail(&error);
    }
    let Command { mut report, mut extra, errors, wants_sudo, .. } = command;
    if wants_sudo && !is_root {
        let line = secrets::sudo_line(&invocation.arguments);
        console.complain(&format!("to act as the cluster's owner, run:\n  {line}"));
    }
    report.error_count = errors.len() as u64;
    extra.fields.insert("errors".into(), errors.into());
    console.finish(&report, extra)
}

struct Command<'a> {
    console: &'a Console,
    task: Task<'a>,
    operation: &'static str,
    json: bool,
    report: Report,
    extra: Extra,
    errors: Vec<Value>,
    wants_sudo: bool,
}

impl Command<'_> {
    fn run(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Branch(flags) => self.branch(flags)?,
            Action::Clone(flags) => self.clone(flags)?,
            Action::List { folders, json } => self.list(&folders, json),
            Action::Start { folder, port } => {
                let (mut branch, _owner) = open(&folder)?;
                branch.start(port, &self.task)?;
                self.announce(&branch);
            }
            Action::Stop { folder } => open(&folder)?.0.stop(&self.task)?,
            Action::Reset { folder, login, .. } => self.reset(&folder, &login)?,
            Action::Drop { folders, if_exists } => {
                let is_missing = |folder: &Path| matches!(folder.try_exists(), Ok(false));
                for folder in folders.iter().filter(|folder| !(if_exists && is_missing(folder))) {
                    match self.drop(folder) {
                        Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                        Err(error) => self.fail(&error),
                        Ok(()) => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn branch(&mut self, flags: flags::Branch) -> Result<()> {
        let connection = flags.login.given()?.with_environment()?;
        let source = data_directory(&flags.source)?;
        let owner = Owner::of(&source)?;
        let options = flags.options()?.connection(with_passwords_of(owner.as_ref(), connection));
        let folder = flags.folder;
        let loan = owner.as_ref().map(|owner| owner.lend(&folder)).transpose()?.flatten();
        match Branch::create(source, &folder, &options, &self.task) {
            Ok((branch, outcome)) => {
                self.account_for(outcome);
                self.announce(&branch);
                Ok(())
            }
            Err(error) => {
                self.fail(&error);
                owner.zip(loan).map_or(Ok(()), |(owner, loan)| owner.take_back(&folder, loan))
            }
        }
    }

    fn reset(&mut self, folder: &Path, login: &Login) -> Result<()> {
        let connection = login.given()?.with_environment()?;
        let (mut branch, owner) = open(folder)?;
        let outcome = branch.reset(&with_passwords_of(owner.as_ref(), connection), &self.task)?;
        self.account_for(outcome);
        self.announce(&branch);
        Ok(())
    }

    fn drop(&self, folder: &Path) -> Result<()> {
        let branch = Branch::open(folder)?;
        let path = branch.path().to_owned();
        let owner = Owner::of(&path)?;
        let removed = branch.remove(&self.task);
        let removed = removed.map(|outcome| outcome.notes.iter().for_each(|note| self.say(note)));
        let Some(owner) = owner else { return removed };
        let removed = removed.and_then(|()| owner.remove_empty(&path));
        owner.leave().map_err(|error| io_error("become root again after", &path, &error))?;
        removed
    }

    fn clone(&mut self, flags: flags::Clone) -> Result<()> {
        let port = flags.port.map(|port| port.to_string()).unwrap_or_default();
        let connection = flags.login.given()?.set("host", &flags.host.unwrap_or_default())?;
        let connection = connection.set("port", &port)?.with_environment()?;
        // Only a socket tells the server who calls, and for the role `root` that has to be root.
        let (socket, user) = socket_and_user(&connection);
        let socket = socket.filter(|_| user != Some("root"));
        let owner = socket.as_deref().map(Owner::of).transpose()?.flatten();
        let options = CloneOptions::new()
            .connection(with_passwords_of(owner.as_ref(), connection))
            .reflink(flags.sharing.reflink)
            .owner(flags.owner)
            .data_directory(flags.data_dir);
        let cloned = clone_database(&flags.template, &flags.new, &options, &self.task);
        let is_anothers = |socket: PathBuf| {
            fs::metadata(socket).is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
        };
        self.wants_sudo =
            cloned.as_ref().is_err_and(|error| error.sqlstate() == Some(NOT_ADMITTED))
                && socket.is_some_and(is_anothers);
        self.account_for(cloned?);
        self.extra.fields.insert("database".into(), flags.new.into());
        Ok(())
    }

    fn list(&mut self, folders: &[PathBuf], json: bool) {
        let mut branches = Vec::new();
        for folder in folders {
            let found = Branch::list(folder).unwrap_or_else(|error| vec![Err(error)]);
            if found.is_empty() && !json {
                self.say(&format!("there are no branches in {}", quoted(folder)));
            }
            branches.extend(found.into_iter().filter_map(|it| it.map_err(|e| self.fail(&e)).ok()));
        }
        if json {
            let branches: Vec<_> = branches.iter().map(list::json).collect();
            let (errors, count) = (&self.errors, self.errors.len());
            let object = json!({ "branches": branches, "errors": errors, "error_count": count });
            self.console.print(&object.to_string());
        } else if !branches.is_empty() {
            list::table(&branches).iter().for_each(|line| self.console.print(line));
        }
    }

    fn announce(&mut self, branch: &Branch) {
        if self.json {
            self.extra.fields.insert("branch".into(), list::json(branch));
        } else {
            self.console.print(&branch.uri());
        }
    }

    fn account_for(&mut self, outcome: Outcome) {
        outcome.notes.iter().for_each(|note| self.say(note));
        let seconds = outcome.phases.iter().map(|(name, time)| (*name, time.as_secs_f64()));
        let shown = seconds.clone().map(|(name, seconds)| format!("{name} {seconds:.2} s"));
        self.extra.lines.push(shown.collect::<Vec<_>>().join(", "));
        let phases: Map<_, _> =
            seconds.map(|(name, seconds)| (name.into(), json!(seconds))).collect();
        self.extra.fields.insert("phases".into(), phases.into());
        self.extra.fields.insert("notes".into(), outcome.notes.into());
        self.report = outcome.report;
    }

    /// Messages hold what servers and their clients have chosen to say.
    fn say(&self, message: &str) {
        self.console.complain(&message.lines().map(harmless).collect::<Vec<_>>().join("\n"));
    }

    fn fail(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Cancelled {
            self.report.stopped = Some(Stop::Cancelled);
            // Whoever interrupts knows it. Further lines say what that has left behind.
            if !error.to_string().contains('\n') {
                return;
            }
        } else if matches!(error.errno(), Some(libc::ENOSPC | libc::EDQUOT)) {
            self.report.stopped = Some(Stop::Full);
        }
        self.say(&error.to_string());
        self.wants_sudo |= error.kind() == ErrorKind::Access;
        let mut object = Map::new();
        object.insert("operation".into(), self.operation.into());
        object.insert("kind".into(), error.kind().name().into());
        error.path().inspect(|path| put_path(&mut object, "path", path));
        let codes =
            [("errno", error.errno().and_then(sys::errno_name)), ("sqlstate", error.sqlstate())];
        object.extend(codes.into_iter().filter_map(|(key, code)| Some((key.into(), code?.into()))));
        object.insert("message".into(), error.to_string().into());
        self.errors.push(object.into());
    }
}

/// Opens a branch as its owner.
fn open(folder: &Path) -> Result<(Branch, Option<Owner>)> {
    let branch = Branch::open(folder)?;
    Owner::of(branch.path()).map(|owner| (branch, owner))
}

/// Root's own passwords come first, then those of the owner whom it acts as.
fn with_passwords_of(owner: Option<&Owner>, connection: Connection) -> Connection {
    match owner.and_then(|owner| owner.account.as_ref()) {
        Some(account) => connection.with_password_file(account.home.join(".pgpass")),
        None => connection,
    }
}
