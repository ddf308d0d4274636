//! Where libpq finds the parameters that are not given: variables, and files in the user's home.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::conninfo::Pairs;
use super::parameters::{Connection, KNOWN, UNSUPPORTED};
use super::service::find_service;
use crate::error::{Result, bail};
use crate::files;
use crate::sys::in_home;

impl Connection {
    /// Fills in what is missing from the service file, the `PG*` variables, the password file and
    /// `~/.postgresql`. All are read now, so the process may change its user afterwards.
    pub fn with_environment(mut self) -> Result<Self> {
        for (key, variable) in KNOWN.iter().chain(UNSUPPORTED) {
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                self.from_environment.insert((*key).into(), value);
            }
        }
        let from_environment = self.from_environment.remove("service");
        if let Some(name) = self.given.remove("service").or(from_environment) {
            for (key, value) in service(&name)? {
                if !self.given.contains_key(&key) {
                    self = self.set(&key, &value)?;
                }
            }
        }
        self.certificates = self.certificates();
        let path = self.get("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
        Ok(path.into_iter().fold(self, Self::with_password_file))
    }

    /// Takes from `earlier` what is not given here.
    pub(crate) fn or(&self, earlier: &Self) -> Self {
        let mut given = earlier.given.clone();
        given.extend(self.given.clone());
        let file = earlier.get("passfile").filter(|_| !self.given.contains_key("passfile"));
        file.into_iter().fold(Self { given, ..self.clone() }, Self::with_password_file)
    }

    /// Reads a file in the format of `.pgpass`, if it is there and private. Earlier files win.
    pub fn with_password_file(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        match fs::metadata(path) {
            Ok(file) if file.is_file() && file.mode() & 0o077 != 0 => {
                let problem = format!("{path:?} was not read because its mode is not 0600");
                self.password_file_problem = Some(problem);
            }
            Ok(file) if file.is_file() => match files::read_text(path) {
                Ok(text) => self.password_file += &(text.unwrap_or_default() + "\n"),
                Err(error) => self.password_file_problem = Some(error.to_string()),
            },
            _ => {}
        }
        self
    }
}

fn service(name: &str) -> Result<Pairs> {
    let own = env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let system = env::var_os("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let system = Path::new(&system).join("pg_service.conf");
    for path in own.or_else(|| in_home(".pg_service.conf")).into_iter().chain([system]) {
        let found = find_service(&files::read_text(&path)?.unwrap_or_default(), name);
        if let Some(pairs) = found.map_err(|error| error.during(format_args!("{path:?}")))? {
            return Ok(pairs);
        }
    }
    bail!(Invalid, "no service file defines {name:?}")
}
