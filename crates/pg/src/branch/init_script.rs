//! The SQL file of `--init`, and the copy of it that a branch keeps.

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{At, Result, bail};
use crate::task::Outcome;

/// The script is held in memory.
const LARGEST: u64 = 256 << 20;

/// A script for psql, and where it came from.
#[derive(Clone)]
pub struct InitScript {
    pub(super) path: PathBuf,
    /// The file's owner. A pipe has none, since it cannot be read again.
    pub(super) uid: Option<u32>,
    /// Empty in a record that was read back, until [`Self::reread`] fills it.
    pub(super) text: Arc<Vec<u8>>,
}

impl InitScript {
    /// Reads a file or a pipe.
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).at("read", path)?;
        let (metadata, mut text) = (file.metadata().at("stat", path)?, Vec::new());
        if metadata.len() <= LARGEST {
            file.take(LARGEST + 1).read_to_end(&mut text).at("read", path)?;
        }
        if metadata.len().max(text.len() as u64) > LARGEST {
            bail!(Invalid, "{path:?} is larger than {} MiB", LARGEST >> 20);
        } else if text.contains(&0) {
            // psql would skip the rest of each such line, and so run little or nothing of UTF-16.
            bail!(Invalid, "{path:?} holds a zero byte, so it is not SQL in UTF-8");
        }
        // The `\.` that ends COPY's data counts only as a whole line.
        if text.ends_with(b"\\.") {
            text.push(b'\n');
        }
        let uid = metadata.is_file().then(|| metadata.uid());
        let path = std::path::absolute(path).at("read", path)?;
        // A name such as /dev/stdin means another file to the next process.
        let is_descriptor = path.starts_with("/dev") || path.starts_with("/proc");
        let path = if is_descriptor { fs::canonicalize(&path).unwrap_or(path) } else { path };
        Ok(Self { path, uid, text: text.into() })
    }

    /// The script as its file now holds it, or else as `copy` does. A superuser runs it, so a file
    /// that another user has since put in its place is not taken.
    pub(super) fn reread(&self, copy: &Path, outcome: &mut Outcome) -> Result<Self> {
        let path = &self.path;
        let why = match fs::metadata(path).at("read", path) {
            _ if self.uid.is_none() => format!("{path:?} was a pipe"),
            Ok(file) if !file.is_file() || Some(file.uid()) != self.uid => {
                format!("{path:?} is no longer a file of the same user")
            }
            found => match found.and_then(|_| Self::read(path)) {
                Ok(script) if script.uid == self.uid => return Ok(script),
                Ok(_) => bail!(Changed, "{path:?} was replaced while it was being read"),
                Err(error) if error.errno().is_some() => error.to_string(),
                Err(error) => return Err(error),
            },
        };
        let text = Self::read(copy).map_err(|error| error.and(&why))?.text;
        outcome.note(format!("{why}, so the script ran as it last did; --init names a newer one"));
        Ok(Self { text, ..self.clone() })
    }
}

impl fmt::Debug for InitScript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InitScript({:?}, {:?})", self.path, self.uid)
    }
}
