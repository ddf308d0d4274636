//! `offcopy rsync`: the command line, output and exit statuses of rsync 3.5, on offcopy's engine.
//!
//! It only translates. What the options mean is the engine's business, and `sync` has them too.

mod format;
mod handover;
mod operands;
mod output;
mod parse;
mod prepared;
mod settings;
mod stats;
mod status;
mod table;

use offcopy_core::Event;
use offcopy_remote::{Synced, Trouble};
use output::{Formats, Output};
use parse::Request;
pub use parse::is_option;
use prepared::Prepared;
use settings::Settings;
use status::{Early, Status};

use crate::console::{Console, describe, describe_io};
use crate::flags::Flag;
use crate::quote::{harmless, quoted};
use crate::shared::{Shared, When};
use crate::sync::flags::{IgnoreMissing, RecordFlags};
use crate::sync::plan;
use crate::sync::records::{Record, Records};
use crate::sync::warnings::Warnings;
use crate::{Invocation, signals, stdio};

const NOTES: &str = "\
Nothing is kept unless asked, so most jobs want -a. A slash after SRC takes its contents; without
one, the directory itself is put into DEST. --no-OPTION turns an option off.

Options that only tune rsync's own machinery, such as -z or --partial, are accepted. Those that
offcopy lacks are refused by name. HOST:PATH is reached over ssh. A command that needs rsync's
protocol, such as one with HOST::MODULE, is handed to the real rsync on PATH.";

pub fn define() -> clap::Command {
    define_as("offcopy rsync")
}

fn define_as(program: &str) -> clap::Command {
    let shown = table::SAME.iter().filter(|flag| !flag.help.is_empty());
    let beyond = |flag: &Flag<_>| flag.to_arg().help_heading("Beyond rsync's options");
    let operands = clap::Arg::new("SRC").num_args(0..).value_hint(clap::ValueHint::AnyPath);
    clap::Command::new("rsync")
        .about("Sync with rsync's command line")
        .override_usage(format!("{program} [OPTION]... SRC... DEST"))
        .after_help(NOTES)
        .disable_help_flag(true)
        .max_term_width(100)
        .args(shown.map(|flag| flag.to_arg()))
        .args(table::BEYOND.iter().map(beyond))
        .arg(operands.hide(true))
}

pub fn run(invocation: Invocation) -> u8 {
    let print = |text: String| {
        let failed = |error| (Status::Diagnostics, format!("write error: {}", describe_io(&error)));
        stdio::print(text.as_bytes()).map(|()| Status::Success).map_err(failed)
    };
    let ended = match parse::parse(&invocation.arguments) {
        Request::Sync(settings) => sync(&invocation, &settings),
        Request::Help => print(define_as(&invocation.program).render_help().to_string()),
        Request::Version => print(format!("rsync (offcopy) {}\n", env!("CARGO_PKG_VERSION"))),
        Request::Misuse(message) => Err((Status::Usage, message)),
        Request::HandOver(word) => Err(hand_over(&invocation, &quoted(word))),
    };
    ended.unwrap_or_else(|(status, message)| {
        let ending = status.line().unwrap_or_default();
        stdio::say(&format!("{}: {message}\n{ending}\n", invocation.program));
        status
    }) as u8
}

/// Runs the real rsync in this process's place, since `what` takes it.
fn hand_over(invocation: &Invocation, what: &str) -> Early {
    let why = match handover::hand_over(&invocation.arguments) {
        Some(error) => format!("it cannot be run: {}", describe_io(&error)),
        None => "there is none on PATH".into(),
    };
    (Status::Unsupported, format!("{what} takes the real rsync, and {why}"))
}

fn sync(invocation: &Invocation, settings: &Settings) -> Result<Status, Early> {
    let flags = &settings.sync;
    let formats = Formats::new(settings).map_err(|message| (Status::Usage, message))?;
    let prepared = Prepared::new(settings)?;
    let (sources, destination) = (&prepared.sources, &prepared.shown_destination());
    let unwritable = |message| (Status::FileIo, message);
    let RecordFlags { log_file, failed, manifest } = &flags.records;
    let log =
        log_file.as_deref().map(|path| Record::open(path, true)).transpose().map_err(unwritable)?;
    let lists = RecordFlags { log_file: None, failed: failed.clone(), manifest: manifest.clone() };
    let tops = prepared.shown_tops();
    let records = Records::open(&lists, tops, flags.rules.from0).map_err(unwritable)?;

    let progress = settings.output.has_progress().then_some(When::Never);
    let console = Console::new(invocation, &Shared { progress, ..flags.shared.clone() });
    let (output, warnings) = (Output::new(&console, settings, formats, log), Warnings::default());
    output.begin();
    sources.missing.iter().for_each(|error| output.complain(&describe(error)));
    sources.skipped.iter().for_each(|directory| output.skip_directory(directory));
    if sources.is_incomplete && flags.deleting.mirrors() {
        output.complain("a source is missing, so nothing is deleted");
    }
    let listener = |event: &Event<'_>| {
        records.take(event);
        match event {
            Event::Warning(warning) => warnings.add(&console, warning),
            _ => output.show(event),
        }
    };
    let policy = IgnoreMissing(settings.ignore_missing_args);
    let job = flags.limit(console.job()).policy(&policy).on_event(&listener);
    let itemize = output.needs_items() || manifest.is_some();
    let ran = prepared.run(&job, itemize, |notice| console.complain(notice));
    let Synced { report: synced, free, trouble } =
        ran.map_err(|message| (Status::Usage, message))?;
    if let Some(Trouble::NoHelper(why)) =
        trouble.as_ref().filter(|_| synced.report.error_count == 0)
    {
        console.flush();
        return Err(hand_over(invocation, &format!("that host ({})", harmless(why))));
    }
    warnings.finish(&console, true);

    let status = trouble.as_ref().map(Status::after);
    let mut status =
        match status.unwrap_or_else(|| Status::of(&synced, destination, flags.ignore_vanished)) {
            _ if signals::was_caught() => Status::Signal,
            Status::Success | Status::Vanished if !sources.missing.is_empty() => Status::Partial,
            status => status,
        };
    for message in records.close(&synced.report) {
        output.complain(&message);
        status = Status::FileIo;
    }
    // A script that runs this as `rsync` may take any output for a change.
    if flags.dry_run && !invocation.linked && !settings.output.quiet && status == Status::Success {
        console.complain(&plan::describe(&synced, free));
    }
    console.explain_stop(&synced.report);
    output.finish(&synced, status.line().as_deref());
    output.close().map_err(unwritable)?;
    Ok(if console.flush() || status != Status::Success { status } else { Status::Diagnostics })
}
