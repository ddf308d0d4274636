//! TLS settings from a directory of PEM files with the names that qemu, libnbd and nbdkit use.

use std::path::Path;
use std::sync::Arc;

use offcopy_core::{Error, Operation};
use rustix::io::Errno;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::fault::{During, Fault};
use crate::uri::Tls;

type Result<T> = std::result::Result<T, Error>;

// rustls now warns that ring has no post-quantum key exchange.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn unusable(path: &Path, why: impl ToString) -> Error {
    Fault::new(Errno::INVAL, why.to_string()).on(Operation::Read, path)
}

/// Everything of one type in a PEM file, which must hold at least one.
fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let text = std::fs::read(path).during(Operation::Read, path)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    match T::pem_slice_iter(text).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unusable(path, format!("it holds no {what} in PEM format"))),
    }
}

fn authorities(directory: &Path) -> Result<RootCertStore> {
    let (path, mut roots) = (directory.join("ca-cert.pem"), RootCertStore::empty());
    for certificate in read_pem(&path, "certificate")? {
        roots.add(certificate).map_err(|why| unusable(&path, why))?;
    }
    Ok(roots)
}

fn revocations(directory: Option<&Path>) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let path = directory.map(|directory| directory.join("ca-crl.pem"));
    let present = path.filter(|path| path.symlink_metadata().is_ok());
    present.map_or(Ok(Vec::new()), |path| read_pem(&path, "revocation list"))
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(directory: &Path, role: &str) -> Result<Identity> {
    let chain = read_pem(&directory.join(format!("{role}-cert.pem")), "certificate")?;
    let mut keys = read_pem(&directory.join(format!("{role}-key.pem")), "unencrypted private key")?;
    Ok((chain, keys.swap_remove(0)))
}

pub fn server(directory: &Path, verify_peer: bool) -> Result<Arc<ServerConfig>> {
    let provider = provider();
    let verifier = match verify_peer {
        false => WebPkiClientVerifier::no_client_auth(),
        true => WebPkiClientVerifier::builder_with_provider(
            authorities(directory)?.into(),
            provider.clone(),
        )
        .with_crls(revocations(Some(directory))?)
        .allow_unknown_revocation_status()
        .build()
        .map_err(|why| unusable(directory, why))?,
    };
    let (chain, key) = identity(directory, "server")?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(|why| unusable(directory, why))?;
    // Connections are few and long, so resuming saves nothing.
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

/// What a client needs to start TLS with one server.
pub struct Client {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Client {
    /// Without a directory of certificates, the system's authorities are trusted.
    pub fn new(tls: &Tls, default_directory: Option<&Path>) -> Result<Self> {
        let directory = tls.certificates.as_deref().or(default_directory);
        let origin = directory.unwrap_or(Path::new("the system's certificates"));
        let provider = provider();
        let verifier: Arc<dyn ServerCertVerifier> = if tls.verify_peer {
            let roots = directory.map_or_else(|| Ok(system_authorities()), authorities)?;
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .with_crls(revocations(directory)?)
                .allow_unknown_revocation_status()
                .build()
                .map_err(|why| unusable(origin, why))?
        } else {
            Arc::new(AnyServer(provider.clone()))
        };
        let own = directory.filter(|directory| directory.join("client-cert.pem").exists());
        let own = own.map(|directory| identity(directory, "client")).transpose()?;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map(|config| config.dangerous().with_custom_certificate_verifier(verifier))
            .and_then(|config| match own {
                Some((chain, key)) => config.with_client_auth_cert(chain, key),
                None => Ok(config.with_no_client_auth()),
            })
            .map_err(|why| unusable(origin, why))?;
        let name = ServerName::try_from(tls.hostname.clone())
            .map_err(|_| Fault::new(Errno::INVAL, "no certificate can be for this name"))
            .during(Operation::Connect, Path::new(&tls.hostname))?;
        Ok(Self { config: config.into(), name })
    }

    pub fn session(&self) -> crate::fault::Result<rustls::Connection> {
        let session = rustls::ClientConnection::new(self.config.clone(), self.name.clone());
        session.map(Into::into).map_err(|why| Fault::new(Errno::PROTO, why.to_string()))
    }
}

fn system_authorities() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// For `tls-verify-peer=0`: takes any certificate whose key the server has.
#[derive(Debug)]
struct AnyServer(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
