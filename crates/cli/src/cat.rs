//! `offcopy cat`: joins files.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use offcopy_core::{ConcatOptions, Event, OpenFile};

use crate::console::{Console, Extra};
use crate::shared::Shared;
use crate::{Invocation, MISUSE, signals};

/// Join files, sharing their blocks where the storage can
#[derive(Parser)]
struct Flags {
    /// The files to join, in order; - is standard input
    #[arg(value_name = "PART", required = true)]
    parts: Vec<PathBuf>,

    /// Write to OUT, which appears whole or not at all, instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Remove the parts once OUT is durable; if this is cut short, run it again
    #[arg(long, requires = "output")]
    consume: bool,

    /// Flush the result to stable storage
    #[arg(long)]
    fsync: bool,

    #[command(flatten)]
    shared: Shared,
}

pub fn define() -> clap::Command {
    Flags::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let mut flags: Flags = match invocation.parse(define()) {
        Ok(flags) => flags,
        Err(status) => return status,
    };
    signals::die_on_broken_pipe();
    let console = Console::new(&invocation, &flags.shared);
    let is_dash = |path: &PathBuf| path.as_os_str() == "-";
    let output = flags.output.filter(|output| !is_dash(output));
    let misuse = match (&output, flags.consume) {
        (None, _) if flags.shared.json => Some("--json needs -o, or it would mix with the data"),
        (None, true) => Some("--consume needs a file to write to"),
        (_, true) if flags.parts.iter().any(is_dash) => Some("standard input cannot be consumed"),
        _ => None,
    };
    if let Some(misuse) = misuse {
        console.complain(misuse);
        return MISUSE;
    }
    flags
        .parts
        .iter_mut()
        .filter(|part| is_dash(part))
        .for_each(|part| *part = "/dev/stdin".into());

    let options = ConcatOptions::new().consume(flags.consume).durable(flags.fsync);
    let show = |event: &Event<'_>| console.show(event);
    let (job, stdout) = (console.job().on_event(&show), std::io::stdout());
    let report = match output {
        Some(output) => job.concat(&flags.parts, output, &options),
        None => job.concat_into(&flags.parts, OpenFile::new(&stdout, "standard output"), &options),
    };
    console.finish(&report, Extra::default())
}
