//! Connection parameters, and where libpq finds those that are not given.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use super::conninfo::{self, percent_encode};
use super::passfile::{find_password, find_service};
use crate::error::{Result, bail};
use crate::files;
use crate::sys::Account;

/// The parameters that have an effect, and their variables.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("service", "PGSERVICE"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Parameters that only tune a connection, and can be passed over without weakening it.
const IGNORED: &[&str] = &[
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
    "tcp_user_timeout",
];

/// libpq's parameters that ask for something that this client cannot promise.
const UNSUPPORTED: &[&str] =
    &["replication", "require_auth", "requirepeer", "sslcrl", "sslcrldir", "sslpassword"];

type Parameters = BTreeMap<String, String>;

/// How to reach a server: libpq's parameters. Neither `Debug` nor `Display` shows the password.
#[derive(Clone, Default)]
#[must_use]
pub struct Connection {
    given: Parameters,
    /// From the environment. What is given wins.
    ambient: Parameters,
    password_file: String,
    /// Why the password file was not read.
    pub(super) password_file_problem: Option<String>,
}

/// One place where a server may listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// A name, a number, or the directory of a socket.
    pub host: String,
    /// What to connect to in its place.
    pub numeric: Option<String>,
    pub port: u16,
}

impl Address {
    pub fn socket(&self) -> Option<PathBuf> {
        let is_socket = self.numeric.is_none() && self.host.starts_with(['/', '@']);
        is_socket.then(|| Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket() {
            Some(socket) => write!(f, "{socket:?}"),
            None => write!(f, "{:?}, port {}", self.host, self.port),
        }
    }
}

impl Connection {
    /// No parameters.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a URI, a `key=value` list or the name of a database, as `psql -d` does.
    pub fn parse(text: &str) -> Result<Self> {
        let pairs = conninfo::parse(text)?;
        pairs.iter().try_fold(Self::new(), |connection, (key, value)| connection.set(key, value))
    }

    /// Sets one of libpq's parameters. An empty value sets nothing.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        if UNSUPPORTED.contains(&key) {
            bail!(Invalid, "the connection parameter {key} is not supported");
        } else if KNOWN.iter().any(|(known, _)| *known == key) {
            if key == "port" {
                value.split(',').try_for_each(|port| parse_port(port).map(drop))?;
            }
            if !value.is_empty() {
                self.given.insert(key.into(), value.into());
            }
        } else if !IGNORED.contains(&key) {
            // It is not named, because it may be the rest of a password that lacks its quotes.
            let known: Vec<_> = KNOWN.iter().map(|(key, _)| *key).collect();
            bail!(Invalid, "a connection parameter is none of {}", known.join(", "));
        }
        Ok(self)
    }

    /// Fills in what is missing from the service file, the `PG*` variables and the password file.
    /// They are read now, so the process may change its user afterwards.
    pub fn with_environment(mut self) -> Result<Self> {
        for (key, variable) in KNOWN {
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                self.ambient.insert((*key).into(), value);
            }
        }
        if let Some(name) = self.get("service") {
            for (key, value) in service(name)? {
                if !self.given.contains_key(&key) {
                    self = self.set(&key, &value)?;
                }
            }
        }
        let path = self.get("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
        Ok(path.into_iter().fold(self, Self::with_password_file))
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

    /// The value of a parameter.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.given.get(key).or_else(|| self.ambient.get(key)).map(String::as_str)
    }

    /// The Unix socket that is tried first, if it is one.
    pub fn socket(&self) -> Option<PathBuf> {
        self.addresses().ok()?.first()?.socket()
    }

    /// Whether a server was named on purpose, and not just by the environment.
    pub(crate) fn names_a_server(&self) -> bool {
        ["host", "hostaddr", "port"].iter().any(|key| self.given.contains_key(*key))
    }

    pub(crate) fn environment_names_a_server(&self) -> bool {
        ["host", "hostaddr", "port"].iter().any(|key| self.ambient.contains_key(*key))
    }

    /// The same connection to another place.
    pub(crate) fn at(&self, host: &str, port: u16) -> Self {
        let mut moved = self.with("host", host).with("port", &port.to_string());
        moved.ambient.remove("hostaddr");
        moved
    }

    pub(crate) fn with(&self, key: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.given.insert(key.into(), value.into());
        changed
    }

    /// Takes from `earlier` what is not given here.
    pub(crate) fn or(&self, earlier: &Self) -> Self {
        let mut given = earlier.given.clone();
        given.extend(self.given.clone());
        Self { given, ..self.clone() }
    }

    pub(crate) fn user(&self) -> String {
        let own = || Account::current().map_or_else(|| "postgres".into(), |account| account.name);
        self.get("user").map_or_else(own, String::from)
    }

    pub(super) fn addresses(&self) -> Result<Vec<Address>> {
        let list = |key| self.get(key).unwrap_or_default().split(',').collect::<Vec<_>>();
        let (hosts, numbers, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(numbers.len());
        if ports.len() != 1 && ports.len() != count {
            bail!(Invalid, "{} ports do not match {count} hosts", ports.len());
        }
        let address = |index: usize| {
            let port = parse_port(ports[index % ports.len()])?;
            let item = |list: &[&str]| list.get(index).filter(|s| !s.is_empty()).map(|&s| s.into());
            let numeric: Option<String> = item(&numbers);
            let host = item(&hosts).or(numeric.clone()).unwrap_or_else(|| default_host(port));
            Ok(Address { host, numeric, port })
        };
        (0..count).map(address).collect()
    }

    pub(super) fn password(&self, address: &Address, database: &str) -> Option<String> {
        let (port, user) = (address.port.to_string(), self.user());
        let find = |host| find_password(&self.password_file, [host, &port, database, &user]);
        let by_socket = || address.socket().and_then(|_| find("localhost"));
        self.get("password").map(String::from).or_else(|| find(&address.host)).or_else(by_socket)
    }
}

/// A URI with the parameters that were given, except the password.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgresql:///")?;
        let shown = self.given.iter().filter(|(key, _)| *key != "password");
        shown.enumerate().try_for_each(|(index, (key, value))| {
            write!(f, "{}{key}={}", if index == 0 { '?' } else { '&' }, percent_encode(value))
        })
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({self})")
    }
}

fn parse_port(text: &str) -> Result<u16> {
    match text.trim().parse() {
        Ok(port @ 1..) => Ok(port),
        _ if text.is_empty() => Ok(5432),
        _ => bail!(Invalid, "the port of a connection must be a number from 1 to 65535"),
    }
}

/// Distributions build libpq with the first of these, and PostgreSQL's own default is the second.
fn default_host(port: u16) -> String {
    let listens = |host: &&str| Path::new(host).join(format!(".s.PGSQL.{port}")).exists();
    let hosts = ["/var/run/postgresql", "/tmp"];
    hosts.into_iter().find(listens).unwrap_or(hosts[0]).into()
}

pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    let home = env::var_os("HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    Some(home.or_else(|| Some(Account::current()?.home))?.join(name))
}

fn service(name: &str) -> Result<conninfo::Pairs> {
    let own = env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let system = env::var_os("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let system = Path::new(&system).join("pg_service.conf");
    for path in own.or_else(|| in_home(".pg_service.conf")).into_iter().chain([system]) {
        if let Some(pairs) = files::read_text(&path)?.and_then(|text| find_service(&text, name)) {
            return Ok(pairs);
        }
    }
    bail!(Invalid, "no service file defines {name:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_shown_without_its_password() {
        let connection = Connection::parse("postgres://ann:secret@db:7/a%26b").unwrap();
        let shown = "postgresql:///?dbname=a%26b&host=db&port=7&user=ann";
        assert_eq!(format!("{connection} {connection:?}"), format!("{shown} Connection({shown})"));
        assert_eq!(Connection::parse(shown).unwrap().to_string(), shown);
    }

    #[test]
    fn a_password_that_lacks_its_escapes_is_not_quoted_back() {
        for text in ["postgres://ann:secret/x@db/a", "password=a secret=b"] {
            assert!(!Connection::parse(text).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn hosts_pair_with_ports() {
        let addresses = |text| Connection::parse(text).unwrap().addresses();
        let shown =
            |text| addresses(text).unwrap().iter().map(|a| format!("{a};")).collect::<String>();
        assert_eq!(shown("host=/run,db port=7"), r#""/run/.s.PGSQL.7";"db", port 7;"#);
        assert_eq!(shown("postgres://a:1,b"), r#""a", port 1;"b", port 5432;"#);
        assert!(addresses("host=a port=1,2").is_err());
    }
}
