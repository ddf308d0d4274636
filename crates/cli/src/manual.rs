//! `offcopy completions` and `offcopy man`: files that are made from the commands' definitions.

use std::io;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, ValueEnum};

use crate::console::describe_io;
use crate::quote::quoted;
use crate::{FAILURE, Invocation, signals, stdio};

/// Print the script that completes offcopy's commands in a shell
#[derive(Parser)]
struct Completions {
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

/// Write a manual page for each command
#[derive(Parser)]
struct Pages {
    /// Where to put them, such as ~/.local/share/man/man1; it is made if need be
    dir: PathBuf,
}

pub fn define_completions() -> clap::Command {
    Completions::command()
}

pub fn define_pages() -> clap::Command {
    Pages::command()
}

pub fn completions(invocation: Invocation, mut definition: clap::Command) -> u8 {
    let shell = match invocation.parse::<Completions>(define_completions()).map(|it| it.shell) {
        Ok(Shell::Bash) => clap_complete::Shell::Bash,
        Ok(Shell::Fish) => clap_complete::Shell::Fish,
        Ok(Shell::Zsh) => clap_complete::Shell::Zsh,
        Err(status) => return status,
    };
    signals::die_on_broken_pipe();
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "offcopy", &mut script);
    conclude(&invocation, "write error", stdio::print(&script))
}

pub fn pages(invocation: Invocation, definition: clap::Command) -> u8 {
    let dir = match invocation.parse::<Pages>(define_pages()) {
        Ok(arguments) => arguments.dir,
        Err(status) => return status,
    };
    let written =
        std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(definition, &dir));
    conclude(&invocation, &format!("cannot write to {}", quoted(&dir)), written)
}

fn conclude(invocation: &Invocation, what: &str, outcome: io::Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    stdio::say(&format!("{}: {what}: {}\n", invocation.program, describe_io(&error)));
    FAILURE
}
