//! Small file operations whose errors name their path.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offcopy_core::RemoveOptions;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{At, Result, bail};
use crate::task::Task;

/// How the names of offcopy's short-lived files begin. PostgreSQL's tools pass over such names.
pub(crate) const SCRATCH_PREFIX: &str = "pgsql_tmp.offcopy.";
/// No configuration or record comes near this size.
const LARGEST: u64 = 16 << 20;

/// Reads a small file. A pipe in its place does not make this wait.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)).at("read", path)?;
    if bytes.len() as u64 > LARGEST {
        bail!(Invalid, "{path:?} is larger than {} MiB", LARGEST >> 20);
    }
    Ok(bytes)
}

/// Reads a small text file without its byte order mark, or nothing if it does not exist.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match read(path) {
        Ok(bytes) => {
            Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()))
        }
        Err(error) if error.is_missing() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Opens a private file for writing, and empties it.
pub(crate) fn create(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(path).at("create", path)
}

pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    create(path)?.write_all(text.as_bytes()).at("write", path)
}

/// Where [`replace`] writes a file's new contents first.
pub(crate) fn staged(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// Gives a file new contents at once, durably.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let staged = staged(path);
    let mut file = create(&staged)?;
    file.write_all(contents).and_then(|()| file.sync_all()).at("write", &staged)?;
    rename(&staged, path)?;
    path.parent().map_or(Ok(()), flush)
}

pub(crate) fn flush(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at("flush", path)
}

/// Makes a private directory and those that lead to it.
pub(crate) fn make_directories(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at("create directory", path)
}

/// The paths in a directory, in order.
pub(crate) fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).at("list", directory)?;
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.at("list", directory)?;
    paths.sort();
    Ok(paths)
}

/// The paths in a directory, or none if there is no such directory.
pub(crate) fn list_if_there(directory: &Path) -> Result<Vec<PathBuf>> {
    match list(directory) {
        Err(error) if error.is_missing() => Ok(Vec::new()),
        result => result,
    }
}

/// The last component of a path, if it is text.
pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether there is an entry at `path`. Unlike `Path::exists`, it does not take an I/O error for
/// a no, so its answer can decide what is removed.
pub(crate) fn exists(path: &Path) -> Result<bool> {
    match fs::symlink_metadata(path).at("stat", path) {
        Err(error) if error.is_missing() => Ok(false),
        result => result.map(|_| true),
    }
}

/// Renames an entry. Where a reply is lost, as on NFS, the call fails although it has worked, so a
/// failure is checked against the names.
pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    match fs::rename(from, to).at("rename", from) {
        Err(_) if matches!((exists(from), exists(to)), (Ok(false), Ok(true))) => Ok(()),
        result => result,
    }
}

/// Removes a file or a link if it is there.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path).at("remove", path) {
        Err(error) if error.is_missing() => Ok(()),
        result => result,
    }
}

/// A file in memory, for the input or the output of a program.
pub(crate) fn in_memory(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("offcopy", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).and_then(|()| file.rewind()).map(|()| file)
}

/// Removes a tree if it is there. Links are not followed and other filesystems are not entered.
pub(crate) fn remove(path: &Path, task: &Task<'_>) -> Result<()> {
    let options = RemoveOptions::new().recursive(true).missing_ok(true);
    let options = options.one_file_system(true).refuse_mount_points(true);
    Ok(task.job().remove(path, &options).into_result().map(drop)?)
}

/// A path that can be written into PostgreSQL's files, which are lines of text.
pub(crate) fn as_text(path: &Path) -> Result<&str> {
    match path.to_str() {
        Some(text) if !text.contains(char::is_control) => Ok(text),
        _ => bail!(Invalid, "the path {path:?} must be UTF-8 without control characters"),
    }
}
