//! The files in which a sync leaves a record: its log, the paths that failed, and the manifest.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use offcopy_core::unstable::lock;
use offcopy_core::{Cause, Change, Error, Event, Filter, Itemized, Operation, Report};
use serde_json::{Map, Value};

use super::flags::RecordFlags;
use crate::console::{error_json, kind_name, notice_json, put_path};
use crate::describe::{describe, describe_io};
use crate::quote::{harmless_json, quoted};

/// A file that many threads add to. It keeps its first failure for the end.
pub struct Record {
    path: PathBuf,
    file: Mutex<io::Result<BufWriter<File>>>,
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {}", quoted(path), describe_io(error))
}

impl Record {
    /// A log is appended to, a line at a time, so that runs can share it and a killed one has told
    /// of all that it did.
    pub fn open(path: &Path, is_log: bool) -> Result<Self, String> {
        let file =
            File::options().create(true).write(true).append(is_log).truncate(!is_log).open(path);
        let file = file.map_err(|error| cannot_write(path, &error))?;
        let file = BufWriter::with_capacity(if is_log { 0 } else { 64 << 10 }, file);
        Ok(Self { path: path.into(), file: Mutex::new(Ok(file)) })
    }

    pub fn add(&self, entry: &[u8]) {
        let mut file = lock(&self.file);
        if let Ok(Err(error)) = file.as_mut().map(|file| file.write_all(entry)) {
            *file = Err(error);
        }
    }

    pub fn close(self) -> Result<(), String> {
        let file = self.file.into_inner().unwrap_or_else(PoisonError::into_inner);
        let flushed = file.and_then(|file| match file.into_inner()?.sync_data() {
            // A pipe or a terminal has nothing to flush.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            flushed => flushed,
        });
        flushed.map_err(|error| cannot_write(&self.path, &error))
    }
}

pub struct Records {
    log: Option<Record>,
    failed: Option<Record>,
    manifest: Option<Record>,
    /// The tops of the sources, and the destination last.
    tops: Vec<PathBuf>,
    /// What ends an entry in the list of failures.
    separator: u8,
    listed: Mutex<HashSet<PathBuf>>,
}

/// A filter that keeps a sync from deleting these files, should they be in `destination`.
pub fn protecting<'a>(
    files: impl Iterator<Item = &'a PathBuf>,
    destination: &Path,
) -> Result<Filter, String> {
    let inside = |file: &PathBuf| {
        let path = file.with_file_name(".").canonicalize().ok()?.join(file.file_name()?);
        Some(path.strip_prefix(destination.canonicalize().ok()?).ok()?.to_owned())
    };
    files.filter_map(inside).try_fold(Filter::new(), |filter, path| {
        // The `*` at the end makes the backslashes count, and also covers a rotated log.
        let escaped = path.as_os_str().as_bytes().iter().flat_map(|&byte| [b'\\', byte]);
        let rule: Vec<u8> = b"P /".iter().copied().chain(escaped).chain([b'*']).collect();
        let rule = std::ffi::OsStr::from_bytes(&rule);
        filter.rule(rule, |_| Ok(Vec::new())).map_err(|error| describe(&error))
    })
}

impl Records {
    pub fn open(flags: &RecordFlags, tops: Vec<PathBuf>, from0: bool) -> Result<Self, String> {
        let open = |path: &Option<PathBuf>, is_log| {
            path.as_deref().map(|it| Record::open(it, is_log)).transpose()
        };
        Ok(Self {
            log: open(&flags.log_file, true)?,
            failed: open(&flags.failed, false)?,
            manifest: open(&flags.manifest, false)?,
            tops,
            separator: if from0 { 0 } else { b'\n' },
            listed: Mutex::default(),
        })
    }

    pub fn take(&self, event: &Event<'_>) {
        if let Some(log) = &self.log
            && let Some(line) = log_line(event)
        {
            log.add((harmless_json(&line.to_string()) + "\n").as_bytes());
        }
        match (event, &self.manifest) {
            (Event::Failed(error), _) if *error.cause() != Cause::Vanished => {
                self.list(self.to_retry(error))
            }
            (Event::Itemized(Itemized { path, sha256: Some(hash), .. }), Some(manifest)) => {
                // The copy of a single file may have another name.
                let copy =
                    self.tops.last().filter(|top| top.is_file()).and_then(|top| top.file_name());
                manifest.add(&manifest_line(hash, copy.map_or(path, Path::new)));
            }
            _ => {}
        }
    }

    /// The nearest path that the source has and a list can hold.
    fn to_retry(&self, error: &Error) -> PathBuf {
        let paths = self.tops.iter().filter_map(|top| error.path().strip_prefix(top).ok());
        let path = paths.min_by_key(|path| path.as_os_str().len()).unwrap_or("".as_ref());
        let sources = self.tops.split_last().map_or(&[][..], |(_, sources)| sources);
        let can_be_listed = |path: &&Path| {
            let is_missing = |top: &PathBuf| {
                // A source on another host cannot be looked at. What was to be deleted, it lacks.
                if top.symlink_metadata().is_err() {
                    return error.operation() == Operation::Remove && error.path().ends_with(path);
                }

                top.join(path)
                    .symlink_metadata()
                    .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
            };
            let ends_line = |byte: &u8| b"\r\n".contains(byte);
            (self.separator == 0 || !path.as_os_str().as_bytes().iter().any(ends_line))
                && !sources.iter().all(is_missing)
        };
        path.ancestors().find(can_be_listed).unwrap_or("".as_ref()).into()
    }

    fn list(&self, path: PathBuf) {
        if let Some(failed) = &self.failed {
            // With `./` before it, no name reads as a comment.
            let entry = [b"./", path.as_os_str().as_bytes(), &[self.separator]].concat();
            lock(&self.listed).insert(path).then(|| failed.add(&entry));
        }
    }

    /// Returns the messages for the records that could not be written.
    pub fn close(self, report: &Report) -> Vec<String> {
        // What a job that stopped has not reached is left to do as well.
        report.stopped.inspect(|_| self.list(PathBuf::new()));
        let records = [self.log, self.failed, self.manifest].into_iter().flatten();
        records.filter_map(|record| record.close().err()).collect()
    }
}

pub fn verb(change: Change) -> &'static str {
    match change {
        Change::Create => "create",
        Change::Replace => "replace",
        Change::Mend => "mend",
        Change::Delete => "delete",
        _ => "change",
    }
}

fn log_line(event: &Event<'_>) -> Option<Value> {
    let entry = |path: &Path, kind| {
        let mut object = Map::new();
        put_path(&mut object, "path", path);
        object.insert("type".into(), kind_name(kind).into());
        Value::Object(object)
    };
    let (name, fields) = match event {
        Event::Changed { path, kind, change, .. } => (verb(*change), entry(path, *kind)),
        Event::Removed { entry: source, kind, .. } => {
            ("remove-source", entry(&source.path(), *kind))
        }
        Event::Failed(error) | Event::Warning(error) if *error.cause() == Cause::Vanished => {
            ("vanished", error_json(error))
        }
        Event::Failed(error) => ("error", error_json(error)),
        Event::Warning(error) => ("warning", error_json(error)),
        Event::Notice(notice) => ("notice", notice_json(notice)),
        _ => return None,
    };
    let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let mut line = Map::from_iter([("time".into(), time.into()), ("event".into(), name.into())]);
    line.extend(fields.as_object()?.clone());
    Some(line.into())
}

/// A line as sha256sum(1) writes it. A backslash at its start says that the name has escapes.
fn manifest_line(hash: &[u8; 32], path: &Path) -> Vec<u8> {
    let name = path.as_os_str().as_bytes();
    // A name of `-` would mean standard input.
    let mut escaped = if name == b"-" { b"./".to_vec() } else { Vec::new() };
    for byte in name {
        match byte {
            b'\\' => escaped.extend(br"\\"),
            b'\n' => escaped.extend(br"\n"),
            b'\r' => escaped.extend(br"\r"),
            _ => escaped.push(*byte),
        }
    }
    let mark = if escaped.contains(&b'\\') { "\\" } else { "" };
    [mark.as_bytes(), hex::encode(hash).as_bytes(), b"  ", &escaped, b"\n"].concat()
}
