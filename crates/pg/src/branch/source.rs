//! Finding out whether a source is running, and reaching its server and no other.

use std::path::Path;

use super::catalog::list_names;
use crate::client::{Connection, NOT_ADMITTED, Session, UNKNOWN_DATABASE};
use crate::cluster::Cluster;
use crate::cluster::config::{self, Settings};
use crate::cluster::control::Control;
use crate::cluster::postmaster::{LockFile, processes_in};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::identity;
use crate::task::Task;

const LOGIN_DATABASES: &str =
    "SELECT datname FROM pg_catalog.pg_database WHERE datallowconn ORDER BY 1";
const LOGIN_ROLES: &str = "SELECT rolname FROM pg_catalog.pg_roles WHERE rolcanlogin ORDER BY 1";

/// The lock file of the source's server, if one may be running.
pub(super) fn running_server(cluster: &Cluster) -> Result<Option<LockFile>> {
    let data = &cluster.path;
    // A file that names another path may be that of a server in a container that we cannot see.
    Ok(LockFile::read(data)?.filter(|lock| {
        lock.process(data).is_some()
            || !identity::is_same(&lock.data, data)
            || !processes_in(data).is_empty()
    }))
}

/// Connects where the user says. Otherwise the address in `postmaster.pid` comes before `PGHOST`
/// and `PGPORT`, which in a test run usually name a branch.
pub(super) fn connect<'a>(
    cluster: &Cluster,
    lock: &LockFile,
    connection: &Connection,
    task: &'a Task<'a>,
) -> Result<Session<'a>> {
    let is_here = identity::is_same(&lock.data, &cluster.path);
    let mut candidates = Vec::new();
    if let Some((host, port)) = lock.host(&cluster.path).zip(lock.port).filter(|_| is_here) {
        if !connection.names_a_server() {
            candidates.push(connection.at(&host, port));
        } else if connection.get("port").is_none() {
            candidates.push(connection.with("port", &port.to_string()));
        }
    }
    if connection.names_a_server() && candidates.is_empty()
        || !connection.names_a_server() && connection.environment_names_a_server()
    {
        candidates.push(connection.clone());
    }
    let mut failure: Option<Error> = None;
    for candidate in candidates {
        let error = match Session::open(&candidate, task) {
            Ok(mut session) => match check_identity(&mut session, cluster, lock) {
                Ok(()) => return Ok(session),
                Err(error) => {
                    session.close();
                    error
                }
            },
            Err(error) => with_existing_names(error, &candidate, task),
        };
        task.check()?;
        failure = Some(match failure {
            Some(first) => first.and(error),
            None => error,
        });
    }
    let file = cluster.path.join("postmaster.pid");
    Err(failure.unwrap_or_else(|| match is_here {
        true => Error::new(ErrorKind::Connection, "the source's server accepts no connections"),
        false => Error::new(
            ErrorKind::Connection,
            format!(
                "{file:?} is that of a server in {:?}\nif that server runs in a container, give \
                 its address with --dbname; if none uses these files, remove that file",
                lock.data
            ),
        ),
    }))
}

/// If a login failed for a mistyped database or role, adds the names that exist. They are asked
/// for with the default in the place of that name, which the server may refuse as well.
fn with_existing_names(error: Error, connection: &Connection, task: &Task<'_>) -> Error {
    let (key, what, query) = match error.sqlstate() {
        Some(UNKNOWN_DATABASE) => ("dbname", "databases", LOGIN_DATABASES),
        Some(NOT_ADMITTED) => ("user", "roles that can log in", LOGIN_ROLES),
        _ => return error,
    };
    let Some(wanted) = connection.get(key) else { return error };
    let default = match key {
        "user" => connection.without("user").without("password").without("dbname"),
        _ => connection.without(key),
    };
    let rows = Session::open(&default, task).and_then(|session| session.run(|it| it.rows(query)));
    match rows.map(|rows| rows.into_iter().map(|[name]| name).collect::<Vec<_>>()) {
        Ok(names) if !names.iter().any(|name| name == wanted) => {
            error.and(format_args!("the {what} are {}", list_names(&names)))
        }
        _ => error,
    }
}

/// Branches and standbys have their source's identifier, so the directory is compared as well.
fn check_identity(session: &mut Session<'_>, cluster: &Cluster, lock: &LockFile) -> Result<()> {
    // The search path is still the database's, whose owner may have defined an `=` of their own.
    let [identifier, port, data] = session.row(
        "SELECT system_identifier, pg_catalog.current_setting('port'), (SELECT setting \
         FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'data_directory') \
         FROM pg_catalog.pg_control_system()",
    )?;
    let expected = Control::read(&cluster.path)?.system_identifier as i64;
    if identifier.parse() != Ok(expected)
        || port.parse().ok() != lock.port
        || !data.is_empty() && Path::new(&data) != lock.data
    {
        bail!(Connection, "the server that answered is not the one of {:?}", cluster.path);
    }
    Ok(())
}

/// What the server runs with, without what was set for this role, database or session.
pub(super) fn live_settings(session: &mut Session<'_>, cluster: &Cluster) -> Result<Settings> {
    // Only the files have applications' own settings, and values that a role's hide. A server in a
    // container may have files that cannot be reached from here.
    let mut settings = config::read(&cluster.path).ok().flatten().unwrap_or_default();
    let rows = session.rows("SELECT name, setting, source FROM pg_catalog.pg_settings")?;
    for [name, value, origin] in rows {
        match &*origin {
            "configuration file" | "command line" => settings.insert(name.to_lowercase(), value),
            "default" => settings.remove(&name.to_lowercase()),
            _ => None,
        };
    }
    Ok(settings)
}
