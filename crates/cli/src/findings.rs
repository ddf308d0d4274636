//! What a probe has found, as a table and as JSON.

use std::path::Path;
use std::time::Duration;

use offcopy_core::{Answer, Finding, ProbeReport, Storage};
use serde_json::{Map, Value, json};

use crate::console::put_path;
use crate::quote::{harmless, quoted_if_needed};

const STEPS: [&str; 3] = ["holes", "reflink", "offload"];
/// What survives, and how entries are put in place.
const PROPERTIES: [&str; 10] = [
    "owners",
    "modes",
    "acls",
    "xattrs",
    "hard_links",
    "symlinks",
    "case",
    "times",
    "atomic",
    "extra_mounts",
];

/// In the order of those names.
fn findings(it: &ProbeReport) -> impl Iterator<Item = &Finding> {
    let properties = [&it.owners, &it.modes, &it.acls, &it.xattrs, &it.hard_links, &it.symlinks];
    let placing = [&it.case, &it.times, &it.atomic, &it.extra_mounts];
    [&it.holes, &it.reflink, &it.offload].into_iter().chain(properties).chain(placing)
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

fn rows(name: &str, finding: &Value) -> Vec<String> {
    let text = |key| finding[key].as_str().map(harmless);
    let (answer, cause) = (text("answer").unwrap_or_default(), text("cause").unwrap_or_default());
    let row = format!("{:13}{answer:9}{cause}", name.replace('_', " "));
    [row.trim_end().into()]
        .into_iter()
        .chain(text("cure").map(|cure| format!("{:22}cure: {cure}", "")))
        .collect()
}

/// The table for the JSON of another host, which is not trusted to have any shape.
pub fn far_table(place: &Path, found: &Value) -> Vec<String> {
    let text = |key| harmless(found["destination"][key].as_str().unwrap_or("?"));
    let seconds = found["destination"]["round_trip_seconds"].as_f64().unwrap_or_default();
    let trip = time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let storage = format!("{} at {}, round trip {trip}", text("filesystem"), text("mount_point"));
    let mut lines = vec![format!("{:13}{} ({storage})", "far storage", quoted_if_needed(place))];
    lines.extend(STEPS.iter().flat_map(|name| rows(name, &found[name])));
    lines.push(format!("{:13}would send the data that differs, and no holes", "a sync"));
    lines.extend(PROPERTIES.iter().flat_map(|name| rows(name, &found[name])));
    lines
}

pub fn table(report: &ProbeReport) -> Vec<String> {
    let (mut lines, found) = (Vec::new(), to_json(report));
    for (side, storage) in [("source", &report.source), ("destination", &report.destination)] {
        let mount = storage.filesystem.as_ref().zip(storage.mount_point.as_ref());
        let mount = mount.map_or_else(String::new, |(filesystem, point)| {
            format!("{} at {}, ", harmless(filesystem), quoted_if_needed(point))
        });
        let (directory, trip) = (quoted_if_needed(&storage.directory), time(storage.round_trip));
        lines.push(format!("{side:13}{directory} ({mount}round trip {trip})"));
    }
    lines.extend(STEPS.iter().flat_map(|name| rows(name, &found[name])));
    let outcome = match (report.reflink.answer, report.offload.answer) {
        (Answer::Yes, _) => "would share the source's blocks, and move no data",
        (Answer::No, Answer::Yes) => "would hand the data to the kernel",
        (Answer::No, Answer::No) => "would read and write the data",
        _ => "would take the first of these steps that works, or else read and write",
    };
    lines.push(format!("{:13}{outcome}", "a copy"));
    lines.extend(PROPERTIES.iter().flat_map(|name| rows(name, &found[name])));
    lines
}

pub fn to_json(report: &ProbeReport) -> Value {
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
    let findings = STEPS.into_iter().chain(PROPERTIES).zip(findings(report));
    for (name, Finding { answer, cause, cure, .. }) in findings {
        object[name] = json!({ "answer": word(*answer), "cause": cause, "cure": cure });
    }
    object
}
