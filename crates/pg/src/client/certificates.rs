//! The files that TLS takes: trusted roots, and the client's certificate and key.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{At, Result, bail};
use crate::files;
use crate::sys::in_home;

/// Each parameter that names a file, and its default in `~/.postgresql`.
const DEFAULTS: [(&str, &str); 4] = [
    ("sslcert", "postgresql.crt"),
    ("sslcrl", "root.crl"),
    ("sslkey", "postgresql.key"),
    ("sslrootcert", "root.crt"),
];

pub(super) type Chain = Vec<CertificateDer<'static>>;

/// A failure to read a file counts only when the file is needed.
#[derive(Clone, Default)]
pub(super) struct Certificates {
    /// Each file's path and contents, by its parameter.
    files: BTreeMap<&'static str, (PathBuf, Result<Vec<u8>>)>,
    /// Set by `sslrootcert=system`.
    system_roots: Option<Result<Chain>>,
}

impl Certificates {
    /// Keeps the files that were read earlier, perhaps as another user, and reads the others.
    pub fn updated<'a>(&self, parameter: impl Fn(&str) -> Option<&'a str>) -> Self {
        let (mut found, mut system_roots) = (self.files.clone(), None);
        for (key, default) in DEFAULTS {
            let path = match parameter(key) {
                Some("system") if key == "sslrootcert" => {
                    system_roots =
                        Some(self.system_roots.clone().unwrap_or_else(read_system_roots));
                    None
                }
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
        Self { files: found, system_roots }
    }

    pub fn has_revocations(&self) -> bool {
        self.files.contains_key("sslcrl")
    }

    pub fn roots(&self) -> Result<Option<Chain>> {
        let named =
            || self.files.get("sslrootcert").map(|(path, bytes)| chain(path, &bytes.clone()?));
        self.system_roots.clone().or_else(named).transpose()
    }

    /// The client's certificate and key, if it has a certificate.
    pub fn identity(&self) -> Result<Option<(Chain, PrivateKeyDer<'static>)>> {
        let chain = match self.files.get("sslcert") {
            // With libpq, naming a file that does not exist is a way to send none.
            Some((path, bytes)) if !bytes.as_ref().is_err_and(|error| error.is_missing()) => {
                chain(path, &bytes.clone()?)?
            }
            _ => return Ok(None),
        };
        let Some((path, bytes)) = self.files.get("sslkey") else {
            bail!(Invalid, "a client certificate takes sslkey or ~/.postgresql/postgresql.key");
        };
        let bytes = bytes.clone()?;
        match PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes)) {
            Ok(key) => Ok(Some((chain, key))),
            Err(_) => bail!(Invalid, "{path:?} holds no unencrypted private key"),
        }
    }
}

fn read_system_roots() -> Result<Chain> {
    let found = rustls_native_certs::load_native_certs();
    match (found.certs.is_empty(), found.errors.first()) {
        (false, _) => Ok(found.certs),
        (true, Some(error)) => {
            bail!(Invalid, "cannot read the system's root certificates: {error}")
        }
        (true, None) => bail!(Invalid, "this system has no root certificates"),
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
