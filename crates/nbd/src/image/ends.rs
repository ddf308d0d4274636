//! Opening the two ends of a copy, refusing what would do harm, and closing them again.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offcopy_core::unstable::sys::{self, OFlags};
use offcopy_core::{Cause, CopyOptions, Error, Event, Job, OpenFile, Operation, Reflink, Sparse};
use rustix::io::Errno;

use super::channel::{BoxedChannel, Inflow, Local, Nbd, Outflow};
use super::qemu::{Options, Qemu, Staged};
use super::run::{Result, Run};
use super::transfer::{Transfer, too_small};
use super::{Format, Zeroing, verify};
use crate::client::{Connection, Remote};
use crate::disk::{Access, Disk};
use crate::fault::{self, During, Fault};
use crate::uri::Uri;
use crate::wire::handshake::offers;

/// Where an image is.
#[derive(Clone, Debug)]
pub enum Location {
    /// Standard input or output.
    Standard,
    /// A file, a device or a named pipe.
    Path(PathBuf),
    /// An NBD export, and the text that named it.
    Export(Uri, PathBuf),
}

impl Location {
    /// Reads an operand. A file whose name looks like `-` or a URI needs `./` before it.
    pub fn parse(operand: &OsStr) -> std::result::Result<Self, String> {
        let text = operand.to_string_lossy();
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+';
        let is_uri = text.split_once(':').is_some_and(|(scheme, rest)| {
            let is_ours = matches!(scheme, "nbd" | "nbds" | "nbd+unix" | "nbds+unix");
            is_ours || rest.starts_with("//") && scheme.chars().all(in_scheme)
        });
        match operand.to_str() {
            Some("-") => Ok(Self::Standard),
            Some(text) if is_uri => Ok(Self::Export(Uri::parse(text)?, operand.into())),
            None if is_uri => Err("a URI must escape the bytes that are not UTF-8".into()),
            _ => Ok(Self::Path(operand.into())),
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &Path {
        match self {
            Self::Standard => Path::new("-"),
            Self::Path(name) | Self::Export(_, name) => name,
        }
    }

    /// What is there, if it is local and exists.
    fn metadata(&self, standard: BorrowedFd<'_>) -> Result<Option<Metadata>> {
        let found = match self {
            Self::Standard => duplicate(standard).and_then(|file| file.metadata()),
            Self::Path(path) => fs::metadata(path),
            Self::Export(..) => return Ok(None),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some).during(Operation::Stat, self.name()),
        }
    }
}

fn duplicate(fd: BorrowedFd<'_>) -> io::Result<File> {
    fd.try_clone_to_owned().map(File::from)
}

/// Whether it goes only forwards.
fn is_stream(metadata: &Metadata) -> bool {
    let kind = metadata.file_type();
    kind.is_fifo() || kind.is_char_device() || kind.is_socket()
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    let both_devices = a.file_type().is_block_device() && b.file_type().is_block_device();
    !is_stream(a) && (a.dev(), a.ino()) == (b.dev(), b.ino())
        || both_devices && a.rdev() == b.rdev()
}

fn refused(run: &Run<'_>, cause: Cause) -> Error {
    Error::new(Operation::Copy, run.options.source.name(), cause)
        .with_destination(run.options.destination.name())
}

fn invalid(why: &str) -> Fault {
    Fault::new(Errno::INVAL, why)
}

/// What holds one end open. Channels borrow from it.
#[derive(Default)]
struct End {
    /// Until a channel takes it.
    connection: Option<Connection>,
    disk: Option<Disk>,
    stream: Option<File>,
    qemu: Option<Qemu>,
    /// A device that qemu uses, kept from being mounted.
    _reserved: Option<File>,
    staged: Option<Staged>,
}

impl End {
    /// Opens an image that exists.
    fn open(run: &Run<'_>, at: &Location, format: Option<Format>, access: Access) -> Result<Self> {
        let (name, mut end) = (at.name(), Self::default());
        let standard = match access {
            Access::Read => duplicate(io::stdin().as_fd()),
            Access::Write => duplicate(io::stdout().as_fd()),
        };
        let options = match (at, format.filter(|format| *format != Format::RAW)) {
            (Location::Export(uri, _), None) => {
                let (folder, timeout) =
                    (run.options.tls_certificates.as_deref(), run.options.timeout);
                let connected = Remote::new(uri, folder, timeout, run.cancel)?.connect(timeout);
                end.connection = Some(connected.during(Operation::Connect, name)?);
                return Ok(end);
            }
            (Location::Path(path), None) => {
                return Self::local(path, access).during(Operation::Open, name);
            }
            (Location::Standard, None) => {
                let opened =
                    standard.map_err(Fault::from).and_then(|file| Self::standard(file, access));
                return opened.during(Operation::Open, name);
            }
            (Location::Standard, Some(_)) => Err(invalid("only raw images go through a pipe")),
            (Location::Export(uri, _), Some(format)) => Options::export(format, uri),
            (Location::Path(path), Some(format)) => Disk::open(path, access).and_then(|disk| {
                end._reserved = disk.hand_over();
                Options::file(format, path)
            }),
        };
        let (qemu, connection) =
            Qemu::start(run, &options.during(Operation::Open, name)?, access, name)?;
        (end.qemu, end.connection) = (Some(qemu), Some(connection));
        Ok(end)
    }

    fn local(path: &Path, access: Access) -> fault::Result<Self> {
        if !is_stream(&fs::metadata(path)?) {
            return Ok(Self { disk: Some(Disk::open(path, access)?), ..Self::default() });
        } else if fs::metadata(path)?.file_type().is_socket() {
            return Err(invalid("an NBD server's socket is named as nbd+unix:///?socket=PATH"));
        }
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
        let flags = if access == Access::Read { OFlags::RDONLY } else { OFlags::WRONLY };
        match sys::open_interruptibly(sys::CWD, &name, flags) {
            Err(Errno::INTR) => Err(Cause::Stopped.into()),
            opened => Self::stream(opened?.into()),
        }
    }

    fn stream(file: File) -> fault::Result<Self> {
        match file.is_terminal() {
            true => Err(invalid("it is a terminal")),
            false => Ok(Self { stream: Some(file), ..Self::default() }),
        }
    }

    /// A whole file on standard input has a size and a map like any other.
    fn standard(mut file: File, access: Access) -> fault::Result<Self> {
        if access == Access::Read && !is_stream(&file.metadata()?) && file.stream_position()? == 0 {
            return Ok(Self { disk: Some(Disk::new(file, access)?), ..Self::default() });
        }
        Self::stream(file)
    }

    /// Makes a destination that does not exist.
    fn create(run: &Run<'_>, path: &Path, size: Option<u64>, mode: u32) -> Result<Self> {
        let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
        let devices = device(Path::new("/dev")).filter(|dev| Some(*dev) != device(Path::new("/")));
        if devices.is_some() && device(folder_of(path)) == devices {
            // A mistyped device would become a file that fills the memory.
            return Err(Errno::NOENT).during(Operation::Open, path);
        }
        let Some(format) = run.options.to_format.filter(|format| *format != Format::RAW) else {
            let file =
                OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path);
            let disk = file.map_err(Fault::from).and_then(|file| Disk::new(file, Access::Write));
            return Ok(Self {
                disk: Some(disk.during(Operation::Create, path)?),
                ..Self::default()
            });
        };
        let size = size.ok_or_else(|| invalid("its size must be known first, and a pipe has none"));
        let staged = size.and_then(|size| Staged::create(run, path, format, size, mode));
        let staged = staged.during(Operation::Create, path)?;
        let options = Options::file(format, &staged.path).during(Operation::Create, path)?;
        let (qemu, connection) = Qemu::start(run, &options, Access::Write, path)?;
        let (qemu, connection, staged) = (Some(qemu), Some(connection), Some(staged));
        Ok(Self { qemu, connection, staged, ..Self::default() })
    }

    fn file(&self) -> Option<&Disk> {
        self.disk.as_ref().filter(|disk| disk.sector.is_none())
    }

    fn close(self, run: &Run<'_>, name: &Path) -> Result<()> {
        self.disk.map_or(Ok(()), Disk::close).during(Operation::Close, name)?;
        self.qemu.map_or(Ok(()), |qemu| qemu.finish(run)).during(Operation::Close, name)?;
        self.staged.map_or(Ok(()), |staged| staged.publish(name)).during(Operation::Create, name)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

pub fn copy(run: &Run<'_>) -> Result<()> {
    let (options, to) = (run.options, run.options.destination.name());
    let original = options.source.metadata(io::stdin().as_fd())?;
    let former = options.destination.metadata(io::stdout().as_fd())?;
    let is_same_export = matches!((&options.source, &options.destination),
        (Location::Export(a, _), Location::Export(b, _)) if a == b);
    if is_same_export || original.as_ref().zip(former.as_ref()).is_some_and(|(a, b)| is_same(a, b))
    {
        return Err(refused(run, Cause::SameFile));
    }
    if options.verify && [&original, &former].into_iter().flatten().any(is_stream) {
        return Err(unrepeatable(run));
    }
    let is_for_guest = matches!(options.destination, Location::Export(..))
        || options.to_format.is_some_and(|format| format != Format::RAW)
        || former.as_ref().is_some_and(|former| former.file_type().is_block_device());
    let is_new = former.is_none() && matches!(options.destination, Location::Path(_));
    // A private image stays private.
    let private = original.filter(|original| !is_stream(original));
    let mode = private.map_or(0o666, |original| original.mode() & 0o666 | 0o600);

    let mut source = End::open(run, &options.source, options.from_format, Access::Read)?;
    let mut destination = End::default();
    transfer(run, &mut source, &mut destination, |head, size| {
        if is_for_guest && options.from_format.is_none() {
            check_looks_raw(run, head)?;
        }
        match is_new {
            true => End::create(run, to, size, mode),
            false => End::open(run, &options.destination, options.to_format, Access::Write),
        }
    })?;
    destination.close(run, to)?;
    if is_new { flush_folder(folder_of(to)) } else { Ok(()) }
}

fn unrepeatable(run: &Run<'_>) -> Error {
    invalid("a pipe cannot be read again").on(Operation::Verify, run.options.destination.name())
}

fn check_looks_raw(run: &Run<'_>, head: &[u8]) -> Result<()> {
    let Some(format) = Format::suggested_by(head).map(Format::name) else { return Ok(()) };
    let why = format!(
        "the source starts like a {format} image; say --from-format {format} to convert it, \
         or --from-format raw to copy its bytes as they are"
    );
    Err(refused(run, Cause::Refused(why)))
}

/// Moves the bytes. `open` gets the source's first bytes and its size, and opens the destination;
/// so a source that cannot be read at all does not cost a file its contents.
fn transfer(
    run: &Run<'_>,
    source: &mut End,
    destination: &mut End,
    open: impl FnOnce(&[u8], Option<u64>) -> Result<End>,
) -> Result<()> {
    let from = run.options.source.name();
    let mut inflow = source.stream.take().map(|file| Inflow::open(run, file, from)).transpose()?;
    let local = source.disk.as_ref().map(|disk| Local::open(run, disk, from, false));
    let mut reader = source.connection.take().map(|to| Nbd::open(run, to, from)).or(local);
    let size = reader.as_ref().and_then(|reader| reader.abilities().size);
    run.count(|tally| tally.total = size.unwrap_or(0));
    let head = match (&mut reader, size) {
        (Some(reader), Some(size @ 1..)) => {
            reader.read(0..reader.abilities().block.max(512).min(size))?
        }
        _ => inflow.as_ref().map_or(&[][..], |inflow| &inflow.chunk),
    };

    *destination = open(head, size)?;
    let connection = destination.connection.take();
    let writer = writer(run, destination, connection)?;
    if let Some((size, room)) = size.zip(writer.abilities().size)
        && room < size
    {
        return Err(too_small(run, format!("it has {room} bytes, and the source {size}")));
    }
    let mut transfer = Transfer::new(run, reader, writer);
    match (&mut inflow, source.file().zip(destination.file())) {
        (Some(inflow), _) => transfer.pour(inflow)?,
        (None, None) => transfer.copy(size.unwrap_or(0))?,
        (None, Some((source, destination))) => {
            by_engine(run, source, destination)?;
            transfer.sinks[0].channel.flush()?;
        }
    }
    match run.options.verify {
        true => verify::compare(run, &mut transfer, size.ok_or_else(|| unrepeatable(run))?),
        false => Ok(()),
    }
}

/// The first channel to the destination. A file is emptied, since it has no size to respect.
fn writer<'a>(run: &'a Run<'a>, end: &'a End, to: Option<Connection>) -> Result<BoxedChannel<'a>> {
    let name = run.options.destination.name();
    match (to, &end.disk, &end.stream) {
        (Some(connection), ..) if connection.terms.export.offers(offers::READ_ONLY) => {
            Err(Fault::new(Errno::ROFS, "the export is read-only").on(Operation::Write, name))
        }
        (Some(connection), ..) => Ok(Nbd::open(run, connection, name)),
        (None, Some(disk), _) => {
            let mut channel = Local::open(run, disk, name, disk.sector.is_none());
            if disk.sector.is_none() && disk.size > 0 {
                run.checkpoint()?;
                channel.resize(0)?;
            }
            Ok(channel)
        }
        (None, None, stream) => {
            let stream = stream.as_ref().ok_or(Errno::BADF).during(Operation::Open, name)?;
            Ok(Outflow::open(run, stream, name))
        }
    }
}

fn by_engine(run: &Run<'_>, source: &Disk, destination: &Disk) -> Result<()> {
    let options = run.options;
    let how = match (options.allocated || options.zeroing == Zeroing::Write, options.ignore_extents)
    {
        // Shared blocks are not storage of the copy's own.
        (true, _) => CopyOptions::new().sparse(Sparse::Never).reflink(Reflink::Never),
        (false, true) => CopyOptions::new().sparse(Sparse::Scan),
        (false, false) => CopyOptions::new().sparse(Sparse::Always),
    };
    let listener = |event: &Event<'_>| {
        if let Event::Progress(progress) = event {
            run.count(|tally| tally.engine = Some(progress.bytes));
        }
    };
    let job = Job::new().workers(options.jobs).cancel_on(run.cancel).on_event(&listener);
    let from = OpenFile::new(source, options.source.name());
    let to = OpenFile::new(destination, options.destination.name());
    let bytes = job.copy_range(from, 0..source.size, to, 0, &how)?;
    run.count(|tally| tally.engine = Some(bytes));
    Ok(())
}

/// Makes a new name durable, where the folder can be read and flushed.
fn flush_folder(folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()).map_err(Fault::from) {
        Err(fault) if fault.is(Errno::ACCESS) || fault.is(Errno::INVAL) => Ok(()),
        flushed => flushed.during(Operation::Flush, folder),
    }
}
