//! What `qemu-img info` says about an image.

use std::ffi::OsString;
use std::path::PathBuf;

use offcopy_core::Cause;
use rustix::io::Errno;
use serde_json::Value;

use super::process::qemu_img;
use super::spec::Spec;
use crate::fault::{Fault, Result};
use crate::image::run::Run;
use crate::net::Deadline;

/// The image, and with `--allow-backing` each of its backing files.
pub struct Info(Vec<Value>);

fn extents(layer: &Value) -> impl Iterator<Item = &Value> {
    layer["format-specific"]["data"]["extents"].as_array().into_iter().flatten()
}

/// The files that hold a layer's data besides its own.
fn parts(layer: &Value) -> impl Iterator<Item = &str> {
    let extents =
        extents(layer).map(|extent| &extent["filename"]).filter(|name| **name != layer["filename"]);
    extents.chain([&layer["format-specific"]["data"]["data-file"]]).filter_map(Value::as_str)
}

impl Info {
    pub fn read(run: &Run<'_>, image: &Spec) -> Result<Self> {
        let chain = run.options.allow_backing.then_some("--backing-chain");
        let words = ["info", "--output=json"].into_iter().chain(chain).map(OsString::from);
        let deadline = Deadline::new(run.cancel, run.options.timeout);
        let output = qemu_img(words.chain(image.arguments()), deadline)?;
        match serde_json::from_str(&String::from_utf8_lossy(&output)) {
            Ok(Value::Array(layers)) => Ok(Self(layers)),
            Ok(layer) => Ok(Self(vec![layer])),
            Err(error) => Err(Fault::new(Errno::PROTO, format!("qemu-img info: {error}"))),
        }
    }

    /// Refuses an image that names other files unless that is `allowed`, and one that leaves a
    /// format to be guessed in any case.
    pub fn check_references(&self, allowed: bool) -> Result<()> {
        let refuse = |why: String| Err(Cause::Refused(why).into());
        for layer in &self.0 {
            let backing = layer["backing-filename"].as_str();
            if let Some(other) = backing.or(parts(layer).next()).filter(|_| !allowed) {
                return refuse(format!("it refers to {other:?}, which needs --allow-backing"));
            }
            if let Some(other) = backing.filter(|_| layer["backing-filename-format"].is_null()) {
                return refuse(format!(
                    "it does not name the format of its backing file {other:?}"
                ));
            }
        }
        Ok(())
    }

    /// The other files that the image is read from.
    pub fn references(&self) -> impl Iterator<Item = PathBuf> {
        let backing = self.0.iter().filter_map(|layer| layer["full-backing-filename"].as_str());
        backing.chain(self.0.iter().flat_map(parts)).map(PathBuf::from)
    }

    pub fn cluster_size(&self) -> Option<u32> {
        self.0.first()?["cluster-size"].as_u64()?.try_into().ok()
    }

    /// Whether it is a streamOptimized VMDK, each of whose clusters can be written only once.
    pub fn is_stream_optimized(&self) -> bool {
        self.0.iter().take(1).flat_map(extents).any(|extent| extent["compressed"] == true)
    }
}
