//! The `cp` and `rm` of pfutils, for scripts that were written for that tool.
//!
//! Its command lines keep their meaning. Its silent losses do not: links are copied as links, and
//! every failure makes the exit status non-zero.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use offcopy_core::{CopyOptions, Event, Follow, Keep, Preserve, RemoveOptions};

use crate::Invocation;
use crate::console::{Console, Extra};
use crate::gnu::Tool;
use crate::quote::quoted;
use crate::shared::{Shared, When, parse_jobs};

/// Parallel cp and rm: offcopy, with the command line of pfutils
#[derive(Parser)]
#[command(name = "pfutils", version = concat!("(offcopy) ", env!("CARGO_PKG_VERSION")))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Copy a file, or put the contents of SRC in DST
    Cp {
        #[command(flatten)]
        common: Common,
        /// Follow symbolic links
        #[arg(short = 'L', long)]
        dereference: bool,
        src: PathBuf,
        dst: PathBuf,
    },
    /// Remove files and trees
    Rm {
        #[command(flatten)]
        common: Common,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
        file: Vec<PathBuf>,
    },
}

#[derive(Args)]
struct Common {
    /// Include directories with everything in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Do N things at once, instead of adapting to the storage
    #[arg(short = 'j', long, value_name = "N", value_parser = parse_jobs)]
    num_workers: Option<NonZeroUsize>,
    /// Accepted and not needed: workers take one file at a time
    #[arg(
        short,
        long,
        visible_alias = "chunksize",
        value_name = "N",
        allow_negative_numbers = true
    )]
    chunk_size: Option<i64>,
}

pub fn run(invocation: Invocation) -> u8 {
    let command = match invocation.parse::<Arguments>(Arguments::command()) {
        Ok(arguments) => arguments.command,
        Err(status) => return status,
    };
    let (Command::Cp { common, .. } | Command::Rm { common, .. }) = &command;
    let shared =
        Shared { jobs: common.num_workers, progress: Some(When::Auto), ..Shared::default() };
    let console = Console::new(&invocation, &shared);
    let listener = |event: &Event<'_>| match event {
        Event::Failed(error) => Tool::Copy.complain(&console, error),
        _ => console.show(event),
    };
    let job = console.job().on_event(&listener);
    let report = match &command {
        Command::Cp { dereference, src, dst, .. } => {
            let options = CopyOptions::new()
                .recursive(common.recursive)
                .preserve(Preserve::all().owner(Keep::No))
                .follow(if *dereference { Follow::Always } else { Follow::Operands });
            let destination = match src.file_name() {
                Some(name) if !src.is_dir() && dst.is_dir() => dst.join(name),
                // With the slash, a destination that is a link to a directory is that directory.
                _ if src.is_dir() && dst.is_dir() => dst.join(""),
                _ => dst.clone(),
            };
            job.copy(src, destination, &options)
        }
        Command::Rm { yes, file, .. } => {
            let names = file.iter().map(quoted).collect::<Vec<_>>().join(", ");
            let agreed = *yes || console.ask(&format!("remove {names}? [y/N] "));
            job.remove_all(
                file.iter().filter(|_| agreed),
                &RemoveOptions::new().recursive(common.recursive),
            )
        }
    };
    console.finish(&report, Extra::default())
}
