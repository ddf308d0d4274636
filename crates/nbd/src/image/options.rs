//! The settings of an image copy.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use super::format::Format;
use super::location::{Location, Operand};

/// How the destination gets its zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Zeroing {
    /// In the cheapest way that the destination offers.
    #[default]
    Auto,
    /// By a request for each hole.
    Holes,
    /// By zeroing everything first, whatever that costs.
    Prezero,
    /// By writing them.
    Write,
}

/// What to copy, and how.
///
/// A raw file as the destination is created or overwritten. Any other keeps its size, and its bytes
/// past the source's end.
#[derive(Clone, Debug)]
#[must_use]
pub struct ImageCopy {
    pub(super) source: Operand,
    pub(super) destination: Operand,
    pub(super) source_format: Option<Format>,
    pub(super) destination_format: Option<Format>,
    pub(super) allow_backing: bool,
    pub(super) zeroing: Zeroing,
    pub(super) allocated: bool,
    pub(super) ignore_extents: bool,
    pub(super) verify: bool,
    pub(super) workers: Option<NonZeroUsize>,
    pub(super) window: Option<NonZeroUsize>,
    pub(super) timeout: Option<Duration>,
    pub(super) tls_certificates: Option<PathBuf>,
    pub(super) replace: bool,
    pub(super) update: bool,
    pub(super) compress: bool,
    pub(super) format_options: Vec<(String, String)>,
    pub(super) bandwidth: Option<NonZeroU64>,
}

impl ImageCopy {
    /// A raw copy that chooses its own plan.
    pub fn new(source: Location, destination: Location) -> Self {
        Self {
            source: source.0,
            destination: destination.0,
            source_format: None,
            destination_format: None,
            allow_backing: false,
            zeroing: Zeroing::Auto,
            allocated: false,
            ignore_extents: false,
            verify: false,
            workers: None,
            window: None,
            timeout: Some(Duration::from_secs(30)),
            tls_certificates: None,
            replace: false,
            update: false,
            compress: false,
            format_options: Vec::new(),
            bandwidth: None,
        }
    }

    /// Names the source's format. Without one it is raw, and is refused if it looks like anything
    /// else and goes to a device, an export, a conversion or a file that is named like another format.
    pub fn source_format(mut self, format: Option<Format>) -> Self {
        self.source_format = format;
        self
    }

    /// Names the destination's format. Without one it is raw.
    pub fn destination_format(mut self, format: Option<Format>) -> Self {
        self.destination_format = format;
        self
    }

    /// Lets an image name other files, which are then opened too.
    pub fn allow_backing(mut self, allow: bool) -> Self {
        self.allow_backing = allow;
        self
    }

    /// Overrides the plan.
    pub fn zeroing(mut self, zeroing: Zeroing) -> Self {
        self.zeroing = zeroing;
        self
    }

    /// Gives the destination storage for its zeros too.
    pub fn allocated(mut self, allocated: bool) -> Self {
        self.allocated = allocated;
        self
    }

    /// Reads every byte of the source instead of trusting its map.
    pub fn ignore_extents(mut self, ignore: bool) -> Self {
        self.ignore_extents = ignore;
        self
    }

    /// Reads both images afterwards, holes included, and compares them.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// Sets the most connections to each server, or threads on local storage.
    pub fn workers(mut self, workers: Option<NonZeroUsize>) -> Self {
        self.workers = workers;
        self
    }

    /// Sets the most requests in flight to each server, or ranges between files.
    pub fn window(mut self, requests: Option<NonZeroUsize>) -> Self {
        self.window = requests;
        self
    }

    /// Sets how long a server may be silent while it owes an answer: 30 s by default, and with
    /// `None` for ever.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.timeout = timeout;
        self
    }

    /// Names the directory of certificates for a URI that names none.
    pub fn tls_certificates(mut self, folder: Option<PathBuf>) -> Self {
        self.tls_certificates = folder;
        self
    }

    /// Builds a new image beside the destination and renames it, so that a failure leaves the old
    /// one whole. On a block device it makes a new qcow2 image, in place.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// Reads the destination too, and writes only the blocks that differ.
    pub fn update(mut self, update: bool) -> Self {
        self.update = update;
        self
    }

    /// Compresses a new qcow2, qcow or VMDK image.
    pub fn compress(mut self, compress: bool) -> Self {
        self.compress = compress;
        self
    }

    /// Adds an option for a new image, as `qemu-img create -o` takes it.
    pub fn format_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.format_options.push((key.into(), value.into()));
        self
    }

    /// Limits the bytes that are moved or compared each second. Holes that are skipped or zeroed
    /// by a request do not count.
    pub fn bandwidth(mut self, bytes_per_second: Option<NonZeroU64>) -> Self {
        self.bandwidth = bytes_per_second;
        self
    }

    /// The source's format, unless it is raw.
    pub(super) fn converts_from(&self) -> Option<Format> {
        self.source_format.filter(|format| *format != Format::RAW)
    }

    /// The destination's format, unless it is raw.
    pub(super) fn converts_to(&self) -> Option<Format> {
        self.destination_format.filter(|format| *format != Format::RAW)
    }

    /// The value that was last given for a format option.
    pub(super) fn format_value(&self, key: &str) -> Option<&str> {
        self.format_options.iter().rfind(|option| option.0 == key).map(|option| &*option.1)
    }

    /// Why these settings do not go together, if they do not. Running them fails for this reason.
    pub fn conflict(&self) -> Option<&'static str> {
        let shapes_new_image = self.compress || !self.format_options.is_empty();
        let has = |keys: &[&str]| {
            self.format_options
                .iter()
                .any(|(key, _)| keys.iter().any(|start| key.starts_with(start)))
        };
        let is_key = |key: &str| {
            !key.is_empty()
                && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        };
        let compresses =
            [Format::QCOW2, Format::QCOW, Format::VMDK].map(Some).contains(&self.converts_to());
        let is_stream_optimized =
            self.format_value("subformat").map(|name| name.eq_ignore_ascii_case("streamOptimized"));
        let preallocates = self.format_value("preallocation").is_some_and(|mode| mode != "off");
        let stores_zeros = self.allocated || preallocates || self.zeroing != Zeroing::Auto;
        let conflicts = [
            (
                self.update && self.replace,
                "--update changes the old image, and --replace makes a new one",
            ),
            (self.update && self.destination.is_standard(), "--update cannot read a pipe"),
            (
                self.update && self.zeroing == Zeroing::Prezero,
                "--zero=prezero would erase what --update is to keep",
            ),
            (
                self.update && shapes_new_image,
                "--compress and -o shape a new image, and --update keeps the old one",
            ),
            (
                self.replace && !matches!(self.destination, Operand::Path(_)),
                "--replace needs a file or a device as the destination",
            ),
            (self.compress && !compresses, "--compress needs --to-format qcow2, qcow or vmdk"),
            (
                shapes_new_image && self.converts_to().is_none(),
                "-o needs a --to-format other than raw",
            ),
            (
                self.compress && is_stream_optimized == Some(false),
                "a compressed VMDK has the subformat streamOptimized",
            ),
            (
                (self.compress || is_stream_optimized == Some(true)) && stores_zeros,
                "a compressed image goes with none of --allocated, --zero and preallocation",
            ),
            (!self.format_options.iter().all(|(key, _)| is_key(key)), "-o takes KEY=VALUE"),
            (has(&["size"]), "-o cannot set the size, which is that of the source"),
            (
                has(&["backing_", "data_file"]),
                "-o cannot give the image a backing file or a data file",
            ),
            (has(&["encrypt"]), "encrypted images are not supported"),
        ];
        conflicts.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }
}
