//! `offcopy rsync`: the command line, output and exit statuses of rsync 3.5, on offcopy's engine.
//!
//! It only translates. What the options mean is the engine's business, and `sync` has them too.

mod format;
mod handover;
mod operands;
mod output;
mod parse;
mod settings;
mod stats;
mod status;
mod table;

use std::path::Path;

use offcopy_core::{Error, Event, OnError, Operation, Policy, SyncOptions};
use operands::Sources;
use output::{Formats, Output};
use parse::Request;
pub use parse::is_option;
use settings::Settings;
use status::Status;

use crate::console::{Console, describe, describe_io};
use crate::flags::Flag;
use crate::quote::quoted;
use crate::shared::{Shared, When};
use crate::sync::flags::RecordFlags;
use crate::sync::plan;
use crate::sync::records::{Record, Records, protecting};
use crate::sync::warnings::Warnings;
use crate::{Invocation, lists, signals, stdio};

const NOTES: &str = "\
Nothing is kept unless asked, so most jobs want -a. A slash after SRC takes its contents; without
one, the directory itself is put into DEST. --no-OPTION turns an option off.

Options that only tune rsync's own machinery, such as -z or --partial, are accepted. Those that
offcopy lacks are refused by name. A command that needs rsync's protocol, such as one with
HOST:PATH, is handed to the real rsync on PATH.";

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

/// Why the command ends before its job starts.
type Early = (Status, String);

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
        Request::HandOver(word) => {
            let why = match handover::hand_over(&invocation.arguments) {
                Some(error) => format!("it cannot be run: {}", describe_io(&error)),
                None => "there is none on PATH".into(),
            };
            Err((Status::Unsupported, format!("{} takes the real rsync, and {why}", quoted(word))))
        }
    };
    ended.unwrap_or_else(|(status, message)| {
        let ending = status.line().unwrap_or_default();
        stdio::say(&format!("{}: {message}\n{ending}\n", invocation.program));
        status
    }) as u8
}

/// Reads the lists that the command names, and looks at its sources.
fn prepare(settings: &Settings, destination: &Path) -> Result<(SyncOptions, Sources), Early> {
    let (flags, usage) = (&settings.sync, |message| (Status::Usage, message));
    let mut status = Status::Usage;
    let mut read = |path: &Path| lists::read(path).inspect_err(|_| status = Status::FileIo);
    let protection = protecting(flags.records.paths(), destination).map_err(usage)?;
    let filter = flags.rules.filter(protection, &mut read).map_err(|message| (status, message))?;
    let sources = match &flags.rules.files_from {
        Some(path) => flags
            .rules
            .with_list(path, &mut lists::read, |list| {
                Ok(operands::sources(settings, &filter, Some(list)))
            })
            .flatten(),
        None => operands::sources(settings, &filter, None),
    };
    Ok((flags.options(filter).map_err(usage)?, sources.map_err(usage)?))
}

/// Passes over the paths of a list that do not exist.
struct IgnoreMissing(bool);

impl Policy for IgnoreMissing {
    fn error(&self, error: &Error) -> OnError {
        let is_missing = error.operation() == Operation::Stat && error.errno() == libc::ENOENT;
        if self.0 && is_missing { OnError::Ignore } else { OnError::Continue }
    }
}

fn sync(invocation: &Invocation, settings: &Settings) -> Result<Status, Early> {
    let (flags, destination) =
        (&settings.sync, Path::new(&settings.operands[settings.operands.len() - 1]));
    let formats = Formats::new(settings).map_err(|message| (Status::Usage, message))?;
    let (mut options, sources) = prepare(settings, destination)?;
    let unwritable = |message| (Status::FileIo, message);
    let RecordFlags { log_file, failed, manifest } = &flags.records;
    let log =
        log_file.as_deref().map(|path| Record::open(path, true)).transpose().map_err(unwritable)?;
    let lists = RecordFlags { log_file: None, failed: failed.clone(), manifest: manifest.clone() };
    let tops = sources.tops.iter().cloned().chain([destination.into()]).collect();
    let records = Records::open(&lists, tops, flags.rules.from0).map_err(unwritable)?;

    let progress = settings.output.has_progress().then_some(When::Never);
    let console = Console::new(invocation, &Shared { progress, ..flags.shared.clone() });
    let (output, warnings) = (Output::new(&console, settings, formats, log), Warnings::default());
    output.begin();
    sources.missing.iter().for_each(|error| output.complain(&describe(error)));
    for directory in &sources.skipped {
        output.inform(&format!("skipping directory {}", format::escaped(directory)));
    }
    if sources.is_incomplete && flags.deleting.mirrors() {
        output.complain("a source is missing, so nothing is deleted");
        options = options.delete(false);
    }
    let listener = |event: &Event<'_>| {
        records.take(event);
        match event {
            Event::Warning(warning) => warnings.add(&console, warning),
            _ => output.show(event),
        }
    };
    let (policy, options) = (
        IgnoreMissing(settings.ignore_missing_args),
        options.itemize(output.needs_items() || manifest.is_some()),
    );
    let job = flags.limit(console.job()).policy(&policy).on_event(&listener);
    let synced = job.sync_all(&sources.trees, destination, &options);
    warnings.finish(&console, true);

    let mut status = match Status::of(&synced, destination, flags.ignore_vanished) {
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
        console.complain(&plan::describe(&synced, plan::free_space(destination)));
    }
    console.explain_stop(&synced.report);
    output.finish(&synced, status.line().as_deref());
    output.close().map_err(unwritable)?;
    Ok(if console.flush() || status != Status::Success { status } else { Status::Diagnostics })
}
