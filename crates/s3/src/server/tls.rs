//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Error, ErrorKind::Tls};

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let text = std::fs::read(path).map_err(|error| Error::unreadable(Tls, path, &error))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).into())
}

pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(certificate)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| {
        Error::in_file(Tls, certificate, format!("{certificate:?} holds no PEM certificate"))
    })?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| {
        Error::in_file(Tls, key, format!("{key:?} holds no unencrypted PEM private key"))
    })?;
    // Deprecated for lacking post-quantum key exchange; the other provider is far slower to build.
    #[allow(deprecated)]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| {
            Error::in_file(
                Tls,
                certificate,
                format!("cannot use {certificate:?} with {key:?}: {error}"),
            )
        })?;
    Ok(Arc::new(config).into())
}
