//! What a branch is asked to be.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offcopy_core::Reflink;

use super::init_script::InitScript;
use super::settings;
use crate::client::Connection;
use crate::error::{Result, bail};

/// PostgreSQL would cut a longer name short.
const LONGEST_NAME: usize = 63;

/// How to make a branch. A branch remembers all of this but the source's password, for its resets.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BranchOptions {
    pub(crate) connection: Connection,
    pub(crate) port: Option<NonZeroU16>,
    pub(crate) any_port: bool,
    pub(crate) listen: Option<IpAddr>,
    pub(crate) role: Option<String>,
    pub(crate) init: Option<InitScript>,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) is_temporary: bool,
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

    /// Names the directory of the `postgres` program, in place of looking for it.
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

    /// Adds a directory that takes each tablespace that can share blocks with it, and cannot with the
    /// branch's own directory.
    pub fn tablespace_directory(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tablespace_dirs.push(folder.into());
        self
    }

    /// Listens on a free port unless [`Self::port`] names one. The URI is then for TCP, and holds
    /// a password that only this branch accepts.
    pub fn any_port(self, any_port: bool) -> Self {
        Self { any_port, ..self }
    }

    /// Listens on this address in place of 127.0.0.1. It implies [`Self::any_port`].
    pub fn listen(self, listen: Option<IpAddr>) -> Self {
        Self { listen, ..self }
    }

    /// Puts this role in the URI, with a password that only this branch accepts. It must be no
    /// superuser. If it does not exist, it is made, and becomes the owner of the database.
    pub fn role(self, name: &str) -> Result<Self> {
        if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains('\0') {
            bail!(Invalid, "the name of a role takes 1 to {LONGEST_NAME} bytes");
        } else if name.starts_with("pg_") || ["public", "none"].contains(&name) {
            bail!(Invalid, "PostgreSQL reserves the role name {name:?}");
        }
        Ok(Self { role: Some(name.into()), ..self })
    }

    /// Has psql run this file as a superuser before anyone can connect, and again in each reset.
    /// The file is read now, so the process may change its user afterwards.
    pub fn init(self, script: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { init: Some(InitScript::read(script.as_ref())?), ..self })
    }

    /// Lets `offcopy pg prune` remove the branch this long after it was made or last reset.
    pub fn expire_after(self, lifetime: Option<Duration>) -> Self {
        Self { lifetime, ..self }
    }

    /// Lets `offcopy pg prune` remove the branch once the value that `create` returns is gone.
    #[doc(hidden)]
    pub fn temporary(self) -> Self {
        Self { is_temporary: true, ..self }
    }

    /// Whether the URI is for TCP. A fixed port alone leaves it on the socket.
    pub(super) fn hands_out_tcp(&self) -> bool {
        self.any_port || self.listen.is_some()
    }

    pub(super) fn needs_password(&self) -> bool {
        self.hands_out_tcp() || self.role.is_some()
    }
}
