//! How a gateway is set up.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::store::Settings;
use crate::{DEFAULT_REGION, Error, ErrorKind};

/// The settings of a [`Gateway`](crate::Gateway).
#[derive(Clone)]
#[must_use]
pub struct GatewayOptions {
    pub(crate) root: PathBuf,
    pub(crate) access: String,
    pub(crate) secret: String,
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
    /// Serves the folders in `root` as buckets, to clients that have this pair of keys.
    pub fn new(root: impl Into<PathBuf>, access_key: &str, secret_key: &str) -> Self {
        Self {
            root: root.into(),
            access: access_key.into(),
            secret: secret_key.into(),
            address: (Ipv4Addr::LOCALHOST, 7070).into(),
            tls: None,
            region: DEFAULT_REGION.into(),
            settings: Settings::default(),
            expire_uploads: None,
            idle_timeout: Duration::from_secs(60),
            max_connections: const { NonZeroUsize::new(512).unwrap() },
        }
    }

    /// Where to listen: 127.0.0.1:7070 by default. Port 0 picks a free one.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Speaks TLS, with a certificate chain and its private key in PEM files.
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

    /// Refuses every change and writes nothing to the root, which another gateway may be serving.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.settings.read_only = read_only;
        self
    }

    /// The exact mode of new files. By default it is 0666 less the umask.
    pub fn file_mode(mut self, mode: Option<u32>) -> Self {
        self.settings.file_mode = mode;
        self
    }

    /// The exact mode of new buckets and folders. By default it is 0777 less the umask.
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
        let is_word = |text: &str, is_allowed: fn(char) -> bool| {
            !text.is_empty() && text.chars().all(is_allowed)
        };
        let allows =
            |mode: Option<u32>, owner| mode.is_none_or(|m| m <= 0o777 && m & owner == owner);
        let rules = [
            (
                is_word(&self.access, |c| c.is_ascii_graphic() && !"/,".contains(c)),
                "the access key must be ASCII without spaces, commas or slashes, and not empty",
            ),
            (
                is_word(&self.secret, |c| !c.is_control()),
                "the secret key must not be empty or hold control characters",
            ),
            (
                is_word(&self.region, |c| matches!(c, 'a'..='z' | '0'..='9' | '-')),
                "a region's name has lowercase letters, digits and hyphens",
            ),
            (allows(self.settings.file_mode, 0o600), "the mode of files must be 600 to 777"),
            (allows(self.settings.directory_mode, 0o700), "the mode of folders must be 700 to 777"),
            (
                !self.idle_timeout.is_zero() && self.idle_timeout <= YEAR,
                "the idle timeout must be above zero and at most a year",
            ),
            (self.expire_uploads != Some(Duration::ZERO), "uploads cannot expire at once"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(Error::new(ErrorKind::Options, rule)))
    }
}
