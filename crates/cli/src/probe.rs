//! `offcopy probe`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{CommandFactory, Parser};
use offcopy_core::{Answer, Cause, Finding, ProbeOptions, ProbeReport, Report, Storage};
use serde_json::{Map, Value, json};

use crate::console::{Console, Extra, describe, put_path};
use crate::quote::{harmless, quoted_if_needed};
use crate::shared::Shared;
use crate::{FAILURE, Invocation};

/// Show what a copy would do on this storage, and why not better
///
/// Each step is tried on a few megabytes of scratch files, which are removed. A source that is a
/// file, or that cannot be written to, is only read. It also shows which attributes, links and
/// names would survive in DST.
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
}

pub fn define() -> clap::Command {
    Arguments::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let operands: Vec<&Path> =
        [Some(&*arguments.src), arguments.dst.as_deref()].into_iter().flatten().collect();
    if !invocation.has_local_operands(&operands) {
        return FAILURE;
    }
    let console = Console::new(&invocation, &Shared::default());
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

fn steps(report: &ProbeReport) -> [(&'static str, &Finding); 3] {
    [("holes", &report.holes), ("reflink", &report.reflink), ("offload", &report.offload)]
}

/// What survives, and how entries are put in place.
fn properties(report: &ProbeReport) -> [(&'static str, &Finding); 10] {
    [
        ("owners", &report.owners),
        ("modes", &report.modes),
        ("acls", &report.acls),
        ("xattrs", &report.xattrs),
        ("hard_links", &report.hard_links),
        ("symlinks", &report.symlinks),
        ("case", &report.case),
        ("times", &report.times),
        ("atomic", &report.atomic),
        ("extra_mounts", &report.extra_mounts),
    ]
}

fn word(answer: Answer) -> &'static str {
    match answer {
        Answer::Yes => "yes",
        Answer::No => "no",
        _ => "unknown",
    }
}

fn time(duration: Duration) -> String {
    match duration.as_secs_f64() * 1e3 {
        ms if ms < 1.0 => format!("{:.0} us", (ms * 1e3).ceil()),
        ms => format!("{ms:.1} ms"),
    }
}

fn rows((name, finding): (&str, &Finding)) -> impl Iterator<Item = String> {
    let cause = finding.cause.as_ref().map(harmless).unwrap_or_default();
    let row = format!("{:13}{:9}{cause}", name.replace('_', " "), word(finding.answer));
    let cure = finding.cure.iter().map(|cure| format!("{:22}cure: {}", "", harmless(cure)));
    [row.trim_end().into()].into_iter().chain(cure)
}

fn table(report: &ProbeReport) -> Vec<String> {
    let mut lines = Vec::new();
    for (side, storage) in [("source", &report.source), ("destination", &report.destination)] {
        let mount = storage.filesystem.as_ref().zip(storage.mount_point.as_ref());
        let mount = mount.map_or_else(String::new, |(filesystem, point)| {
            format!("{} at {}, ", harmless(filesystem), quoted_if_needed(point))
        });
        let (directory, trip) = (quoted_if_needed(&storage.directory), time(storage.round_trip));
        lines.push(format!("{side:13}{directory} ({mount}round trip {trip})"));
    }
    lines.extend(steps(report).into_iter().flat_map(rows));
    let outcome = match (report.reflink.answer, report.offload.answer) {
        (Answer::Yes, _) => "would share the source's blocks, and move no data",
        (Answer::No, Answer::Yes) => "would hand the data to the kernel",
        (Answer::No, Answer::No) => "would read and write the data",
        _ => "would take the first of these steps that works, or else read and write",
    };
    lines.push(format!("{:13}{outcome}", "a copy"));
    lines.extend(properties(report).into_iter().flat_map(rows));
    lines
}

fn to_json(report: &ProbeReport) -> Value {
    let storage = |storage: &Storage| {
        let mut object = Map::new();
        put_path(&mut object, "directory", &storage.directory);
        object.insert("filesystem".into(), storage.filesystem.clone().into());
        object.insert("mount_point".into(), Value::Null);
        storage.mount_point.iter().for_each(|point| put_path(&mut object, "mount_point", point));
        object.insert("round_trip_seconds".into(), storage.round_trip.as_secs_f64().into());
        object
    };
    let mut object =
        json!({ "source": storage(&report.source), "destination": storage(&report.destination) });
    let findings = steps(report).into_iter().chain(properties(report));
    for (name, Finding { answer, cause, cure, .. }) in findings {
        object[name] = json!({ "answer": word(*answer), "cause": cause, "cure": cure });
    }
    object
}
