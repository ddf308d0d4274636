//! Noticing that the files of keys and certificates have changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file's mode, owner and bytes, which mean the same on every filesystem. `None` if it cannot be
/// read, or is a pipe, which could be read only once.
type Content = Option<(u32, u32, Vec<u8>)>;

fn content(path: &Path) -> Content {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.mode(), metadata.uid(), std::fs::read(path).ok()?))
}

/// Files that are read together.
pub struct Watched {
    pub paths: Vec<PathBuf>,
    in_use: Vec<Content>,
    last_seen: Vec<Content>,
}

impl Watched {
    /// To be called before the files are first read, so that no change is missed.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let in_use: Vec<_> = paths.iter().map(|path| content(path)).collect();
        Self { paths, last_seen: in_use.clone(), in_use }
    }

    /// Whether to read the files now. Unless that was asked for, they must have changed and then
    /// stayed the same since the last call, as an editor may be in the middle of saving.
    pub fn is_due(&mut self, is_asked_for: bool) -> bool {
        let now: Vec<_> = self.paths.iter().map(|path| content(path)).collect();
        let has_pipe = self.paths.iter().any(|path| path.exists() && !path.is_file());
        let is_due = !has_pipe && (is_asked_for || now != self.in_use && now == self.last_seen);
        if is_due {
            self.in_use.clone_from(&now);
        }
        self.last_seen = now;
        is_due
    }
}
