//! Copying one database inside a cluster. The server does the copying, since only it can keep its
//! catalogs, buffers and standbys right.

mod storage;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use offcopy_core::Reflink;
use storage::Storage;

use crate::client::{Connection, Session, escape_identifier, escape_literal};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::task::{Outcome, Task};

/// The server silently cuts a longer name short.
const LONGEST_NAME: usize = 63;
/// A connection that has just been closed lingers for a moment. The server would wait five seconds.
const LINGER: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 10;
const OBJECT_IN_USE: &str = "55006";

/// How to clone a database.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CloneOptions {
    connection: Connection,
    reflink: Reflink,
    owner: Option<String>,
    data_directory: Option<PathBuf>,
}

impl CloneOptions {
    /// A clone on the local server that shares blocks where it can.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says which server to use, and how to log in.
    pub fn connection(self, connection: Connection) -> Self {
        Self { connection, ..self }
    }

    /// Chooses whether blocks are shared. [`Reflink::Always`] needs a server that can clone, and
    /// access to its files to confirm that it will.
    pub fn reflink(self, reflink: Reflink) -> Self {
        Self { reflink, ..self }
    }

    /// Gives the new database to this role.
    pub fn owner(self, owner: Option<String>) -> Self {
        Self { owner, ..self }
    }

    /// Says where the server's files are, if they have another path here than they have for it.
    pub fn data_directory(self, data_directory: Option<PathBuf>) -> Self {
        Self { data_directory, ..self }
    }
}

/// Makes the database `new` as a copy of `template`, which must have no connections.
///
/// A server that has `file_copy_method=clone` shares the blocks itself. Any other copies them, and
/// they are then deduplicated if its files can be reached; the outcome's notes say so. Cancelling
/// during that last step leaves the new database, complete.
pub fn clone_database(
    template: &str,
    new: &str,
    options: &CloneOptions,
    task: &Task<'_>,
) -> Result<Outcome> {
    let began = Instant::now();
    for name in [template, new].into_iter().chain(options.owner.as_deref()) {
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
            bail!(
                Invalid,
                "{name:?} is no name for PostgreSQL, which takes 1 to {LONGEST_NAME} bytes"
            );
        }
    }
    let mut outcome = Outcome::default();
    connect(template, &options.connection, task)?.run(|session| {
        session.reset_timeouts_and_search_path()?;
        Cloner { session, template, new, options, task }.run(&mut outcome)
    })?;
    outcome.report.progress.elapsed = began.elapsed();
    Ok(outcome)
}

/// Stays out of the template if it can, where it would be in the way of other clones.
fn connect<'a>(template: &str, connection: &Connection, task: &'a Task<'a>) -> Result<Session<'a>> {
    if connection.get("dbname").unwrap_or("postgres") == template {
        let other = if template == "postgres" { "template1" } else { "postgres" };
        match Session::open(&connection.with("dbname", other), task) {
            Err(error) if error.sqlstate().is_some() => {}
            result => return result,
        }
    }
    Session::open(connection, task)
}

struct Cloner<'s, 'a> {
    session: &'s mut Session<'a>,
    template: &'s str,
    new: &'s str,
    options: &'s CloneOptions,
    task: &'s Task<'a>,
}

impl Cloner<'_, '_> {
    fn run(&mut self, outcome: &mut Outcome) -> Result<()> {
        let (template, reflink) = (self.template, self.options.reflink);
        let Some(from) = self.oid(template)? else {
            bail!(Invalid, "there is no database {template:?}")
        };
        if self.oid(self.new)?.is_some() {
            bail!(Invalid, "the database {:?} exists already", self.new);
        }
        // Some builds of version 18 lack the method, so the version proves nothing.
        let [has_strategy, can_clone] = self.session.row(
            "SELECT current_setting('server_version_num')::int >= 150000, (SELECT \
             'clone' = ANY (enumvals) FROM pg_settings WHERE name = 'file_copy_method')",
        )?;
        let can_clone = can_clone == "t";
        let storage = Storage::find(self.session, self.options.data_directory.as_deref())?;
        let obstacle = storage.as_ref().map_err(Error::clone).and_then(|it| it.obstacle(&from));
        match (&obstacle, can_clone) {
            _ if reflink != Reflink::Always => {}
            (_, false) => bail!(
                Unsupported,
                "{NO_METHOD}, so it would copy every byte; `offcopy pg branch` can share them"
            ),
            (Ok(Some(why)), _) => bail!(Unsupported, "the server cannot share blocks: {why}"),
            (Err(error), _) => {
                return Err(error
                    .clone()
                    .during("cannot confirm that the server would share blocks"));
            }
            (Ok(None), true) => {}
        }
        if can_clone {
            let method = if reflink == Reflink::Never { "copy" } else { "clone" };
            self.session.execute(&format!("SET file_copy_method = {method}"))?;
        }
        outcome.phase("create", |_| self.create(has_strategy == "t"))?;

        let sql = format!(
            "SELECT oid, pg_database_size(oid) FROM pg_database WHERE datname = {}",
            escape_literal(self.new)
        );
        let made = |error: Error| {
            error.and(format_args!("the database {:?} was made, and is complete", self.new))
        };
        let [to, size] = self.session.row(&sql).map_err(made)?;
        let size = size.parse().unwrap_or(0);
        outcome.report.progress.bytes.offloaded = size;
        match (obstacle, storage) {
            _ if reflink == Reflink::Never => {}
            (Ok(Some(why)), _) => {
                outcome.note(format!("the server copied every byte, because {why}"))
            }
            (Ok(None), _) if can_clone => {
                let bytes = &mut outcome.report.progress.bytes;
                (bytes.shared, bytes.offloaded) = (size, 0);
            }
            (Ok(None), Ok(storage)) => {
                let result = outcome.phase("deduplicate", |outcome| {
                    storage.deduplicate(&from, &to, self.task, &mut outcome.report)
                });
                self.task.check().map_err(made)?;
                let bytes = &mut outcome.report.progress.bytes;
                bytes.offloaded = size.saturating_sub(bytes.shared);
                let freed = format!("{} of {} MiB", bytes.shared >> 20, size >> 20);
                outcome.note(match result {
                    Ok(()) => format!("{NO_METHOD}, so it copied every byte; deduplication then gave back {freed}"),
                    Err(error) => format!("{NO_METHOD}, so it copied every byte; deduplication gave back {freed}, then: {error}"),
                });
            }
            // The server was asked to share, and nothing says that it did not.
            _ if can_clone => {}
            (Err(error), _) | (_, Err(error)) => outcome.note(format!(
                "{NO_METHOD}, so it copied every byte\nthe space was not given back: {error}"
            )),
        }
        Ok(())
    }

    fn oid(&mut self, database: &str) -> Result<Option<String>> {
        let sql =
            format!("SELECT oid FROM pg_database WHERE datname = {}", escape_literal(database));
        Ok(self.session.rows(&sql)?.pop().map(|[oid]| oid))
    }

    fn create(&mut self, has_strategy: bool) -> Result<()> {
        let (began, task) = (Instant::now(), self.task);
        task.wait(|| match self.check_idle() {
            Err(error) if error.kind() == ErrorKind::InUse && began.elapsed() < LINGER => Ok(None),
            result => result.map(Some),
        })?;
        let (new, template) = (escape_identifier(self.new), escape_identifier(self.template));
        let mut sql = format!("CREATE DATABASE {new} TEMPLATE {template}");
        if let Some(owner) = &self.options.owner {
            sql += &format!(" OWNER {}", escape_identifier(owner));
        }
        // The default since version 15 copies through the buffers and the WAL, and shares nothing.
        if has_strategy {
            sql += " STRATEGY FILE_COPY";
        }
        self.session.execute(&sql).or_else(|error| match error.sqlstate() {
            Some(OBJECT_IN_USE) => self.check_idle().and(Err(error.with_kind(ErrorKind::InUse))),
            _ => Err(error),
        })
    }

    /// Fails with a list of whatever is using the template. The server ends autovacuum by itself.
    fn check_idle(&mut self) -> Result<()> {
        let name = escape_literal(self.template);
        let users: Vec<[String; 1]> = self.session.rows(&format!(
            "SELECT concat_ws(', ', 'process ' || pid, 'user ' || usename, \
             'application ' || nullif(application_name, ''), 'from ' || host(client_addr), \
             nullif(backend_type, 'client backend'), state) FROM pg_stat_activity \
             WHERE datname = {name} AND pid <> pg_backend_pid() \
             AND (usesysid IS NOT NULL OR backend_type <> 'autovacuum worker') UNION ALL \
             SELECT 'prepared transaction ' || quote_literal(gid) FROM pg_prepared_xacts \
             WHERE database = {name}"
        ))?;
        if users.is_empty() {
            return Ok(());
        }
        let mut error =
            Error::new(ErrorKind::InUse, format!("the template {:?} is in use by:", self.template));
        for [user] in users.iter().take(MOST_NAMED) {
            error = error.and(format_args!("  {user}"));
        }
        if users.len() > MOST_NAMED {
            error = error.and(format_args!("  and {} more", users.len() - MOST_NAMED));
        }
        Err(error
            .and("end these, or use `offcopy pg branch`, which copies a cluster that is in use"))
    }
}

const NO_METHOD: &str = "this server has no file_copy_method=clone";
