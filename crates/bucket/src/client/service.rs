//! What all the requests of a job share: connections, credentials, and the switch that ends them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::executor::block_on;
use offcopy_core::unstable::lock;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, HttpSend, SignRequest, Signer};
use ureq::Agent;

use super::config::{Config, Settings};
use super::credentials::{Files, Hashes, Issuers, Programs, Providers, environment};
use super::semaphore::Semaphore;
use super::transport::{agent, local_agent};
use crate::failure::{Failure, Result};

const STOP_CHECK: Duration = Duration::from_millis(50);
/// A page of a listing takes about a MiB while it is read, and every worker may have asked for one.
const PAGES_AT_ONCE: usize = 8;
/// Each directory that is being listed holds a connection, and its keys so far.
const LISTINGS_AT_ONCE: usize = 48;

pub(crate) struct Service {
    pub config: Config,
    pub(super) agent: Agent,
    context: Context,
    /// Keeps the credentials, and renews them. `None` if requests are not signed.
    signer: Option<Signer<Credential>>,
    /// The secrets that requests were last signed with.
    secrets: Mutex<Credential>,
    is_stopped: AtomicBool,
    /// For reading a page whose answer has begun. Until its turn, it stays in the socket.
    pub pages: Semaphore,
    pub listings: Semaphore,
}

/// Most credentials need no request, so the system's certificates are read only for one.
#[derive(Debug)]
struct LazyIssuers(Option<std::path::PathBuf>, Option<Duration>, OnceLock<Result<Issuers, String>>);

impl HttpSend for LazyIssuers {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let make = || {
            Ok(Issuers {
                distant: agent("https", self.0.as_deref(), self.1)?,
                local: local_agent(),
            })
        };
        let issuers =
            self.2.get_or_init(make).as_ref().map_err(reqsign_core::Error::config_invalid)?;
        issuers.http_send(request).await
    }
}

impl Service {
    pub fn new(settings: &Settings) -> Result<Self> {
        let context = Context::new()
            .with_env(environment(settings.profile.as_deref()))
            .with_file_read(Files)
            .with_command_execute(Programs)
            .with_crypto(Hashes);
        let config = Config::load(settings, &context).map_err(Failure::Setup)?;
        let agent = agent(config.scheme(), config.ca_bundle.as_deref(), settings.timeout)
            .map_err(Failure::Setup)?;
        let context = context.with_http_send(LazyIssuers(
            config.ca_bundle.clone(),
            settings.timeout,
            OnceLock::new(),
        ));
        let signer = (!settings.no_sign_request)
            .then(|| Signer::new(context.clone(), Providers, RequestSigner::new("s3", "")));
        Ok(Self {
            config,
            agent,
            context,
            signer,
            pages: Semaphore::new(PAGES_AT_ONCE),
            listings: Semaphore::new(LISTINGS_AT_ONCE),
            secrets: Mutex::default(),
            is_stopped: false.into(),
        })
    }

    pub(super) fn sign(&self, request: &mut http::request::Parts, region: &str) -> Result<()> {
        let Some(signer) = &self.signer else { return Ok(()) };
        let credential = block_on(signer.credential_for(None))
            .map_err(|error| Failure::Setup(format!("no credentials: {error}")))?;
        let signer = RequestSigner::new("s3", region);
        let signed = block_on(signer.sign_request(&self.context, request, Some(&credential), None));
        *lock(&self.secrets) = credential;
        signed.map_err(|error| Failure::Setup(format!("a request cannot be signed: {error}")))
    }

    /// A server's words, which may repeat the request, without our secrets.
    pub(super) fn without_secrets(&self, words: String) -> String {
        let Credential { secret_access_key, session_token, .. } = &*lock(&self.secrets);
        let secrets = session_token.iter().chain([secret_access_key]).filter(|it| !it.is_empty());
        secrets.fold(words, |words, secret| words.replace(secret, "[secret]"))
    }

    /// Ends every request, also those that are waiting for their server.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.agent.clone().shutdown();
    }

    pub fn check_running(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) { Err(Failure::Stopped) } else { Ok(()) }
    }

    pub fn pause(&self, duration: Duration) -> Result<()> {
        let until = Instant::now() + duration;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.check_running()?;
            std::thread::sleep(left.min(STOP_CHECK));
        }
        self.check_running()
    }
}
