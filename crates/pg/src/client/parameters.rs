//! Connection parameters, and the addresses and passwords that follow from them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::certificates::Certificates;
use super::conninfo::{self, encode_query_value};
use super::passfile::find_password;
use crate::error::{Result, bail};
use crate::sys::Account;

/// The parameters that have an effect, and their variables.
pub(super) const KNOWN: &[(&str, &str)] = &[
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
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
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
pub(super) const UNSUPPORTED: &[(&str, &str)] = &[
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
];

/// The values that can be honoured, for safeguards that a misspelling would otherwise turn off.
const CHOICES: &[(&str, &[&str])] = &[
    ("channel_binding", &["disable", "prefer"]),
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("requiressl", &["0"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    (
        "target_session_attrs",
        &["any", "primary", "standby", "prefer-standby", "read-write", "read-only"],
    ),
];

type Parameters = BTreeMap<String, String>;

/// How to reach a server: libpq's parameters. Neither `Debug` nor `Display` shows the password.
#[derive(Clone, Default)]
#[must_use]
pub struct Connection {
    pub(super) given: Parameters,
    /// From the environment. What is given wins.
    pub(super) from_environment: Parameters,
    pub(super) certificates: Certificates,
    pub(super) password_file: String,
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
        if UNSUPPORTED.iter().any(|(name, _)| *name == key)
            || ["replication", "sslpassword"].contains(&key)
        {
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

    /// The value of a parameter.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.given.get(key).or_else(|| self.from_environment.get(key)).map(String::as_str)
    }

    /// The value of a parameter that was set on purpose, and not by the environment.
    pub(crate) fn given(&self, key: &str) -> Option<&str> {
        self.given.get(key).map(String::as_str)
    }

    /// The files that the TLS parameters name. Those that were read before are not read again.
    pub(super) fn certificates(&self) -> Certificates {
        self.certificates.updated(|key| self.get(key))
    }

    /// Refuses parameters that ask for a safeguard which this client does not have.
    pub(super) fn check(&self) -> Result<()> {
        if self.get("service").is_some() {
            bail!(Invalid, "a service cannot name another, and takes Connection::with_environment");
        }
        for (key, variable) in KNOWN.iter().chain(UNSUPPORTED) {
            let choices = CHOICES.iter().find(|(name, _)| name == key);
            match self.get(key).zip(choices) {
                Some((_, (_, []))) => bail!(Invalid, "{key} ({variable}) is not supported"),
                Some((value, (_, choices))) if !choices.contains(&value) => {
                    bail!(Invalid, "{key} ({variable}) can only be {}", choices.join(" or "))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The Unix socket that is tried first, if it is one.
    pub(crate) fn socket(&self) -> Option<PathBuf> {
        self.addresses().ok()?.first()?.socket()
    }

    /// Whether a server was named on purpose, and not just by the environment.
    pub(crate) fn names_a_server(&self) -> bool {
        ["host", "hostaddr", "port"].iter().any(|key| self.given.contains_key(*key))
    }

    pub(crate) fn environment_names_a_server(&self) -> bool {
        ["host", "hostaddr", "port"].iter().any(|key| self.from_environment.contains_key(*key))
    }

    /// The same connection to another place.
    pub(crate) fn at(&self, host: &str, port: u16) -> Self {
        let mut moved = self.with("host", host).with("port", &port.to_string());
        moved.from_environment.remove("hostaddr");
        moved
    }

    pub(crate) fn with(&self, key: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.given.insert(key.into(), value.into());
        changed
    }

    pub(crate) fn without(&self, key: &str) -> Self {
        let mut changed = self.clone();
        changed.given.remove(key);
        changed.from_environment.remove(key);
        changed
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
            write!(f, "{}{key}={}", if index == 0 { '?' } else { '&' }, encode_query_value(value))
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
    fn a_service_that_was_not_looked_up_leads_to_no_server() {
        assert!(Connection::parse("service=staging").unwrap().check().is_err());
        assert!(Connection::parse("gssencmode=disable").unwrap().check().is_ok());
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
