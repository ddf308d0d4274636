//! What is said when a job ends: why it stopped, `--stats` and `--json`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offcopy_core::{Error, Kind, Notice, Report, Stop};
use serde_json::{Map, Value, json};

use super::units::{count, moved, size};

/// Says why a job ended early, and how much it has left undone.
pub fn stop_message(report: &Report) -> Option<String> {
    let progress = &report.progress;
    let done = count(progress.files, "file", "files");
    let left = count(progress.entries_left, "entry is", "entries are");
    let bound = if progress.total_known { "" } else { "at least " };
    match (report.stopped?, progress.files + progress.entries_left > 1) {
        (Stop::Full, true) => Some(format!(
            "stopped after {done} because the destination is full; {bound}{left} left"
        )),
        (Stop::Unreachable, true) => Some(format!("stopped after {done}; {bound}{left} left")),
        (Stop::Cancelled, true) => Some(format!("interrupted after {done}; {bound}{left} left")),
        (Stop::Cancelled, false) => Some("interrupted".into()),
        _ => None,
    }
}

pub fn stats(report: &Report) -> Vec<String> {
    let (progress, bytes) = (&report.progress, report.progress.bytes);
    let seconds = progress.elapsed.as_secs_f64();
    let ending = if report.stopped == Some(Stop::Cancelled) { "; interrupted" } else { "" };
    let mut lines = vec![format!(
        "{} and {} in {seconds:.2} s, with {} and {}{ending}",
        count(progress.files, "file", "files"),
        count(progress.directories, "directory", "directories"),
        count(report.workers.max(1) as u64, "worker", "workers"),
        count(report.error_count, "error", "errors"),
    )];
    if bytes.total() > 0 {
        let rate = match moved(&bytes) {
            0 => String::new(),
            moved => format!(" at {}/s", size((moved as f64 / seconds) as u64)),
        };
        lines.push(format!(
            "{}{rate}: {} skipped, {} shared, {} offloaded, {} streamed",
            size(bytes.total()),
            size(bytes.skipped),
            size(bytes.shared),
            size(bytes.offloaded),
            size(bytes.streamed),
        ));
    }
    if bytes.on_server > 0 {
        let (server, kernel) = (size(bytes.on_server), size(bytes.offloaded - bytes.on_server));
        lines.push(format!("offloaded: {server} copied on the server, {kernel} by the kernel"));
    }
    if report.mounts > 0 {
        lines.push(format!("{} used", count(report.mounts as u64, "extra mount", "extra mounts")));
    }
    lines
}

pub fn json(report: &Report) -> Map<String, Value> {
    let (progress, bytes) = (&report.progress, report.progress.bytes);
    let mut object = Map::new();
    let mut put = |key: &str, value: Value| object.insert(key.into(), value);
    put("files", progress.files.into());
    put("directories", progress.directories.into());
    put("seconds", (progress.elapsed.as_micros() as f64 / 1e6).into());
    let steps = json!({
        "skipped": bytes.skipped,
        "shared": bytes.shared,
        "offloaded": bytes.offloaded,
        "streamed": bytes.streamed,
    });
    put("bytes", steps);
    put("bytes_on_server", bytes.on_server.into());
    put("mounts", report.mounts.into());
    put("errors", report.errors.iter().map(error_json).collect());
    put("error_count", report.error_count.into());
    if let Some(stop) = report.stopped {
        let reason = match stop {
            Stop::Full => "full",
            Stop::Unreachable => "unreachable",
            _ => "interrupted",
        };
        let (left, exact) = (progress.entries_left, progress.total_known);
        put("stopped", json!({ "reason": reason, "entries_left": left, "exact": exact }));
    }
    object
}

pub fn notice_json(notice: &Notice) -> Value {
    let mut object = Map::new();
    object.insert("kind".into(), notice.kind().into());
    put_path(&mut object, "path", notice.path());
    object.insert("message".into(), notice.to_string().into());
    object.into()
}

pub fn error_json(error: &Error) -> Value {
    let mut object = Map::new();
    object.insert("operation".into(), error.operation().name().into());
    put_path(&mut object, "path", error.path());
    error.destination().inspect(|path| put_path(&mut object, "destination", path));
    let errno = error.errno_name().map_or_else(|| error.errno().to_string(), String::from);
    object.insert("errno".into(), errno.into());
    object.insert("message".into(), error.to_string().into());
    object.into()
}

/// JSON holds only Unicode, so a path that is not also gets its exact bytes, in hexadecimal.
pub fn put_path(object: &mut Map<String, Value>, key: &str, path: &Path) {
    object.insert(key.into(), path.to_string_lossy().into());
    if path.to_str().is_none() {
        let bytes = path.as_os_str().as_bytes();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        object.insert(format!("{key}_hex"), hex.into());
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Directory => "directory",
        Kind::Symlink => "symbolic link",
        Kind::Fifo => "pipe",
        Kind::Socket => "socket",
        Kind::CharDevice => "character device",
        Kind::BlockDevice => "block device",
        _ => "unknown",
    }
}
