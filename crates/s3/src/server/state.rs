//! What all threads of a running gateway share.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::metrics::Metrics;
use super::watch::Watched;
use super::{outbound, tls};
use crate::access::{Keyring, read_keys};
use crate::api::Api;
use crate::error::Error;
use crate::event::Event;
use crate::options::{GatewayOptions, Reload};
use crate::store::{Store, lock};

pub type Listener<'a> = &'a (dyn Fn(&Event<'_>) + Sync);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// No new request is taken.
    Draining,
    /// Those in progress are dropped.
    Ending,
}

pub struct Server {
    pub api: Api,
    pub(super) tls: Option<Mutex<TlsAcceptor>>,
    key_file: Option<Mutex<Watched>>,
    tls_files: Option<Mutex<Watched>>,
    pub(super) reload: Reload,
    pub(super) idle: Duration,
    pub(super) most_connections: usize,
    pub(super) expiry: Option<Duration>,
    pub(super) metrics: Metrics,
    pub(super) placeholders: bytes::Bytes,
    pub(super) next_id: AtomicU64,
    pub(super) last_shortage: Mutex<Option<Instant>>,
    pub(super) phase: watch::Sender<Phase>,
}

fn load_keys(keys: &Keyring, paths: &[PathBuf]) -> Result<(), Error> {
    read_keys(&paths[0], keys.root_access_key()).map(|read| keys.replace(read))
}

impl Server {
    /// Touches the root last, once all else has been found in order.
    pub fn new(options: &GatewayOptions) -> Result<Self, Error> {
        let keys = Keyring::new(options.root_pair.clone(), options.public_rights()?);
        let config = options.api_config()?;
        let key_file = options.key_file.clone().map(|path| Watched::new(vec![path]));
        key_file.iter().try_for_each(|file| load_keys(&keys, &file.paths))?;
        let tls_files = options.tls.clone().map(|paths| Watched::new(<[_; 2]>::from(paths).into()));
        let tls = options.tls.as_ref().map(|(certificate, key)| tls::acceptor(certificate, key));
        let tls = tls.transpose()?;
        let store = Store::open(&options.root, options.settings.clone());
        let store = store.map_err(|error| Error::root(&options.root, &error))?;
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            api: Api::new(store, keys, config),
            tls: tls.map(Mutex::new),
            key_file: key_file.map(Mutex::new),
            tls_files: tls_files.map(Mutex::new),
            reload: options.reload.clone(),
            idle: options.idle_timeout,
            most_connections: options.max_connections.get(),
            expiry: options.expire_uploads.filter(|_| !options.settings.read_only),
            metrics: Metrics::default(),
            placeholders: outbound::placeholders(),
            // Ids do not repeat across restarts, as no request takes under a nanosecond.
            next_id: AtomicU64::new(started.as_nanos() as u64),
            last_shortage: Mutex::default(),
            phase: watch::Sender::new(Phase::Serving),
        })
    }

    pub(super) fn watches_files(&self) -> bool {
        self.key_file.is_some() || self.tls_files.is_some()
    }

    /// Reads the keys and the certificate again if they have changed, or if that was asked for.
    pub(super) fn reload_files(&self, is_asked_for: bool, listener: Listener<'_>) {
        let load_tls = |paths: &[PathBuf]| {
            let acceptor = tls::acceptor(&paths[0], &paths[1])?;
            self.tls.iter().for_each(|tls| *lock(tls) = acceptor.clone());
            Ok(())
        };
        let load_keys = |paths: &[PathBuf]| load_keys(&self.api.keys, paths);
        let reload = |files: &Option<Mutex<Watched>>, load: &dyn Fn(&[PathBuf]) -> _| {
            if let Some(mut files) = files.as_ref().map(lock)
                && files.is_due(is_asked_for)
            {
                match load(&files.paths) {
                    Ok(()) => listener(&Event::Reloaded(&files.paths[0])),
                    Err(error) => {
                        let error: Error = error;
                        listener(&Event::Warning(&format!(
                            "{error}; what was read before stays in use"
                        )))
                    }
                }
            }
        };
        reload(&self.key_file, &load_keys);
        reload(&self.tls_files, &load_tls);
    }
}
