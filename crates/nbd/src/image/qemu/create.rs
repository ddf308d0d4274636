//! Making an empty image, and what writing a compressed one takes.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use offcopy_core::Cause;
use rustix::io::Errno;

use super::info::Info;
use super::process::qemu_img;
use super::spec::{Spec, option_list};
use crate::fault::{Fault, Result};
use crate::image::format::Format;
use crate::image::run::Run;
use crate::net::Deadline;
use crate::wire::handshake::BlockSizes;

/// Every format counts its size in these.
const SECTOR: u64 = 512;
/// Where the headers of qcow and qcow2 have the virtual size, as 64 bits in big-endian order.
const QCOW_SIZE_FIELD: u64 = 24;

/// Makes an image of at least `size` bytes at `path`, which is absolute.
pub fn create(
    run: &Run<'_>,
    path: &Path,
    format: Format,
    size: u64,
    on_device: bool,
) -> Result<(Spec, Option<Compression>)> {
    let preallocation = if on_device { "metadata" } else { "falloc" };
    let default = match format {
        Format::QCOW2 if run.options.allocated => Some(("preallocation", preallocation)),
        // Otherwise the size is rounded up to a geometry of cylinders, heads and sectors.
        Format::VPC => Some(("force_size", "on")),
        Format::VMDK if run.options.compress => Some(("subformat", "streamOptimized")),
        _ => None,
    };
    // Of two values for one key, qemu takes the later.
    let given = run.options.format_options.iter().map(|(key, value)| (&**key, &**value));
    let options: Vec<_> = default.into_iter().chain(given).collect();
    // qemu cannot open a qcow or a VMDK of no size.
    let least = if matches!(format, Format::QCOW | Format::VMDK) { SECTOR } else { 0 };
    let size = size.next_multiple_of(SECTOR).max(least);

    let mut arguments = ["create", "-q", "-f", format.name()].map(OsString::from).to_vec();
    if !options.is_empty() {
        arguments.extend(["-o".into(), option_list(&options)]);
    }
    arguments.extend([path.into(), size.to_string().into()]);
    qemu_img(arguments, Deadline::new(run.cancel, None)).map_err(|fault| match &fault.detail {
        // What qemu says is mostly about an option or the size, and no I/O error.
        Some(message) if fault.is(Errno::IO) => Cause::Refused(message.clone()).into(),
        _ => fault,
    })?;

    let spec = Spec::file(format, path)?;
    if !run.options.compress && (format != Format::VMDK || options.is_empty()) {
        return Ok((spec, None));
    }
    let info = Info::read(run, &spec)?;
    if format == Format::VMDK {
        return Ok((spec, Compression::of_vmdk(&info, Some(path))?));
    }
    let compression =
        Compression { format, cluster: cluster_size(&info)?, path: Some(path.into()), size };
    // The filter opens only an image of whole clusters. Rounding up adds no cluster, so no table
    // changes, and `finish` puts the true size back.
    set_qcow_size(path, size.next_multiple_of(compression.cluster.into()))?;
    Ok((spec.compressing(), Some(compression)))
}

fn cluster_size(info: &Info) -> Result<u32> {
    let size = info.cluster_size().filter(|size| size.is_power_of_two() && *size <= 2 << 20);
    size.ok_or_else(|| Fault::new(Errno::NOTSUP, "its cluster size is unusual"))
}

fn set_qcow_size(path: &Path, size: u64) -> Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    file.write_all_at(&size.to_be_bytes(), QCOW_SIZE_FIELD)?;
    Ok(file.sync_data()?)
}

/// An image that compresses its clusters. Each must be written whole, and only once.
pub struct Compression {
    format: Format,
    cluster: u32,
    /// `None` if it lies on a server.
    path: Option<PathBuf>,
    /// The size that a qcow or qcow2 image is to have in the end.
    size: u64,
}

impl Compression {
    /// `None` unless the image is streamOptimized.
    pub fn of_vmdk(info: &Info, path: Option<&Path>) -> Result<Option<Self>> {
        let cluster = info.is_stream_optimized().then(|| cluster_size(info)).transpose()?;
        Ok(cluster.map(|cluster| Self {
            format: Format::VMDK,
            cluster,
            path: path.map(Into::into),
            size: 0,
        }))
    }

    /// Whether the clusters must be written one at a time. A VMDK is read as a stream, in order.
    /// qemu's qcow driver corrupts the image if compressed writes overlap in time.
    pub fn is_sequential(&self) -> bool {
        self.format != Format::QCOW2
    }

    /// The image's final size, if the export's differs from it.
    pub fn final_size(&self) -> Option<u64> {
        (self.format != Format::VMDK).then_some(self.size)
    }

    pub(super) fn constrain(&self, sizes: &mut BlockSizes) {
        sizes.minimum = self.cluster;
        if self.format == Format::QCOW {
            // Its driver compresses one cluster for each request.
            sizes.longest_payload = self.cluster;
        }
    }

    /// Completes the file, once qemu has closed it.
    pub fn finish(self) -> Result<()> {
        match (self.format, self.path) {
            (_, None) => Ok(()),
            (Format::VMDK, Some(path)) => {
                // Readers of the stream take whole sectors.
                let file = OpenOptions::new().write(true).open(path)?;
                let len = file.metadata()?.len();
                if len % SECTOR != 0 {
                    file.set_len(len.next_multiple_of(SECTOR))?;
                }
                Ok(file.sync_data()?)
            }
            (_, Some(path)) => set_qcow_size(&path, self.size),
        }
    }
}
