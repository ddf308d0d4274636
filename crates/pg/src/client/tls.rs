//! TLS as libpq's `sslmode` asks for it.

use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};

use super::certificates::Chain;
use super::parameters::{Address, Connection};
use super::stream::{Stream, WaitLimit};
use crate::error::{Error, ErrorKind, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub fn of(connection: &Connection) -> Result<Self> {
        let trusts_system = connection.get("sslrootcert") == Some("system");
        Ok(match connection.get("sslmode") {
            Some("verify-full") => Self::VerifyFull,
            None if trusts_system => Self::VerifyFull,
            _ if trusts_system => bail!(Invalid, "sslrootcert=system needs sslmode=verify-full"),
            Some("disable") => Self::Disable,
            Some("allow") => Self::Allow,
            Some("prefer") | None => Self::Prefer,
            Some("require") => Self::Require,
            Some("verify-ca") => Self::VerifyCa,
            Some(other) => bail!(Invalid, "there is no sslmode {other:?}"),
        })
    }

    /// Whether each attempt, in order, asks for TLS.
    pub fn attempts(self) -> &'static [bool] {
        match self {
            Self::Disable => &[false],
            Self::Allow => &[false, true],
            Self::Prefer => &[true, false],
            _ => &[true],
        }
    }
}

/// Encrypts a new connection, or returns nothing if the server does not offer that.
pub(super) fn upgrade(
    mut stream: Stream,
    connection: &Connection,
    address: &Address,
    wait_limit: WaitLimit<'_>,
) -> Result<Option<Stream>> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.send(&request)?;
    // Exactly one byte, so that nothing unencrypted is taken for part of the session.
    let mut answer = [0];
    stream.read(&mut answer, wait_limit)?;
    let (Stream::Tcp(mut socket), b"S") = (stream, &answer) else { return Ok(None) };
    let name = ServerName::try_from(address.host.clone()).map_err(failed)?;
    let mut tls = ClientConnection::new(Arc::new(config(connection)?), name).map_err(failed)?;
    while tls.is_handshaking() {
        wait_limit.retry(|| tls.complete_io(&mut socket)).map_err(|error| error.during("TLS"))?;
    }
    Ok(Some(Stream::Tls(Box::new(StreamOwned::new(tls, socket)))))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, format!("TLS: {error}"))
}

fn config(connection: &Connection) -> Result<ClientConfig> {
    let mode = Mode::of(connection)?;
    let files = connection.certificates();
    let roots = if mode >= Mode::Require { files.roots()? } else { None };
    if roots.is_none() && mode >= Mode::VerifyCa {
        bail!(Invalid, "verifying the server takes sslrootcert or ~/.postgresql/root.crt");
    } else if roots.is_some() && (files.has_revocations() || connection.get("sslcrldir").is_some())
    {
        bail!(Invalid, "revocation lists (PGSSLCRL, PGSSLCRLDIR, root.crl) are not supported");
    }
    let versions = match connection.get("ssl_min_protocol_version") {
        Some("TLSv1.3") => &[&rustls::version::TLS13],
        _ => rustls::DEFAULT_VERSIONS,
    };
    // rustls discourages ring only because it has no post-quantum key exchange.
    #[allow(deprecated)]
    let provider = crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, checks_name: mode == Mode::VerifyFull, algorithms };
    let keys = provider.key_provider;
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(versions).map_err(failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = files.identity()? else { return Ok(builder.with_no_client_auth()) };
    // Not `with_client_auth_cert`, which parses the certificate and cannot read X.509 version 1.
    // That is what OpenSSL writes unless it is given extensions.
    let identity = CertifiedKey::new(chain, keys.load_private_key(key).map_err(failed)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

#[derive(Debug)]
struct Verifier {
    /// Without roots the connection is encrypted, and anyone may be at its other end.
    roots: Option<Chain>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

fn is_out_of_date(error: &rustls::Error) -> bool {
    use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(server)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &store, chain, now, algorithms) {
            // A self-signed certificate is commonly its own root, which is no chain to webpki.
            // It looks at the dates before it objects to that.
            Err(error) if roots.contains(server) && !is_out_of_date(&error) => {}
            result => result?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.roots {
            Some(_) => crypto::verify_tls12_signature(message, server, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.roots {
            Some(_) => crypto::verify_tls13_signature(message, server, signed, &self.algorithms),
            // The key proves nothing then, and webpki cannot read X.509 version 1.
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
