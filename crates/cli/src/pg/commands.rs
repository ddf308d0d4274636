//! From the command line to the subcommand that it names.

use clap::CommandFactory;
use offcopy_core::Progress;
use offcopy_core::unstable::sys;
use offcopy_pg::{Error, Task};
use rustix::process::{Resource, getrlimit};

use super::flags::Action;
use super::output::Output;
use super::{branch, child, clone, list, remove, run as temporary, secrets};
use crate::console::Console;
use crate::shared::Shared;
use crate::{Invocation, MISUSE, signals};

pub fn define() -> clap::Command {
    Action::command().name("pg")
}

pub fn run(invocation: Invocation) -> u8 {
    if secrets::is_misplaced(&invocation.arguments) {
        let message = "a connection string goes after --dbname, of branch, run, reset or clone";
        Console::new(&invocation, &Shared::default()).complain(message);
        return MISUSE;
    }
    let action: Action = match invocation.parse(define()) {
        Ok(action) => action,
        Err(status) => return status,
    };
    // The console raises this limit, which the command of `pg run` must not inherit.
    let open_files = getrlimit(Resource::Nofile);
    let shared = action.shared();
    let (console, is_root) = (Console::new(&invocation, &shared), sys::is_root());
    if let Err(error) = action.check() {
        console.complain(&error.to_string());
        return MISUSE;
    }
    let (cancel, show) = (signals::cancel_on_signals(), |now: &Progress| console.progress(now));
    let task = Task::new().workers(shared.jobs).window(shared.window);
    let task = &task.cancel_on(cancel).on_progress(&show);
    let mut output = Output::new(&console, action.name(), shared.json);
    let (out, mut command_status) = (&mut output, None);

    let result: Result<(), Error> = match action {
        Action::Branch(flags) => branch::create(&flags, task, out),
        Action::Run(flags) => {
            child::catch_signals(cancel);
            let result = temporary::run(&flags, open_files, task, out);
            result.map(|status| command_status = status)
        }
        Action::Clone(flags) => clone::run(flags, task, out),
        Action::List { directories, json } => list::run(&directories, json, task, out),
        Action::Start { directory, port, listen } => {
            branch::start(&directory, port, listen, task, out)
        }
        Action::Stop { directory } => branch::stop(&directory, task),
        Action::Reset(flags) => branch::reset(&flags, task, out),
        Action::Drop { directories, if_exists } => {
            remove::drop_all(&directories, if_exists, task, out)
        }
        Action::Prune(flags) => remove::prune(&flags, task, out),
    };
    if let Err(error) = result {
        output.fail(&error);
    }
    if output.wants_sudo && !is_root && command_status.is_none() {
        let line = secrets::sudo_line(&invocation.arguments);
        console.complain(&format!("to act as the cluster's owner, run:\n  {line}"));
    }
    child::final_status(command_status, output.finish())
}
