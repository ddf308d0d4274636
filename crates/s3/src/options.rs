//! How a gateway is set up.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::access::{Right, Rights, check_pair};
use crate::api::{Config, Cors, DEFAULT_REGION, check_domain, check_origin};
use crate::error::{Error, ErrorKind};
use crate::store::Settings;

/// Asks a gateway to read its access keys and its certificate again. Clones are the same switch.
#[derive(Clone, Debug, Default)]
pub struct Reload(Arc<AtomicBool>);

impl Reload {
    /// A switch for [`GatewayOptions::reload_on`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns at once, and may be called from a signal handler.
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

/// The settings of a [`Gateway`](crate::Gateway).
#[derive(Clone)]
#[must_use]
pub struct GatewayOptions {
    pub(crate) root: PathBuf,
    pub(crate) root_pair: Option<(String, String)>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) reload: Reload,
    public: Vec<String>,
    origins: Vec<String>,
    domains: Vec<String>,
    pub(crate) address: SocketAddr,
    pub(crate) tls: Option<(PathBuf, PathBuf)>,
    pub(crate) region: String,
    pub(crate) settings: Settings,
    pub(crate) expire_uploads: Option<Duration>,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_connections: NonZeroUsize,
}

/// Leaves the keys out.
impl fmt::Debug for GatewayOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GatewayOptions");
        fields.field("root", &self.root).field("address", &self.address).finish_non_exhaustive()
    }
}

impl GatewayOptions {
    /// Serves the directories in `root` as buckets, to clients that have this pair of keys.
    pub fn new(root: impl Into<PathBuf>, access_key: &str, secret_key: &str) -> Self {
        let root_pair = Some((access_key.into(), secret_key.into()));
        Self { root_pair, ..Self::without_keys(root.into()) }
    }

    /// Serves the directories in `root` as buckets, to the keys in a [file](Self::key_file) alone.
    pub fn with_key_file(root: impl Into<PathBuf>, file: impl Into<PathBuf>) -> Self {
        Self::without_keys(root.into()).key_file(file)
    }

    fn without_keys(root: PathBuf) -> Self {
        Self {
            root,
            root_pair: None,
            key_file: None,
            reload: Reload::new(),
            public: Vec::new(),
            origins: Vec::new(),
            domains: Vec::new(),
            address: (Ipv4Addr::LOCALHOST, 7070).into(),
            tls: None,
            region: DEFAULT_REGION.into(),
            settings: Settings::default(),
            expire_uploads: None,
            idle_timeout: Duration::from_secs(60),
            max_connections: const { NonZeroUsize::new(512).unwrap() },
        }
    }

    /// Also accepts the access keys in a TOML file, each with its rights. Other users must not be
    /// able to read it. It is read again when it changes; if it is wrong then, the old keys stay.
    ///
    /// ```toml
    /// [[key]]
    /// access = "app"
    /// secret = "app-secret-1"
    /// allow = { "logs/app/" = "read-write", "site" = "read", "audit" = "append" }
    /// user = "app" # Optional, and only for a gateway that runs as root.
    /// ```
    pub fn key_file(self, file: impl Into<PathBuf>) -> Self {
        Self { key_file: Some(file.into()), ..self }
    }

    /// Reads the keys and the certificate again on request, whether or not they have changed.
    pub fn reload_on(self, reload: &Reload) -> Self {
        Self { reload: reload.clone(), ..self }
    }

    /// Lets anyone read and list `BUCKET` or `BUCKET/PREFIX`. Each call adds one.
    pub fn public(mut self, place: &str) -> Self {
        self.public.push(place.into());
        self
    }

    /// Lets browser pages from an origin such as `https://app.example.com` use the gateway. It may
    /// have one `*`. Each call adds one.
    pub fn cors(mut self, origin: &str) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Takes the bucket from a host name of the form `BUCKET.name`. Each call adds one name.
    pub fn domain(mut self, name: &str) -> Self {
        self.domains.push(name.into());
        self
    }

    /// Where to listen: 127.0.0.1:7070 by default. Port 0 picks a free one.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Speaks TLS, with a certificate chain and its private key in PEM files. They are read again
    /// when they change.
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { tls: Some((certificate.into(), key.into())), ..self }
    }

    /// The region that buckets say they are in: `us-east-1` by default.
    pub fn region(self, region: &str) -> Self {
        Self { region: region.into(), ..self }
    }

    /// Whether a write is on stable storage before it is acknowledged, as by default. Without
    /// that, a crash of the process still loses nothing, but one of the machine may.
    pub fn durable(mut self, durable: bool) -> Self {
        self.settings.durable = durable;
        self
    }

    /// Refuses every change and writes nothing to the root.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.settings.read_only = read_only;
        self
    }

    /// The exact mode of new files. By default it is 0666 less the umask.
    pub fn file_mode(mut self, mode: Option<u32>) -> Self {
        self.settings.file_mode = mode;
        self
    }

    /// The exact mode of new buckets and directories. By default it is 0777 less the umask.
    pub fn directory_mode(mut self, mode: Option<u32>) -> Self {
        self.settings.directory_mode = mode;
        self
    }

    /// Aborts multipart uploads that have had no new part for this long. By default they stay.
    pub fn expire_uploads(self, age: Option<Duration>) -> Self {
        Self { expire_uploads: age, ..self }
    }

    /// How long a client may stall, or take over a request's headers: 60 seconds by default.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// How many connections may be open, each with a thread: 512 by default.
    pub fn max_connections(self, max_connections: NonZeroUsize) -> Self {
        Self { max_connections, ..self }
    }

    /// Says what is wrong with the settings themselves, without touching anything.
    pub(crate) fn check(&self) -> Result<(), Error> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
        let mut pairs = self.root_pair.iter();
        pairs.try_for_each(|(access, secret)| check_pair(access, secret)).map_err(misuse)?;
        let is_plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
        let allows =
            |mode: Option<u32>, owner| mode.is_none_or(|m| m <= 0o777 && m & owner == owner);
        let rules = [
            (
                !self.region.is_empty() && self.region.chars().all(is_plain),
                "a region's name has lowercase letters, digits and hyphens",
            ),
            (allows(self.settings.file_mode, 0o600), "the mode of files must be 600 to 777"),
            (
                allows(self.settings.directory_mode, 0o700),
                "the mode of directories must be 700 to 777",
            ),
            (
                !self.idle_timeout.is_zero() && self.idle_timeout <= YEAR,
                "the idle timeout must be above zero and at most a year",
            ),
            (self.expire_uploads != Some(Duration::ZERO), "uploads cannot expire at once"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(misuse(rule)))?;
        self.public_rights().and(self.api_config()).map(drop)
    }

    pub(crate) fn public_rights(&self) -> Result<Rights, Error> {
        let mut rights = Rights::default();
        let allowed = self.public.iter().try_for_each(|place| rights.allow(place, Right::Read));
        allowed.map(|()| rights).map_err(|why| misuse(format!("cannot make it public: {why}")))
    }

    pub(crate) fn api_config(&self) -> Result<Config, Error> {
        let checked = |texts: &[String], check: fn(&str) -> Result<String, String>| {
            texts.iter().map(|text| check(text).map_err(misuse)).collect::<Result<Vec<_>, _>>()
        };
        Ok(Config {
            region: self.region.clone(),
            domains: checked(&self.domains, check_domain)?,
            cors: Cors(checked(&self.origins, check_origin)?),
            is_tls: self.tls.is_some(),
        })
    }
}

fn misuse(rule: impl Into<String>) -> Error {
    Error::new(ErrorKind::Options, rule)
}
