//! Pairing each source of `cp` or `mv` with its destination.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use super::Exit;
use crate::console::describe_io;
use crate::quote::quoted;

pub type Pair = (PathBuf, PathBuf);

#[derive(Default)]
pub struct Targets {
    directory: Option<OsString>,
    /// `-T`
    pub never_directory: bool,
    pub strip_slashes: bool,
    /// Whether that applies to a source and destination given as a pair: in `mv`, not in `cp`.
    pub strip_pair: bool,
    /// `--parents`
    pub whole_paths: bool,
}

pub fn without_trailing_slashes(path: &[u8]) -> &[u8] {
    let last = path.iter().rposition(|&byte| byte != b'/');
    &path[..last.map_or(path.len().min(1), |last| last + 1)]
}

/// The last component as it was written, which may be `.` or `..`, or empty for the root.
pub fn last_component(path: &[u8]) -> &[u8] {
    without_trailing_slashes(path).rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

pub fn join(directory: &[u8], name: &[u8]) -> PathBuf {
    let directory = without_trailing_slashes(directory);
    let slash: &[u8] = if directory.ends_with(b"/") || name.starts_with(b"/") { b"" } else { b"/" };
    OsString::from_vec([directory, slash, name].concat()).into()
}

fn check_directory(path: &OsStr) -> std::io::Result<()> {
    match std::fs::metadata(path)?.is_dir() {
        true => Ok(()),
        false => Err(rustix::io::Errno::NOTDIR.into()),
    }
}

impl Targets {
    /// Takes `-t`.
    pub fn set_directory(&mut self, directory: Option<&OsStr>) -> Result<(), Exit> {
        match std::mem::replace(&mut self.directory, directory.map(Into::into)) {
            Some(_) => Err(Exit::Fatal("multiple target directories specified".into())),
            None => Ok(()),
        }
    }

    /// What may turn out to be the directory that the sources go into.
    pub fn candidate<'a>(&'a self, operands: &'a [OsString]) -> Option<&'a OsString> {
        self.directory.as_ref().or(operands.last())
    }

    /// Returns the pairs, and the directory that they go into if there is one.
    pub fn pair(self, mut operands: Vec<OsString>) -> Result<(Vec<Pair>, Option<OsString>), Exit> {
        let directory = self.find_directory(&mut operands)?;
        let strip = |source: &OsString| match self.strip_slashes {
            true => PathBuf::from(OsStr::from_bytes(without_trailing_slashes(source.as_bytes()))),
            false => source.into(),
        };
        let Some(directory) = directory else {
            if self.whole_paths {
                let message = "with --parents, the destination must be a directory";
                return Err(Exit::Misuse(message.into()));
            }
            let name = |at: usize| match self.strip_pair {
                true => strip(&operands[at]),
                false => PathBuf::from(&operands[at]),
            };
            return Ok((vec![(name(0), name(1))], None));
        };
        let pair = |source: &OsString| {
            let name = match (self.whole_paths, last_component(source.as_bytes())) {
                (true, _) => without_trailing_slashes(source.as_bytes()),
                (false, b"..") => b".",
                (false, name) => name,
            };
            (strip(source), join(directory.as_bytes(), name))
        };
        Ok((operands.iter().map(pair).collect(), Some(directory)))
    }

    fn find_directory(&self, operands: &mut Vec<OsString>) -> Result<Option<OsString>, Exit> {
        let unusable = |what: &str, path: &OsStr, error| {
            Exit::Fatal(format!("{what} {}: {}", quoted(path), describe_io(&error)))
        };
        let misuse = |what: &str, operand| Err(Exit::Misuse(format!("{what} {}", quoted(operand))));
        match (&operands[..], &self.directory, self.never_directory) {
            ([], ..) => Err(Exit::Misuse("missing file operand".into())),
            ([only], None, _) => misuse("missing destination file operand after", only),
            (_, Some(_), true) => Err(Exit::Fatal(
                "cannot combine --target-directory (-t) and --no-target-directory (-T)".into(),
            )),
            ([_, _, extra, ..], None, true) => misuse("extra operand", extra),
            (_, None, true) => Ok(None),
            (_, Some(directory), false) => match check_directory(directory) {
                Ok(()) => Ok(Some(directory.clone())),
                Err(error) => Err(unusable("target directory", directory, error)),
            },
            ([sources @ .., last], None, false) => match check_directory(last) {
                Ok(()) => Ok(operands.pop()),
                Err(_) if sources.len() == 1 => Ok(None),
                Err(error) => Err(unusable("target", last, error)),
            },
        }
    }
}
