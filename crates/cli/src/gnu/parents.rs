//! `cp --parents`: the directories above each source, made before the copy and finished after it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use offcopy_core::unstable::sys;
use offcopy_core::{Cause, CopyOptions, Error, Follow, Job, Operation, Preserve};

use super::messages::os_cause;
use super::targets::{Pair, join, without_trailing_slashes};
use crate::console::describe_io;
use crate::quote::{harmless, quoted};

#[derive(Default)]
pub struct Parents {
    /// Whether the mode is not to come from the source.
    default_modes: bool,
    /// Whether others are kept out until the owner and mode are the source's.
    private: bool,
    /// Outermost first.
    all: Vec<Pair>,
    known: HashSet<PathBuf>,
    /// Directories that were made with a temporary mode.
    final_modes: Vec<(PathBuf, u32)>,
    /// The lines of `-v`, kept until the copy of their source begins.
    announcements: Mutex<HashMap<PathBuf, Vec<String>>>,
}

impl Parents {
    pub fn new(default_modes: bool, private: bool) -> Self {
        Self { default_modes, private, ..Self::default() }
    }

    /// Makes the directories that lead to `source` below `directory`.
    pub fn make(&mut self, source: &Path, directory: &OsStr) -> Result<(), Error> {
        let path = without_trailing_slashes(source.as_os_str().as_bytes());
        let ends = (1..path.len()).filter(|&at| path[at] == b'/' && path[at - 1] != b'/');
        for above in ends.map(|end| &path[..end]) {
            let pair = (PathBuf::from(OsStr::from_bytes(above)), join(directory.as_bytes(), above));
            if self.known.contains(&pair.1) {
                continue;
            }
            let refuse =
                |message| Error::new(Operation::MakeDirectory, source, Cause::Refused(message));
            if self.make_one(&pair).map_err(refuse)? {
                let line = format!("{} -> {}", harmless(&pair.0), harmless(&pair.1));
                if let Ok(announcements) = self.announcements.get_mut() {
                    announcements.entry(source.into()).or_default().push(line);
                }
            }
            self.known.insert(pair.1.clone());
            self.all.push(pair);
        }
        Ok(())
    }

    /// Returns whether the directory had to be made.
    fn make_one(&mut self, (source, destination): &Pair) -> Result<bool, String> {
        let failed =
            |what, path: &Path, error| format!("{what} {}: {}", quoted(path), describe_io(&error));
        let model = fs::metadata(source).and_then(|model| match model.is_dir() {
            true => Ok(model),
            false => Err(rustix::io::Errno::NOTDIR.into()),
        });
        let model = model.map_err(|error| failed("failed to get attributes of", source, error));
        let model = match (fs::metadata(destination), model) {
            (Ok(_), Err(message)) if self.private => return Err(message),
            (Ok(existing), _) if existing.is_dir() => return Ok(false),
            (Ok(_), _) => {
                return Err(format!("{} exists but is not a directory", quoted(destination)));
            }
            (Err(_), model) => model?,
        };
        let plain = if self.default_modes { 0o777 } else { model.mode() & 0o1777 };
        let withheld = if self.private { plain & 0o077 } else { 0 };
        let made = fs::DirBuilder::new().mode(plain & !withheld).create(destination);
        let made = made.and_then(|()| fs::metadata(destination));
        let mode =
            made.map_err(|error| failed("cannot make directory", destination, error))?.mode()
                & 0o7777;
        if mode & 0o700 != 0o700 {
            fs::set_permissions(destination, fs::Permissions::from_mode(mode | 0o700))
                .map_err(|error| failed("setting permissions for", destination, error))?;
        }
        if mode & 0o700 != 0o700 || withheld != 0 {
            self.final_modes.push((destination.clone(), mode | withheld & !sys::umask()));
        }
        Ok(true)
    }

    pub fn take_announcements(&self, source: &Path) -> Vec<String> {
        let all = self.announcements.lock().ok();
        all.and_then(|mut all| all.remove(source)).unwrap_or_default()
    }

    /// Gives the directories their attributes, now that nothing more is made in them.
    pub fn finish(
        &self,
        job: &Job<'_>,
        preserve: Preserve,
        keeps_mode: bool,
        durable: bool,
    ) -> Vec<Error> {
        let options = CopyOptions::new()
            .without_contents(true)
            .follow(Follow::Operands)
            .follow_directory_links(true)
            .preserve(preserve)
            .durable(durable);
        // `./a` and `../a` lead through directories that are not copies of anything.
        let is_copy = |pair: &&Pair| pair.0.file_name().is_some() && pair.0.is_dir();
        let wanted = preserve != Preserve::nothing() || durable;
        let innermost_first = self.all.iter().rev().filter(|_| wanted).filter(is_copy);
        let mut errors =
            job.copy_all(innermost_first.map(|pair| (&pair.0, &pair.1)), &options).errors;
        // If source and destination are one directory, it has the attributes already.
        errors.retain(|error| !matches!(error.cause(), Cause::SameFile));
        for (path, mode) in self.final_modes.iter().rev().filter(|_| !keeps_mode) {
            if let Err(error) = fs::set_permissions(path, fs::Permissions::from_mode(*mode)) {
                errors.push(Error::new(Operation::SetMode, path, os_cause(error)));
            }
        }
        errors
    }
}
