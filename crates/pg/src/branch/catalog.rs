//! The roles, databases and subscriptions of a copy.

use super::maintenance::Maintenance;
use crate::error::{Result, bail};

/// How many names an error lists.
const NAMES_SHOWN: usize = 30;

/// Names keep their bytes, since each database may have its own encoding.
pub(super) type Name = Vec<u8>;

pub(super) struct Role {
    pub name: Name,
    pub can_log_in: bool,
    pub is_superuser: bool,
}

#[derive(Default)]
pub(super) struct Catalog {
    /// Superusers come first, the oldest before the others.
    roles: Vec<Role>,
    /// Those that accept connections. `postgres` comes first, and templates last.
    databases: Vec<Name>,
    /// The database and the name of each.
    pub subscriptions: Vec<(Name, Name)>,
}

impl Catalog {
    pub fn read(maintenance: &Maintenance<'_>) -> Result<Self> {
        let hex = |column: &str| format!("encode(namesend({column}), 'hex')");
        let (role, database, subscription) = (hex("rolname"), hex("datname"), hex("subname"));
        let queries = format!(
            "SELECT concat_ws(':', 'offcopy:role', {role}, rolcanlogin, rolsuper) FROM pg_authid \
             ORDER BY rolsuper DESC, oid;\n\
             SELECT 'offcopy:database:' || {database} FROM pg_database \
             WHERE datallowconn AND datconnlimit <> -2 \
             ORDER BY datname = 'postgres' DESC, datistemplate, oid;\n\
             SELECT 'offcopy:subscription:' || {database} || ':' || {subscription} \
             FROM pg_subscription JOIN pg_database d ON d.oid = subdbid;\n"
        );
        let mut catalog = Self::default();
        let name = |digits: &str| hex::decode(digits).unwrap_or_default();
        for answer in maintenance.execute_anywhere(queries.as_bytes())? {
            match answer.split(':').collect::<Vec<_>>()[..] {
                ["role", role, login, superuser] => catalog.roles.push(Role {
                    name: name(role),
                    can_log_in: login == "t",
                    is_superuser: superuser == "t",
                }),
                ["database", database] => catalog.databases.push(name(database)),
                ["subscription", database, subscription] => {
                    catalog.subscriptions.push((name(database), name(subscription)));
                }
                _ => bail!(Server, "the branch's catalogs gave an answer that makes no sense"),
            }
        }
        if catalog.roles.is_empty() {
            bail!(Server, "the branch's catalogs could not be read");
        }
        Ok(catalog)
    }

    pub fn role(&self, name: &str) -> Option<&Role> {
        self.roles.iter().find(|role| role.name == name.as_bytes())
    }

    /// The role of this name if it can log in, or without a name the best one that can.
    pub fn login_role(&self, wanted: Option<&str>) -> Result<String> {
        let logins = self.roles.iter().filter(|role| role.can_log_in);
        let names: Vec<_> = logins.map(|role| text(&role.name)).collect();
        match (wanted, names.first()) {
            (Some(name), _) if names.iter().any(|known| known == name) => Ok(name.into()),
            (None, Some(first)) => Ok(first.clone()),
            (_, None) => bail!(Unsupported, "the source has no role that can log in"),
            (Some(name), _) => {
                let why =
                    if self.role(name).is_some() { "cannot log in" } else { "does not exist" };
                let names = list_names(&names);
                bail!(Invalid, "role {name:?} {why}\nthe roles that can log in are {names}")
            }
        }
    }

    /// The database of this name, or without a name the best one.
    pub fn database(&self, wanted: Option<&str>) -> Result<String> {
        let names: Vec<_> = self.databases.iter().map(|name| text(name)).collect();
        match (wanted, names.first()) {
            (Some(name), _) if names.iter().any(|known| known == name) => Ok(name.into()),
            (None, Some(first)) => Ok(first.clone()),
            (_, None) => bail!(Unsupported, "the source has no database that accepts connections"),
            (Some(name), _) => bail!(
                Invalid,
                "database {name:?} does not exist, or accepts no connections\n\
                 the databases are {}",
                list_names(&names)
            ),
        }
    }
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into()
}

pub(super) fn list_names(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
