//! Naming an image to qemu.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::io::Errno;

use crate::fault::{Fault, Result};
use crate::image::format::Format;
use crate::uri::{Address, Uri};

/// An image as `--image-opts` names it. No part of a path can be taken for a protocol or an option.
pub struct Spec(Vec<(String, Vec<u8>)>);

/// Writes `KEY=VALUE,...`, in which a comma inside a value is doubled.
pub fn option_list<K: AsRef<str>, V: AsRef<[u8]>>(options: &[(K, V)]) -> OsString {
    let pairs = options.iter().map(|(key, value)| {
        let parts: Vec<_> = value.as_ref().split(|byte| *byte == b',').collect();
        [key.as_ref().as_bytes(), b"=", &parts.join(&b",,"[..])].concat()
    });
    OsString::from_vec(pairs.collect::<Vec<_>>().join(&b','))
}

impl Spec {
    fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.push((key.into(), value.as_ref().into()));
        self
    }

    fn new(driver: &str) -> Self {
        Self(Vec::new()).with("driver", driver)
    }

    pub fn file(format: Format, path: &Path) -> Result<Self> {
        let is_device = fs::metadata(path)?.file_type().is_block_device();
        Ok(Self::new(format.name())
            .with("file.driver", if is_device { "host_device" } else { "file" })
            .with("file.filename", std::path::absolute(path)?.as_os_str().as_bytes()))
    }

    pub fn export(format: Format, uri: &Uri) -> Result<Self> {
        let options =
            Self::new(format.name()).with("file.driver", "nbd").with("file.export", &uri.export);
        match &uri.address {
            _ if uri.tls.is_some() => Err(Fault::new(Errno::NOTSUP, "only raw images go over TLS")),
            Address::Unix(path) if path.as_os_str().as_bytes().contains(&0) => {
                Err(Fault::new(Errno::NOTSUP, "only raw images go over an abstract socket"))
            }
            Address::Unix(path) => Ok(options
                .with("file.server.type", "unix")
                .with("file.server.path", path.as_os_str().as_bytes())),
            Address::Tcp(host, port) => Ok(options
                .with("file.server.type", "inet")
                .with("file.server.host", host)
                .with("file.server.port", port.to_string())),
        }
    }

    /// The same image behind the filter that compresses every write.
    pub fn compressing(self) -> Self {
        let nested = |spec: Self, (key, value)| spec.with(&format!("file.{key}"), value);
        self.0.into_iter().fold(Self::new("compress"), nested)
    }

    pub fn arguments(&self) -> [OsString; 2] {
        ["--image-opts".into(), option_list(&self.0)]
    }
}
