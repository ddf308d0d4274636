//! Finding the server program of a cluster's version.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::data_directory::Cluster;
use super::postmaster::last_command;
use crate::error::{At, Result, bail};

/// All that a server gets of the environment. The rest may hold addresses and passwords.
const PASSED_ON: &[&str] = &["LANG", "LC_ALL", "LD_LIBRARY_PATH", "LOCPATH", "PATH", "TZ"];

/// The server, ready to be given arguments.
pub(crate) fn postgres(bindir: &Path) -> Command {
    command(&bindir.join("postgres"))
}

/// One of PostgreSQL's programs, with nothing of the environment that could lead to a server.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let variables = PASSED_ON.iter().filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(variables).current_dir("/").stdin(Stdio::null());
    command
}

/// Checks the directory that was named, or looks for one: where the source's server came from, where
/// distributions put it, then on the `PATH`.
pub(crate) fn find(
    cluster: &Cluster,
    named: Option<&Path>,
    hint: Option<&Path>,
) -> Result<PathBuf> {
    let version = cluster.version;
    if let Some(bindir) = named {
        let bindir = std::path::absolute(bindir).at("open", bindir)?;
        return match version_in(&bindir)? {
            Some(found) if found == version => Ok(bindir),
            Some(found) => bail!(Invalid, "{bindir:?} has PostgreSQL {found}, and not {version}"),
            None => bail!(Invalid, "the postgres in {bindir:?} does not tell its version"),
        };
    }
    let last = last_command(&cluster.path).and_then(|(program, _)| Some(program.parent()?.into()));
    let packaged =
        [format!("/usr/lib/postgresql/{version}/bin"), format!("/usr/pgsql-{version}/bin")];
    let path = env::var_os("PATH").unwrap_or_default();
    let candidates = last.into_iter().chain(hint.map(PathBuf::from));
    let mut candidates =
        candidates.chain(packaged.map(PathBuf::from)).chain(env::split_paths(&path));
    let suits = |bindir: &PathBuf| {
        bindir.is_absolute()
            && fs::metadata(bindir.join("postgres")).is_ok()
            && version_in(bindir).is_ok_and(|found| found == Some(version))
    };
    match candidates.find(suits) {
        Some(bindir) => Ok(bindir),
        None => bail!(Unsupported, "no postgres of version {version} was found; use --bindir"),
    }
}

fn version_in(bindir: &Path) -> Result<Option<u32>> {
    let output = postgres(bindir).arg("--version").output().at("run", &bindir.join("postgres"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let number = text.split_once("(PostgreSQL) ").map(|(_, number)| number);
    Ok(number.and_then(|number| number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()))
}
