//! Getting the destination ready: creating it, staging its replacement, or opening it in place.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offcopy_core::{Cause, Error, Operation};
use rustix::io::Errno;

use super::channel::{BoxedChannel, Local, Nbd, PipeWriter, REGION};
use super::endpoint::{Endpoint, invalid};
use super::format::Format;
use super::location::{Operand, is_stream};
use super::map::Map;
use super::options::Zeroing;
use super::qemu::{self, Compression};
use super::run::{Result, Run};
use super::staging::{Staged, flush_directory, is_empty_file, parent_directory};
use super::transfer::Contents;
use crate::client::Connection;
use crate::disk::{Access, Disk, pieces};
use crate::fault::{self, During, Fault};
use crate::wire::handshake::offers;

/// A new file, which is removed again unless the copy succeeds.
struct Unfinished(Option<PathBuf>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // The copy's own failure is what gets reported.
        let _ = self.0.take().map(fs::remove_file);
    }
}

pub struct Destination {
    pub endpoint: Endpoint,
    pub contents: Contents,
    /// Whether the image was made by this copy.
    pub is_new: bool,
    staged: Option<Staged>,
    unfinished: Option<Unfinished>,
}

impl Destination {
    /// `old` is what the destination's name leads to, and `size` that of the source. A new file
    /// gets no permission that `mode` lacks.
    pub fn open(
        run: &Run<'_>,
        old: Option<&Metadata>,
        size: Option<u64>,
        mode: u32,
    ) -> Result<Self> {
        let (options, path) = (run.options, run.options.destination.name());
        let is_path = matches!(options.destination, Operand::Path(_));
        match old {
            None if is_path => Self::create(run, None, size, mode),
            Some(old) if options.replace && old.file_type().is_block_device() => {
                Self::format_device(run, size)
            }
            Some(old) if is_stream(old) && (options.replace || options.update) => {
                Err(invalid("--replace and --update do not work on a pipe or a character device"))
                    .during(Operation::Open, path)
            }
            Some(_) if options.replace => {
                let old = Disk::open(path, Access::Write).during(Operation::Open, path)?;
                Self::create(run, Some(old), size, mode)
            }
            _ if is_path && options.converts_to().is_some() && is_empty_file(path) => {
                Self::create(run, None, size, mode)
            }
            _ => Self::in_place(run, is_path),
        }
    }

    fn in_place(run: &Run<'_>, is_path: bool) -> Result<Self> {
        let (options, name, format) =
            (run.options, run.options.destination.name(), run.options.converts_to());
        if options.compress || !options.format_options.is_empty() {
            let why =
                "it exists, and --compress and -o shape only a new image; --replace makes one";
            return Err(invalid(why)).during(Operation::Open, name);
        }
        let endpoint =
            Endpoint::open(run, &options.destination, format, Access::Write).map_err(|error| {
                match format {
                    Some(format) if is_path => explain_other_format(error, format),
                    _ => error,
                }
            })?;
        run.count(|counters| counters.in_place = endpoint.stream.is_none());
        // qemu maps all of a VHDX as data and zeroes it by writing, which would fill a thin one.
        let is_thin_vhdx =
            format == Some(Format::VHDX) && options.zeroing == Zeroing::Auto && !options.allocated;
        let contents =
            if options.update || is_thin_vhdx { Contents::Compared } else { Contents::Unknown };
        Ok(Self { endpoint, contents, is_new: false, staged: None, unfinished: None })
    }

    /// Makes a new file, which will take the place of `old`.
    fn create(run: &Run<'_>, old: Option<Disk>, size: Option<u64>, mode: u32) -> Result<Self> {
        let (options, name) = (run.options, run.options.destination.name());
        let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
        let devices = device(Path::new("/dev")).filter(|dev| Some(*dev) != device(Path::new("/")));
        if old.is_none() && devices.is_some() && device(parent_directory(name)) == devices {
            // A mistyped device would become a file that fills the memory.
            return Err(Errno::NOENT).during(Operation::Open, name);
        }
        // Other formats have their full size from the start, so they must not show unfinished.
        let stages = options.replace || options.converts_to().is_some();
        let staged =
            stages.then(|| Staged::new(name, old)).transpose().during(Operation::Create, name)?;
        let (path, mut unfinished) = (staged.as_ref().map_or(name, |staged| &staged.path), None);
        let endpoint = match options.converts_to().zip(staged.as_ref()) {
            Some((format, staged)) => {
                let created =
                    known(size).and_then(|size| qemu::create(run, path, format, size, false));
                let (spec, compression) = created.during(Operation::Create, name)?;
                staged.prepare(mode).during(Operation::Create, name)?;
                Endpoint::through_qemu(run, &spec, Access::Write, compression, None, name)?
            }
            None => {
                let file = OpenOptions::new()
                    .read(true)
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(path);
                let file = file.during(Operation::Create, name)?;
                // What an update has copied stays, for the next one to finish.
                unfinished = (!stages).then(|| Unfinished((!options.update).then(|| path.into())));
                Endpoint::of_disk(Disk::new(file, Access::Write).during(Operation::Create, name)?)
            }
        };
        let contents = if options.allocated { Contents::Unknown } else { Contents::Zeros };
        Ok(Self { endpoint, contents, is_new: true, staged, unfinished })
    }

    /// Makes a new image on a block device.
    fn format_device(run: &Run<'_>, size: Option<u64>) -> Result<Self> {
        let name = run.options.destination.name();
        if run.options.converts_to() != Some(Format::QCOW2) {
            // The other formats grow by appending to their file.
            let why = "a device cannot be renamed, so --replace works on one only to make a new qcow2 image";
            return Err(invalid(why)).during(Operation::Create, name);
        }
        let size = known(size).during(Operation::Create, name)?;
        let path = std::path::absolute(name).during(Operation::Open, name)?;
        let reserved = Disk::open(name, Access::Write).during(Operation::Open, name)?.hand_over();
        run.count(|counters| counters.in_place = true);
        run.note_write();
        let (spec, compression) =
            qemu::create(run, &path, Format::QCOW2, size, true).during(Operation::Create, name)?;
        let endpoint =
            Endpoint::through_qemu(run, &spec, Access::Write, compression, reserved, name)?;
        // Preallocated clusters show what the device held before, and the map says which they are.
        Ok(Self {
            endpoint,
            contents: Contents::Unknown,
            is_new: true,
            staged: None,
            unfinished: None,
        })
    }

    /// The first channel to it. A raw file is emptied, unless its contents are to be compared.
    pub fn channel<'a>(
        &'a self,
        run: &'a Run<'a>,
        connection: Option<Connection>,
    ) -> Result<BoxedChannel<'a>> {
        let name = run.options.destination.name();
        match (connection, &self.endpoint.disk, &self.endpoint.stream) {
            (Some(connection), ..) if connection.negotiated.export.offers(offers::READ_ONLY) => {
                Err(Fault::new(Errno::ROFS, "the export is read-only").on(Operation::Write, name))
            }
            (Some(connection), ..) => {
                let is_sequential =
                    self.endpoint.compression.as_ref().is_some_and(Compression::is_sequential);
                let mut channel = Nbd::with_order(run, connection, name, is_sequential);
                if is_sequential && !self.is_new {
                    check_stream_is_writable(run, &mut channel)?;
                }
                Ok(channel)
            }
            (None, Some(disk), _) if disk.sector.is_some() => {
                Ok(Local::open(run, disk, name, None))
            }
            (None, Some(disk), _) if self.contents == Contents::Compared => {
                Ok(Local::open(run, disk, name, Some(disk.size)))
            }
            (None, Some(disk), _) => {
                let mut channel = Local::open(run, disk, name, Some(0));
                run.check_cancelled()?;
                channel.resize(0).map(|()| channel)
            }
            (None, None, stream) => {
                let stream = stream.as_ref().ok_or(Errno::BADF).during(Operation::Open, name)?;
                Ok(PipeWriter::open(run, stream, name))
            }
        }
    }

    /// Closes the image and makes its name durable.
    pub fn close(self, run: &Run<'_>) -> Result<()> {
        let name = run.options.destination.name();
        self.endpoint.close(run).during(Operation::Close, name)?;
        if let Some(mut file) = self.unfinished {
            file.0 = None;
            let directory = parent_directory(name);
            flush_directory(directory).during(Operation::Flush, directory)?;
        }
        self.staged.map_or(Ok(()), Staged::publish).during(Operation::Create, name)
    }
}

fn known(size: Option<u64>) -> fault::Result<u64> {
    size.ok_or_else(|| invalid("its size must be known first, and a pipe has none"))
}

/// Replaces qemu's failure to open a file or a device, if that is not in `format` at all.
fn explain_other_format(error: Error, format: Format) -> Error {
    let mut head = Vec::new();
    let is_qemus = error.cause().errno() == Errno::IO.raw_os_error();
    if !is_qemus
        || File::open(error.path()).and_then(|file| file.take(512).read_to_end(&mut head)).is_err()
        || Format::suggested_by(&head) == Some(format)
    {
        return error;
    }
    let why = format!(
        "it holds no {} image to write into; --replace makes a new one in its place",
        format.name()
    );
    Error::new(Operation::Open, error.path(), Cause::Refused(why))
}

/// Refuses a streamOptimized VMDK in which any cluster would be written a second time.
fn check_stream_is_writable(run: &Run<'_>, image: &mut BoxedChannel<'_>) -> Result<()> {
    let refuse = |why| Err(invalid(why)).during(Operation::Write, run.options.destination.name());
    let mut map = Map::of_source(1);
    for region in pieces(0..image.capabilities().size.unwrap_or(0), REGION) {
        if map.zeros(run, &mut **image, region.clone())? != [region] {
            return refuse(
                "a streamOptimized VMDK that holds data cannot be overwritten; --replace --compress makes a new one",
            );
        }
    }
    match run.options.zeroing == Zeroing::Auto && !run.options.allocated {
        true => Ok(()),
        false => refuse("a streamOptimized VMDK goes with neither --allocated nor --zero"),
    }
}
