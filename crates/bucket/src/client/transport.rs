//! Connections: TLS, proxies, time limits and addresses.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::Uri;
use offcopy_core::unstable::lock;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Proxy};

/// What one system call moves. Each connection has a buffer of this size for each direction, and with
/// TLS two. An answer's headers must fit in one.
const BUFFER: usize = 32 << 10;
/// TLS sends no more than this at a time.
const TLS_RECORD: usize = 16 << 10;
const MOST_IDLE: usize = 512;
/// A stop cannot interrupt connecting, so this is short.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The services of an instance answer at once, if they exist.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);
/// AWS spreads its load by changing its addresses every few seconds.
const ADDRESS_LIFE: Duration = Duration::from_secs(5);

/// ureq would ask the system for every request, even on a connection that is open.
#[derive(Debug, Default)]
struct Addresses(Mutex<HashMap<String, (Instant, ResolvedSocketAddrs)>>);

impl Resolver for Addresses {
    fn resolve(
        &self,
        uri: &Uri,
        config: &ureq::config::Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let (host, mut known) = (uri.authority().map_or("", |it| it.as_str()), lock(&self.0));
        if let Some((_, addresses)) = known.get(host).filter(|it| it.0.elapsed() < ADDRESS_LIFE) {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        known.insert(host.into(), (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

/// The proxy for this scheme alone, as for curl and the AWS CLI. Errors never show its URL, which
/// may hold a password.
fn proxy(scheme: &str) -> Result<Option<Proxy>, String> {
    let variable = |name: String| {
        let mut values = [name.to_uppercase(), name].into_iter().rev().flat_map(std::env::var);
        values.find(|value| !value.is_empty())
    };
    let Some(url) = variable(format!("{scheme}_proxy")) else { return Ok(None) };
    let build = |given: Proxy| {
        let mut proxy = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
        if let Some(user) = given.username() {
            proxy = proxy.username(user).password(given.password().unwrap_or_default());
        }
        let exceptions = variable("no_proxy".into()).unwrap_or_default();
        exceptions.split(',').map(str::trim).fold(proxy, |proxy, host| proxy.no_proxy(host)).build()
    };
    Proxy::new(&url)
        .and_then(build)
        .map(Some)
        .map_err(|_| format!("{scheme}_proxy is not the URL of a proxy"))
}

fn roots(bundle: Option<&Path>) -> Result<RootCerts, String> {
    let found = match bundle {
        Some(path) => rustls_native_certs::load_certs_from_paths(Some(path), None),
        None => rustls_native_certs::load_native_certs(),
    };
    if let Some(path) = bundle.filter(|_| found.certs.is_empty()) {
        return Err(format!("no certificate can be read from the CA bundle {}", path.display()));
    }
    let roots = found.certs.iter().map(|der| Certificate::from_der(der).to_owned());
    Ok(RootCerts::Specific(Arc::new(roots.collect())))
}

fn builder() -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    Agent::config_builder()
        .http_status_as_error(false)
        // A signature holds for one host, and no answer may send us to another.
        .max_redirects(0)
        .user_agent(concat!("offcopy/", env!("CARGO_PKG_VERSION")))
}

/// An agent for URLs of this scheme. The error is a message.
pub(super) fn agent(
    scheme: &str,
    bundle: Option<&Path>,
    timeout: Option<Duration>,
) -> Result<Agent, String> {
    // ring needs no C toolchain beyond the compiler, unlike the provider that rustls now prefers.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let config = builder()
        .tls_config(if scheme == "https" { tls.root_certs(roots(bundle)?) } else { tls }.build())
        .proxy(proxy(scheme)?)
        .timeout_connect(Some(timeout.map_or(CONNECT_TIMEOUT, |it| it.min(CONNECT_TIMEOUT))))
        .timeout_per_read(timeout)
        .timeout_per_write(timeout)
        .max_response_header_size(BUFFER - 1)
        .input_buffer_size(BUFFER)
        .output_buffer_size(if scheme == "https" { TLS_RECORD } else { BUFFER })
        .max_idle_connections(MOST_IDLE)
        .max_idle_connections_per_host(MOST_IDLE);
    Ok(Agent::with_parts(config.build(), DefaultConnector::default(), Addresses::default()))
}

/// An agent for the services of an instance or a container.
pub(super) fn local_agent() -> Agent {
    builder().proxy(None).timeout_global(Some(LOCAL_TIMEOUT)).build().new_agent()
}
