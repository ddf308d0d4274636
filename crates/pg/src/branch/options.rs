//! What a branch is asked to be.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;

use offcopy_core::Reflink;

use super::settings;
use crate::client::Connection;
use crate::error::Result;

/// How to make a branch. A branch remembers all of this but the password, for its resets.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BranchOptions {
    pub(crate) connection: Connection,
    pub(crate) port: Option<NonZeroU16>,
    pub(crate) stays_stopped: bool,
    pub(crate) bindir: Option<PathBuf>,
    pub(crate) reflink: Reflink,
    pub(crate) preload: bool,
    pub(crate) settings: BTreeMap<String, String>,
    pub(crate) tablespace_dirs: Vec<PathBuf>,
}

impl BranchOptions {
    /// A branch that is started on a private socket, and shares blocks where it can.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says how to log in to a running source. Its address is normally read from its files.
    pub fn connection(self, connection: Connection) -> Self {
        Self { connection, ..self }
    }

    /// Also listens on this port of 127.0.0.1, where roles need the passwords they have in the
    /// source.
    pub fn port(self, port: Option<NonZeroU16>) -> Self {
        Self { port, ..self }
    }

    /// Chooses whether the branch is started, or left cleanly shut down.
    pub fn start(self, start: bool) -> Self {
        Self { stays_stopped: !start, ..self }
    }

    /// Names the folder of the `postgres` program, in place of looking for it.
    pub fn bindir(self, bindir: Option<PathBuf>) -> Self {
        Self { bindir, ..self }
    }

    /// Chooses whether blocks are shared.
    pub fn reflink(self, reflink: Reflink) -> Self {
        Self { reflink, ..self }
    }

    /// Loads the libraries that the source preloads. Their background jobs then run in the branch
    /// too, with whatever addresses and passwords the source gave them.
    pub fn preload(self, preload: bool) -> Self {
        Self { preload, ..self }
    }

    /// Gives a server setting a value. Those that keep the branch apart from its source are refused.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let name = name.to_ascii_lowercase();
        settings::check(&name)?;
        self.settings.insert(name, value.into());
        Ok(self)
    }

    /// Adds a folder that takes each tablespace that can share blocks with it, and cannot with the
    /// branch's own folder.
    pub fn tablespace_directory(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tablespace_dirs.push(folder.into());
        self
    }
}
