//! `pg list`, and a branch as JSON.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use offcopy_pg::{Branch, Error, ErrorKind, Task};
use serde_json::{Value, json};

use super::output::Output;
use crate::console::{put_path, units};
use crate::quote::{quoted, quoted_if_needed};

const HEADINGS: [&str; 8] =
    ["BRANCH", "STATE", "VERSION", "AGE", "SOURCE", "EXPIRES", "SPACE", "URI"];

/// A branch, and the bytes that it holds alone if they could be measured.
type Row = (Branch, Option<u64>);

pub fn run(
    directories: &[PathBuf],
    as_json: bool,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    let mut rows = Vec::new();
    for directory in directories {
        let found = Branch::list(directory).unwrap_or_else(|error| vec![Err(error)]);
        if found.is_empty() && !as_json {
            output.say(&format!("there are no branches in {}", quoted(directory)));
        }
        for branch in found {
            let Ok(branch) = branch.map_err(|error| output.fail(&error)) else { continue };
            let bytes = match branch.exclusive_bytes(task) {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                measured => measured.map_err(|error| output.say(&error.to_string())).ok(),
            };
            rows.push((branch, bytes));
        }
    }
    if as_json {
        let object = |(branch, bytes): &Row| {
            let mut object = json(branch);
            object["exclusive_bytes"] = json!(bytes);
            object
        };
        output.print_object("branches", rows.iter().map(object).collect());
    } else if !rows.is_empty() {
        table(&rows).iter().for_each(|line| output.console.print(line));
    }
    Ok(())
}

pub fn json(branch: &Branch) -> Value {
    let seconds = |time: SystemTime| Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs());
    let mut object = serde_json::Map::new();
    put_path(&mut object, "path", branch.path());
    put_path(&mut object, "source", branch.source());
    let fields = [
        ("state", json!(branch.state().name())),
        ("uri", json!(branch.uri())),
        ("port", json!(branch.port())),
        ("version", json!(branch.version())),
        ("taken_at", json!(branch.taken_at().and_then(seconds))),
        ("expires_at", json!(branch.expires_at().and_then(seconds))),
        ("temporary", json!(branch.is_temporary())),
        ("lsn", json!(branch.lsn())),
    ];
    object.extend(fields.map(|(key, value)| (key.into(), value)));
    object.into()
}

fn table(branches: &[Row]) -> Vec<String> {
    let row = |(branch, bytes): &Row| {
        let age = branch.taken_at().map(|time| rounded(time.elapsed().unwrap_or_default()));
        [
            quoted_if_needed(branch.path()),
            branch.state().name().into(),
            branch.version().to_string(),
            age.unwrap_or("-".into()),
            quoted_if_needed(branch.source()),
            expiry(branch),
            // One word, so that columns can be split at spaces.
            bytes.map_or("-".into(), |bytes| units::size(bytes).replace(' ', "")),
            branch.uri(),
        ]
    };
    let heading = HEADINGS.map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(branches.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &[String; HEADINGS.len()]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().into()
    };
    rows.iter().map(line).collect()
}

fn expiry(branch: &Branch) -> String {
    let left =
        branch.expires_at().map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
    match (branch.prune_reason(), left) {
        (Ok(Some(reason)), _) => reason.name().into(),
        (_, Some(left)) => rounded(left),
        _ if branch.is_temporary() => "with-run".into(),
        _ => "never".into(),
    }
}

fn rounded(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
