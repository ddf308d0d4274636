//! `offcopy probe`.

use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use offcopy_core::{Cause, ProbeOptions, Report};
use offcopy_remote::{Connect, Task};

use crate::console::{Console, Extra, describe};
use crate::far::{Ends, Far};
use crate::findings::{far_table, table, to_json};
use crate::remote::reach::Reach;
use crate::remote::terms::Terms;
use crate::shared::Shared;
use crate::{FAILURE, Invocation, signals};

/// Show what a copy would do on this storage, and why not better
///
/// Each step is tried on a few megabytes of scratch files, which are removed. A source that is a
/// file, or that cannot be written to, is only read. It also shows which attributes, links and
/// names would survive in DST. An operand on another host is probed there, by itself.
#[derive(Parser)]
struct Arguments {
    /// Write nothing in SRC, and read one of its files instead
    #[arg(long)]
    read_only_source: bool,
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
    /// A directory, or a file that stands for the data
    src: PathBuf,
    /// Where the copy would go, which need not exist yet [default: SRC]
    dst: Option<PathBuf>,
    #[command(flatten)]
    reach: Reach,
}

pub fn define() -> clap::Command {
    Arguments::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let Ok(ends) =
        invocation.ends([&arguments.src, arguments.dst.as_deref().unwrap_or(".".as_ref())])
    else {
        return FAILURE;
    };
    let console = Console::new(&invocation, &Shared::default());
    #[cfg(feature = "bucket")]
    if let Ends::Bucket(_) = ends {
        console.complain(
            "a bucket cannot be probed; it keeps times, modes, owners and symbolic links",
        );
        return FAILURE;
    }
    if let Ends::Host(index, far) = ends {
        let far = (index, far);
        let probed =
            probe_far(&console, &arguments, far).map_err(|message| console.complain(&message));
        return console
            .finish(&Report::default(), Extra::default())
            .max(probed.map_or(FAILURE, |()| 0));
    }
    let options = ProbeOptions::new().read_only_source(arguments.read_only_source);
    let destination = arguments.dst.as_ref().unwrap_or(&arguments.src);
    let probed = console.job().probe(&arguments.src, destination, &options);
    match &probed {
        Ok(report) if arguments.json => console.print_json(&to_json(report)),
        Ok(report) => table(report).iter().for_each(|line| console.print(line)),
        Err(error) if *error.cause() == Cause::Stopped => {}
        Err(error) => console.complain(&describe(error)),
    }
    let status = console.finish(&Report::default(), Extra::default());
    if probed.is_ok() { status } else { FAILURE }
}

/// Probes the far operand by itself, since no step reaches from one host to the other.
fn probe_far(
    console: &Console,
    arguments: &Arguments,
    (index, far): (usize, Far),
) -> Result<(), String> {
    if arguments.read_only_source && index == 0 {
        return Err("--read-only-source cannot be used on another host".into());
    }
    let ssh = arguments.reach.ssh(&far.host, |notice| console.complain(notice))?;
    let order = Terms::default().order(Task::Probe(far.path.clone()));
    let found = ssh
        .probe(&order, &far.shown(), signals::cancel_on_signals())
        .map_err(|error| describe(&error))?;
    let found = serde_json::from_str(&found)
        .map_err(|error| format!("the far end has sent no JSON: {error}"))?;
    match arguments.json {
        true => console.print_json(&found),
        false => far_table(&far.shown(), &found).iter().for_each(|line| console.print(line)),
    }
    Ok(())
}
