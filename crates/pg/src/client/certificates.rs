//! The files that TLS takes: trusted roots, and the client's certificate and key.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::environment::in_home;
use super::parameters::Connection;
use crate::error::{At, Result, bail};
use crate::files;

/// Each parameter that names a file, and its default in `~/.postgresql`.
const DEFAULTS: [(&str, &str); 4] = [
    ("sslcert", "postgresql.crt"),
    ("sslcrl", "root.crl"),
    ("sslkey", "postgresql.key"),
    ("sslrootcert", "root.crt"),
];

const SYSTEM_ROOTS: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];

pub(super) type Chain = Vec<CertificateDer<'static>>;

/// The files by their parameters. A failure to read one counts only when it is needed.
#[derive(Clone, Default)]
pub(super) struct Certificates(BTreeMap<&'static str, (PathBuf, Result<Vec<u8>>)>);

impl Certificates {
    /// Keeps the files that were read earlier, perhaps as another user, and reads the others.
    pub fn of(connection: &Connection) -> Self {
        let mut found = connection.certificates.0.clone();
        for (key, default) in DEFAULTS {
            let path = match connection.get(key) {
                Some("system") if key == "sslrootcert" => std::env::var_os("SSL_CERT_FILE")
                    .map(PathBuf::from)
                    .or_else(|| SYSTEM_ROOTS.iter().map(PathBuf::from).find(|path| path.exists())),
                Some(path) => Some(path.into()),
                None if found.contains_key(key) => None,
                None => in_home(".postgresql").map(|it| it.join(default)).filter(|it| it.exists()),
            };
            if let Some(path) = path
                && found.get(key).is_none_or(|(known, _)| *known != path)
            {
                let bytes = if key == "sslkey" { read_key(&path) } else { files::read(&path) };
                found.insert(key, (path, bytes));
            }
        }
        Self(found)
    }

    pub fn has_revocations(&self) -> bool {
        self.0.contains_key("sslcrl")
    }

    pub fn roots(&self) -> Result<Option<Chain>> {
        self.0.get("sslrootcert").map(|(path, bytes)| chain(path, &bytes.clone()?)).transpose()
    }

    /// The client's certificate and key, if it has a certificate.
    pub fn identity(&self) -> Result<Option<(Chain, PrivateKeyDer<'static>)>> {
        let chain = match self.0.get("sslcert") {
            // With libpq, naming a file that does not exist is a way to send none.
            Some((path, bytes)) if !bytes.as_ref().is_err_and(|error| error.is_missing()) => {
                chain(path, &bytes.clone()?)?
            }
            _ => return Ok(None),
        };
        let Some((path, bytes)) = self.0.get("sslkey") else {
            bail!(Invalid, "a client certificate takes sslkey or ~/.postgresql/postgresql.key");
        };
        let bytes = bytes.clone()?;
        match PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes)) {
            Ok(key) => Ok(Some((chain, key))),
            Err(_) => bail!(Invalid, "{path:?} holds no unencrypted private key"),
        }
    }
}

/// As in libpq, only root may share a key with a group.
fn read_key(path: &Path) -> Result<Vec<u8>> {
    let file = fs::metadata(path).at("read", path)?;
    if file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        bail!(Invalid, "{path:?} was not read because its mode is not 0600");
    }
    files::read(path)
}

fn chain(path: &Path, bytes: &[u8]) -> Result<Chain> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let found: Vec<_> = CertificateDer::pem_slice_iter(bytes).flatten().collect();
    if found.is_empty() {
        bail!(Invalid, "{path:?} holds no certificate in PEM form");
    }
    Ok(found)
}
