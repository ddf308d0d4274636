//! Branches as a table and as JSON.

use std::time::{Duration, UNIX_EPOCH};

use offcopy_pg::Branch;
use serde_json::{Value, json};

use crate::console::put_path;
use crate::quote::quoted_if_needed;

pub fn json(branch: &Branch) -> Value {
    let taken_at = branch.taken_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let mut object = serde_json::Map::new();
    put_path(&mut object, "path", branch.path());
    put_path(&mut object, "source", branch.source());
    let fields = [
        ("state", json!(branch.state().name())),
        ("uri", json!(branch.uri())),
        ("port", json!(branch.port())),
        ("version", json!(branch.version())),
        ("taken_at", json!(taken_at.map(|since| since.as_secs()))),
        ("lsn", json!(branch.lsn())),
    ];
    object.extend(fields.map(|(key, value)| (key.into(), value)));
    object.into()
}

pub fn table(branches: &[Branch]) -> Vec<String> {
    let row = |branch: &Branch| {
        let age = branch.taken_at().map(|time| age(time.elapsed().unwrap_or_default()));
        [
            quoted_if_needed(branch.path()),
            branch.state().name().into(),
            branch.version().to_string(),
            age.unwrap_or("-".into()),
            quoted_if_needed(branch.source()),
            branch.uri(),
        ]
    };
    let heading = ["BRANCH", "STATE", "VERSION", "AGE", "SOURCE", "URI"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(branches.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &[String; 6]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().into()
    };
    rows.iter().map(line).collect()
}

fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
