//! The role that a branch's URI names, and its password.

use postgres_protocol::password::scram_sha_256;

use super::catalog::Catalog;
use super::maintenance::{Maintenance, statement};
use super::record::{Contents, Password, Record};
use crate::error::{Result, bail};

const HAND_OVER: &str = include_str!("hand_over.sql");
const REPORT_NO_ACCESS: &str = "SELECT 'offcopy:denied' WHERE NOT \
    has_database_privilege(current_setting('offcopy.role'), current_database(), 'CONNECT');\n";

/// Makes the role of `--role` if it is new, and gives the login the branch's password. `parent` is
/// the source's record, if the source is a branch.
pub(super) fn set_up(
    maintenance: &Maintenance<'_>,
    catalog: &Catalog,
    record: &Record,
    parent: Option<&Record>,
    contents: &mut Contents,
) -> Result<()> {
    let mut statements = Vec::new();
    let login = record.options.role.clone().unwrap_or_else(|| contents.user.clone());
    // The parent's password is to work in the parent only.
    if let Some(parent) = parent.filter(|parent| parent.password.is_some())
        && catalog.role(parent.login()).is_some()
    {
        statements.extend(statement("ALTER ROLE", parent.login().as_bytes(), "PASSWORD NULL"));
    }
    if record.options.role.is_some() {
        statements.extend(statement("SET offcopy.role =", login.as_bytes(), ""));
        let existing = catalog.role(&login);
        if existing.is_some_and(|role| role.is_superuser) {
            bail!(Invalid, "role {login:?} is a superuser; name another role, or a new one");
        } else if existing.is_none() {
            statements.extend(statement("CREATE ROLE", login.as_bytes(), ""));
        }
        contents.made_role = existing.is_none()
            || parent.is_some_and(|it| it.contents.made_role && it.login() == login);
        // A role that the parent made owns everything already, except what a script has added.
        let is_up_to_date = existing.is_some()
            && record.options.init.is_none()
            && parent.is_some_and(|parent| parent.contents.database == contents.database);
        if contents.made_role && !is_up_to_date {
            statements.extend(on_one_line(HAND_OVER).bytes());
        }
        statements.extend(REPORT_NO_ACCESS.bytes());
    }
    if let Some(password) = &record.password {
        statements.extend(set_password(&login, password));
    }
    let database = &contents.database;
    if !statements.is_empty() && !maintenance.execute(database.as_bytes(), &statements)?.is_empty()
    {
        bail!(Invalid, "role {login:?} may not connect to the database {database:?}");
    }
    Ok(())
}

/// The statement holds only a hash, so the password cannot reach the server's log.
pub(super) fn set_password(role: &str, password: &Password) -> Vec<u8> {
    let hash = scram_sha_256(password.0.as_bytes());
    let attributes = format!("LOGIN PASSWORD '{hash}' VALID UNTIL 'infinity'");
    statement("ALTER ROLE", role.as_bytes(), &attributes)
}

/// Single-user mode ends a statement at the end of its line.
fn on_one_line(sql: &str) -> String {
    let lines = sql.lines().map(str::trim).filter(|line| !line.starts_with("--"));
    lines.collect::<Vec<_>>().join(" ") + "\n"
}
